package spool

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/palisade-sandbox/palisade/api"
)

func TestEventsComeBackUnchanged(t *testing.T) {
	full := &api.Event{
		Uid: "full", TimeUnixNano: 1, Source: api.Source_SOURCE_GUEST, Sequence: 2, Count: 3, Truncated: true, Offset: 4, GuestSession: 5,
		Tally:   &api.Tally{Notices: 1},
		Sandbox: &api.Sandbox{Id: "a", Instance: "i", Labels: map[string]string{"k": "v"}, PolicyName: "p", PolicyVersion: "1"},
		Verdict: &api.Verdict{Action: api.Action_ACTION_KILL}, Process: &api.Process{Pid: 5},
		Body: &api.Event_Exit{Exit: &api.Exit{Code: 6}},
	}
	fields := full.ProtoReflect().Descriptor().Fields()
	for i := range fields.Len() {
		if field := fields.Get(i); field.ContainingOneof() == nil && !full.ProtoReflect().Has(field) {
			t.Fatalf("set %s here, and copy it in marshalEvent", field.Name())
		}
	}
	if full.Sandbox.ProtoReflect().Descriptor().Fields().Len() != 5 {
		t.Fatal("Sandbox has changed: identify must compare all of its fields")
	}
	relabelled := proto.CloneOf(full)
	relabelled.Sandbox.Labels["k"] = "w"
	want := []*api.Event{full, {}, relabelled, {Uid: "agent"}, padded(routine("b", 1), 3<<20), full}

	dir := filepath.Join(t.TempDir(), "state", "spool")
	s := open(t, dir, Options{})
	for _, event := range want {
		reused := proto.CloneOf(event)
		s.Append(reused)
		if reused.Uid = "changed"; reused.Sandbox != nil {
			clear(reused.Sandbox.Labels)
		}
	}
	must(t, s.Flush())
	check := func(name string, s *Spool) {
		got := read(t, s, 0, Filter{})
		if got.skipped != 0 || !proto.Equal(&api.EventsResponse{Events: got.events}, &api.EventsResponse{Events: want}) {
			t.Errorf("%s: read %q and skipped %d, or their contents differ", name, got.uids(), got.skipped)
		}
	}
	check("writer", s)
	check("read-only", openReadOnly(t, dir))
	must(t, s.Close())
	check("reopened", open(t, dir, Options{}))
}

func TestCursorsResumeAcrossRestarts(t *testing.T) {
	dir := t.TempDir()
	var cursors []uint64
	var uids []string
	for run := range 4 {
		s := open(t, dir, Options{})
		for n := range run % 3 * 2 {
			cursors = append(cursors, s.End())
			event := routine("a", run*10+n)
			uids = append(uids, event.Uid)
			s.Append(event)
		}
		must(t, s.Close())
	}
	s := open(t, dir, Options{})
	for i, cursor := range cursors {
		got := read(t, s, cursor, Filter{})
		wantUIDs(t, got, uids[i:]...)
		wantUIDs(t, read(t, s, got.cursor, Filter{}))
		if got.skipped != 0 {
			t.Errorf("from event %d: skipped %d", i, got.skipped)
		}
	}
	if n := lost(s); n != 0 {
		t.Errorf("lost %d", n)
	}
}

func TestFilters(t *testing.T) {
	s := open(t, t.TempDir(), Options{})
	reborn := denial("a", 4)
	reborn.Sandbox.Instance = "again"
	for _, event := range []*api.Event{routine("a", 1), denial("b", 2), denial("a", 3), reborn, {Uid: "agent"}} {
		s.Append(event)
	}
	must(t, s.Flush())
	denied := func(event *api.Event) bool { return event.Verdict != nil }
	wantUIDs(t, read(t, s, 0, Filter{Instance: "a"}), "a/1", "a/3")
	wantUIDs(t, read(t, s, 0, Filter{Match: denied}), "b/2", "a/3", "a/4")
	wantUIDs(t, read(t, s, 0, Filter{Instance: "a", Match: denied}), "a/3")
	if got := read(t, s, 0, Filter{Instance: "none"}); got.total() != 0 || got.cursor != s.End() {
		t.Errorf("no match gave %+v, want only the cursor %d", got, s.End())
	}
}

func TestBatchesAreBounded(t *testing.T) {
	s := open(t, t.TempDir(), Options{})
	for n := range 300 {
		event := routine("a", n)
		event.Sandbox.Labels["large"] = strings.Repeat("x", 10_000)
		s.Append(event)
	}
	must(t, s.Flush())
	r := s.Read(0, Filter{})
	defer r.Close()
	batch, err := r.Next(t.Context(), false)
	must(t, err)
	if size := proto.Size(batch); size > batchBytes+20_000 {
		t.Errorf("a batch has %d bytes", size)
	}
	if rest := read(t, s, batch.Cursor, Filter{}); len(batch.Events)+len(rest.events) != 300 {
		t.Errorf("read %d and then %d of 300", len(batch.Events), len(rest.events))
	}
	info, err := os.Stat(segmentFiles(t, s.dir)[0])
	must(t, err)
	if info.Size() > 100_000 {
		t.Errorf("the file has %d bytes, so it repeats the identity", info.Size())
	}
}

func TestFollow(t *testing.T) {
	dir := t.TempDir()
	s := open(t, dir, Options{})
	s.Append(routine("a", 0))
	must(t, s.Flush())
	other := openReadOnly(t, dir)
	for name, test := range map[string]struct {
		spool  *Spool
		cursor func() uint64
		filter Filter
	}{
		"all":            {s, s.End, Filter{}},
		"instance":       {s, s.End, Filter{Instance: "a"}},
		"read-only":      {other, other.End, Filter{}},
		"foreign cursor": {s, func() uint64 { return 1 << 63 }, Filter{}},
	} {
		r := test.spool.Read(test.cursor(), test.filter)
		for n := 1; n <= 3; n++ {
			flushed := make(chan error)
			go func() {
				s.Append(routine("a", n))
				flushed <- s.Flush()
			}()
			batch, err := r.Next(t.Context(), true)
			must(t, errors.Join(err, <-flushed))
			if len(batch.Events) != 1 || batch.Events[0].Sequence != uint64(n) || batch.Skipped != 0 {
				t.Fatalf("%s: got %v, want event %d", name, batch, n)
			}
		}
		must(t, r.Close())
	}

	r := s.Read(s.End(), Filter{})
	defer r.Close()
	ctx, cancel := context.WithCancel(t.Context())
	go cancel()
	if _, err := r.Next(ctx, true); !errors.Is(err, context.Canceled) {
		t.Errorf("after cancelling: %v", err)
	}
	s.Append(routine("a", 9))
	go s.Close()
	if batch, err := r.Next(t.Context(), true); err != nil || len(batch.Events) != 1 {
		t.Errorf("the event before Close: %v, %v", batch, err)
	}
	if _, err := r.Next(t.Context(), true); !errors.Is(err, os.ErrClosed) {
		t.Errorf("after Close: %v", err)
	}
	eventually(t, "Close is done", func() bool { return errors.Is(s.Flush(), os.ErrClosed) })
}

func TestOddEvents(t *testing.T) {
	s := open(t, t.TempDir(), Options{})
	finding := routine("a", 1)
	finding.Sandbox.Labels["odd"] = "\xfe"
	finding.Body = &api.Event_Finding{Finding: &api.Finding{Detail: "a\xffb"}}
	s.Append(finding)
	s.Append(padded(routine("a", 2), maxPayload))
	s.Append(routine("a", 3))
	must(t, s.Flush())
	got := read(t, s, 0, Filter{})
	wantUIDs(t, got, "a/1", "a/3")
	if detail := got.events[0].GetFinding().Detail; detail != "a\uFFFDb" || finding.GetFinding().Detail != "a\xffb" {
		t.Errorf("stored %q, and the caller's is %q", detail, finding.GetFinding().Detail)
	}
	losses := s.Losses()
	if len(losses) != 1 || losses[0].Events != 1 || losses[0].Sandbox.GetId() != "a" || !strings.Contains(losses[0].Cause, "4 MiB") {
		t.Errorf("losses: %v", losses)
	}
	if again := s.Losses(); len(again) != 0 {
		t.Errorf("reported again: %v", again)
	}
}

func TestRefusals(t *testing.T) {
	refused := func(want string) func(*Spool, error) {
		return func(_ *Spool, err error) {
			t.Helper()
			if err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want an error with %q", err, want)
			}
		}
	}
	dir := t.TempDir()
	refused("at least 64KiB")(Open(dir, Options{MaxBytes: 1000}))
	refused("positive")(Open(dir, Options{Keep: -1}))
	refused("no such file")(OpenReadOnly(filepath.Join(dir, "missing")))
	s := open(t, dir, Options{})
	refused("another writer")(Open(dir, Options{}))
	refused("only for reading")(nil, openReadOnly(t, dir).Flush())
	must(t, s.Close())

	future := filepath.Join(dir, "events.v2")
	must(t, os.WriteFile(future, []byte("kept"), 0o600))
	refused("format version 2")(Open(dir, Options{}))
	refused("format version 2")(OpenReadOnly(dir))
	if data, _ := os.ReadFile(future); string(data) != "kept" {
		t.Errorf("the unknown file holds %q", data)
	}
}
