package host

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/palisade-sandbox/palisade/e2e/harness"
	"github.com/palisade-sandbox/palisade/e2e/scenario"
	"github.com/palisade-sandbox/palisade/internal/lab"
	"github.com/palisade-sandbox/palisade/internal/lab/siem"
)

func TestMain(m *testing.M) { lab.Main(m, harness.Binaries(), lab.UnlessLong("6.1")) }

func TestEnforcement(t *testing.T) { t.Parallel(); scenario.Enforcement(t, harness.Process) }
func TestAudit(t *testing.T)       { t.Parallel(); scenario.Audit(t, harness.Process) }
func TestTerminal(t *testing.T)    { t.Parallel(); scenario.Terminal(t, harness.Process) }
func TestCrash(t *testing.T)       { t.Parallel(); scenario.Crash(t, harness.Process) }

// The policy restricts no file, and the workload's user owns all of these.
func TestPalisadesOwnFilesAreProtected(t *testing.T) {
	t.Parallel()
	rig := harness.New(t)
	dir := harness.Tree(t, nil)
	events, ordinary := filepath.Join(dir, "events"), filepath.Join(dir, "ordinary")
	attempts := map[string]string{
		events:                                 "echo forged >>",
		filepath.Join(rig.StateDir, "planted"): "mkdir",
		lab.Binary(t, "palisade"):              "chmod 777",
		lab.Binary(t, "palisade-guest"):        "chmod 777",
	}
	script := "echo fine > " + ordinary + "\n"
	for path, command := range attempts {
		script += fmt.Sprintf("(%s %s) || echo refused %[2]s\n", command, path)
	}
	run := rig.Start(harness.Spec{Boundary: harness.Process, NoEventsFile: true, Flags: []string{"--events", events}, Script: script})
	run.EventsFile = events
	result := run.Wait().Finished(0)

	for path := range attempts {
		result.Printed("refused " + path)
		event := result.Event("file.denied", path)
		if siem.Detects(t, "self-protection", event); event.StatusDetail != "self_protection" {
			t.Errorf("want self-protection as the reason: %s", event)
		}
	}
	if content, err := os.ReadFile(ordinary); string(content) != "fine\n" {
		t.Errorf("an ordinary file holds %q (%v)", content, err)
	}
	result.Controls("host", "enforced", "self-protection")
	result.Controls("host", "not requested", "files", "exec", "syscalls")
}
