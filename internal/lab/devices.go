package lab

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// Where WithDevices puts its devices.
const (
	safeDevice   = "0000:01:00.0"
	unsafeDevice = "0000:00:11.0"
)

var deviceArgs = []string{
	"-device", "pcie-root-port,id=above-edu,chassis=1,addr=0x10",
	"-device", "edu,bus=above-edu",
	"-device", "edu,addr=0x11",
}

// WithDevices gives each host two of QEMU's edu devices (1234:11e8), which
// stand in for GPUs. Each has an IOMMU group of its own. See [BindVFIO].
func WithDevices() Option { return func(c *config) { c.devices = true } }

// BindVFIO binds the devices of [WithDevices] to vfio-pci, unless they are bound
// already, and returns their PCI addresses. They stay bound. The safe one is alone
// behind a root port, which can reset it. The unsafe one, on the root bus, has no reset.
func BindVFIO(t testing.TB) (safe, unsafe string) {
	t.Helper()
	if !Inside() {
		t.Fatal("lab.BindVFIO would change this machine's own kernel")
	}
	if out, err := exec.Command("/sbin/modprobe", "-a", "vfio-pci", "vfio_iommu_type1").CombinedOutput(); err != nil {
		t.Fatalf("load VFIO: %v: %s", err, out)
	}
	for _, address := range []string{safeDevice, unsafeDevice} {
		dir := filepath.Join("/sys/bus/pci/devices", address)
		if err := os.WriteFile(filepath.Join(dir, "driver_override"), []byte("vfio-pci"), 0); err != nil {
			t.Fatalf("%v; does TestMain pass lab.WithDevices?", err)
		}
		if err := os.WriteFile("/sys/bus/pci/drivers_probe", []byte(address), 0); err != nil {
			t.Fatal(err)
		}
		if driver, err := os.Readlink(filepath.Join(dir, "driver")); filepath.Base(driver) != "vfio-pci" {
			t.Fatalf("%s is bound to %q, not vfio-pci: %v", address, driver, err)
		}
	}
	return safeDevice, unsafeDevice
}
