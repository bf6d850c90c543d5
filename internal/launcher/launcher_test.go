package launcher

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/palisade-sandbox/palisade/api"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestEnvironment(t *testing.T) {
	t.Setenv("PALISADE_TEST_SET", "here")
	got, err := ParseEnvironment([]string{"A=1", "PALISADE_TEST_SET", "PALISADE_TEST_UNSET", "B=", "A=2=3"})
	if want := []string{"A=2=3", "PALISADE_TEST_SET=here", "B="}; err != nil || !slices.Equal(got, want) {
		t.Errorf("got %q, %v; want %q", got, err, want)
	}
}

func TestEventsFileFollowsNoLinkOutOfWorkspace(t *testing.T) {
	workspace, outside := t.TempDir(), t.TempDir()
	precious := filepath.Join(outside, "precious")
	check(t, os.WriteFile(precious, []byte("kept"), 0o600))
	check(t, errors.Join(os.Symlink(precious, filepath.Join(workspace, "file")), os.Symlink(outside, filepath.Join(workspace, "dir"))))
	for _, name := range []string{"file", "dir/precious"} {
		if _, err := openOutput(filepath.Join(workspace, name), workspace, nil); err == nil {
			t.Errorf("%s was opened", name)
		}
	}
	if content, err := os.ReadFile(precious); string(content) != "kept" {
		t.Errorf("the file outside holds %q (%v)", content, err)
	}
	out, err := openOutput(filepath.Join(workspace, "plain"), workspace, nil)
	check(t, err)
	check(t, out.close())
}

func TestOnlyInsistenceKills(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var forwarded []syscall.Signal
		causes := make(chan error, 1)
		r := &relay{cancel: func(err error) { causes <- err }, warn: func(string) {}}
		check(t, r.connect(func() error { return nil }, func(s syscall.Signal) { forwarded = append(forwarded, s) }))
		for range killAfter + 1 {
			time.Sleep(insistWindow + time.Second)
			r.handle(syscall.SIGINT, time.Now())
		}
		r.handle(syscall.SIGHUP, time.Now())
		r.handle(syscall.SIGTERM, time.Now())
		r.handle(syscall.SIGTERM, time.Now())
		want := append(slices.Repeat([]syscall.Signal{syscall.SIGINT}, killAfter+1), syscall.SIGHUP, syscall.SIGTERM, syscall.SIGKILL)
		if !slices.Equal(forwarded, want) {
			t.Errorf("forwarded %v, want %v", forwarded, want)
		}
		if cause := <-causes; !errors.Is(cause, interruption(syscall.SIGKILL)) {
			t.Errorf("a guest that doesn't answer is ended by %v", cause)
		}
	})
}

// exportFunc is an exporter that holds nothing back.
type exportFunc func(*api.Event) error

func (f exportFunc) Export(event *api.Event) error { return f(event) }
func (exportFunc) Flush() error                    { return nil }

func followBatch(batch *api.EventsResponse, out exportFunc, failed func(error)) *follower {
	read := func(_ context.Context, send func(*api.EventsResponse) error) error { return send(batch) }
	return startFollower(read, &api.Sandbox{Id: "s"}, out, func(string) {}, failed)
}

var lastEvent = &api.Event{Body: &api.Event_Ended{Ended: &api.Ended{}}}

func TestOnlyARunThatWasCutShortGivesUpOnItsReader(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gate := make(chan error)
		defer close(gate)
		f := followBatch(&api.EventsResponse{Events: []*api.Event{lastEvent}}, func(*api.Event) error { return <-gate }, func(error) {})
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		start := time.Now()
		if _, err := f.wait(ctx); !errors.Is(err, errAbandoned) || time.Since(start) != time.Hour+abandonAfter {
			t.Errorf("got %v after %s", err, time.Since(start))
		}
	})
}

func TestEventsThatTheSpoolDiscardedAreReported(t *testing.T) {
	var written []*api.Event
	keep := func(event *api.Event) error { written = append(written, event); return nil }
	_, err := followBatch(&api.EventsResponse{Skipped: 7, Events: []*api.Event{lastEvent}}, keep, func(err error) { t.Error(err) }).wait(t.Context())
	if err != nil || len(written) != 2 || written[0].GetFinding().GetLost() != 7 || written[0].GetSandbox().GetId() != "s" {
		t.Errorf("got %v, %v", written, err)
	}
}

func TestStreamWithoutItsLastEventEndsTheRun(t *testing.T) {
	var cause error
	_, err := followBatch(&api.EventsResponse{}, nil, func(err error) { cause = err }).wait(t.Context())
	if !errors.Is(err, errIncomplete) || !errors.Is(cause, errIncomplete) {
		t.Errorf("got %v, and the cause %v", err, cause)
	}
}
