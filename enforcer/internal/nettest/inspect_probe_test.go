package nettest

import (
	"fmt"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/vishvananda/netlink"

	"github.com/palisade-sandbox/palisade/internal/network"
)

// fate is what became of a segment.
type fate string

const (
	segmentPassed  fate = "passed"
	segmentDropped fate = "dropped"
	segmentReset   fate = "reset"
)

// streamProbe plays both ends of TCP connections to a link's programs. Its methods are called in the host's namespace.
type streamProbe struct {
	probe
	inbound *ebpf.Program
	// err is the first failure to run a program, or to open a connection.
	err error
}

func (s *sandbox) streamProbe(t testing.TB) *streamProbe {
	return &streamProbe{probe: s.probe(t), inbound: s.programOn(t, ebpf.AttachTCXEgress, netlink.HANDLE_MIN_EGRESS)}
}

func (p *streamProbe) within(t testing.TB, steps func()) {
	t.Helper()
	in(t, p.rig.host, func() error { steps(); return p.err })
}

func (p *streamProbe) feed(program *ebpf.Program, frame []byte) fate {
	options := runOptions(frame, p.Identity().Index)
	options.DataOut = make([]byte, len(frame)+256)
	action, err := program.Run(options)
	switch {
	case err != nil:
		p.err = err
		return segmentDropped
	case action == dropped:
		return segmentDropped
	case string(options.DataOut) == string(frame):
		return segmentPassed
	}
	return segmentReset
}

// probedStream is a connection to the good server.
type probedStream struct {
	*streamProbe
	from, port uint16
}

const serverFirstByte = 7000

func (s probedStream) put(offset int, flags byte, data string) fate {
	return s.feed(s.program, s.to(v4.good, tcp, tcpSegment(s.from, s.port, firstByte+uint32(offset), serverFirstByte, flags, data)))
}

func (s probedStream) acknowledge(offset int, flags byte) fate {
	sequence := serverFirstByte - uint32(flags&flagSYN/flagSYN)
	return s.feed(s.inbound, s.frame(v4.good, s.address(v4), tcp, tcpSegment(s.port, s.from, sequence, firstByte+uint32(offset), flags|flagACK, "")))
}

func (p *streamProbe) open(from, port uint16) probedStream {
	s := probedStream{p, from, port}
	s.check("a SYN", s.put(-1, flagSYN, ""), segmentPassed)
	s.check("its answer", s.acknowledge(0, flagSYN), segmentPassed)
	return s
}

func (s probedStream) check(what string, got, want fate) {
	if got != want && s.err == nil {
		s.err = fmt.Errorf("from port %d, %s was %s, want it %s", s.from, what, got, want)
	}
}

// These have links that carry nothing: on Linux 6.1 a real packet can interrupt
// a test run, and the two would share the programs' per-processor maps.
func TestInspectionState(t *testing.T) {
	r := newRig(t)
	start := func() *sandbox { return r.start(t, network.NewTap, inspectPolicy, withResolvers).lookUpGoodServer(t) }
	s, neighbour := start(), start()
	t.Run("handshakes", func(t *testing.T) { handshakesAreFollowed(t, s) })
	t.Run("quota", func(t *testing.T) { openingsHaveAQuota(t, s, neighbour) })
}

func handshakesAreFollowed(t *testing.T, s *sandbox) {
	p, good := s.streamProbe(t), getFrom("x.a.test")
	p.within(t, func() {
		c := probedStream{p, 3000, httpPort}
		c.check("a SYN with data", c.put(-1, flagSYN, good), segmentDropped)
		c.check("a SYN", c.put(-1, flagSYN, ""), segmentPassed)
		c.check("the answer to another SYN", c.acknowledge(5, flagSYN), segmentDropped)
		c.check("data before the answer", c.put(0, flagACK, good), segmentDropped)
		c = p.open(c.from, c.port)
		c.check("the end of another handshake", c.feed(c.program, c.to(v4.good, tcp, tcpSegment(c.from, c.port, firstByte, serverFirstByte+1, flagACK, ""))), segmentDropped)
		c.check("a request", c.put(0, flagACK, good), segmentPassed)
		c.acknowledge(len(good)-1, 0)
		c.check("other bytes before all is acknowledged", c.put(0, flagACK, "other"), segmentDropped)
		c.acknowledge(len(good), 0)
		c.check("other bytes afterwards", c.put(0, flagACK, "other"), segmentPassed)
		c = p.open(c.from, c.port)
		c.check("a denied request on the same ports", c.put(0, flagACK, getFrom("bad.a.test")), segmentReset)

		tunnel := connectTo("x.a.test:443")
		c = p.open(c.from, proxyPort)
		c.check("a CONNECT", c.put(0, flagACK, tunnel), segmentPassed)
		c.check("a FIN inside the next request", c.put(len(tunnel)+20, flagACK|flagFIN, ""), segmentDropped)
		c.acknowledge(len(tunnel), 0)
		c.check("the same before the proxy answers", c.put(len(tunnel)+20, flagACK|flagFIN, ""), segmentDropped)
		c.check("a FIN after the CONNECT", c.put(len(tunnel), flagACK|flagFIN, ""), segmentPassed)
	})
	s.expectVerdicts(t, deniedByRule, "opened x.a.test RULE test.yaml:5")
}

func openingsHaveAQuota(t *testing.T, s, neighbour *sandbox) {
	const quota, firstPort = 1024, 10000
	p, other, good := s.streamProbe(t), neighbour.streamProbe(t), getFrom("x.a.test")
	p.within(t, func() {
		var held []probedStream
		for i := range uint16(quota) {
			c := p.open(firstPort+i, httpPort)
			c.check("an opening within the quota", c.put(0, flagACK, good[:1]), segmentPassed)
			held = append(held, c)
		}
		c := p.open(firstPort+quota, httpPort)
		c.check("an opening past the quota", c.put(0, flagACK, good), segmentReset)
		c.check("a neighbour's opening", other.open(firstPort, httpPort).put(0, flagACK, good), segmentPassed)

		// With room for one, each way of ending must give that back.
		held[0].put(1, flagRST, "")
		for i := range uint16(sized(3000, 10)) {
			c := p.open(firstPort+quota+i, httpPort)
			c.check("an opening after others have ended", c.put(0, flagACK, good[:1]), segmentPassed)
			switch i % 5 {
			case 0:
				c.put(1, flagACK, good[1:])
				c.acknowledge(len(good), 0)
			case 1:
				c.put(1, flagRST, "")
			case 2:
				c.acknowledge(1, flagRST)
			case 3:
				c.put(1, flagACK|flagFIN, "")
			case 4:
				c.put(1, flagACK, "\x00")
			}
		}
	})
}
