package sensor

import (
	"testing"

	"github.com/palisade-sandbox/palisade/api"
)

// numbered gives the stream a guest's events with these numbers.
func (r *streamRig) numbered(numbers ...uint64) {
	for _, number := range numbers {
		event := taskEvent(task{pid: 1})
		event.Offset, event.Sequence = r.GuestOffset()+1, number
		r.Guest(event)
	}
}

func (r *streamRig) count(kind api.FindingKind) (n int) {
	for _, event := range r.events {
		if event.GetFinding().GetKind() == kind {
			n++
		}
	}
	return n
}

func TestSequenceGap(t *testing.T) {
	for name, c := range map[string]struct {
		first, later  []uint64
		dropped, lost uint64
		gaps          int
	}{
		"in order":            {first: []uint64{1, 2, 3}},
		"overtaken":           {first: []uint64{1, 3}, later: []uint64{2}},
		"reported as dropped": {first: []uint64{1, 4}, dropped: 2, lost: 2},
		"skipped":             {first: []uint64{1, 5}, dropped: 1, lost: 3, gaps: 1},
		"skipped twice":       {first: []uint64{2}, later: []uint64{4}, lost: 2, gaps: 1},
	} {
		t.Run(name, func(t *testing.T) {
			r := newStreamRig()
			r.SetGuestSession(1)
			for _, numbers := range [][]uint64{c.first, c.later, nil} {
				r.numbered(numbers...)
				for range gapBeats {
					r.Account(api.Source_SOURCE_GUEST, 0, c.dropped, false)
				}
			}
			if gaps, lost := r.count(api.FindingKind_FINDING_KIND_SEQUENCE_GAP), r.End(nil).Lost; gaps != c.gaps || lost != c.lost {
				t.Errorf("%d findings and %d lost, want %d and %d", gaps, lost, c.gaps, c.lost)
			}
		})
	}
}

func TestRebootedGuestStartsAgain(t *testing.T) {
	r := newStreamRig()
	r.Host(startedEvent())
	r.SetGuestSession(1)
	r.numbered(1, 2, 3)
	before := r.last()
	r.SetGuestSession(2)
	r.numbered(1)
	after := r.last()
	if after.Offset != 1 || after.Sequence != before.Sequence+1 || after.GetProcess().GetId() == before.GetProcess().GetId() {
		t.Errorf("%v is followed by %v", before, after)
	}
	r.restart(t, nil)
	if session, _ := r.GuestSession(); session != 2 || r.GuestOffset() != 1 || r.Totals().Lost != 0 {
		t.Errorf("a new agent has session %d at offset %d, with %d lost", session, r.GuestOffset(), r.Totals().Lost)
	}
}
