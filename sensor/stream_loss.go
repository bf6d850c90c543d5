package sensor

import (
	"fmt"

	"github.com/palisade-sandbox/palisade/api"
)

// maxLost caps what a kernel can claim to have lost, so that totals don't
// wrap and stay exact in a reader that holds numbers as doubles.
const maxLost = 1 << 48

// ledger accounts for one kernel's records. Every count is cumulative.
type ledger struct {
	received uint64 // reached the stream
	rejected uint64 // reached it, and were discarded
	missing  uint64 // known never to reach it
	reported uint64 // the part of rejected and missing that findings have told of
}

// Account takes a kernel's running counts of the records that it generated for
// the sandbox and of those that it could not queue, and turns loss not yet
// reported into a finding. Set final once every record that will arrive has
// arrived: whatever was generated and not received then counts as lost too.
func (s *Stream) Account(src api.Source, generated, dropped uint64, final bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	from := &s.host
	if src == api.Source_SOURCE_GUEST {
		from = &s.guest
	}
	l := &from.ledger
	l.missing = max(l.missing, min(dropped, maxLost))
	if final && generated > l.received {
		l.missing = max(l.missing, min(generated-l.received, maxLost))
	}
	s.reportLoss(from)
}

func (s *Stream) reportLoss(from *source) {
	l := &from.ledger
	lost := l.missing + l.rejected - l.reported
	if lost == 0 {
		return
	}
	l.reported += lost
	kernel := "host"
	if from.kind == api.Source_SOURCE_GUEST {
		kernel = "guest"
	}
	s.find(&api.Finding{
		Kind:   api.FindingKind_FINDING_KIND_LOSS,
		Detail: fmt.Sprintf("lost %d of the %s's events", lost, kernel),
		Lost:   lost,
	})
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

// tally adds an event to totals.
func tally(totals *api.Totals, event *api.Event) {
	totals.Events++
	if finding := event.GetFinding(); finding != nil {
		totals.Findings++
		totals.Lost += finding.Lost
	}
	verdict, times := event.Verdict, max(event.Count, 1)
	switch action := verdict.GetAction(); {
	case action != api.Action_ACTION_DENY && action != api.Action_ACTION_KILL:
	case verdict.Audited:
		totals.Audited += times
	case action == api.Action_ACTION_KILL && verdict.Reason != api.Reason_REASON_KILL_FAILED:
		totals.Killed += times
		totals.Denied += times
	default:
		totals.Denied += times
	}
}
