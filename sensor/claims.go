package sensor

import (
	"net/netip"
	"time"

	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/api"
)

const (
	// claimWait is how old a host's event may grow while it waits for its claim.
	claimWait = 250 * time.Millisecond
	// maxMisses is how many waits in vain stop the waiting. Each heartbeat forgives one.
	maxMisses = 3
	// quietGuest is how long after its last heartbeat a guest is no longer waited for.
	quietGuest = int64(3 * time.Second)
)

// crossCheck compares the host's flows with a guest's claims. No snapshot
// holds it: a guest claims its flows again when an agent connects.
type crossCheck struct {
	guestWatch
	flows    flowTable
	suspects suspects
	misses   int
	// arrival is closed at the next claim. It is nil if nobody waits.
	arrival chan struct{}
}

// AwaitClaim gives an outbound connection event of the host the process that the guest claims for it.
// It must get every record of the sandbox, in order, before Host does. It delivers nothing.
//
// It may wait for the claim until the event is 250 ms old, so the caller should hold no lock.
// The record stays in the kernel meanwhile, and a ring lags by no more than that whatever guests do.
func (s *Stream) AwaitClaim(record Record) {
	event, c := record.Event, record.Event.GetConnection()
	if c == nil || c.Inbound {
		return
	}
	key, ok := newFlowKey(c.Protocol, c.Source.GetPort()|uint32(record.echo), c.Destination.GetIp(), c.Destination.GetPort())
	s.mu.Lock()
	defer s.mu.Unlock()
	// A restarted agent reads the ring before it dials.
	hasGuest := s.check.expected || s.guest.sequence > 0
	if !ok || !hasGuest || event.Offset != 0 && event.Offset <= s.host.offset {
		return
	}
	s.waitForClaim(key, event)
	if s.ended {
		return
	}
	if owner := s.check.see(key, event, s.now()); owner != nil {
		c.ClaimedBy = s.guest.processes.recognize(owner, s.guest.processPrefix, s.users)
	}
}

// waitForClaim lets go of the lock while it waits.
func (s *Stream) waitForClaim(key flowKey, event *api.Event) {
	check, now := &s.check, s.now()
	left := min(claimWait, claimWait-time.Duration(now-event.TimeUnixNano))
	if left <= 0 || check.misses >= maxMisses || now-check.heardAt > quietGuest || !check.covers(event) || !check.isDue(key, event) {
		return
	}
	deadline := time.NewTimer(left)
	defer deadline.Stop()
	for check.isDue(key, event) {
		if check.arrival == nil {
			check.arrival = make(chan struct{})
		}
		arrival := check.arrival
		s.mu.Unlock()
		select {
		case <-arrival:
			s.mu.Lock()
		case <-deadline.C:
			s.mu.Lock()
			check.misses++
			return
		}
	}
}

// isDue reports whether an honest guest is likely to have a claim for the event on its way.
func (c *crossCheck) isDue(key flowKey, event *api.Event) bool {
	f := c.flows.byKey[key]
	switch closing := event.GetConnection().State == api.ConnectionState_CONNECTION_STATE_CLOSED; {
	case f == nil:
		return !closing
	case f.open || closing:
		return f.awaited && event.TimeUnixNano-f.seenAt < quietGuest
	case f.next != nil || f.seenAt == 0:
		return false
	default:
		// The ports are in use again, unless this is one of many datagrams that are refused.
		return key.protocol == unix.IPPROTO_TCP || event.TimeUnixNano-f.seenAt > quietGuest
	}
}

// see takes in an event of the host, and returns who is claimed for it.
func (c *crossCheck) see(key flowKey, event *api.Event, now int64) *claimant {
	connection, wasOpen := event.GetConnection(), c.flows.isOpen(key)
	opening := connection.State == api.ConnectionState_CONNECTION_STATE_OPENED
	closing := connection.State == api.ConnectionState_CONNECTION_STATE_CLOSED
	// The refusal of an open flow is followed by its close.
	f := c.flows.touch(key, opening || wasOpen && !closing, c.beats)
	isNew := f.seenAt == 0
	f.seenAt = event.TimeUnixNano
	f.source, _ = netip.AddrFromSlice(connection.Source.GetIp())

	switch claimed := f.vouched > c.beats; {
	case closing && !wasOpen:
		// It was opened before this stream's time. A packet towards the guest can get it refused.
		c.suspects.clear(key)
		if f.owner == nil {
			f.owner, f.next = f.next, nil
		}
	case wasOpen && (!opening || f.next == nil):
	case f.next != nil:
		f.owner, f.next, f.awaited = f.next, nil, false
	case !claimed:
		f.owner, f.awaited = nil, true
		c.suspect(key, event, now)
	case !isNew && key.protocol == unix.IPPROTO_TCP:
		// A straggler of the last connection, or the next one, whose claim is late.
		f.owner, f.awaited = nil, true
	}
	return f.owner
}

// Claim takes in a guest's claim. If the host has already finished with that flow, and its
// events named no process, the guest gets an event of its own that does.
func (s *Stream) Claim(untrusted *api.Claim) {
	key, ok := newFlowKey(untrusted.GetProtocol(), untrusted.GetSourcePort(), untrusted.GetDestination(), untrusted.GetDestinationPort())
	process := newClaimant(untrusted.GetProcess())
	s.mu.Lock()
	defer s.mu.Unlock()
	if !ok || s.ended {
		return
	}
	c := &s.check
	if c.arrival != nil {
		close(c.arrival)
		c.arrival = nil
	}
	c.suspects.clear(key)
	f := c.flows.touch(key, c.flows.isOpen(key), c.beats)
	late := f.awaited
	f.vouched, f.claimedAt, f.awaited = c.beats+claimLife, s.now(), false
	switch {
	case process == nil:
	case late:
		if f.owner = process; !f.open && s.started {
			s.emit(&s.guest, s.lateClaim(f))
		}
	case !untrusted.Repeat:
		f.next = process
	case f.owner == nil:
		f.owner = process
	}
}

func (s *Stream) lateClaim(f *flow) *api.Event {
	c := &api.Connection{
		State: api.ConnectionState_CONNECTION_STATE_CLAIMED, Protocol: uint32(f.key.protocol),
		Source:      &api.Endpoint{Ip: f.source.AsSlice()},
		Destination: &api.Endpoint{Ip: f.key.destination.Addr().AsSlice()},
		ClaimedBy:   s.guest.processes.recognize(f.owner, s.guest.processPrefix, s.users),
	}
	if f.key.hasPorts() {
		c.Source.Port, c.Destination.Port = uint32(f.key.sourcePort), uint32(f.key.destination.Port())
	}
	return &api.Event{TimeUnixNano: f.seenAt, Body: &api.Event_Connection{Connection: c}}
}

// recognize describes a claimant as the guest's events do. It learns nothing
// from it, as a claim can overtake the exec event of its process, or trail its exit.
func (t *processTable) recognize(c *claimant, prefix string, users map[uint32]string) *api.Process {
	seen := &api.Process{ExecId: c.execID, StartTicks: c.startTicks, Pid: c.pid, ParentPid: c.parentPID, Uid: c.uid, Gid: c.gid}
	p := newProcess(seen, c.execID, prefix)
	p.name = []byte(c.name)
	// A task outside the sandbox has no exec ID, and no events.
	if c.execID == 0 {
		return t.describe(p, users)
	}
	p.origin = t.byExec[c.execID]
	p.parent = t.forker(seen, p.origin)
	for _, known := range []*process{t.byPID[c.pid], p.origin} {
		if known != nil && known.pid == c.pid && known.startTicks == c.startTicks && known.execID == c.execID {
			p.id, p.origin, p.parent = known.id, known.origin, known.parent
			break
		}
	}
	return t.describe(p, users)
}
