package sensor

import (
	"bytes"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/testing/protocmp"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/lab/ocsftest"
)

func forgedEvent() *api.Event {
	forged := []byte("forged")
	return &api.Event{
		Uid: "forged", Source: api.Source_SOURCE_HOST, Sequence: 77, Sandbox: &api.Sandbox{Id: "forged"},
		Verdict: &api.Verdict{Action: api.Action_ACTION_DENY, Reason: api.Reason_REASON_SPOOFED, Rule: "forged"},
		Process: &api.Process{
			Pid: 2, Path: forged, Argv: [][]byte{forged}, Cwd: forged, User: "forged", Id: "forged",
			Parent: &api.Process{Name: forged},
		},
		Body: &api.Event_Exec{Exec: &api.Exec{Path: []byte("/bin/x"), ExecId: 9, Process: &api.Process{Name: forged}}},
	}
}

func forbiddenEvents() []*api.Event {
	return []*api.Event{
		nil,
		{},
		{Body: &api.Event_Started{Started: &api.Started{}}},
		{Body: &api.Event_Ended{Ended: &api.Ended{}}},
		{Body: &api.Event_Finding{Finding: &api.Finding{}}},
		{Body: &api.Event_Connection{Connection: &api.Connection{}}},
		{Body: &api.Event_File{File: &api.File{Operation: 999}}},
		{Body: &api.Event_Exit{Exit: &api.Exit{Signal: -1}}},
		readEvent(&api.Verdict{Action: 4}),
	}
}

func TestGuestCannotForge(t *testing.T) {
	r := newStreamRig()
	in := forgedEvent()
	in.ProtoReflect().SetUnknown(append([]byte{0xfa, 0x07, 6}, "forged"...))
	r.Guest(in)

	e := r.last()
	wire, err := proto.Marshal(e)
	if err != nil || bytes.Contains(wire, []byte("forged")) {
		t.Errorf("a guest's claim survived (%v): %v", err, e)
	}
	if e.Source != api.Source_SOURCE_GUEST || e.Sequence != 1 || e.Verdict.Reason != 0 || e.GetExec().ExecId != 0 {
		t.Errorf("got %v", e)
	}
}

func TestGuestCannotSpeakOfHostProcesses(t *testing.T) {
	r := newStreamRig()
	r.Guest(execEvent(task{pid: 7}, 1, "/forged"))
	r.Host(taskEvent(task{pid: 7, exec: 1}))
	if p := r.last().Process; len(p.Path) != 0 || p.Id == r.events[0].GetExec().Process.Id {
		t.Errorf("a host process took a guest's details: %v", p)
	}
}

func TestForbiddenGuestEventsAreCountedAsLost(t *testing.T) {
	r := newStreamRig()
	for _, e := range forbiddenEvents() {
		r.Guest(e)
	}
	totals := r.End(nil)

	var codes []string
	for _, e := range r.events {
		codes = append(codes, ocsftest.Check(t, e).Metadata.EventCode)
	}
	if diff := cmp.Diff([]string{"finding.guest_stream", "finding.loss", "sandbox.ended"}, codes); diff != "" {
		t.Error(diff)
	}
	if totals.Lost != uint64(len(forbiddenEvents())) {
		t.Errorf("totals are %v", totals)
	}
}

func TestGuestValuesAreCutAndFlagged(t *testing.T) {
	text := func(n int) []byte { return bytes.Repeat([]byte("a"), n) }
	for name, build := range map[string]func(extra int) *api.Event{
		"paths": func(extra int) *api.Event {
			e := readEvent(nil)
			e.GetFile().Path, e.GetFile().NewPath = text(maxPathBytes+extra), text(maxPathBytes+extra)
			return e
		},
		"long arguments": func(extra int) *api.Event {
			return &api.Event{Body: &api.Event_Exec{Exec: &api.Exec{Argv: [][]byte{text(1), text(maxArgvBytes - 1 + extra)}}}}
		},
		"many arguments": func(extra int) *api.Event {
			return &api.Event{Body: &api.Event_Exec{Exec: &api.Exec{Argv: make([][]byte, maxArgs+extra)}}}
		},
		"system call": func(extra int) *api.Event {
			call := &api.Syscall{Name: strings.Repeat("a", maxNameBytes+extra), Args: make([]uint64, maxSyscallArgs+extra)}
			return &api.Event{Body: &api.Event_Syscall{Syscall: call}}
		},
	} {
		for _, extra := range []int{0, 1, 100_000} {
			got, err := sanitize(build(extra))
			want := build(0)
			want.Truncated = extra > 0
			if err != nil || !proto.Equal(got, want) {
				t.Errorf("%s, %d over the limit: %v %.200s", name, extra, err, cmp.Diff(want, got, protocmp.Transform()))
			}
		}
	}
}

func FuzzGuestEvent(f *testing.F) {
	for _, e := range append(forbiddenEvents(), forgedEvent(), execEvent(task{pid: 1}, 1, "/a", "\xff"), taskEvent(task{pid: 1})) {
		wire, err := proto.Marshal(e)
		if err != nil {
			f.Fatal(err)
		}
		f.Add(wire, wire, int64(-1))
	}
	f.Fuzz(func(t *testing.T, first, second []byte, clock int64) {
		r := newStreamRig()
		r.SyncGuestClock(clock)
		for _, wire := range [][]byte{first, second} {
			if in := new(api.Event); proto.Unmarshal(wire, in) == nil {
				r.Guest(in)
			}
		}
		for _, e := range r.events {
			line := ocsftest.Check(t, e)
			fromHost := line.Metadata.EventCode == "finding.guest_stream"
			if line.Unmapped.Sandbox.ID != "box" || e.TimeUnixNano != r.clock || fromHost != (line.Unmapped.Source == "host") ||
				!fromHost && line.ClassUID > 1999 {
				t.Fatalf("delivered %v", line)
			}
			if _, err := proto.Marshal(e); err != nil {
				t.Fatal(err)
			}
		}
	})
}
