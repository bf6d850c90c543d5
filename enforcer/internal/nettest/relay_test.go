package nettest

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync"
	"testing"

	"github.com/miekg/dns"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/internal/network"
	"github.com/palisade-sandbox/palisade/internal/resolver"
)

// startRelayed is start for a sandbox that has an agent.
func (r *rig) startRelayed(t *testing.T, newLink func(string) (*network.Link, error)) (*sandbox, *resolver.Relay) {
	s := &sandbox{rig: r, policy: loadPolicy(t, lookupPolicy), Link: r.link(t, newLink)}
	var err error
	s.Sandbox, err = r.enforcer.NewSandbox()
	must(t, err)
	t.Cleanup(func() { must(t, s.Remove()) })
	identity := s.Identity()
	withResolvers(&identity)
	relay, err := resolver.Start(identity, s.Sandbox)
	must(t, err)
	closeLater(t, relay)
	identity.RelayPorts = relay.Ports()
	must(t, s.setNetwork(r.compile(t, s.policy)))
	must(t, s.GuardLink(identity))
	must(t, s.Up())
	return s, relay
}

// streamResolver answers over TCP with the records that it is given, and notes what it is asked.
type streamResolver struct {
	mu      sync.Mutex
	records []dns.RR
	asked   []string
}

func (s *streamResolver) ServeDNS(w dns.ResponseWriter, query *dns.Msg) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.asked = append(s.asked, query.Question[0].Name)
	answer := new(dns.Msg).SetReply(query)
	answer.Answer = s.records
	_ = w.WriteMsg(answer)
}

func listenTCP(t *testing.T, ns *os.File, a netip.Addr, port uint16) (listener *net.TCPListener) {
	in(t, ns, func() (err error) {
		listener, err = net.ListenTCP("tcp", net.TCPAddrFromAddrPort(netip.AddrPortFrom(a, port)))
		return err
	})
	closeLater(t, listener)
	return listener
}

func askOver(conn net.Conn, query *dns.Msg) (*dns.Msg, error) {
	framed := dns.Conn{Conn: conn}
	if err := framed.WriteMsg(query); err != nil {
		return nil, err
	}
	return framed.ReadMsg()
}

func TestDNSOverTCP(t *testing.T) {
	r := newRig(t)
	pool := r.servePool(t)
	s, relay := r.startRelayed(t, network.NewVeth)
	ports := map[addressSet]uint16{v4: relay.Ports()[0], v6: relay.Ports()[1]}
	gateways := map[addressSet]netip.Addr{v4: s.Addresses().Gateway4, v6: s.Addresses().Gateway6}

	t.Run("follows the policy", func(t *testing.T) {
		inBothFamilies(t, func(t *testing.T, f addressSet) { relayFollowsPolicy(t, s, f, pool) })
	})
	t.Run("checksums on a tap", func(t *testing.T) {
		tap, _ := r.startRelayed(t, network.NewTap)
		relayKeepsChecksums(t, tap.guest(t))
	})
	t.Run("serves no other", func(t *testing.T) {
		neighbour := r.start(t, network.NewVeth, `egress: {mode: audit}`)
		inBothFamilies(t, func(t *testing.T, f addressSet) {
			for _, ns := range []*os.File{neighbour.Namespace(), r.host} {
				conn, err := dial(t, ns, "tcp", gateways[f], ports[f])
				if err == nil {
					_, err = askOver(conn, question("x.a.test", dns.TypeA))
				}
				if err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
					t.Errorf("got %v, want a refusal", err)
				}
			}
			s.expectLookups(t)
		})
	})
	t.Run("resets without an agent", func(t *testing.T) {
		must(t, relay.Close())
		inBothFamilies(t, func(t *testing.T, f addressSet) {
			// Neither the resolver nor the port's next owner gets the connection.
			listenTCP(t, r.servers, f.other, 53)
			eventually(t, "the port is free", func() (free bool) {
				in(t, r.host, func() error {
					heir, err := net.Listen("tcp", netip.AddrPortFrom(gateways[f], ports[f]).String())
					if free = err == nil; free {
						closeLater(t, heir)
					}
					return nil
				})
				return free
			})
			if _, err := dial(t, s.Namespace(), "tcp", f.other, 53); !errors.Is(err, unix.ECONNREFUSED) {
				t.Errorf("got %v, want a reset", err)
			}
		})
	})
}

func relayFollowsPolicy(t *testing.T, s *sandbox, f addressSet, pool addressPool) {
	stray, addresses := pool.fresh(f), make([]netip.Addr, 100)
	records := []string{"big.a.test 60 CNAME cdn.test", addressRecord("stray.a.test", stray)}
	for i := range addresses {
		addresses[i] = pool.fresh(f)
		records = append(records, addressRecord("cdn.test", addresses[i]))
	}
	upstream := &streamResolver{records: zone(t, records...)}
	server := &dns.Server{Listener: listenTCP(t, s.rig.servers, f.other, 53), Handler: upstream}
	go func() { _ = server.ActivateAndServe() }() // ends with its listener
	s.expectReach(t, false, addresses[0])

	kind := addressType(f.other)
	conn := connect(t, s.Namespace(), "tcp", f.other, 53)
	for _, c := range []struct {
		query          *dns.Msg
		rcode, records int
	}{
		{question("bad.a.test", kind), dns.RcodeNameError, 0},
		{question("nota.test", kind), dns.RcodeNameError, 0},
		{question("big.a.test", dns.TypeHTTPS), dns.RcodeSuccess, 0},
		{question("big.a.test", dns.TypeAXFR), dns.RcodeFormatError, 0},
		{withEDNS(question("Big.a.test", kind), 4096, cookie(8)), dns.RcodeSuccess, len(records)},
	} {
		answer, err := askOver(conn, c.query)
		must(t, err)
		if answer.Rcode != c.rcode || len(answer.Answer) != c.records {
			t.Fatalf("%v: got code %d and %d records", c.query.Question, answer.Rcode, len(answer.Answer))
		}
	}
	name := dns.Type(kind).String()
	s.expectLookups(t, "bad.a.test "+name+" DENY RULE", "nota.test "+name+" DENY NO_RULE", "big.a.test HTTPS ALLOW RULE",
		"big.a.test AXFR DENY BAD_QUERY", "big.a.test "+name+" ALLOW RULE")
	s.expectReach(t, true, addresses...)
	s.expectReach(t, false, stray)

	// What the kernel won't pass over UDP doesn't pass here.
	for name, wire := range badQueries(t) {
		framed := dns.Conn{Conn: connect(t, s.Namespace(), "tcp", f.other, 53)}
		_, err := framed.Write(wire)
		must(t, err)
		if answer, err := framed.ReadMsg(); errors.Is(err, os.ErrDeadlineExceeded) || err == nil && answer.Rcode != dns.RcodeFormatError {
			t.Errorf("%s: got %v, %v", name, answer, err)
		}
		must(t, framed.Close())
	}
	s.take(t)
	upstream.mu.Lock()
	defer upstream.mu.Unlock()
	if !slices.Equal(upstream.asked, []string{"Big.a.test."}) {
		t.Errorf("the resolver was asked for %q", upstream.asked)
	}
}

// relayKeepsChecksums relies on the host to check what it is sent, and on receive to check what comes back.
func relayKeepsChecksums(t *testing.T, g guest) {
	inBothFamilies(t, func(t *testing.T, f addressSet) {
		// Nothing on this tap answers the host's questions about the address.
		in(t, g.rig.host, func() error {
			return netlink.NeighSet(&netlink.Neigh{LinkIndex: g.Identity().Index, State: netlink.NUD_PERMANENT, IP: g.address(f).AsSlice(), HardwareAddr: g.Addresses().MAC})
		})
		for port, send := range map[uint16]func([]byte){
			1000: func(segment []byte) { g.send(t, offload{}, g.to(f.other, tcp, segment)) },
			1001: func(segment []byte) { g.sendUnfinished(t, f.other, tcp, segment) },
		} {
			send(syn(port, 53))
			got := g.receive(t, f.other, tcp)
			for be.Uint16(got[2:]) != port { // the other's, sent again
				got = g.receive(t, f.other, tcp)
			}
			if be.Uint16(got) != 53 || got[13] != 0x12 {
				t.Errorf("port %d got %x, want a SYN-ACK from port 53", port, got)
			}
		}
	})
}
