package nettest

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"github.com/miekg/dns"
	"github.com/vishvananda/netlink"

	"github.com/palisade-sandbox/palisade/enforcer"
	"github.com/palisade-sandbox/palisade/internal/network"
	"github.com/palisade-sandbox/palisade/internal/network/namespace"
	"github.com/palisade-sandbox/palisade/internal/table"
)

// bareLink is a link with no other end, which carries only what a test feeds to its programs.
func (w world) bareLink(t testing.TB, name string) table.Link {
	device := &netlink.Tuntap{LinkAttrs: netlink.NewLinkAttrs(), Mode: netlink.TUNTAP_MODE_TAP}
	device.Name = name
	in(t, w.host, func() error { return netlink.LinkAdd(device) })
	return table.Link{
		Namespace: w.host, Index: device.Index, MAC: net.HardwareAddr{2, 0, 0, 0, 0, 1},
		IPv4: addr("10.9.0.2"), Resolvers: []netip.Addr{v4.other},
	}
}

// feeder runs frames from bare links, which all have the same addresses, through the programs.
type feeder struct {
	host    *os.File
	program *ebpf.Program
}

func (f feeder) send(l table.Link, to netip.Addr, segment []byte) (action uint32, err error) {
	packet := append([]byte{0x45, 0, 0, byte(20 + len(segment)), 0, 1, 0, 0, 64, tcp, 0, 0}, l.IPv4.AsSlice()...)
	frame := append(append(append([]byte{2, 0, 0, 0, 0, 2}, l.MAC...), 8, 0), append(append(packet, to.AsSlice()...), segment...)...)
	err = namespace.Do(f.host, func() (err error) { action, err = f.program.Run(runOptions(frame, l.Index)); return err })
	return action, err
}

func (f feeder) expect(l table.Link, to netip.Addr, segment []byte, want uint32) error {
	action, err := f.send(l, to, segment)
	if err == nil && action != want {
		err = fmt.Errorf("on link %d, a segment to %s gave %d, want %d", l.Index, to, action, want)
	}
	return err
}

// warmUp has all programs loaded, and leaves no sandbox.
func (r *pinnedRig) warmUp(t *testing.T) (feeder, []table.Terms) {
	s := r.start(t, network.NewTap, restartPolicy, withResolvers)
	f, terms := feeder{r.host, s.probe(t).program}, []table.Terms{{Policy: s.rules(t, restartPolicy), MaxBytes: 1000}}
	must(t, errors.Join(s.Grant(lookedUp, v4.good, time.Hour), s.Remove(), s.Close()))
	r.expectEmpty(t)
	return f, terms
}

func atOnce(t testing.TB, n int, step func(int) error) {
	errs := make([]error, n)
	var running sync.WaitGroup
	for i := range n {
		running.Go(func() { errs[i] = step(i) })
	}
	running.Wait()
	must(t, errors.Join(errs...))
}

func descriptors(t testing.TB) int {
	open, err := os.ReadDir("/proc/self/fd")
	must(t, err)
	return len(open)
}

func guardNew(e *enforcer.Enforcer, terms []table.Terms, l table.Link) (*enforcer.Sandbox, error) {
	s, err := e.NewSandbox()
	if err != nil {
		return nil, err
	}
	return s, errors.Join(s.SetTerms(terms), s.GuardLink(l))
}

func TestManyLinksAtOnce(t *testing.T) {
	const n = 500
	r := newPinnedRig(t)
	f, terms := r.warmUp(t)
	open, goroutines := descriptors(t), runtime.NumGoroutine()
	links, sandboxes := make([]table.Link, n), make([]*enforcer.Sandbox, n)
	for i := range links {
		links[i] = r.bareLink(t, fmt.Sprint("tap", i))
	}
	start := time.Now()
	atOnce(t, n, func(i int) (err error) { sandboxes[i], err = guardNew(r.enforcer, terms, links[i]); return err })
	t.Logf("%d links were guarded in %v", n, time.Since(start))
	if entries := r.entries(t); entries["diagrams"] != 1 || entries["links"] != n {
		t.Errorf("the entries are %v, want one diagram and %d links", entries, n)
	}
	atOnce(t, n, func(i int) error {
		want := passed
		if i%2 == 0 {
			want = answered
		}
		return errors.Join(sandboxes[i].Isolate(i%2 == 0), f.expect(links[i], v4.good, syn(1000, 8000), want), f.expect(links[i], v4.other, syn(1000, 8000), answered))
	})
	start = time.Now()
	expectFaults(t, r.enforcer)
	t.Logf("they were checked in %v", time.Since(start))

	atOnce(t, n, func(i int) error { return sandboxes[i].Remove() })
	atOnce(t, n, func(i int) error {
		return namespace.Do(r.host, func() error { return netlink.LinkDel(named(fmt.Sprint("tap", i))) })
	})
	r.expectEmpty(t)
	eventually(t, "the descriptors and goroutines are as many as before", func() bool {
		return descriptors(t) <= open && runtime.NumGoroutine() <= goroutines
	})
}

// Ten names are each used fifty times, all with one address. Every other time the link is the same one too.
func TestReusedNameInheritsNothing(t *testing.T) {
	const names, uses = 10, 50
	r := newPinnedRig(t)
	f, terms := r.warmUp(t)
	links := make([]table.Link, names)
	for use := range uses {
		for i := range links {
			if use%2 == 0 {
				links[i] = r.bareLink(t, fmt.Sprint("tap", i))
			}
		}
		atOnce(t, names, func(i int) error {
			l := links[i]
			s, err := guardNew(r.enforcer, terms, l)
			if err != nil {
				return err
			}
			if traffic, err := s.Traffic(); err != nil || traffic.Sent != 0 {
				return fmt.Errorf("a new sandbox has sent %+v: %w", traffic, err)
			}
			err = errors.Join(
				f.expect(l, v4.good, syn(1000, 80), answered), s.Grant(lookedUp, v4.good, time.Hour),
				f.expect(l, v4.good, syn(1000, 80), passed), s.Isolate(use%4 == 0), s.Remove(),
				f.expect(l, v4.good, syn(1000, 80), dropped),
			)
			if use%2 == 1 {
				err = errors.Join(err, namespace.Do(r.host, func() error { return netlink.LinkDel(named(fmt.Sprint("tap", i))) }))
			}
			return err
		})
	}
	r.expectEmpty(t)
}

func TestFloodCostsNoOtherSandbox(t *testing.T) {
	r := newPinnedRig(t)
	flooder := r.start(t, network.NewTap, restartPolicy, withResolvers, func(l *table.Link) { l.MaxFlows, l.MaxGrants = 64, 64 }).probe(t)
	s := r.start(t, network.NewVeth, restartPolicy, withResolvers)
	d, site := s.dialogue(t, v4), r.openSite(t)
	d.resolve(t, lookedUp, dns.TypeA, addressRecord(lookedUp, v4.good))
	p := startProber(t, s)

	refused := 0
	for i, to := uint16(1), addr("198.18.0.0"); i <= 2000; i++ {
		to = to.Next()
		name := fmt.Sprintf("n%d.a.test", i)
		must(t, flooder.Grant(name, to, time.Hour))
		if flooder.run(t, flooder.to(v4.good, tcp, syn(i, 8000))) != passed {
			refused++
		}
		flooder.run(t, flooder.to(v4.other, udp, datagram(i, 53, string(packed(t, question(name, dns.TypeA))))))
	}
	if refused == 0 {
		t.Error("the flood never filled its quota")
	}
	p.awaitRound(t)
	d.resolve(t, "later.a.test", dns.TypeA)
	client, server := site.call(t, s, v4.good, httpPort)
	carry(t, client, server, getFrom(lookedUp))
}
