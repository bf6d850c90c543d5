package sensor

import (
	"fmt"
	"strings"
	"time"

	"github.com/palisade-sandbox/palisade/api"
)

// maxLost caps what a kernel can claim to have lost, so that totals don't
// wrap and stay exact in a reader that holds numbers as doubles.
const maxLost = 1 << 48

// queueTime is how long a record may take from being counted to being queued.
// A program can be preempted in between.
const queueTime = int64(time.Second)

// ledger accounts for one kernel's records. Every count is cumulative.
type ledger struct {
	received uint64 // reached the stream
	rejected uint64 // reached it, and were discarded
	missing  uint64 // known never to reach it
	reported uint64 // the part of rejected and missing that findings have told of

	// due had been generated at the time dueSince.
	due      uint64
	dueSince int64
}

// expect counts as missing those of the first generated records that haven't been received.
func (l *ledger) expect(generated uint64) {
	if generated > l.received {
		l.missing = max(l.missing, min(generated-l.received, maxLost))
	}
}

// Account takes a kernel's running counts of the records that it generated for
// the sandbox and of those that it could not queue, and turns loss not yet
// reported into a finding. Set final once every record that will arrive has
// arrived: whatever was generated and not received then counts as lost too.
//
// For a guest, call it at each heartbeat: it also finds the numbers that the guest's events skip.
func (s *Stream) Account(src api.Source, generated, dropped uint64, final bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	from := s.source(src)
	l := &from.ledger
	l.missing = max(l.missing, min(dropped, maxLost))
	if from == &s.guest {
		s.findGap(min(dropped, maxLost))
	}
	if final {
		l.expect(generated)
	}
	s.reportLoss(from)
}

// AccountSynced finds records that a kernel queued and the stream never got, as
// after a crash that lost what was not yet stored. The caller reads generated,
// calls Ring.Sync, and then this, and does so regularly.
//
// A record is counted just before it is queued, so a shortfall is only reported
// if it is still there at a call a second or more later, or at End. Records that
// arrive meanwhile hide it, until the sandbox is quiet for a moment or ends.
func (s *Stream) AccountSynced(src api.Source, generated uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	from, now := s.source(src), s.now()
	l := &from.ledger
	if waited := now - l.dueSince; waited >= 0 && waited < queueTime {
		return
	} else if waited > 0 {
		l.expect(l.due)
	}
	l.due, l.dueSince = generated, now
	s.reportLoss(from)
}

// Lost reports that n events were lost in the spool, after the stream had delivered them.
// cause says why, in words.
func (s *Stream) Lost(n uint64, cause string) {
	if n == 0 {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.find(&api.Finding{
		Kind:   api.FindingKind_FINDING_KIND_LOSS,
		Detail: fmt.Sprintf("lost %d of the recorded events: %s", n, strings.ToValidUTF8(cause, "?")),
		Lost:   min(n, maxLost),
		Stage:  api.LossStage_LOSS_STAGE_SPOOL,
	})
}

func (s *Stream) reportLoss(from *source) {
	l := &from.ledger
	// After a replay, findings can have told of more than the ledger has yet found again.
	if l.missing+l.rejected <= l.reported {
		return
	}
	// Each session of a guest has a new ledger, so the ledger's cap doesn't bound the total.
	if from == &s.guest && s.totals.Lost > 4*maxLost {
		return
	}
	lost := l.missing + l.rejected - l.reported
	l.reported, from.lost = l.reported+lost, from.lost+lost
	finding := &api.Finding{Kind: api.FindingKind_FINDING_KIND_LOSS, Stage: api.LossStage_LOSS_STAGE_RING, Lost: lost}
	event, kernel := &api.Event{Body: &api.Event_Finding{Finding: finding}}, "host"
	if from == &s.guest {
		event.GuestSession, finding.Stage, kernel = s.guestSeries.session, api.LossStage_LOSS_STAGE_GUEST, "guest"
	}
	finding.Detail = fmt.Sprintf("lost %d of the %s's events", lost, kernel)
	s.emit(&s.host, event)
}

// reject counts a discarded guest event. Only the first gets a finding of its
// own, so that a guest can't turn rubbish into a flood of alerts.
func (s *Stream) reject(cause error) {
	s.guest.ledger.rejected++
	if s.guest.ledger.rejected == 1 {
		s.find(&api.Finding{
			Kind:   api.FindingKind_FINDING_KIND_GUEST_STREAM,
			Detail: fmt.Sprintf("the guest sent %v; such events are discarded and counted as lost", cause),
		})
	}
}

func (s *Stream) find(finding *api.Finding) {
	s.emit(&s.host, &api.Event{Body: &api.Event_Finding{Finding: finding}})
}
