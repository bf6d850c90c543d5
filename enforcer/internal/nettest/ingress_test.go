package nettest

import (
	"errors"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/internal/network"
	"github.com/palisade-sandbox/palisade/internal/table"
)

// ingressPolicy admits the host, by whichever of its addresses on the link.
const ingressPolicy = `ingress:
  allow:
    - {cidr: 10.0.0.0/8, ports: [3000-3001]}
    - {cidr: "fc00::/7", ports: [3000-3001]}
    - {cidr: 10.0.0.0/8, ports: [7], protocol: udp}
    - {cidr: "fc00::/7", ports: [7], protocol: udp}
    - {cidr: 0.0.0.0/0, ports: [3002]}
    - {cidr: "::/0", ports: [3002]}
  deny:
    - {cidr: 10.0.0.0/8, ports: [3001]}
    - {cidr: "fc00::/7", ports: [3001]}
`

func TestIngress(t *testing.T) {
	s := newRig(t).start(t, network.NewVeth, ingressPolicy)
	inBothFamilies(t, func(t *testing.T, f addressSet) {
		own := s.address(f)
		// The rule for everyone doesn't reach a private client.
		for port, reason := range map[uint16]string{3001: "RULE", 3002: "WRONG_PORT"} {
			server := serveStream(t, s.Namespace(), own, port)
			if _, err := dial(t, s.rig.host, "tcp", own, port); !errors.Is(err, unix.ECONNREFUSED) || server.accepted.Load() != 0 {
				t.Errorf("connecting to port %d gave %v, want it refused", port, err)
			}
			s.expect(t, event("refused inbound", tcp, own, port, reason))
		}

		serveStream(t, s.Namespace(), own, 3000)
		conn := connect(t, s.rig.host, "tcp", own, 3000)
		must(t, errors.Join(echo(conn), conn.Close()))
		s.expect(t, event("opened inbound", tcp, own, 3000, "RULE"), event("closed inbound", tcp, own, 3000, ""))

		// The sandbox may answer, though it has no egress rule.
		inside, client := listenUDP(t, s.Namespace(), own, 7), connect(t, s.rig.host, "udp", own, 7)
		say(t, client, "ping")
		_, err := inside.WriteToUDPAddrPort([]byte("pong"), expectDatagram(t, inside, "ping"))
		must(t, err)
		hear(t, client, "pong")
		s.expect(t, event("opened inbound", udp, own, 7, "RULE"))
	})

	serveStream(t, s.Namespace(), s.address(v4), 3000)
	conn := connect(t, s.rig.host, "tcp", s.address(v4), 3000)
	must(t, echo(conn))
	must(t, s.setNetwork(s.rig.compile(t, loadPolicy(t, usualPolicy))))
	expectCut(t, conn)
}

func TestClientsCannotShutOffEgress(t *testing.T) {
	const quota, port = 4, 3002
	s := newRig(t).start(t, network.NewTap, ingressPolicy+usualPolicy, func(l *table.Link) { l.MaxFlows, l.DatagramIdle = quota, time.Second })
	p, own := s.streamProbe(t), s.address(v4)
	step := func(inbound bool, client uint16, flags byte) (result fate) {
		p.within(t, func() {
			if inbound {
				result = p.feed(p.inbound, p.frame(v4.other, own, tcp, tcpSegment(client, port, 1, 1, flags, "")))
			} else {
				result = p.feed(p.program, p.to(v4.other, tcp, tcpSegment(port, client, 1, 1, flags, "")))
			}
		})
		return result
	}
	const patient, abandoned, late = 1000, 1001, 1002
	for _, client := range []uint16{patient, abandoned} {
		step(true, client, flagSYN)
		step(false, client, flagSYN|flagACK)
	}
	step(true, patient, flagACK)
	if step(true, late, flagSYN) != segmentReset || p.run(t, p.to(v4.good, tcp, syn(1000, 80))) != passed {
		t.Fatal("clients have more than half of the flows")
	}

	opened := event("opened inbound", tcp, own, port, "RULE")
	s.expect(t, opened, opened, event("refused inbound", tcp, own, port, "TOO_MANY_FLOWS"), event("opened", tcp, v4.good, 80, "RULE"),
		event("closed inbound", tcp, own, port, ""), event("closed", tcp, v4.good, 80, ""))
	if step(true, patient, flagACK) != segmentPassed || step(true, abandoned, flagACK) != segmentDropped || step(true, late, flagSYN) != segmentPassed {
		t.Error("it is not the unfinished handshake alone that expired and made room")
	}
}
