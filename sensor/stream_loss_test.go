package sensor

import (
	"strings"
	"testing"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/lab/ocsftest"
)

func TestSyncedShortfallIsLostOnlyIfItLasts(t *testing.T) {
	r := newStreamRig()
	account := func(after int64, generated, want uint64) {
		t.Helper()
		r.clock += after
		r.AccountSynced(api.Source_SOURCE_HOST, generated)
		if got := r.Totals().Lost; got != want {
			t.Fatalf("%d are lost, want %d", got, want)
		}
	}
	account(0, 1, 0) // counted, and not yet queued
	account(queueTime/2, 1, 0)
	r.Host(readEvent(nil))
	r.Host(&api.Event{Body: &api.Event_Change{Change: &api.Change{}}}) // no kernel counts it
	account(queueTime, 4, 0)
	account(queueTime, 4, 3)
	r.Account(api.Source_SOURCE_HOST, 4, 3, false) // the same three
	account(queueTime, 6, 3)
	account(-10*queueTime, 6, 3) // the clock was set back
	if got := r.End(nil).Lost; got != 5 {
		t.Errorf("at the end %d are lost, want 5", got)
	}
}

func TestRepeatsAreNeitherDeliveredNorCounted(t *testing.T) {
	r := newStreamRig()
	for _, offset := range []uint64{8, 16, 8, 16, 0, 24} {
		host, guest := readEvent(nil), readEvent(nil)
		host.Offset, guest.Offset = offset, offset
		r.Host(host)
		r.Guest(guest)
	}
	r.Guest(&api.Event{Offset: 32})
	r.Guest(&api.Event{Offset: 32})
	r.Account(api.Source_SOURCE_HOST, 5, 0, true)
	r.Account(api.Source_SOURCE_GUEST, 5, 0, true)
	if totals := r.Totals(); totals.Events-totals.Findings != 8 || totals.Lost != 2 || r.GuestOffset() != 32 {
		t.Errorf("totals are %v, and the guest is at %d", totals, r.GuestOffset())
	}
}

func TestLossInStorageHidesNoOther(t *testing.T) {
	r := newStreamRig()
	r.Lost(0, "nothing")
	r.Lost(3, "the disk is full")
	if e := ocsftest.Check(t, r.last()); len(r.events) != 1 || e.Unmapped.Lost != 3 || !strings.Contains(e.Message, "the disk is full") {
		t.Errorf("got %v", r.events)
	}
	r.restart(t, nil)
	r.Account(api.Source_SOURCE_HOST, 2, 2, true)
	totals := r.End(&api.Ended{Totals: &api.Totals{Lost: 99, EgressBytes: new(uint64(7))}})
	if totals.Lost != 5 || totals.GetEgressBytes() != 7 || r.last().GetEnded().Totals.GetEgressBytes() != 7 {
		t.Errorf("totals are %v", totals)
	}
}

func TestAgentStream(t *testing.T) {
	var events []ocsftest.Event
	s := NewAgentStream(func(e *api.Event) { events = append(events, ocsftest.Check(t, e)) })
	s.Host(&api.Event{Body: &api.Event_Change{Change: &api.Change{Kind: api.ChangeKind_CHANGE_KIND_AGENT_START}}})
	s.Lost(2, "a file was damaged")
	if len(events) != 2 || events[0].Metadata.UID == events[1].Metadata.UID || events[1].Metadata.Sequence != 0 ||
		events[0].Time == 0 || strings.Contains(events[0].Line+events[1].Line, `"sandbox"`) {
		t.Errorf("got %v", events)
	}
}
