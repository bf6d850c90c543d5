package spool

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/palisade-sandbox/palisade/api"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t testing.TB, dir string, options Options) *Spool {
	t.Helper()
	s, err := Open(dir, options)
	must(t, err)
	t.Cleanup(func() { s.Close() })
	return s
}

func openReadOnly(t testing.TB, dir string) *Spool {
	t.Helper()
	s, err := OpenReadOnly(dir)
	must(t, err)
	t.Cleanup(func() { s.Close() })
	return s
}

// memoryDir is for tests that sync thousands of times.
func memoryDir(t testing.TB) string {
	dir, err := os.MkdirTemp("/dev/shm", "palisade-spool-")
	must(t, err)
	t.Cleanup(func() { must(t, os.RemoveAll(dir)) })
	return dir
}

// routine returns event n of the sandbox whose ID and instance are id.
func routine(id string, n int) *api.Event {
	return &api.Event{
		Uid:      fmt.Sprint(id, "/", n),
		Sequence: uint64(n),
		Sandbox:  &api.Sandbox{Id: id, Instance: id, Labels: map[string]string{"team": "evals"}, PolicyName: "coding"},
		Body:     &api.Event_File{File: &api.File{Path: []byte("/work/\xff\n")}},
	}
}

func denial(id string, n int) *api.Event {
	event := routine(id, n)
	event.Verdict = &api.Verdict{Action: api.Action_ACTION_DENY}
	return event
}

func padded(event *api.Event, size int) *api.Event {
	event.GetFile().Path = []byte(strings.Repeat("x", size))
	return event
}

// result is all that a reader returned.
type result struct {
	events  []*api.Event
	skipped uint64
	cursor  uint64
}

func (r *result) add(batch *api.EventsResponse) {
	r.events = append(r.events, batch.Events...)
	r.skipped += batch.Skipped
	r.cursor = batch.Cursor
}

func (r result) total() int { return len(r.events) + int(r.skipped) }

func (r result) uids() (uids []string) {
	for _, event := range r.events {
		uids = append(uids, event.Uid)
	}
	return uids
}

func read(t testing.TB, s *Spool, cursor uint64, filter Filter) result {
	t.Helper()
	r := s.Read(cursor, filter)
	defer r.Close()
	all := result{cursor: cursor}
	for {
		batch, err := r.Next(t.Context(), false)
		if errors.Is(err, io.EOF) {
			return all
		}
		must(t, err)
		all.add(batch)
	}
}

func wantUIDs(t testing.TB, got result, want ...string) {
	t.Helper()
	if !slices.Equal(got.uids(), want) {
		t.Fatalf("read %q, want %q", got.uids(), want)
	}
}

func lost(s *Spool) (events int) {
	for _, loss := range s.Losses() {
		events += int(loss.Events)
	}
	return events
}

func segmentFiles(t testing.TB, dir string) []string {
	paths, err := filepath.Glob(filepath.Join(dir, "*-*.v1"))
	must(t, err)
	return paths
}

func eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}
