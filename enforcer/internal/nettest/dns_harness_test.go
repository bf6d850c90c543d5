package nettest

import (
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"net/netip"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/ringbuf"
	"github.com/vishvananda/netlink"

	"github.com/palisade-sandbox/palisade/enforcer"
	"github.com/palisade-sandbox/palisade/internal/bpf"
	"github.com/palisade-sandbox/palisade/internal/network"
	"github.com/palisade-sandbox/palisade/policies"
)

// dnsHarness runs messages through a link's programs, and reads what they report and grant. Nothing is sent.
type dnsHarness struct {
	probe
	inbound, answerStage *ebpf.Program
	reference            *policies.ConnectionEvaluator
	ring                 *ringbuf.Reader
	grants, addresses    *ebpf.Map
}

// harnessEnforcer loads the programs once. No sensor reads its ring, and it pins nothing, so it goes with the process.
var harnessEnforcer = sync.OnceValues(func() (*enforcer.Enforcer, error) {
	return enforcer.New(enforcer.Options{RingBytes: 1 << 16})
})

func newDNSHarness(t testing.TB) *dnsHarness {
	e, err := harnessEnforcer()
	must(t, err)
	s := (&rig{world: newWorld(t), enforcer: e}).start(t, network.NewTap, lookupPolicy, withResolvers)
	h := &dnsHarness{probe: s.probe(t), reference: s.policy.ConnectionEvaluator(policies.Host{})}
	h.ring, err = ringbuf.NewReader(e.Events())
	must(t, err)
	closeLater(t, h.ring)
	h.takeReported(t)
	h.inbound = s.programOn(t, ebpf.AttachTCXEgress, netlink.HANDLE_MIN_EGRESS)
	must(t, mapOf(t, h.inbound, "stages").Lookup(uint32(bpf.NetworkStageSTAGE_ANSWER), &h.answerStage))
	closeLater(t, h.answerStage)
	h.grants, h.addresses = h.table(t, "grant_tables"), h.table(t, "address_tables")
	return h
}

func mapOf(t testing.TB, program *ebpf.Program, name string) *ebpf.Map {
	info, err := program.Info()
	must(t, err)
	ids, _ := info.MapIDs()
	for _, id := range ids {
		m, err := ebpf.NewMapFromID(id)
		must(t, err)
		closeLater(t, m)
		info, err := m.Info()
		must(t, err)
		if info.Name == name {
			return m
		}
	}
	t.Fatalf("the program has no map %s", name)
	return nil
}

// table opens the sandbox's map in one of the answer stage's maps of maps.
func (h *dnsHarness) table(t testing.TB, name string) (inner *ebpf.Map) {
	must(t, mapOf(t, h.answerStage, name).Lookup(h.Number(), &inner))
	closeLater(t, inner)
	return inner
}

// pass runs a message between the sandbox's port and the resolver, and returns
// the action and the message that comes out, whose lengths and checksums it checks.
func (h *dnsHarness) pass(t testing.TB, f addressSet, inbound bool, port uint16, message []byte) (action uint32, out []byte) {
	t.Helper()
	own, at := h.address(f), transportAt(f.other)
	program, frame := h.program, h.to(f.other, udp, datagram(port, 53, string(message)))
	if inbound {
		program, frame = h.inbound, h.frame(f.other, own, udp, datagram(53, port, string(message)))
	}
	if be.Uint16(frame[at+6:]) == 0 { // which would mean that there is no checksum
		be.PutUint16(frame[at+6:], 0xffff)
	}
	options := runOptions(frame, h.Identity().Index)
	options.DataOut = make([]byte, len(frame)+256)
	in(t, h.rig.host, func() (err error) { action, err = program.Run(options); return err })
	if action == dropped {
		return action, nil
	}
	frame = options.DataOut
	size := len(frame) - at
	headerFits := int(be.Uint16(frame[ethernetLen+4:])) == size
	if own.Is4() {
		headerFits = int(be.Uint16(frame[ethernetLen+2:])) == 20+size && sum(frame[ethernetLen:at]) == 0xffff
	}
	if !headerFits || int(be.Uint16(frame[at+4:])) != size || sum(pseudoHeader(own, f.other, udp, size), frame[at:]) != 0xffff {
		t.Fatalf("%x became a frame with a bad length or checksum: %x", message, frame)
	}
	return action, frame[at+8:]
}

// takeReported returns the name in each event since the last call.
func (h *dnsHarness) takeReported(t testing.TB) (names []string) {
	h.ring.SetDeadline(time.Unix(1, 0))
	for {
		record, err := h.ring.Read()
		if errors.Is(err, os.ErrDeadlineExceeded) {
			return names
		}
		must(t, err)
		names = append(names, string(record.RawSample[binary.Size(bpf.NetworkConnectionRecord{}):]))
	}
}

// takeGrants empties the sandbox's grants, and returns each as "NAME ADDRESS", sorted.
func (h *dnsHarness) takeGrants(t testing.TB) (grants []string) {
	for {
		var place uint32
		var g bpf.DnsGrant
		if err := h.grants.NextKey(nil, &place); errors.Is(err, ebpf.ErrKeyNotExist) {
			slices.Sort(grants)
			return grants
		}
		must(t, errors.Join(h.grants.LookupAndDelete(place, &g), h.addresses.Delete(&g.Peer)))
		bytes, err := binary.Append(nil, binary.NativeEndian, g.Peer.Address.Words)
		must(t, err)
		a, _ := netip.AddrFromSlice(bytes[:4+12*g.Peer.Ipv6])
		grants = append(grants, string(g.Name.Text[:g.Name.Len])+" "+a.String())
	}
}

// mutateMessage makes a few changes of the kinds that matter to a DNS parser.
func mutateMessage(r *rand.Rand, message []byte) []byte {
	g, m := generator{r}, slices.Clone(message)
	for range 1 + g.IntN(3) {
		if len(m) == 0 {
			break
		}
		at := g.IntN(len(m))
		end := min(len(m), at+1+g.IntN(16))
		switch g.IntN(8) {
		case 0, 1:
			m[at] ^= 1 << g.IntN(8)
		case 2:
			m[at] = pick[byte](g, 0, 1, 4, 5, 12, 28, 41, 63, 64, '.', '\\', 'A', 'a', 0xc0, 0xff)
		case 3:
			m[at] += pick[byte](g, 1, 0xff)
		case 4:
			copy(m[at:], be.AppendUint16(nil, 0xc000|uint16(g.IntN(len(m)))))
		case 5:
			m = slices.Delete(m, at, end)
		case 6:
			m = slices.Insert(m, g.IntN(len(m)), slices.Clone(m[at:end])...)
		case 7:
			copy(m[g.IntN(len(m)):], m[at:end])
		}
	}
	return m
}
