package nettest

import (
	"errors"
	"io"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/miekg/dns"
	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/enforcer"
	"github.com/palisade-sandbox/palisade/internal/network"
	"github.com/palisade-sandbox/palisade/internal/network/namespace"
	"github.com/palisade-sandbox/palisade/internal/table"
)

func (s *sandbox) traffic(t testing.TB) enforcer.Traffic {
	t.Helper()
	traffic, err := s.Traffic()
	must(t, err)
	return traffic
}

func (s *sandbox) expectTraffic(t testing.TB, sent uint64, over bool) {
	t.Helper()
	if got, want := s.traffic(t), (enforcer.Traffic{Sent: sent, OverLimit: over}); got != want {
		t.Fatalf("traffic is %+v, want %+v", got, want)
	}
}

func TestByteLimitStopsAnUpload(t *testing.T) {
	const limit = 1 << 20
	s := newRig(t).start(t, network.NewVeth, usualPolicy)
	site, policy := s.rig.openSite(t), s.rules(t, usualPolicy)
	s.setTerms(t, table.Terms{Policy: policy, MaxBytes: limit})
	client, server := site.call(t, s, v6.good, httpPort)
	received := make(chan int64)
	go func() { n, _ := io.Copy(io.Discard, server); received <- n }()
	if _, err := client.Write(make([]byte, 16*limit)); !errors.Is(err, unix.ECONNRESET) && !errors.Is(err, unix.EPIPE) {
		t.Fatalf("the upload gave %v, want a reset", err)
	}
	must(t, server.Close())
	if n, traffic := <-received, s.traffic(t); uint64(n) > traffic.Sent || traffic.Sent > limit || traffic.Sent < limit/2 || !traffic.OverLimit {
		t.Errorf("the server got %d bytes, and traffic is %+v, under a limit of %d", n, traffic, limit)
	}

	s.setTerms(t, table.Terms{Policy: policy, MaxBytes: 2 * limit})
	client, server = site.call(t, s, v6.good, httpPort)
	carry(t, client, server, "under a higher limit")
	if s.traffic(t).OverLimit {
		t.Error("the sandbox is over a limit that has been raised")
	}
}

func TestMeterCountsWhatLeaves(t *testing.T) {
	s := newRig(t).start(t, network.NewTap, usualPolicy, withResolvers)
	policy := s.rules(t, strings.Replace(usualPolicy, "  deny:", "    - {host: a.test, ports: [8000]}\n  deny:", 1))
	b := newBusyFlow(t, s, v4, 1000)
	s.expectTraffic(t, 0, false)

	// The flow had its lane before the meter was on.
	s.setTerms(t, table.Terms{Policy: policy, Metered: true})
	for range 20 {
		if b.after(t, b.out) != passed || b.back.run(t, b.in) != passed {
			t.Fatal("a plain segment was stopped")
		}
	}
	sent := uint64(40 * (len(b.out) - ethernetLen))
	s.expectTraffic(t, sent, false)

	b.run(t, b.to(v4.other, tcp, syn(1001, 80)))
	b.run(t, b.to(v4.other, udp, datagram(1001, 53, string(packed(t, question("denied.test", dns.TypeA))))))
	b.run(t, b.arp(s.Addresses().MAC, s.address(v4)))
	s.expectTraffic(t, sent, false)

	query := b.to(v4.other, udp, datagram(1001, 53, string(packed(t, question("a.test", dns.TypeA)))))
	b.run(t, query)
	sent += uint64(len(query) - ethernetLen)
	s.expectTraffic(t, sent, false)

	// A batch of 1,000 bytes in segments of 100 has its headers ten times.
	batch := b.to(v4.good, tcp, append(patched(syn(1000, 80), flagsAt, ackFlag), make([]byte, 1000)...))
	const gsoSizeField = 44 // in struct __sk_buff
	options := runOptions(batch, 0)
	options.Context = [...]uint32{ifindexField: uint32(s.Identity().Index), gsoSizeField: 100}
	in(t, s.rig.host, func() error { _, err := b.program.Run(options); return err })
	sent += 1000 + 10*40
	s.expectTraffic(t, sent, false)

	s.setTerms(t, table.Terms{Policy: policy, MaxBytes: sent + uint64(len(query)-ethernetLen)})
	if first, second := b.run(t, query), b.run(t, query); first != passed || second != answered {
		t.Errorf("the query that fits exactly gave %d, and the next %d", first, second)
	}
	s.expectTraffic(t, sent+uint64(len(query)-ethernetLen), true)
}

func TestByteLimitIsExactUnderRaces(t *testing.T) {
	p := newRig(t).start(t, network.NewTap, usualPolicy).probe(t)
	policy := p.rules(t, usualPolicy)
	var left atomic.Uint64
	for seed := range uint64(10) {
		limit := left.Load() + 200_000 + seed
		p.setTerms(t, table.Terms{Policy: policy, MaxBytes: limit})
		var senders sync.WaitGroup
		for sender := range uint16(4) {
			random := rand.New(rand.NewPCG(seed, uint64(sender)))
			senders.Go(func() {
				err := namespace.Do(p.rig.host, func() error {
					for range 1000 {
						frame := p.to(v4.good, udp, datagram(1000+sender, 7, strings.Repeat("x", random.IntN(1400))))
						if action, err := p.program.Run(runOptions(frame, p.Identity().Index)); action != passed {
							return err
						}
						left.Add(uint64(len(frame) - ethernetLen))
					}
					return errors.New("nothing was refused")
				})
				if err != nil {
					t.Error(err)
				}
			})
		}
		senders.Wait()
		if p.expectTraffic(t, left.Load(), true); left.Load() > limit || left.Load() < limit-4*1500 {
			t.Fatalf("%d bytes left under a limit of %d", left.Load(), limit)
		}
	}
}
