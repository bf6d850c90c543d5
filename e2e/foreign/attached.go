package foreign

import (
	"os"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/e2e/daemon"
	"github.com/palisade-sandbox/palisade/e2e/harness"
)

// attach runs the attach verb for its VMM, with the VM's name as the ID.
func (vm *VM) attach(policy string, flags ...string) *daemon.Process {
	vm.id = vm.name
	return vm.rig.Palisade(slices.Concat([]string{"attach", "--id", vm.id, "--policy", policy, "--pid", strconv.Itoa(vm.pid)}, flags)...)
}

// Started attaches a VM before its guest's first instruction, and has the agent start it.
func (r *Rig) Started(t *testing.T) {
	r.scenario(t, "Started", false, func(t *testing.T) {
		vm := r.prepare(t, spec{name: "started", hollow: true})
		vm.launch(t)
		vm.checkRunning(t, false)
		r.WritePolicy("strict", "risk: high\n"+egressRules)
		vm.attach("strict", "--start").Succeeds()
		vm.checkRunning(t, true)
		status := vm.status(t)
		if links := status.GetLinks(); status.GetDiscovered() || len(links) != 1 || links[0].GetName() != vm.tap.name || links[0].GetMac() != vm.tap.mac() {
			t.Errorf("it is described as %v", status)
		}
		checkEnforced(t, status.GetManifest(), api.Source_SOURCE_HOST, "egress", "vmm-confinement")
		vm.testStop(t)
		vm.checkFindings(t)
	})
}

// Pooled boots a VM into a warm pool, claims it, and restores its snapshot as a clone.
func (r *Rig) Pooled(t *testing.T) {
	r.scenario(t, "Pooled", false, func(t *testing.T) {
		const limits = "limits: {duration: 1h, egressBytes: 1MiB}\n"
		r.WritePolicy("pool", "risk: high\nexec: {deny: ["+guestProgram+"]}\n"+limits)
		r.WritePolicy("job", "risk: high\n"+guestRules+egressRules+limits)
		vm := r.prepare(t, spec{name: "warm", ownNetwork: true})
		vm.launch(t)
		vm.attach("pool", "--start", "--netns", vm.netns, "--guest", vm.path(vsockSocket), "--wait", "2m", "--vmm-path", vm.path(snapshotDir)).Succeeds()
		if status := vm.status(t); !guestIsCurrent(status) {
			t.Errorf("attach returned before the guest had its policy: %v", status)
		}
		vm.awaitGuest(t)

		r.step(t, "Claim", vm.testClaim)
		r.step(t, "Clone", vm.testClone)
	})
}

func (vm *VM) testClaim(t *testing.T) {
	vm.Denied(confined("env " + guestProgram))
	vm.Must(confined("cat " + guestSecret))
	vm.checkRefused(t, fetch(allowedAddress), vm.rig.allowed)

	vm.rig.Do("update", vm.id, "--policy", "job", "--label", "tenant=acme")
	vm.Denied(confined("cat " + guestSecret))
	vm.checkReaches(t, fetch(allowedAddress))
	denial := vm.awaitEvent(t, "the denial", deniesFile(api.Source_SOURCE_GUEST, guestSecret))
	if sandbox := denial.GetSandbox(); sandbox.GetLabels()["tenant"] != "acme" || sandbox.GetPolicyName() != "job" {
		t.Errorf("the denial is of %v", sandbox)
	}
	vm.checkFindings(t)
}

func (vm *VM) testClone(t *testing.T) {
	harness.Must(t, vm.pause())
	harness.Must(t, vm.snapshot())
	saved, before := vm.path("sandbox.json"), vm.status(t)
	harness.Must(t, os.WriteFile(saved, []byte(vm.rig.Do("inspect", vm.id, "-o", "json")), 0o600))
	time.Sleep(5 * time.Second) // for both guests' clocks to fall behind

	clone := vm.rig.prepare(t, spec{name: "clone", ownNetwork: true, original: vm})
	clone.launch(t)
	clone.attach("job", "--resume", saved, "--wait", "2m").Succeeds()
	status := clone.status(t)
	if sandbox := status.GetSandbox(); sandbox.GetInstance() == before.GetSandbox().GetInstance() || sandbox.GetLabels()["tenant"] != "acme" || !guestIsCurrent(status) {
		t.Errorf("the clone is described as %v", status)
	}
	for _, name := range []string{"duration", "egressBytes"} {
		if was, is := used(before, name), used(status, name); was == 0 || is < was {
			t.Errorf("the original had used %d of %s, and the clone %d", was, name, is)
		}
	}
	clone.awaitGuest(t)
	clone.testRestored(t)
	if slices.ContainsFunc(clone.events(t), func(e *api.Event) bool { return string(e.GetExec().GetPath()) == guestProgram }) {
		t.Error("the clone has an event of the original's")
	}

	harness.Must(t, vm.resume())
	vm.testRestored(t)
}

func used(status *api.SandboxStatus, limit string) uint64 {
	for _, budget := range status.GetBudgets() {
		if budget.GetName() == limit {
			return budget.GetUsed()
		}
	}
	return 0
}

// testRestored checks a guest that went through a snapshot, and then stops it.
func (vm *VM) testRestored(t *testing.T) {
	t.Helper()
	vm.checkReaches(t, fetch(allowedAddress))
	vm.checkRefused(t, fetch(deniedAddress), vm.rig.denied)

	// The denial comes between two answers of the shell, and its program tells it from earlier ones.
	from := time.Now()
	vm.Denied(confined("head " + guestSecret))
	to := time.Now()
	denial := vm.awaitEvent(t, "the denial", func(e *api.Event) bool {
		return deniesFile(api.Source_SOURCE_GUEST, guestSecret)(e) && string(e.GetProcess().GetName()) == "head"
	})
	if at := time.Unix(0, denial.GetTimeUnixNano()); at.Before(from.Add(-time.Second)) || at.After(to.Add(time.Second)) {
		t.Errorf("%s dates at %v what happened between %v and %v", vm.id, at, from, to)
	}
	vm.checkFindings(t)
	vm.testStop(t)
}
