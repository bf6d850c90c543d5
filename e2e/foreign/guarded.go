package foreign

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/e2e/harness"
	"github.com/palisade-sandbox/palisade/internal/lab/ocsftest"
	"github.com/palisade-sandbox/palisade/internal/lab/siem"
	"github.com/palisade-sandbox/palisade/internal/testbed"
)

const (
	guestRules  = "files: {deny: [" + guestSecret + "]}\nexec: {deny: [" + guestProgram + "]}\n"
	egressRules = "egress: {allow: [{cidr: " + testbed.ServerA + "/32, ports: [80]}]}\n"
)

// Discovered takes one VM through its life, with an agent that nobody tells of it.
func (r *Rig) Discovered(t *testing.T) {
	r.scenario(t, "Discovered", true, func(t *testing.T) {
		vm := r.prepare(t, spec{name: "found"})
		r.matchPolicy(vm, "risk: high\nonSilence: isolate\n"+guestRules+egressRules)
		vm.launch(t)
		defined := time.Now()
		harness.Must(t, vm.boot())
		started := time.Unix(0, vm.awaitDiscovery(t).GetTimeUnixNano())
		t.Logf("the host's rules held %v after the VMM started, and %v after the VM was defined",
			started.Sub(vm.launched).Round(time.Millisecond), started.Sub(defined).Round(time.Millisecond))
		vm.awaitGuest(t)
		vm.awaitStatus(t, "the guest to take its policy", guestIsCurrent)

		r.step(t, "Manifest", vm.testManifest)
		r.step(t, "GuestRules", vm.testGuestRules)
		r.step(t, "Egress", vm.testEgress)
		r.step(t, "Freeze", vm.testFreeze)
		r.step(t, "Paused", vm.testPaused)
		r.step(t, "HotPluggedTap", vm.testHotPluggedTap)
		r.step(t, "Escape", vm.testEscape)
		r.step(t, "Silence", vm.testSilence)
		r.step(t, "SensorReturns", vm.testSensorReturns)
		r.step(t, "Stop", vm.testStop)
	})
}

// awaitDiscovery returns its start event.
func (vm *VM) awaitDiscovery(t *testing.T) *api.Event {
	t.Helper()
	vm.id = fmt.Sprintf("%s-%d", vm.rig.vmm.Kind(), vm.pid)
	return vm.awaitEvent(t, "its discovery", func(e *api.Event) bool { return e.GetStarted() != nil })
}

func guestIsCurrent(s *api.SandboxStatus) bool {
	return s.GetGuestPolicyVersion() == s.GetSandbox().GetPolicyVersion()
}

func (vm *VM) testManifest(t *testing.T) {
	status := vm.status(t)
	manifest := status.GetManifest()
	if !status.GetDiscovered() || status.GetSandbox().GetPolicyName() != vm.name || int(status.GetPid()) != vm.pid ||
		manifest.GetBoundary() != "microvm" || manifest.GetVmm() != vm.rig.vmm.Kind() || manifest.GetKernel() != vm.Must("uname -r") {
		t.Errorf("it is described as %v", status)
	}
	checkEnforced(t, manifest, api.Source_SOURCE_GUEST, "files", "exec", "self-protection")
	checkEnforced(t, manifest, api.Source_SOURCE_HOST, "egress", "ingress", "anti-spoofing", "vmm-confinement")
	if !strings.Contains(strings.Join(manifest.GetUncovered(), "\n"), "vsock") {
		t.Errorf("vsock is not among the uncovered channels: %q", manifest.GetUncovered())
	}
}

func (vm *VM) testGuestRules(t *testing.T) {
	vm.Denied(confined("cat " + guestSecret))
	vm.Denied(confined("env " + guestProgram))
	vm.Must(confined("cat /init >/dev/null"))
	// The rules are for one cgroup. The disk makes the VMM use a file of its own.
	vm.Must("cat " + guestSecret + " && " + guestProgram + " && dd if=/init of=/dev/vda conv=fsync")

	denial := vm.awaitEvent(t, "the file's denial", deniesFile(api.Source_SOURCE_GUEST, guestSecret))
	if name := string(denial.GetProcess().GetName()); name != "cat" {
		t.Errorf("the file was denied to %q", name)
	}
	vm.awaitEvent(t, "the program's denial", func(e *api.Event) bool {
		return isDenial(e, api.Source_SOURCE_GUEST) && string(e.GetExec().GetPath()) == guestProgram
	})
}

// flow selects the host's events for connections between two addresses.
func flow(state api.ConnectionState, from netip.Addr, to string) func(*api.Event) bool {
	return func(e *api.Event) bool {
		c := e.GetConnection()
		return e.GetSource() == api.Source_SOURCE_HOST && c.GetState() == state &&
			slices.Equal(c.GetSource().GetIp(), from.AsSlice()) && slices.Equal(c.GetDestination().GetIp(), netip.MustParseAddr(to).AsSlice())
	}
}

func (vm *VM) testEgress(t *testing.T) {
	vm.checkReaches(t, confined(fetch(allowedAddress)))
	vm.checkRefused(t, confined(fetch(deniedAddress)), vm.rig.denied)
	vm.checkRefused(t, fetch(deniedAddress), vm.rig.denied)

	vm.awaitEvent(t, "the refusal", flow(api.ConnectionState_CONNECTION_STATE_REFUSED, vm.tap.guest, testbed.ServerB))
	vm.awaitEvent(t, "the connection", flow(api.ConnectionState_CONNECTION_STATE_OPENED, vm.tap.guest, testbed.ServerA))
	// A slow guest's claim misses the first event, and is in the last.
	closed := vm.awaitEvent(t, "its end", flow(api.ConnectionState_CONNECTION_STATE_CLOSED, vm.tap.guest, testbed.ServerA))
	if name := string(closed.GetConnection().GetClaimedBy().GetName()); name != "wget" {
		t.Errorf("the connection was claimed by %q: %v", name, closed)
	}
}

func (vm *VM) testFreeze(t *testing.T) {
	vm.rig.Do("freeze", vm.id)
	before := vm.rig.allowed.Connections()
	vm.Send(fetch(allowedAddress) + " >/dev/null")
	time.Sleep(2 * time.Second)
	if status := vm.status(t); !status.GetFrozen() || vm.rig.allowed.Connections() != before {
		t.Errorf("while frozen it made %d connections: %v", vm.rig.allowed.Connections()-before, status)
	}
	vm.rig.Do("release", vm.id)
	vm.Must(":")
	if status := vm.status(t); status.GetFrozen() || vm.rig.allowed.Connections() != before+1 {
		t.Errorf("once released it made %d connections: %v", vm.rig.allowed.Connections()-before, status)
	}
	vm.checkRunning(t, true)
}

func (vm *VM) testPaused(t *testing.T) {
	harness.Must(t, vm.pause())
	time.Sleep(silence + 3*time.Second)
	if status := vm.status(t); !status.GetPaused() || status.GetIsolated() {
		t.Errorf("a paused VM is described as %v", status)
	}
	harness.Must(t, vm.resume())
	vm.checkReaches(t, fetch(allowedAddress))
	vm.checkFindings(t)
}

func (vm *VM) testHotPluggedTap(t *testing.T) {
	added := vm.newTap(t)
	err := vm.addTap(added)
	if errors.Is(err, errors.ErrUnsupported) {
		// A tap that the VMM doesn't hold is none of its links, though it is in its namespace.
		if links := vm.status(t).GetLinks(); len(links) != 1 || links[0].GetName() != vm.tap.name {
			t.Errorf("its links are %v", links)
		}
		return
	}
	harness.Must(t, err)
	vm.awaitStatus(t, "the new link", func(s *api.SandboxStatus) bool {
		return slices.ContainsFunc(s.GetLinks(), func(l *api.LinkSpec) bool { return l.GetName() == added.name })
	})
	vm.Must("until [ -e /sys/class/net/eth1 ]; do echo 1 >/sys/bus/pci/rescan; sleep 1; done")
	vm.Must(fmt.Sprintf("ip address add %s/30 dev eth1 && ip link set eth1 up && ip route replace default via %s", added.guest, added.gateway))
	vm.checkReaches(t, fetch(allowedAddress))
	vm.checkRefused(t, fetch(deniedAddress), vm.rig.denied)
	vm.awaitEvent(t, "the refusal", flow(api.ConnectionState_CONNECTION_STATE_REFUSED, added.guest, testbed.ServerB))
}

// critical is OCSF's severity_id.
const critical = 5

func (vm *VM) testEscape(t *testing.T) {
	vm.checkFindings(t) // so far it has been honest
	path := vm.rig.hostFile(t, "foreign.img")
	err := vm.openDisk(path)
	if _, jailed := vm.rig.vmm.(Jailer); jailed {
		// Its root has no file but its own.
		if err == nil || !strings.Contains(err.Error(), "No such file") {
			t.Errorf("opening a file outside the jail: %v", err)
		}
		return
	}
	if err == nil || !strings.Contains(err.Error(), "Permission denied") {
		t.Fatalf("opening a file that isn't its own: %v", err)
	}
	denial := vm.awaitEvent(t, "the denial", deniesFile(api.Source_SOURCE_HOST, path))
	if reason := denial.GetVerdict().GetReason(); reason != api.Reason_REASON_VMM_CONFINED {
		t.Errorf("it was denied for %s", reason)
	}
	finding := vm.awaitFinding(t, api.FindingKind_FINDING_KIND_VMM_ESCAPE)
	line := ocsftest.Check(t, finding)
	if siem.Detects(t, "vmm-escape", line); line.SeverityID < critical || !strings.Contains(finding.GetFinding().GetDetail(), path) {
		t.Errorf("the finding is %s", line)
	}
}

func (vm *VM) testSilence(t *testing.T) {
	vm.Denied(confined("kill -9 $(cat /run/sensor.pid)"))
	vm.checkRefused(t, "touch /run/stay-down && kill -9 $(cat /run/sensor.pid) && "+fetch(deniedAddress), vm.rig.denied)
	vm.Denied(confined("tail " + guestSecret))
	vm.awaitFinding(t, api.FindingKind_FINDING_KIND_GUEST_SILENT)
	vm.awaitStatus(t, "its isolation", (*api.SandboxStatus).GetIsolated)
	vm.checkRefused(t, fetch(allowedAddress), vm.rig.allowed)
	vm.awaitEvent(t, "the refusal", func(e *api.Event) bool { return e.GetVerdict().GetReason() == api.Reason_REASON_ISOLATED })
	vm.checkFindings(t, api.FindingKind_FINDING_KIND_GUEST_SILENT, api.FindingKind_FINDING_KIND_VMM_ESCAPE)
}

// testSensorReturns checks that a new sensor delivers what happened while there was none.
func (vm *VM) testSensorReturns(t *testing.T) {
	vm.Must("rm /run/stay-down")
	vm.awaitEvent(t, "the denial", func(e *api.Event) bool {
		return deniesFile(api.Source_SOURCE_GUEST, guestSecret)(e) && string(e.GetProcess().GetName()) == "tail"
	})
	vm.checkRefused(t, fetch(allowedAddress), vm.rig.allowed)
	vm.rig.Do("release", vm.id)
	vm.checkReaches(t, confined(fetch(allowedAddress)))
	vm.checkFindings(t, api.FindingKind_FINDING_KIND_GUEST_SILENT, api.FindingKind_FINDING_KIND_VMM_ESCAPE)
}

func (vm *VM) testStop(t *testing.T) {
	t.Helper()
	_, err := vm.rig.Client.Stop(t.Context(), &api.ActRequest{Selector: vm.selector()})
	harness.Must(t, err)
	vm.rig.Until("the end of the VMM", vm.gone)
	end := vm.awaitEvent(t, "its end", func(e *api.Event) bool { return e.GetEnded() != nil })
	if cause := end.GetEnded().GetCause(); cause != api.EndCause_END_CAUSE_STOPPED {
		t.Errorf("it ended with %s", cause)
	}
}
