package agent

import (
	"os/exec"
	"slices"
	"testing"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/e2e/daemon"
	"github.com/palisade-sandbox/palisade/e2e/harness"
	"github.com/palisade-sandbox/palisade/internal/initramfs"
	"github.com/palisade-sandbox/palisade/internal/lab"
	"github.com/palisade-sandbox/palisade/internal/lab/ocsftest"
)

func TestMain(m *testing.M) {
	lab.Main(m, lab.WithBinaries("palisade", "palisade-variant", "steady"), lab.UnlessLong("6.12"))
}

// These share one agent, as its programs take seconds to load. Each leaves it running.
func TestSandboxes(t *testing.T) {
	h := daemon.New(t)
	h.StartAgent()
	h.Subtest(t, "OlderProcesses", olderProcesses)
	h.Subtest(t, "OneShots", oneShots)
	h.Subtest(t, "OwnRoot", ownRoot)
	h.Subtest(t, "Reuse", reuse)
	h.Subtest(t, "ProcessLimit", processLimit)
	h.Subtest(t, "Strays", strays)
	h.Subtest(t, "Detach", detach)
	h.Subtest(t, "RootMember", rootMember)
	h.Subtest(t, "PlantedLink", plantedLink)
	h.Subtest(t, "RemovedPin", removedPin)
}

func busyBox(t *testing.T, args ...string) *exec.Cmd {
	t.Helper()
	path, _, err := initramfs.BusyBox()
	harness.Must(t, err)
	return exec.Command(path, args...)
}

// secretPolicy makes a file, and a policy that denies it.
func secretPolicy(t *testing.T) (secret, policy string) {
	t.Helper()
	secret = harness.Tree(t, map[string]string{"secret": "SECRET\n"}) + "/secret"
	return secret, "files: {deny: [" + secret + "]}\n"
}

func inline(body string) *api.PolicySource {
	return &api.PolicySource{Yaml: daemon.PolicyText("inline", body)}
}

// attach attaches a cgroup, without a link.
func attach(t *testing.T, h *daemon.Host, s *daemon.Sandbox, policy string) {
	t.Helper()
	_, err := h.Client.Attach(t.Context(), &api.AttachRequest{Id: s.ID, Policy: inline(policy), Cgroup: s.Cgroup})
	harness.Must(t, err)
}

func byID(ids ...string) *api.Selector { return &api.Selector{Ids: ids} }

// stored reads the spool through the API, which under emulation is far quicker than validating each line.
func stored(t *testing.T, h *daemon.Host, request *api.EventsRequest) (events []*api.Event) {
	t.Helper()
	for event, err := range h.Client.Events(t.Context(), request) {
		harness.Must(t, err)
		events = append(events, event)
	}
	return events
}

// lines returns a sandbox's events as valid OCSF.
func lines(t *testing.T, h *daemon.Host, id string) (events []ocsftest.Event) {
	t.Helper()
	for _, event := range stored(t, h, &api.EventsRequest{Selector: byID(id)}) {
		events = append(events, ocsftest.Check(t, event))
	}
	return events
}

// denials returns a sandbox's denials of a file.
func denials(t *testing.T, h *daemon.Host, id, path string) []ocsftest.Event {
	t.Helper()
	return slices.DeleteFunc(daemon.WithCode(lines(t, h, id), "file.denied"), func(e ocsftest.Event) bool { return e.File.Path != path })
}

// awaitEnd returns once none of these sandboxes is live.
func awaitEnd(t *testing.T, h *daemon.Host, selector *api.Selector) {
	t.Helper()
	h.Until("the end of "+selector.String(), func() bool {
		list, err := h.Client.List(t.Context(), &api.ListRequest{Selector: selector})
		harness.Must(t, err)
		return len(list.GetSandboxes()) == 0
	})
}

// checkWhole checks that events are all of one sandbox's: the start, no gap or repeat, and the end.
func checkWhole(t *testing.T, events []*api.Event) {
	t.Helper()
	if len(events) < 2 || events[0].GetStarted() == nil || events[len(events)-1].GetEnded() == nil {
		t.Fatalf("%d events don't run from a start to an end: %v", len(events), events[:min(len(events), 5)])
	}
	uids := map[string]bool{}
	for i, event := range events {
		if event.GetSequence() != uint64(i+1) || uids[event.GetUid()] || event.GetSandbox().GetInstance() != events[0].GetSandbox().GetInstance() {
			t.Fatalf("event %d is out of place: %v", i+1, event)
		}
		uids[event.GetUid()] = true
	}
	if totals := events[len(events)-1].GetEnded().GetTotals(); totals.GetEvents() != uint64(len(events)) {
		t.Errorf("there are %d events, and the totals are %v", len(events), totals)
	}
}
