package sensor

import (
	"google.golang.org/protobuf/proto"

	"github.com/palisade-sandbox/palisade/api"
)

// End reports loss that is still unreported, and sends ended as the last event.
// It fills in the totals, but for EgressBytes, and returns them. After that the
// stream delivers nothing, so drain the sources and make the final calls to
// Account first.
func (s *Stream) End(ended *api.Ended) *api.Totals {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.ended {
		for _, from := range []*source{&s.host, &s.guest} {
			from.ledger.expect(from.ledger.due)
			s.reportLoss(from)
		}
		s.reportFlows(true)
		last := &api.Ended{}
		proto.Merge(last, ended)
		if last.Totals != nil {
			s.totals.EgressBytes = last.Totals.EgressBytes
		}
		last.Totals = s.totals // emit counts the event itself, and nothing changes them later
		s.emit(&s.host, &api.Event{Body: &api.Event_Ended{Ended: last}})
	}
	return proto.CloneOf(s.totals)
}

// Totals counts the events so far.
func (s *Stream) Totals() *api.Totals {
	s.mu.Lock()
	defer s.mu.Unlock()
	return proto.CloneOf(s.totals)
}

// Started reports whether the stream has had a Started event.
func (s *Stream) Started() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.started
}

// Ended reports whether the stream has had its last event.
func (s *Stream) Ended() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.ended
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
