package nettest

import (
	"errors"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/internal/network"
	"github.com/palisade-sandbox/palisade/internal/table"
	"github.com/palisade-sandbox/palisade/policies"
)

func TestQuotaIsEachSandboxsOwn(t *testing.T) {
	const quota = 4
	r := newRig(t)
	limit := func(l *table.Link) { l.MaxFlows = quota }
	greedy, modest := r.start(t, network.NewVeth, usualPolicy, limit), r.start(t, network.NewVeth, usualPolicy, limit)
	serveStream(t, r.servers, v4.good, 80)
	opened := event("opened", tcp, v4.good, 80, "RULE")

	var held []net.Conn
	for range quota {
		held = append(held, connect(t, greedy.Namespace(), "tcp", v4.good, 80))
		greedy.expect(t, opened)
	}
	greedy.expectReset(t, v4.good, 80, "TOO_MANY_FLOWS")
	must(t, echo(connect(t, modest.Namespace(), "tcp", v4.good, 80)))
	for _, conn := range held {
		must(t, echo(conn))
	}

	// Either way of closing gives the flow back.
	must(t, as[*net.TCPConn](t, held[0]).SetLinger(0))
	for _, conn := range held[:2] {
		must(t, conn.Close())
		greedy.expect(t, event("closed", tcp, v4.good, 80, ""))
		must(t, echo(connect(t, greedy.Namespace(), "tcp", v4.good, 80)))
		greedy.expect(t, opened)
	}
}

func TestSilentFlowsExpire(t *testing.T) {
	s := newRig(t).start(t, network.NewVeth, usualPolicy, func(l *table.Link) {
		l.StreamIdle, l.DatagramIdle = time.Second, 500*time.Millisecond
	})
	server, conn := listenUDP(t, s.rig.servers, v4.good, 7), connect(t, s.Namespace(), "udp", v4.good, 7)
	say(t, conn, "ping")
	from := expectDatagram(t, server, "ping")
	events := s.expect(t, event("opened", udp, v4.good, 7, "RULE"), event("closed", udp, v4.good, 7, ""))
	if got := events[1].GetConnection().GetTraffic(); got.GetBytesOut() != 20+8+4 || got.GetPacketsOut() != 1 || got.GetPacketsIn() != 0 {
		t.Errorf("traffic is %v, want one packet of 32 bytes", got)
	}
	_, err := server.WriteToUDPAddrPort([]byte("late"), from)
	must(t, err)
	local := as[*net.UDPAddr](t, conn.LocalAddr()).AddrPort()
	s.expect(t, event("refused inbound", udp, s.address(v4), local.Port(), "NO_RULE"))

	// The sandbox can take up a connection that has expired.
	serveStream(t, s.rig.servers, v4.good, 80)
	stream := connect(t, s.Namespace(), "tcp", v4.good, 80)
	s.expect(t, event("opened", tcp, v4.good, 80, "RULE"), event("closed", tcp, v4.good, 80, ""))
	must(t, echo(stream))
}

func TestCloseLinksReportsOpenFlows(t *testing.T) {
	s := newRig(t).start(t, network.NewVeth, usualPolicy)
	server, conn := listenUDP(t, s.rig.servers, v4.good, 7), connect(t, s.Namespace(), "udp", v4.good, 7)
	say(t, conn, "before")
	expectDatagram(t, server, "before")
	serveStream(t, s.rig.servers, v6.good, 80)
	must(t, echo(connect(t, s.Namespace(), "tcp", v6.good, 80)))
	s.expect(t, event("opened", udp, v4.good, 7, "RULE"), event("opened", tcp, v6.good, 80, "RULE"))

	must(t, s.CloseLinks())
	must(t, s.CloseLinks())
	s.expect(t, event("closed", udp, v4.good, 7, ""), event("closed", tcp, v6.good, 80, ""))
	say(t, conn, "after")
	say(t, connect(t, s.rig.host, "udp", v4.good, 7), "from the host")
	expectDatagram(t, server, "from the host")
	if err := s.GuardLink(s.Identity()); err == nil {
		t.Error("a closed sandbox took a link")
	}
}

func TestNewPolicyEndsOnlyTheFlowsThatItDenies(t *testing.T) {
	s := newRig(t).start(t, network.NewVeth, usualPolicy)
	serveStream(t, s.rig.servers, v4.good, 80)
	serveStream(t, s.rig.servers, v4.good, 8000)
	kept, lost := connect(t, s.Namespace(), "tcp", v4.good, 80), connect(t, s.Namespace(), "tcp", v4.good, 8000)
	s.expect(t, event("opened", tcp, v4.good, 80, "RULE"), event("opened", tcp, v4.good, 8000, "RULE"))

	must(t, s.setNetwork(s.rig.compile(t, loadPolicy(t, publicInternet))))
	must(t, echo(kept))
	if err := echo(lost); !errors.Is(err, unix.ECONNRESET) {
		t.Errorf("a flow without a rule gave %v, want a reset", err)
	}
	s.expect(t, event("refused", tcp, v4.good, 8000, "WRONG_PORT"), event("closed", tcp, v4.good, 8000, ""))
}

func TestNewHostAddressBecomesPrivate(t *testing.T) {
	s := newRig(t).start(t, network.NewVeth, publicInternet)
	applied := make(chan []netip.Prefix, 64)
	var stop func()
	in(t, s.rig.host, func() (err error) {
		_, stop, err = new(network.HostWatcher).Watch(nil, func(own []netip.Prefix, err error) {
			compiled, compileErr := s.policy.Network(policies.Host{Addresses: own})
			if err := errors.Join(err, compileErr, s.setNetwork(compiled)); err != nil {
				t.Error(err)
			}
			applied <- own
		})
		return err
	})
	defer stop()
	for _, added := range []netip.Addr{addr("198.51.100.7"), addr("2001:db8:7::7")} {
		configure(t, s.rig.host, "uplink", added)
		serveStream(t, s.rig.host, added, 80)
		eventually(t, "the address is noticed", func() bool {
			return len(applied) > 0 && slices.Contains(<-applied, netip.PrefixFrom(added, added.BitLen()))
		})
		s.expectReset(t, added, 80, "PRIVATE_ADDRESS")
	}
}

func TestGuardLinkRefusesBadInput(t *testing.T) {
	s := newRig(t).start(t, network.NewTap, usualPolicy)
	compiled := s.rig.compile(t, s.policy)
	for want, spoil := range map[string]func(*table.Link, *table.Network){
		"already belongs":         func(*table.Link, *table.Network) {},
		"namespace and an index":  func(l *table.Link, _ *table.Network) { l.Namespace = nil },
		"not an Ethernet address": func(l *table.Link, _ *table.Network) { l.MAC = nil },
		"wrong family":            func(l *table.Link, _ *table.Network) { l.IPv4 = l.IPv6 },
		"no such device":          func(l *table.Link, _ *table.Network) { l.Index = 9999 },
		"not a compiled one":      func(_ *table.Link, n *table.Network) { *n = nil },
	} {
		other, err := s.rig.enforcer.NewSandbox()
		must(t, err)
		identity, policy := s.Identity(), compiled
		spoil(&identity, &policy)
		if err := errors.Join(other.SetTerms([]table.Terms{{Policy: policy}}), other.GuardLink(identity)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
		must(t, other.Remove())
	}
}
