package nettest

import (
	"bytes"
	"errors"
	"io"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/internal/network"
)

const (
	tcp = unix.IPPROTO_TCP
	udp = unix.IPPROTO_UDP
)

// expectReset fails unless a connection is refused. A server listens there, so the reset is the programs'.
func (s *sandbox) expectReset(t *testing.T, to netip.Addr, port uint16, reason string) {
	t.Helper()
	if _, err := dial(t, s.Namespace(), "tcp", to, port); !errors.Is(err, unix.ECONNREFUSED) {
		t.Fatalf("connect to %s port %d: %v, want it refused", to, port, err)
	}
	s.expect(t, event("refused", tcp, to, port, reason))
}

func TestAllowedStreamIsCarriedAndCounted(t *testing.T) {
	s := newRig(t).start(t, network.NewVeth, usualPolicy)
	inBothFamilies(t, func(t *testing.T, f addressSet) {
		serveStream(t, s.rig.servers, f.good, 80)
		conn := as[*net.TCPConn](t, connect(t, s.Namespace(), "tcp", f.good, 80))
		sent := bytes.Repeat([]byte("palisade"), 1<<17)
		go func() { _, _ = conn.Write(sent); _ = conn.CloseWrite() }()
		received, err := io.ReadAll(conn)
		if err != nil || !bytes.Equal(received, sent) {
			t.Fatalf("%d of %d bytes came back: %v", len(received), len(sent), err)
		}

		events := s.expect(t, event("opened", tcp, f.good, 80, "RULE"), event("closed", tcp, f.good, 80, ""))
		line := map[addressSet]string{v4: "test.yaml:5", v6: "test.yaml:8"}[f]
		if rule := s.policy.Rules()[events[0].GetVerdict().GetRuleIndex()]; !strings.HasSuffix(rule, line) {
			t.Errorf("the rule is %s, want %s", rule, line)
		}
		source := events[0].GetConnection().GetSource()
		if local := as[*net.TCPAddr](t, conn.LocalAddr()); !local.IP.Equal(source.GetIp()) || local.Port != int(source.GetPort()) {
			t.Errorf("the source is %v, want %v", source, local)
		}
		traffic, size := events[1].GetConnection().GetTraffic(), uint64(len(sent))
		if min(traffic.GetBytesOut(), traffic.GetBytesIn()) < size || max(traffic.GetBytesOut(), traffic.GetBytesIn()) > 2*size {
			t.Errorf("traffic is %v for %d bytes each way", traffic, size)
		}
	})
}

func TestDeniedStreamIsReset(t *testing.T) {
	s := newRig(t).start(t, network.NewVeth, usualPolicy)
	inBothFamilies(t, func(t *testing.T, f addressSet) {
		for _, c := range []struct {
			to     netip.Addr
			port   uint16
			reason string
		}{{f.other, 80, "NO_RULE"}, {f.good, 81, "WRONG_PORT"}, {f.good, 8050, "RULE"}, {f.good, 53, "NOT_RESOLVER"}} {
			server := serveStream(t, s.rig.servers, c.to, c.port)
			s.expectReset(t, c.to, c.port, c.reason)
			// The server accepts in order, so the host's is its first connection only if the sandbox made none.
			must(t, echo(connect(t, s.rig.host, "tcp", c.to, c.port)))
			if n := server.accepted.Load(); n != 1 {
				t.Errorf("%s port %d accepted %d connections, want only the host's", c.to, c.port, n)
			}
		}
	})
}

func TestDatagrams(t *testing.T) {
	s := newRig(t).start(t, network.NewVeth, usualPolicy)
	inBothFamilies(t, func(t *testing.T, f addressSet) {
		for name, text := range map[string]string{"whole": "hello", "fragmented": strings.Repeat("fragment", 1000)} {
			t.Run(name, func(t *testing.T) {
				server, conn := listenUDP(t, s.rig.servers, f.good, 7), connect(t, s.Namespace(), "udp", f.good, 7)
				say(t, conn, text)
				from := expectDatagram(t, server, text)
				if from.Addr() != f.host {
					t.Errorf("the server saw %s, want the host's address", from)
				}
				_, err := server.WriteToUDPAddrPort([]byte(text), from)
				must(t, err)
				expectDatagram(t, as[*net.UDPConn](t, conn), text)

				closed, conn := listenUDP(t, s.rig.servers, f.good, 9), connect(t, s.Namespace(), "udp", f.good, 9)
				_, err = io.WriteString(conn, text)
				if err == nil {
					_, err = conn.Read(make([]byte, 1))
				}
				if !errors.Is(err, unix.EHOSTUNREACH) && !errors.Is(err, unix.EACCES) {
					t.Errorf("a denied datagram gave %v, want it prohibited", err)
				}
				say(t, connect(t, s.rig.host, "udp", f.good, 9), "from the host")
				expectDatagram(t, closed, "from the host")
				s.expect(t, event("opened", udp, f.good, 7, "RULE"), event("refused", udp, f.good, 9, "WRONG_PORT"))
			})
		}
	})
}

func TestErrorsAboutAnOpenFlowArrive(t *testing.T) {
	s := newRig(t).start(t, network.NewVeth, usualPolicy)
	inBothFamilies(t, func(t *testing.T, f addressSet) {
		if err := echo(connect(t, s.Namespace(), "udp", f.good, 7)); !errors.Is(err, unix.ECONNREFUSED) {
			t.Errorf("a datagram for a port where nothing listens gave %v", err)
		}
		s.expect(t, event("opened", udp, f.good, 7, "RULE"))
	})
}

func TestPing(t *testing.T) {
	s := newRig(t).start(t, network.NewVeth, usualPolicy)
	inBothFamilies(t, func(t *testing.T, f addressSet) {
		protocol, request := icmpOf(f.good)
		ping := func(to netip.Addr) error {
			domain, peer := unix.AF_INET6, unix.Sockaddr(&unix.SockaddrInet6{Addr: to.As16()})
			if to.Is4() {
				domain, peer = unix.AF_INET, &unix.SockaddrInet4{Addr: to.As4()}
			}
			var fd int
			in(t, s.Namespace(), func() (err error) { fd, err = unix.Socket(domain, unix.SOCK_DGRAM, int(protocol)); return err })
			defer func() { must(t, unix.Close(fd)) }()
			must(t, unix.SetsockoptTimeval(fd, unix.SOL_SOCKET, unix.SO_RCVTIMEO, &unix.Timeval{Sec: int64(patience / time.Second)}))
			must(t, unix.Connect(fd, peer))
			_, err := unix.Write(fd, []byte{request, 0, 0, 0, 0, 0, 0, 1})
			must(t, err)
			for {
				if _, err = unix.Read(fd, make([]byte, 8)); !errors.Is(err, unix.EINTR) {
					return err
				}
			}
		}
		must(t, ping(f.good))
		if err := ping(f.other); !errors.Is(err, unix.EHOSTUNREACH) && !errors.Is(err, unix.EACCES) {
			t.Errorf("a denied ping gave %v, want it prohibited", err)
		}
		s.expect(t, event("opened", protocol, f.good, 0, "RULE"), event("refused", protocol, f.other, 0, "NO_RULE"))
	})
}

func TestAuditReportsAndPasses(t *testing.T) {
	r := newRig(t)
	inBothFamilies(t, func(t *testing.T, f addressSet) {
		s := r.start(t, network.NewVeth, "mode: audit\n"+usualPolicy)
		for port, reason := range map[uint16]string{81: "WRONG_PORT audited", 8050: "RULE audited"} {
			serveStream(t, s.rig.servers, f.good, port)
			must(t, echo(connect(t, s.Namespace(), "tcp", f.good, port)))
			s.expect(t, event("opened", tcp, f.good, port, reason))
		}
	})
}

const publicInternet = `egress:
  allow:
    - {cidr: 0.0.0.0/0, ports: [80]}
    - {cidr: "::/0", ports: [80]}
`

func TestHostAndNeighboursArePrivate(t *testing.T) {
	r := newRig(t)
	s, neighbour := r.start(t, network.NewVeth, publicInternet), r.start(t, network.NewVeth, publicInternet)
	inBothFamilies(t, func(t *testing.T, f addressSet) {
		gateway := s.address(f).Prev()
		serveStream(t, r.host, f.host, 80)
		serveStream(t, r.host, gateway, 80)
		serveStream(t, neighbour.Namespace(), neighbour.address(f), 80)
		for _, to := range []netip.Addr{f.host, gateway, neighbour.address(f)} {
			s.expectReset(t, to, 80, "PRIVATE_ADDRESS")
		}
		neighbour.expect(t)

		opened := r.start(t, network.NewVeth, "egress: {allow: [{cidr: \""+netip.PrefixFrom(f.host, f.host.BitLen()).String()+"\", ports: [80]}]}")
		must(t, echo(connect(t, opened.Namespace(), "tcp", f.host, 80)))
	})
}

func TestNothingConnectsIn(t *testing.T) {
	s := newRig(t).start(t, network.NewVeth, "mode: audit\n"+usualPolicy)
	inBothFamilies(t, func(t *testing.T, f addressSet) {
		own := s.address(f)
		serveStream(t, s.Namespace(), own, 80)
		if _, err := dial(t, s.rig.host, "tcp", own, 80); !errors.Is(err, unix.ECONNREFUSED) {
			t.Errorf("connecting to the sandbox gave %v, want it refused", err)
		}
		inside := listenUDP(t, s.Namespace(), own, 7)
		if err := echo(connect(t, s.rig.host, "udp", own, 7)); !errors.Is(err, unix.EHOSTUNREACH) && !errors.Is(err, unix.EACCES) {
			t.Errorf("a datagram for the sandbox gave %v, want it prohibited", err)
		}
		say(t, connect(t, s.Namespace(), "udp", own, 7), "from inside")
		expectDatagram(t, inside, "from inside")
		s.expect(t, event("refused inbound", tcp, own, 80, "NO_RULE"), event("refused inbound", udp, own, 7, "NO_RULE"))
	})
}
