package scenario

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/palisade-sandbox/palisade/e2e/harness"
	"github.com/palisade-sandbox/palisade/internal/testbed"
)

// Interrupt checks that a running sandbox has all that the rig looks for, so
// that the rig's finding nothing after Ctrl-C means something.
func Interrupt(t *testing.T, boundary string) {
	rig := harness.New(t)
	run := rig.Start(harness.Spec{Boundary: boundary, Script: "setsid sleep 1000 & echo ready; exec sleep 1000"})
	run.Await("ready")
	wantHeld(t, rig, "link", "nftables", "forwarding", "state", "pin", "mount", "cgroup", "process")
	run.Signal(syscall.SIGINT)
	run.Wait().Finished(130)
}

// Crash checks that a workload gets nowhere after palisade is killed, and that the next run cleans up.
func Crash(t *testing.T, boundary string) {
	rig := harness.New(t)
	denied := rig.Serve(Denied, "SECRET")
	run := rig.Start(harness.Spec{
		Boundary: boundary, Policy: Egress, NoEventsFile: true,
		Script: "trap '' HUP PIPE; while :; do wget -qO- http://" + Denied + "/ 2>/dev/null; done",
	})
	run.Await(Denied)
	run.Signal(syscall.SIGKILL)
	if result := run.Wait(); result.Code != -1 {
		t.Fatalf("want palisade killed, got %s", result)
	}
	wantHeld(t, rig, "nftables", "state", "pin", "mount", "cgroup")

	next := rig.Run(harness.Spec{Boundary: harness.Process, Script: "true"}).Finished(0)
	if left := rig.Leftovers(); len(left) != 0 || next.Stderr != "" {
		t.Errorf("the next run left %q and said %q", left, next.Stderr)
	}
	if denied.Connections() != 0 {
		t.Errorf("the denied server saw %d connections", denied.Connections())
	}
}

func wantHeld(t *testing.T, rig *harness.Rig, kinds ...string) {
	t.Helper()
	held := rig.Leftovers()
	for _, kind := range kinds {
		if !slices.ContainsFunc(held, func(item string) bool { return strings.HasPrefix(item, kind+" ") }) {
			t.Errorf("no %s among %q", kind, held)
		}
	}
}

// Crowd runs a sandbox for each of the boundaries at once, each allowed a port of
// its own. They end one by one, and each must still have its own rules, and a
// working link, after those before it have cleaned up.
func Crowd(t *testing.T, boundaries ...string) {
	rig := harness.New(t)
	address := func(i int) string { return fmt.Sprintf("%s:%d", testbed.ServerA, 8000+i%len(boundaries)) }
	var runs []*harness.Run
	var servers []*testbed.Server
	for i, boundary := range boundaries {
		servers = append(servers, rig.Serve(address(i), fmt.Sprintf("server %d\n", i)))
		runs = append(runs, rig.Start(harness.Spec{
			Boundary: boundary,
			Policy:   fmt.Sprintf("%segress: {allow: [{cidr: %s/32, ports: [%d]}]}\n", harness.Header, testbed.ServerA, 8000+i),
			Flags:    []string{"--label", fmt.Sprintf("number=%d", i)},
			Script: fmt.Sprintf("trap 'wget -qO- http://%s/; wget -qO- http://%s/; exit %d' USR1; echo ready; sleep 1000 & wait",
				address(i), address(i+1), 10+i),
		}))
	}
	for _, run := range runs {
		run.Await("ready")
	}
	ids := map[string]bool{}
	for i, run := range runs {
		run.Signal(syscall.SIGUSR1)
		result := run.Wait().Finished(10 + i)
		if want := fmt.Sprintf("ready\nserver %d\n", i); result.Stdout != want {
			t.Errorf("want %q, got %s", want, result)
		}
		result.Event("connection.opened", address(i))
		denial := result.Event("connection.denied", address(i+1))
		if !slices.Equal(denial.Metadata.Labels, []string{fmt.Sprintf("number=%d", i)}) {
			t.Errorf("run %d has the event %s", i, denial)
		}
		ids[denial.Unmapped.Sandbox.ID] = true
	}
	for i, server := range servers {
		if server.Connections() != 1 {
			t.Errorf("server %d saw %d connections, want 1", i, server.Connections())
		}
	}
	if len(ids) != len(runs) {
		t.Errorf("%d runs had the IDs %v", len(runs), ids)
	}
}
