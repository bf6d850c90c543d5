package e2e

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/palisade-sandbox/palisade/e2e/harness"
	"github.com/palisade-sandbox/palisade/e2e/scenario"
	"github.com/palisade-sandbox/palisade/internal/lab/ocsftest"
	"github.com/palisade-sandbox/palisade/internal/lab/routes"
)

func TestRoutesInAGuest(t *testing.T) {
	t.Parallel()
	for _, series := range []string{"6.1", "6.12"} {
		for _, suite := range []struct {
			name, preempt string
			run           func(routes.Target, *testing.T)
		}{
			{"jail", "voluntary", routes.Target.Jail},
			{"jail", "full", routes.Target.Jail},
			{"storm", "full", routes.Target.Storm},
			{"self-protection", "full", routes.Target.SelfProtection},
			{"syscalls", "full", routes.Target.Syscalls},
		} {
			t.Run(series+"/"+suite.name+"/"+suite.preempt, func(t *testing.T) {
				t.Parallel()
				suite.run(scenario.Routes(t, harness.VM, "--kernel", harness.Kernel(t, series), "--kernel-arg", "preempt="+suite.preempt), t)
			})
		}
	}
}

func TestGrantsDontFollowAWorkspacesLinks(t *testing.T) {
	t.Parallel()
	workspace := harness.Tree(t, map[string]string{"log": "old\n"})
	harness.Must(t, os.Symlink("/", workspace+"/out"))
	result := harness.New(t).Run(harness.Spec{
		Boundary: harness.VM,
		Policy:   harness.Header + "files: {read: [/usr/**], write: [/workspace/out/**, /workspace/log]}\n",
		Flags:    []string{"--workspace", workspace},
		Script:   "cat /etc/passwd || echo refused > /dev/stdout; echo new >> log",
	}).Finished(0)
	result.Printed("refused")
	result.Said(`doesn't follow the link "/workspace/out"`)
	result.Event("file.denied", "/etc/passwd")
	if event := result.Event("file.allowed", "/workspace/log"); event.Unmapped.Operation != "write" {
		t.Errorf("appending is no creation: %s", event)
	}
}

// The host takes whatever comes through a port for the sensor's word.
func TestGuestCantSpeakAsTheSensor(t *testing.T) {
	t.Parallel()
	result := harness.New(t).Run(harness.Spec{
		Boundary: harness.VM,
		Policy:   harness.Header + "exec: {allow: [/bin/sh]}\n",
		Flags:    []string{"--kernel-arg", "preempt=full"},
		Script: `for port in /dev/vport*; do
				(echo forged > $port) 2>&1 | grep 'Permission denied'
			done | wc -l
			grep -o 'preempt=full' /proc/cmdline`,
	}).Finished(0)
	result.Printed("4", "preempt=full")
	// The other tools ran because the one rule names a link to BusyBox.
	result.Said(`"/bin/sh"`, "one program with many names")
	refusals := slices.DeleteFunc(result.Events, func(e ocsftest.Event) bool {
		return e.StatusDetail != "self_protection" || !strings.HasPrefix(e.File.Path, "/dev/vport")
	})
	if len(refusals) != 4 {
		t.Errorf("want an event for each port, got %s", refusals)
	}
}
