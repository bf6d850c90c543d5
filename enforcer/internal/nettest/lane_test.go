package nettest

import (
	"slices"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/vishvananda/netlink"

	"github.com/palisade-sandbox/palisade/internal/bpf"
	"github.com/palisade-sandbox/palisade/internal/network"
)

// busyFlow is a TCP flow, made of test runs, that has carried enough to get a lane.
type busyFlow struct {
	probe
	back    probe
	out, in []byte
	// How many segments have passed each way.
	sent, received uint64
}

const flagsAt, finFlag, ackFlag = 13, 0x01, 0x10

func newBusyFlow(t *testing.T, s *sandbox, f addressSet, port uint16) *busyFlow {
	p := s.probe(t)
	b := &busyFlow{probe: p, back: probe{p.guest, s.programOn(t, ebpf.AttachTCXEgress, netlink.HANDLE_MIN_EGRESS)}}
	b.out = p.to(f.good, tcp, patched(syn(port, 80), flagsAt, ackFlag))
	b.in = p.frame(f.good, p.address(f), tcp, patched(syn(80, port), flagsAt, ackFlag))
	if p.run(t, p.to(f.good, tcp, syn(port, 80))) != passed || b.back.run(t, b.in) != passed {
		t.Fatal("the flow didn't open")
	}
	b.sent, b.received = 1, 1
	for range 100 {
		if b.after(t, b.out) != passed || b.back.run(t, b.in) != passed {
			t.Fatal("a plain segment was stopped")
		}
		b.sent, b.received = b.sent+1, b.received+1
	}
	return b
}

// after returns the verdict on a frame that follows a plain segment at once, so that it finds the lane open.
func (b *busyFlow) after(t *testing.T, frame []byte) (action uint32) {
	in(t, b.rig.host, func() (err error) {
		if action, err = b.program.Run(runOptions(b.out, b.Identity().Index)); action == passed {
			b.sent++
			action, err = b.program.Run(runOptions(frame, b.Identity().Index))
		}
		return err
	})
	return action
}

func (b *busyFlow) hasLane(t *testing.T, port uint16) bool {
	info, err := b.program.Info()
	must(t, err)
	ids, _ := info.MapIDs()
	for _, id := range ids {
		m, err := ebpf.NewMapFromID(id)
		must(t, err)
		closeLater(t, m)
		if about, err := m.Info(); err == nil && about.Name == "lanes" {
			lanes := make([]bpf.NetworkLane, m.MaxEntries())
			_, _ = m.BatchLookup(new(ebpf.MapBatchCursor), make([]uint32, len(lanes)), lanes, nil) // always ends with an error
			return slices.ContainsFunc(lanes, func(l bpf.NetworkLane) bool { return l.Flow.LocalPort == port && l.Link.NamespaceCookie != 0 })
		}
	}
	return false
}

func TestLanesChangeNoVerdictAndNoCount(t *testing.T) {
	r := newRig(t)
	inBothFamilies(t, func(t *testing.T, f addressSet) {
		s := r.start(t, network.NewTap, usualPolicy)
		b := newBusyFlow(t, s, f, 1000)
		if !b.hasLane(t, 1000) {
			t.Fatal("a busy flow got no lane")
		}
		header := len(b.out) - len(syn(0, 0))
		for name, frame := range map[string][]byte{
			"another MAC":          patched(b.out, 11, b.out[11]^1),
			"another version":      patched(b.out, ethernetLen, b.out[ethernetLen]^0x10),
			"another destination":  patched(b.out, header-1, b.out[header-1]^0x40),
			"another port":         patched(b.out, header+3, 81),
			"a short TCP header":   patched(b.out, header+12, 4<<4),
			"an overlong header":   patched(b.out, header+12, 6<<4),
			"a length past it all": patched(b.out, map[addressSet]int{v4: 16, v6: 18}[f], 1),
			"a fragment":           patched(b.out, 20, map[addressSet]byte{v4: 0x20, v6: 44}[f]),
		} {
			for range 5 {
				if b.after(t, frame) == passed {
					t.Errorf("a segment with %s passed", name)
				}
			}
		}
		s.take(t)

		// The last acknowledgement is a plain segment, and must still end the flow.
		acknowledge := func(frame []byte) []byte { return patched(frame, header+8, 0, 0, 0, 42) }
		b.after(t, patched(b.out, header+flagsAt, finFlag|ackFlag))
		b.back.run(t, acknowledge(patched(b.in, header+flagsAt, finFlag|ackFlag)))
		b.run(t, acknowledge(b.out))
		traffic := s.expect(t, event("closed", tcp, f.good, 80, ""))[0].GetConnection().GetTraffic()
		size, sent, received := uint64(len(b.out)-ethernetLen), b.sent+2, b.received+1
		if traffic.GetPacketsOut() != sent || traffic.GetBytesOut() != sent*size ||
			traffic.GetPacketsIn() != received || traffic.GetBytesIn() != received*size {
			t.Errorf("traffic is %v, want %d and %d segments of %d bytes", traffic, sent, received, size)
		}

		b = newBusyFlow(t, s, f, 1001)
		must(t, s.setNetwork(r.compile(t, loadPolicy(t, ""))))
		if b.run(t, b.out) == passed {
			t.Error("a lane outlived its rule")
		}
		s.take(t)
	})
}
