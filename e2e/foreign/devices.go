package foreign

import (
	"fmt"
	"strings"
	"testing"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/e2e/harness"
	"github.com/palisade-sandbox/palisade/internal/lab"
)

// Devices passes real PCI devices through: one that is safe, and one that can't be reset.
func (r *Rig) Devices(t *testing.T) {
	safe, unsafe := lab.BindVFIO(t)
	r.scenario(t, "SafeDevice", true, func(t *testing.T) { r.testSafeDevice(t, safe) })
	r.scenario(t, "UnsafeDevice", false, func(t *testing.T) { r.testUnsafeDevice(t, unsafe) })
}

func granting(address, risk string) string {
	return fmt.Sprintf("risk: %s\ndevices: {vfio: [%q]}\n", risk, address)
}

func (vm *VM) awaitDevice(t *testing.T, change api.DeviceChange, address string) *api.Event {
	t.Helper()
	return vm.awaitEvent(t, change.String(), func(e *api.Event) bool {
		return e.GetDevice().GetChange() == change && e.GetDevice().GetDevice().GetAddress() == address
	})
}

// awaitClass returns the one device of a VM, once it has this boundary.
func (vm *VM) awaitClass(t *testing.T, class string) *api.PciDevice {
	t.Helper()
	status := vm.awaitStatus(t, class, func(s *api.SandboxStatus) bool { return s.GetManifest().GetBoundary() == class })
	devices := status.GetManifest().GetDevices()
	if len(devices) != 1 {
		t.Fatalf("it has the devices %v", devices)
	}
	return devices[0]
}

func (r *Rig) testSafeDevice(t *testing.T, address string) {
	owner := r.prepare(t, spec{name: "owner", hollow: true, device: address})
	rival := r.prepare(t, spec{name: "rival", hollow: true})
	r.matchPolicy(owner, granting(address, "high"))
	r.matchPolicy(rival, granting(address, "high"))

	owner.launch(t)
	owner.awaitDiscovery(t)
	owner.awaitDevice(t, api.DeviceChange_DEVICE_CHANGE_ASSIGNED, address)
	if device := owner.awaitClass(t, "microvm-iommu"); device.GetAddress() != address || len(device.GetProblems()) > 0 {
		t.Errorf("it has the device %v", device)
	}

	rival.launch(t)
	harness.Must(t, rival.boot())
	rival.awaitDiscovery(t)
	harness.Must(t, rival.pause())
	if err := rival.addDevice(address); err == nil {
		t.Fatal("a second VM got the device")
	}
	refusal := rival.awaitDevice(t, api.DeviceChange_DEVICE_CHANGE_REFUSED, address)
	if reason := refusal.GetVerdict().GetReason(); reason != api.Reason_REASON_DEVICE_IN_USE {
		t.Errorf("it was refused for %s", reason)
	}

	owner.testStop(t)
	owner.awaitDevice(t, api.DeviceChange_DEVICE_CHANGE_RELEASED, address)
	owner.checkFindings(t)
	harness.Must(t, rival.addDevice(address))
	rival.awaitDevice(t, api.DeviceChange_DEVICE_CHANGE_ASSIGNED, address)
	rival.awaitClass(t, "microvm-iommu")
	rival.testStop(t)
	rival.checkFindings(t)
}

func (r *Rig) testUnsafeDevice(t *testing.T, address string) {
	r.WritePolicy("high", granting(address, "high"))
	r.WritePolicy("low", granting(address, "low"))
	vm := r.prepare(t, spec{name: "unsafe", hollow: true, device: address})
	vm.launch(t)
	vm.attach("high").Fails("microvm-unsafe-dma", "high")
	vm.attach("low").Succeeds()
	if device := vm.awaitClass(t, "microvm-unsafe-dma"); !strings.Contains(strings.Join(device.GetProblems(), "\n"), "reset") {
		t.Errorf("it has the device %v", device)
	}
	r.Palisade("update", vm.id, "--policy", "high").Fails("microvm-unsafe-dma")
	vm.testStop(t)
}
