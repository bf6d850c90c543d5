package sensor

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/api"
)

const (
	// claimBeats is how many heartbeats a guest has to claim a flow in.
	claimBeats = 5
	// restartBeats is how many a sensor that has started again has to resume its claims in.
	restartBeats = 120
	// beatGap keeps heartbeats that waited in a buffer from passing for time.
	beatGap = int64(750 * time.Millisecond)
	// maxEventAge is the age past which an event's claim may have run out before it was read.
	maxEventAge = int64(30 * time.Second)
	// findingGap is the least time between two findings of one kind.
	findingGap = int64(time.Minute)

	maxSuspects     = 1024
	maxExamples     = 3
	maxFailureBytes = 256

	dhcpClientPort, dhcpServerPort = 68, 67
)

// guestWatch is what a guest's heartbeats have said of its claims.
type guestWatch struct {
	expected bool
	// since is when the guest began to watch, on this connection; 0 if it doesn't.
	since int64
	// failure is why it doesn't, if it has said so. It outlasts the connection.
	failure error
	// answered is set once it has said either.
	answered bool

	// beats counts the heartbeats, and so stands still while the VM is paused.
	beats, watchedBeat uint64
	heardAt, beatAt    int64

	dropped   uint64
	droppedAt int64
}

// suspects are the flows that the host has seen and the guest has yet to claim.
type suspects struct {
	byKey map[flowKey]suspect
	// unreported were never claimed. Nor were unchecked, whose claims may have been dropped.
	unreported, unchecked flowCount
	failedAt              int64
}

type suspect struct {
	// due is the heartbeat by which it must be claimed.
	due    uint64
	seenAt int64
}

// flowCount gathers flows for one finding.
type flowCount struct {
	flows    int
	examples []string
	toldAt   int64
}

// ExpectClaims says that a connection to the guest's sensor begins. Claims
// may have been lost with the last, so no flow until now is held against the guest.
func (s *Stream) ExpectClaims() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.check.expected, s.check.since, s.check.suspects.byKey = true, 0, nil
}

// CrossCheck returns nil if the guest claims its flows, as far as it has said.
// Otherwise the error says why its traffic isn't compared with the host's.
func (s *Stream) CrossCheck() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.check.answered {
		return errNoClaims
	}
	return s.check.failure
}

var errNoClaims = errors.New("the guest's sensor doesn't report its flows")

// Heartbeat takes in what one of the guest's heartbeats says of claims, and reports the flows whose time is up.
func (s *Stream) Heartbeat(untrusted *api.ClaimStatus) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c, now := &s.check, s.now()
	if s.ended {
		return
	}
	s.takeWatch(untrusted, now)
	if c.heardAt = now; !elapsed(c.beatAt, now, beatGap) {
		return
	}
	c.beats, c.beatAt, c.misses = c.beats+1, now, max(c.misses-1, 0)
	c.flows.expire(c.beats)
	for _, key := range slices.SortedFunc(maps.Keys(c.suspects.byKey), compareKeys) {
		if suspect := c.suspects.byKey[key]; suspect.due <= c.beats {
			c.suspects.clear(key)
			// A claim comes at most a moment before its packet.
			if suspect.seenAt <= max(c.droppedAt, c.flows.forgotAt+int64(time.Second)) {
				c.suspects.unchecked.add(key)
			} else {
				c.suspects.unreported.add(key)
			}
		}
	}
	s.reportFlows(false)
}

// elapsed also holds if the clock was set back, which would otherwise stop everything until it had caught up.
func elapsed(since, now, gap int64) bool { return now-since >= gap || now < since }

func compareKeys(a, b flowKey) int { return a.destination.Compare(b.destination) }

func (s *Stream) takeWatch(status *api.ClaimStatus, now int64) {
	c := &s.check
	if status.GetWatching() {
		if c.since == 0 {
			c.since = now
		} else if status.Dropped != c.dropped {
			c.droppedAt = now
		}
		c.answered, c.failure, c.dropped, c.watchedBeat = true, nil, status.Dropped, c.beats
		return
	}
	watched, worked := c.since != 0, c.answered && c.failure == nil
	c.since, c.suspects.byKey = 0, nil
	// A sensor that has just started has nothing to say until it has a policy.
	if !watched && len(status.GetFailure()) == 0 && (!worked || c.beats < c.watchedBeat+restartBeats) {
		return
	}
	c.answered, c.failure = true, errNoClaims
	if text := status.GetFailure(); len(text) > 0 {
		c.failure = fmt.Errorf("%w: %q", errNoClaims, text[:min(len(text), maxFailureBytes)])
	}
	// A guest that never watched is the manifest's to tell of.
	if worked && s.started && elapsed(c.suspects.failedAt, now, findingGap) {
		c.suspects.failedAt = now
		s.find(&api.Finding{Kind: api.FindingKind_FINDING_KIND_DEGRADED, Detail: "the cross-check has stopped: " + c.failure.Error()})
	}
}

// covers reports whether an honest guest would have claimed the event's flow.
func (w *guestWatch) covers(event *api.Event) bool {
	c, reason := event.GetConnection(), event.GetVerdict().GetReason()
	// These never passed for flows. A kernel sends some by itself, and a DHCP client writes its own headers.
	screened := reason == api.Reason_REASON_SPOOFED || reason == api.Reason_REASON_BAD_PACKET
	dhcp := c.Protocol == unix.IPPROTO_UDP && c.Source.GetPort() == dhcpClientPort && c.Destination.GetPort() == dhcpServerPort &&
		c.State == api.ConnectionState_CONNECTION_STATE_REFUSED
	return w.since != 0 && event.TimeUnixNano >= w.since && !screened && !dhcp
}

// suspect starts the time that the guest has to claim a flow in.
func (c *crossCheck) suspect(key flowKey, event *api.Event, now int64) {
	_, known := c.suspects.byKey[key]
	if known || len(c.suspects.byKey) == maxSuspects || !c.covers(event) || now-event.TimeUnixNano > maxEventAge {
		return
	}
	if c.suspects.byKey == nil {
		c.suspects.byKey = map[flowKey]suspect{}
	}
	c.suspects.byKey[key] = suspect{due: c.beats + claimBeats, seenAt: event.TimeUnixNano}
}

func (s *suspects) clear(key flowKey) { delete(s.byKey, key) }

func (c *flowCount) add(key flowKey) {
	c.flows++
	if example := key.String(); len(c.examples) < maxExamples && !slices.Contains(c.examples, example) {
		c.examples = append(c.examples, example)
	}
}

// String leaves out the source port, which differs at each try.
func (k flowKey) String() string {
	switch k.protocol {
	case unix.IPPROTO_TCP:
		return "tcp to " + k.destination.String()
	case unix.IPPROTO_UDP:
		return "udp to " + k.destination.String()
	case unix.IPPROTO_ICMP, unix.IPPROTO_ICMPV6:
		return "icmp to " + k.destination.Addr().String()
	default:
		return "protocol " + strconv.Itoa(int(k.protocol)) + " to " + k.destination.Addr().String()
	}
}

// reportFlows makes the findings that are due, or at the end all that are left.
func (s *Stream) reportFlows(last bool) {
	report := func(count *flowCount, kind api.FindingKind, format string) {
		now := s.now()
		if count.flows == 0 || !s.started || !last && !elapsed(count.toldAt, now, findingGap) {
			return
		}
		flows := "1 flow"
		if count.flows > 1 {
			flows = strconv.Itoa(count.flows) + " flows"
		}
		s.find(&api.Finding{Kind: kind, Detail: fmt.Sprintf(format, flows, strings.Join(count.examples, ", "))})
		*count = flowCount{toldAt: now}
	}
	report(&s.check.suspects.unreported, api.FindingKind_FINDING_KIND_UNREPORTED_TRAFFIC,
		"the host saw %s that the guest's sensor never reported, such as %s")
	report(&s.check.suspects.unchecked, api.FindingKind_FINDING_KIND_DEGRADED,
		"the guest opened flows faster than they could be cross-checked, and %s went unchecked, such as %s")
}
