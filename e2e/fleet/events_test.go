package fleet

import (
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/e2e/daemon"
	"github.com/palisade-sandbox/palisade/e2e/harness"
	"github.com/palisade-sandbox/palisade/internal/lab/ocsftest"
	"github.com/palisade-sandbox/palisade/internal/summary"
)

// only returns a sandbox's one event with this code. With no ID, it looks among all events.
func (w *world) only(code string, id ...string) ocsftest.Event {
	w.t.Helper()
	events := daemon.WithCode(w.Events(id...), code)
	if len(events) != 1 {
		w.t.Fatalf("want one %s event for %q, got %d: %s", code, id, len(events), events)
	}
	return events[0]
}

// isBy checks that an event names the verb that asked for it, and its reason.
func (w *world) isBy(event ocsftest.Event, verb *daemon.Process, reason string) {
	w.t.Helper()
	caller := event.Actor.Process
	if int(caller.PID) != verb.PID() || caller.File.Path != w.Binary || caller.User.Name != "root" || !strings.Contains(event.Unmapped.Reason, reason) {
		w.t.Errorf("want the caller %d and the reason %q in %s", verb.PID(), reason, event)
	}
}

// done runs a verb that must succeed.
func (w *world) done(args ...string) *daemon.Process {
	w.t.Helper()
	verb := w.Palisade(args...)
	verb.Succeeds()
	return verb
}

// ended waits for a sandbox's end, and checks its cause and that its events are whole.
func (w *world) ended(id, cause string) []ocsftest.Event {
	w.t.Helper()
	w.AwaitEvent("sandbox.ended", id)
	events := w.Events(id)
	last := events[len(events)-1]
	if events[0].Metadata.EventCode != "sandbox.started" || last.Unmapped.Cause != cause ||
		last.Unmapped.Totals.Events != uint64(len(events)) || last.Unmapped.Totals.Lost != 0 {
		w.t.Errorf("the events don't run from a start to an end with the cause %s: %s", cause, events)
	}
	for i, event := range events {
		if event.Metadata.Sequence != uint64(i+1) {
			w.t.Fatalf("want event %d, got %s", i+1, event)
		}
	}
	return events
}

func (w *world) hasNoFindings() {
	w.t.Helper()
	for _, event := range w.stored(&api.EventsRequest{}) {
		if event.GetFinding() != nil {
			w.t.Fatalf("want no finding, got %v", event)
		}
	}
}

func deniedPorts(events []ocsftest.Event) (ports []int) {
	for _, event := range daemon.WithCode(events, "connection.denied") {
		ports = append(ports, event.DstEndpoint.Port)
	}
	return ports
}

func equal[T comparable](t *testing.T, what string, got []T, want ...T) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func holds(t *testing.T, text string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(text, phrase) {
			t.Errorf("no %q in:\n%s", phrase, text)
		}
	}
}

func TestEventsOutlastTheSandboxAndTheAgent(t *testing.T) {
	w := start(t)
	job, other := w.attach("job", "base", "tenant=a"), w.attach("other", "base", "tenant=b")
	job.reaches(open)
	other.reaches(open)
	harness.Must(t, job.Group.Kill())
	events := w.ended("job", "exited")
	equal(t, "denied", deniedPorts(events), second, third)
	equal(t, "live", w.live(), "other")
	job.isSilenced()

	denied := w.Events("--label", "tenant=a", "--denied")
	if len(denied) != 2 || denied[0].Metadata.TenantUID != "a" || denied[0].Policy.Name != "base" {
		t.Errorf("want the two denials of tenant a, got %s", denied)
	}
	equal(t, "events from now on", deniedPorts(w.Events("--since", "0s")))
	holds(t, w.Do("events", "job"), "job denied tcp to "+address(second))
	w.KillAgent()
	if offline := w.Events("job"); !slices.EqualFunc(offline, events, func(a, b ocsftest.Event) bool { return a.Line == b.Line }) {
		t.Errorf("with no agent: got %s, want %s", offline, events)
	}
}

func TestFollowingAcrossRestarts(t *testing.T) {
	t.Parallel()
	w, file := newWorld(t), filepath.Join(t.TempDir(), "events.jsonl")
	w.StartAgent("--events", file)
	job := w.attach("job", "base")
	follower := w.Palisade("events", "--instance", job.status().GetSandbox().GetInstance(), "--follow", "-o", "json")
	follower.Await("sandbox.started")
	var want []int
	for round, end := range []func(){w.KillAgent, w.StopAgent, w.KillAgent} {
		before, meanwhile := 8000+round, 9000+round
		job.refused(before)
		end()
		job.refused(meanwhile)
		w.StartAgent("--events", file)
		want = append(want, before, meanwhile)
	}
	w.Do("stop", "job")
	followed := ocsftest.Read(t, []byte(follower.Succeeds()))
	equal(t, "followed", deniedPorts(followed), want...)
	if stored := w.ended("job", "stopped"); len(stored) != len(followed) {
		t.Errorf("%d events were followed, of %d", len(followed), len(stored))
	}

	w.StopAgent()
	lines, err := os.ReadFile(file)
	harness.Must(t, err)
	// A crash may repeat lines in the file.
	equal(t, "exported", slices.Compact(slices.Sorted(slices.Values(deniedPorts(ocsftest.Read(t, lines))))), slices.Sorted(slices.Values(want))...)
}

func TestTheSummarysAdviceWorks(t *testing.T) {
	w := start(t)
	base := allow(open) + "  deny:\n    - {cidr: " + server + "/32, ports: [7003]}\n"
	granted := w.attach("granted", harness.Tree(t, map[string]string{"p.yaml": daemon.PolicyText("p", base)})+"/p.yaml")
	granted.reaches(open)
	if err := granted.lookUp("files.pkg.test"); !errors.Is(err, errNoSuchName) {
		t.Fatalf("the lookup: %v", err)
	}
	holds(t, w.Do("events", "granted", "--denied", "--summary"), address(second), "files.pkg.test", "p.yaml:7 forbids it")

	var report summary.Report
	harness.Must(t, json.Unmarshal([]byte(w.Do("events", "granted", "--denied", "--summary", "-o", "json")), &report))
	edited := w.attach("edited", "base")
	extends := "base"
	for _, denial := range report.Denials {
		if denial.Target == address(third) {
			equal(t, "advice against a deny rule", []string{denial.Grant, denial.AllowBy}, "", "")
			continue
		}
		command := exec.Command("sh", "-c", denial.Grant)
		command.Env = []string{"PATH=" + filepath.Dir(w.Binary)}
		w.Start(command).Succeeds()
		name := "with-" + extends
		w.WritePolicy(name, "extends: ["+extends+"]\n"+denial.AllowBy+"\n")
		extends = name
	}
	// A policy that was written a moment ago is there to be named.
	w.Do("update", "edited", "--policy", extends)
	for _, b := range []*box{granted, edited} {
		b.reaches(open, second)
		harness.Must(t, b.lookUp("files.pkg.test"))
	}
}
