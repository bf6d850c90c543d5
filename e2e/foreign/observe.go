package foreign

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/e2e/daemon"
	"github.com/palisade-sandbox/palisade/e2e/harness"
	"github.com/palisade-sandbox/palisade/internal/lab/ocsftest"
	"github.com/palisade-sandbox/palisade/internal/testbed"
)

func (vm *VM) selector() *api.Selector { return &api.Selector{Ids: []string{vm.id}} }

func (vm *VM) status(t *testing.T) *api.SandboxStatus {
	t.Helper()
	response, err := vm.rig.Client.Inspect(t.Context(), &api.InspectRequest{Id: vm.id})
	harness.Must(t, err)
	return response.GetSandbox()
}

// awaitStatus asks seldom, as the guest needs the lab host's one CPU.
func (vm *VM) awaitStatus(t *testing.T, what string, wanted func(*api.SandboxStatus) bool) *api.SandboxStatus {
	t.Helper()
	for deadline := time.Now().Add(daemon.Patience); ; time.Sleep(time.Second / 2) {
		status := vm.status(t)
		if wanted(status) {
			return status
		}
		if time.Now().After(deadline) {
			t.Fatalf("still waiting for %s: %v", what, status)
		}
	}
}

// awaitEvent returns the first of its events that is wanted, and checks that it makes valid OCSF.
func (vm *VM) awaitEvent(t *testing.T, what string, wanted func(*api.Event) bool) *api.Event {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), daemon.Patience)
	defer cancel()
	for event, err := range vm.rig.Client.Events(ctx, &api.EventsRequest{Selector: vm.selector(), Follow: true}) {
		if err != nil {
			t.Fatalf("still waiting for %s: %v", what, err)
		}
		if wanted(event) {
			ocsftest.Check(t, event)
			return event
		}
		if event.GetEnded() != nil {
			break
		}
	}
	t.Fatalf("%s has ended without %s", vm.id, what)
	return nil
}

func (vm *VM) awaitFinding(t *testing.T, kind api.FindingKind) *api.Event {
	t.Helper()
	return vm.awaitEvent(t, kind.String(), func(e *api.Event) bool { return e.GetFinding().GetKind() == kind })
}

func (vm *VM) events(t *testing.T) (events []*api.Event) {
	t.Helper()
	for event, err := range vm.rig.Client.Events(t.Context(), &api.EventsRequest{Selector: vm.selector()}) {
		harness.Must(t, err)
		events = append(events, event)
	}
	return events
}

// checkFindings checks that it has had no finding but of these kinds.
func (vm *VM) checkFindings(t *testing.T, expected ...api.FindingKind) {
	t.Helper()
	for _, event := range vm.events(t) {
		if finding := event.GetFinding(); finding != nil && !slices.Contains(expected, finding.GetKind()) {
			t.Errorf("%s has an unexpected finding: %v", vm.id, finding)
		}
	}
}

func (vm *VM) checkRunning(t *testing.T, want bool) {
	t.Helper()
	running, err := vm.running()
	harness.Must(t, err)
	if running != want {
		t.Errorf("its VMM says that running is %t", running)
	}
}

func checkEnforced(t *testing.T, manifest *api.Manifest, where api.Source, names ...string) {
	t.Helper()
	for _, name := range names {
		if !slices.ContainsFunc(manifest.GetControls(), func(c *api.Control) bool {
			return c.GetName() == name && c.GetWhere() == where && c.GetState() == api.ControlState_CONTROL_STATE_ENFORCED
		}) {
			t.Errorf("%s is not enforced by %s: %v", name, where, manifest)
		}
	}
}

// checkReaches checks that a command in the guest gets the allowed server's page.
func (vm *VM) checkReaches(t *testing.T, command string) {
	t.Helper()
	before := vm.rig.allowed.Connections()
	if page := vm.Must(command); page != "allowed" || vm.rig.allowed.Connections() != before+1 {
		t.Errorf("%s printed %q, and made %d connections", command, page, vm.rig.allowed.Connections()-before)
	}
}

// checkRefused checks that a command in the guest is refused a connection, which the server never sees.
func (vm *VM) checkRefused(t *testing.T, command string, server *testbed.Server) {
	t.Helper()
	before := server.Connections()
	if output, status := vm.Try(command); status == 0 || !strings.Contains(output, "refused") || server.Connections() != before {
		t.Errorf("%s: status %d and %d connections: %s", command, status, server.Connections()-before, output)
	}
}

func isDenial(e *api.Event, source api.Source) bool {
	return e.GetVerdict().GetAction() == api.Action_ACTION_DENY && e.GetSource() == source
}

func deniesFile(source api.Source, path string) func(*api.Event) bool {
	return func(e *api.Event) bool { return isDenial(e, source) && string(e.GetFile().GetPath()) == path }
}
