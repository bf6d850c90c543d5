package sensor

import (
	"math"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/testing/protocmp"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/lab/ocsftest"
)

// streamRig is a Stream with a clock that the test sets.
type streamRig struct {
	*Stream
	clock  int64
	events []*api.Event
}

func newStreamRig() *streamRig {
	r := &streamRig{clock: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC).UnixNano()}
	id := &api.Sandbox{Id: "box", Instance: "1", PolicyName: "p", PolicyVersion: "v"}
	r.Stream = NewStream(id, func(e *api.Event) { r.events = append(r.events, e) })
	r.configure()
	return r
}

// configure gives the stream what no snapshot holds.
func (r *streamRig) configure() {
	r.AddPolicy(7, "p", "v", []string{"default", "p.yaml:4"})
	r.now = func() int64 { return r.clock }
	if r.host.sequence == 0 {
		r.guest.lastTime = r.clock
	}
}

func (r *streamRig) last() *api.Event { return r.events[len(r.events)-1] }

func readEvent(verdict *api.Verdict) *api.Event {
	file := &api.File{Operation: api.FileOperation_FILE_OPERATION_READ, Path: []byte("/etc/a")}
	return &api.Event{Verdict: verdict, Body: &api.Event_File{File: file}}
}

func TestStreamNumbersEachSourceWithoutGaps(t *testing.T) {
	r := newStreamRig()
	var group sync.WaitGroup
	for range 4 {
		group.Go(func() {
			for i := range uint64(200) {
				r.Host(readEvent(nil))
				r.Guest(readEvent(nil))
				r.Guest(&api.Event{})
				r.Account(api.Source_SOURCE_GUEST, 0, i, false)
			}
		})
	}
	group.Wait()
	totals := r.End(nil)

	next, uids := map[api.Source]uint64{}, map[string]bool{}
	for _, e := range r.events {
		if next[e.Source]++; e.Sequence != next[e.Source] || uids[e.Uid] || e.Sandbox.GetId() != "box" {
			t.Fatalf("event %d of its source is %v", next[e.Source], e)
		}
		uids[e.Uid] = true
	}
	if next[api.Source_SOURCE_GUEST] != 800 || totals.Lost != 800+199 || totals.Events != uint64(len(r.events)) {
		t.Errorf("delivered %v, with totals %v", next, totals)
	}

	again := newStreamRig()
	again.Host(readEvent(nil))
	if uids[again.last().Uid] {
		t.Error("a sandbox that reuses an ID reuses event uids")
	}
}

func TestStreamNamesRules(t *testing.T) {
	r := newStreamRig()
	for index, want := range map[uint32]string{0: "default", 1: "p.yaml:4", 2: "unknown", math.MaxUint32: "unknown"} {
		r.Guest(readEvent(&api.Verdict{Action: api.Action_ACTION_DENY, PolicyTag: 7, RuleIndex: index, Rule: "forged"}))
		if got := r.last().Verdict.Rule; got != want {
			t.Errorf("rule %d is %q, want %q", index, got, want)
		}
	}
}

func TestGuestTimes(t *testing.T) {
	const second, guestStart = int64(time.Second), int64(5 * time.Hour)
	r := newStreamRig()
	start := r.clock
	r.SyncGuestClock(guestStart)
	for _, step := range []struct {
		name                string
		host, claimed, want int64
	}{
		{"before the sandbox", 10, -100, 0},
		{"shifted", 10, 4, 4},
		{"backwards", 10, 2, 4},
		{"future", 10, 9999, 10},
		{"after a jump", 12, 11, 11},
		{"long ago", 1000, 12, 940},
		{"host clock set back", 500, 1000, 500},
	} {
		r.clock = start + step.host*second
		e := readEvent(nil)
		e.TimeUnixNano = guestStart + step.claimed*second
		r.Guest(e)
		if got := (r.last().TimeUnixNano - start) / second; got != step.want {
			t.Errorf("%s: dated %d s, want %d s", step.name, got, step.want)
		}
	}

	r = newStreamRig()
	r.clock += second
	r.Guest(readEvent(nil))
	if r.last().TimeUnixNano != r.clock {
		t.Error("an event from a guest with an unknown clock is not dated by its arrival")
	}
}

func TestLossIsReportedOnce(t *testing.T) {
	r := newStreamRig()
	r.Host(&api.Event{Body: &api.Event_Started{Started: &api.Started{}}})
	for range 5 {
		r.Host(readEvent(nil))
	}
	r.Account(api.Source_SOURCE_HOST, 9, 0, false) // the other four may be on their way
	r.Account(api.Source_SOURCE_HOST, 9, 2, false)
	r.Account(api.Source_SOURCE_HOST, 9, 2, false)
	r.Account(api.Source_SOURCE_HOST, 9, 1, false)
	r.Account(api.Source_SOURCE_HOST, 12, 3, true)
	r.Account(api.Source_SOURCE_HOST, 12, 3, true)
	r.Account(api.Source_SOURCE_GUEST, math.MaxUint64, math.MaxUint64, true)

	var lost []uint64
	for _, e := range r.events {
		if line := ocsftest.Check(t, e); line.Metadata.EventCode == "finding.loss" && line.Unmapped.Source == "host" {
			lost = append(lost, line.Unmapped.Lost)
		}
	}
	if diff := cmp.Diff([]uint64{2, 5, maxLost}, lost); diff != "" {
		t.Error(diff)
	}
}

func TestTotals(t *testing.T) {
	r := newStreamRig()
	folded := readEvent(&api.Verdict{Action: api.Action_ACTION_DENY})
	folded.Count = 10
	r.Host(folded)
	r.Guest(readEvent(&api.Verdict{Action: api.Action_ACTION_ALLOW}))
	r.Guest(readEvent(&api.Verdict{Action: api.Action_ACTION_KILL}))
	r.Guest(readEvent(&api.Verdict{Action: api.Action_ACTION_KILL, Reason: api.Reason_REASON_KILL_FAILED}))
	r.Guest(readEvent(&api.Verdict{Action: api.Action_ACTION_KILL, Audited: true}))
	r.Account(api.Source_SOURCE_GUEST, 7, 0, true)

	want := &api.Totals{Events: 7, Denied: 12, Killed: 1, Audited: 1, Findings: 1, Lost: 3}
	if diff := cmp.Diff(want, r.End(&api.Ended{ExitCode: new(int32(3))}), protocmp.Transform()); diff != "" {
		t.Error(diff)
	}
	r.Host(readEvent(nil))
	r.End(nil)
	if diff := cmp.Diff(&api.Ended{ExitCode: new(int32(3)), Totals: want}, r.last().GetEnded(), protocmp.Transform()); diff != "" {
		t.Errorf("the last event: %s", diff)
	}
}
