package kvmtest

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/internal/lab"
	"github.com/palisade-sandbox/palisade/vmm"
)

func findDevice(t *testing.T, address string) vmm.Device {
	t.Helper()
	devices, err := vmm.Devices()
	check(t, err)
	i := slices.IndexFunc(devices, func(d vmm.Device) bool { return d.Address == address })
	if i < 0 || len(devices) != 2 {
		t.Fatalf("want %s and one other, got %+v", address, devices)
	}
	return devices[i]
}

func nodeOf(d vmm.Device) string { return fmt.Sprint("/dev/vfio/", d.Group) }

func expectProblem(t *testing.T, d vmm.Device, want string) {
	t.Helper()
	judged, err := vmm.CheckDevices([]uint32{d.Group})
	check(t, err)
	if len(judged) != 1 || judged[0].Address != d.Address {
		t.Fatalf("for %+v: %v", d, judged)
	}
	if got := judged[0].Problems; want == "" && len(got) > 0 || want != "" && (len(got) != 1 || !strings.Contains(got[0], want)) {
		t.Errorf("%s has the problems %q, want %q", d.Address, got, want)
	}
}

func TestRealDevicesAreJudged(t *testing.T) {
	safeAddress, unsafeAddress := lab.BindVFIO(t)
	safe, unsafe := findDevice(t, safeAddress), findDevice(t, unsafeAddress)
	for _, d := range []vmm.Device{safe, unsafe} {
		var node unix.Stat_t
		check(t, unix.Stat(nodeOf(d), &node))
		if d.ID != "1234:11e8" || d.Driver != "vfio-pci" || d.Nodes.Group != d.Group || !slices.Equal(d.Nodes.Numbers, []uint64{node.Rdev}) {
			t.Errorf("got %+v, and its node is %d", d, node.Rdev)
		}
	}
	expectProblem(t, safe, "")
	expectProblem(t, unsafe, "can't be reset")

	for _, setting := range []struct{ file, bad, good, problem string }{
		{"/sys/module/vfio_iommu_type1/parameters/allow_unsafe_interrupts", "1", "0", "allow_unsafe_interrupts"},
		{"/sys/bus/pci/devices/" + safeAddress + "/reset_method", "\n", "default", "resets are turned off"},
	} {
		check(t, os.WriteFile(setting.file, []byte(setting.bad), 0))
		expectProblem(t, safe, setting.problem)
		check(t, os.WriteFile(setting.file, []byte(setting.good), 0))
		expectProblem(t, safe, "")
	}
}

func TestDevicesThatQEMUCouldNotTakeAreRefused(t *testing.T) {
	safe, _ := lab.BindVFIO(t)
	node := nodeOf(findDevice(t, safe))
	check(t, os.Chown(node, 1000, 1000))
	defer func() { check(t, os.Chown(node, 0, 0)) }()
	for want, devices := range map[string][]string{
		"isn't a PCI address": {safe + ",romfile=/etc/passwd"},
		"named twice":         {safe, safe},
		"no PCI device":       {"0000:7f:00.0"},
		"not bound to VFIO":   {"0000:00:00.0"},
		"at most 31":          make([]string, 32),
		"let root own it":     {safe},
	} {
		_, err := vmm.Launch(t.Context(), vmm.Spec{Boundary: vmm.VM, SensorSocket: filepath.Join(t.TempDir(), "s"), Devices: devices})
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", devices, err, want)
		}
	}
}

// countDevices prints how many edu devices a guest has, whose memory its kernel found a place for.
const countDevices = `for d in /sys/bus/pci/devices/*; do
	grep -q 0x11e8 $d/device && head -c18 $d/resource && echo
done | grep -vc 0x0000000000000000`
