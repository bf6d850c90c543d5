package sensor

import (
	"container/list"
	"math"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/api"
)

const (
	// maxFlows limits each of a flowTable's two lists.
	maxFlows = 4096
	// claimLife is for how many heartbeats a claim vouches for its flow. A guest repeats it far sooner.
	claimLife = 60
)

// flowKey names an outbound flow in both kernels. It leaves out the source address,
// so that a claim still fits after the guest has masqueraded a container's packet.
type flowKey struct {
	destination netip.AddrPort
	// sourcePort is an echo's identifier too.
	sourcePort uint16
	protocol   uint8
}

func newFlowKey(protocol, sourcePort uint32, destination []byte, destinationPort uint32) (flowKey, bool) {
	address, ok := netip.AddrFromSlice(destination)
	key := flowKey{netip.AddrPortFrom(address, uint16(destinationPort)), uint16(sourcePort), uint8(protocol)}
	return key, ok && protocol <= math.MaxUint8 && max(sourcePort, destinationPort) <= math.MaxUint16
}

func (k flowKey) hasPorts() bool {
	return k.protocol == unix.IPPROTO_TCP || k.protocol == unix.IPPROTO_UDP
}

// flow is what the two kernels have said about one key. Ports are reused, so
// that may be several connections, and either kernel can be ahead of the other.
type flow struct {
	key   flowKey
	place *list.Element
	// touched is the heartbeat at which either kernel last spoke of it.
	touched uint64

	// vouched is the heartbeat at which its last claim runs out, and claimedAt the time of that claim.
	vouched   uint64
	claimedAt int64
	// owner opened the connection that the host last reported, and next one that it has yet to.
	owner, next *claimant

	// seenAt is the time of the host's last event, or 0.
	seenAt int64
	open   bool
	// awaited is set while the guest has said nothing of the connection that the host last reported.
	awaited bool
	source  netip.Addr
}

// claimant is a process as a guest's kernel described it. It is completed only for an event,
// since a whole chain of ancestors would keep alive what the process table has let go.
type claimant struct {
	execID, startTicks       uint64
	pid, parentPID, uid, gid uint32
	name                     string
}

func newClaimant(p *api.Process) *claimant {
	if p.GetPid() == 0 {
		return nil
	}
	return &claimant{p.ExecId, p.StartTicks, p.Pid, p.ParentPid, p.Uid, p.Gid, string(p.Name[:min(len(p.Name), maxNameBytes)])}
}

// flowTable remembers flows, within limits. The zero value is empty.
type flowTable struct {
	byKey map[flowKey]*flow
	// Those that are open have a list of their own, so that short ones don't push them out.
	open, others list.List // of *flow, least recently touched first
	// forgotAt is when the latest claim came that was pushed out before the host had reported its flow.
	forgotAt int64
}

// touch returns the flow with this key, which it adds if need be, and says whether it is open from now on.
func (t *flowTable) touch(key flowKey, open bool, beat uint64) *flow {
	f := t.byKey[key]
	if f != nil {
		t.listOf(f).Remove(f.place)
	} else {
		if f = (&flow{key: key}); t.byKey == nil {
			t.byKey = map[flowKey]*flow{}
		}
		t.byKey[key] = f
	}
	f.open, f.touched = open, beat
	into := t.listOf(f)
	if f.place = into.PushBack(f); into.Len() > maxFlows {
		pushed := oldest(into)
		if t.remove(pushed); pushed.seenAt == 0 || pushed.next != nil {
			t.forgotAt = max(t.forgotAt, pushed.claimedAt)
		}
	}
	return f
}

func (t *flowTable) isOpen(key flowKey) bool { return t.byKey[key] != nil && t.byKey[key].open }

// expire forgets the flows that aren't open, and that nobody has spoken of for a claim's life.
func (t *flowTable) expire(beat uint64) {
	for f := oldest(&t.others); f != nil && f.touched+claimLife <= beat; f = oldest(&t.others) {
		t.remove(f)
	}
}

func (t *flowTable) listOf(f *flow) *list.List {
	if f.open {
		return &t.open
	}
	return &t.others
}

func (t *flowTable) remove(f *flow) {
	t.listOf(f).Remove(f.place)
	delete(t.byKey, f.key)
}

func oldest(flows *list.List) (f *flow) {
	if front := flows.Front(); front != nil {
		f, _ = front.Value.(*flow)
	}
	return f
}
