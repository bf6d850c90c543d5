package harness

import (
	"cmp"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/palisade-sandbox/palisade/internal/lab/ocsftest"
)

// Result is how a run ended. Its methods check it, and fail the test.
type Result struct {
	// Code is -1 if palisade itself was killed.
	Code           int
	Stdout, Stderr string
	Events         []ocsftest.Event

	t testing.TB
}

// String shows enough of the result to understand a failure.
func (r Result) String() string {
	var text strings.Builder
	fmt.Fprintf(&text, "exit code %d\nstdout: %.3000q\nstderr: %.3000s\n%d events:\n", r.Code, r.Stdout, r.Stderr, len(r.Events))
	for _, event := range r.Events[:min(len(r.Events), 60)] {
		fmt.Fprintf(&text, "  %s %s %s %s\n", event.Metadata.EventCode, Target(event), event.Unmapped.Rule, event.StatusDetail)
	}
	return text.String()
}

// Target returns what an event is about: a path, an operation's name, or IP:PORT.
func Target(event ocsftest.Event) string {
	if to := event.DstEndpoint; to.IP != "" {
		return net.JoinHostPort(to.IP, strconv.Itoa(to.Port))
	}
	return cmp.Or(event.File.Path, event.Kernel.Name, event.Process.File.Path)
}

// Finished checks that a sandbox ran and ended with code, and that its events
// are whole: one identity, the start first, no gap, nothing lost, the end last.
func (r Result) Finished(code int) Result {
	r.t.Helper()
	r.Bracketed(code)
	if lost := r.Events[len(r.Events)-1].Unmapped.Totals.Lost; lost != 0 {
		r.t.Errorf("%d events were lost\n%s", lost, r)
	}
	return r
}

// Bracketed is Finished for a run that may have reported loss.
func (r Result) Bracketed(code int) Result {
	r.t.Helper()
	if r.Code != code || len(r.Events) < 2 {
		r.t.Fatalf("want exit code %d and events, got %s", code, r)
	}
	first, last := r.Events[0], r.Events[len(r.Events)-1]
	if first.Metadata.EventCode != "sandbox.started" || last.Metadata.EventCode != "sandbox.ended" || last.Unmapped.ExitCode != code {
		r.t.Fatalf("the events don't run from the start to an end with code %d: %s", code, r)
	}
	sequences := map[string]uint64{}
	for _, event := range r.Events {
		source := event.Unmapped.Source
		sequences[source]++
		if event.Metadata.Sequence != sequences[source] || event.Unmapped.Sandbox.ID != first.Unmapped.Sandbox.ID {
			r.t.Fatalf("want event %d from the %s for sandbox %s, got %s", sequences[source], source, first.Unmapped.Sandbox.ID, event)
		}
	}
	return r
}

// Refused checks that palisade failed before the workload started, and said each of the phrases.
func (r Result) Refused(phrases ...string) {
	r.t.Helper()
	if r.Code != 125 || r.Stdout != "" || len(r.Events) != 0 {
		r.t.Errorf("want a refusal, got %s", r)
	}
	r.Said(phrases...)
}

// Said checks that standard error holds each of the phrases.
func (r Result) Said(phrases ...string) {
	r.t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(r.Stderr, phrase) {
			r.t.Errorf("stderr lacks %q: %s", phrase, r.Stderr)
		}
	}
}

// Printed checks that standard output holds each of the lines.
func (r Result) Printed(lines ...string) {
	r.t.Helper()
	printed := strings.Split(strings.ReplaceAll(r.Stdout, "\r\n", "\n"), "\n")
	for _, line := range lines {
		if !slices.Contains(printed, line) {
			r.t.Errorf("stdout lacks the line %q: %s", line, r)
		}
	}
}

// Event returns the first event with this code and Target, which must exist.
func (r Result) Event(code, target string) ocsftest.Event {
	r.t.Helper()
	for _, event := range r.Events {
		if event.Metadata.EventCode == code && Target(event) == target {
			return event
		}
	}
	r.t.Fatalf("no %s event for %q: %s", code, target, r)
	return ocsftest.Event{}
}

// Manifest returns the start event's manifest.
func (r Result) Manifest() ocsftest.Manifest {
	r.t.Helper()
	return r.Event("sandbox.started", "").Unmapped.Manifest
}

// Controls checks that the manifest has each of the named controls in this kernel and state.
func (r Result) Controls(where, state string, names ...string) {
	r.t.Helper()
	controls := r.Manifest().Controls
	for _, name := range names {
		if !slices.ContainsFunc(controls, func(c ocsftest.Control) bool {
			return c.Name == name && c.Where == where && c.State == state && (c.Reason != "") == (state == "unavailable")
		}) {
			r.t.Errorf("want %s %s in the %s; the manifest has %+v", name, state, where, controls)
		}
	}
}
