package fleet

import (
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/palisade-sandbox/palisade/e2e/harness"
	"github.com/palisade-sandbox/palisade/internal/lab/siem"
)

func TestAThawFromOutsideIsUndone(t *testing.T) {
	w := start(t)
	b := w.attach("job", "base")
	w.Do("freeze", "job")
	harness.Must(t, b.Group.SetFrozen(false))
	siem.Detects(t, "tampering", w.AwaitEvent("finding.tampering", "job"))
	w.Until("the freeze", func() bool { return b.state() == frozen })
}

func TestABreachInAuditModeDoesNotDisarmTheLimit(t *testing.T) {
	w := start(t)
	const limit = "limits: {duration: 1s}\nonBreach: freeze\n"
	w.WritePolicy("audited", "mode: audit\n"+limit)
	w.WritePolicy("enforced", limit)
	b := w.attach("job", "audited")
	w.AwaitEvent("finding.breach", "job")
	are(running, b)
	w.Do("update", "job", "--policy", "enforced")
	w.AwaitEvent("sandbox.frozen", "job")
	are(frozen, b)
}

func TestAnAttachThatIsCutShortLeavesItsLinkAsItWas(t *testing.T) {
	w := start(t)
	// It has no guest that could answer.
	vmm := func() *exec.Cmd {
		return exec.Command("qemu-system-x86_64", "-nodefaults", "-machine", "microvm", "-display", "none", "-S")
	}
	b := &box{Sandbox: w.NewSandbox("vm"), world: w}
	b.Start(vmm())
	guest := []string{"--guest", filepath.Join(t.TempDir(), "absent.sock"), "--wait"}
	b.Attach("base", append(guest, "100ms")...).Fails("no guest sensor")
	b.reaches(open, second, third)

	// A stop ends the wait, and closes the link.
	attach := b.Attach("base", append(guest, "10m")...)
	w.Until("the link to be guarded", func() bool { return b.refused(second) })
	holds(t, w.Do("stop", "vm", "--reason", "incident 7"), "stopped vm")
	attach.Fails("stopped")
	are(stopped, b)
	holds(t, w.Do("events"), "incident 7")
	b.isSilenced()

	b.Start(vmm())
	b.Attach("base", append(guest, "100ms")...).Fails("no guest sensor")
	b.isSilenced()
}

func TestARunMeetsTheHoldsWhileTheAgentIsDown(t *testing.T) {
	w := start(t)
	w.Do("stop", "--label", "tenant=x", "--hold", "--reason", "incident 7")
	w.KillAgent()
	run := func(label string) *exec.Cmd {
		return exec.Command(w.Binary, "run", "--policy", w.WritePolicy("closed", ""), "--boundary", "process", "--label", label, "--", "echo", "ran")
	}
	held := w.Start(run("tenant=x"))
	if held.Fails("incident 7"); held.Stdout() != "" {
		t.Errorf("the workload ran: %s", held)
	}
	holds(t, w.Start(run("tenant=y")).Succeeds(), "ran")
}
