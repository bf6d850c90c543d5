package doctor

import (
	"os"
	"regexp"
	"testing"

	"github.com/palisade-sandbox/palisade/internal/lab"
	"github.com/palisade-sandbox/palisade/vmm"
)

func TestDevicesAreListedWithWhatIsWrong(t *testing.T) {
	safe, unsafe := lab.BindVFIO(t)
	expectText := func(devices []Device, pattern string) {
		t.Helper()
		if text := (Report{Devices: devices}).Text(); !regexp.MustCompile(pattern).MatchString(text) {
			t.Errorf("want %s in:\n%s", pattern, text)
		}
	}
	devices, check := probeDevices()
	expect(t, check, OK, "in use")
	expectText(devices, `\nsafe +`+safe+` +device 1234:11e8, IOMMU group \d+, driver vfio-pci\n$`)
	expectText(devices, `\nunsafe +`+unsafe+` .*\n +it can't be reset.*\n +remedy: use a device`)

	const setting = "/sys/module/vfio_iommu_type1/parameters/allow_unsafe_interrupts"
	must(t, os.WriteFile(setting, []byte("1"), 0))
	defer func() { must(t, os.WriteFile(setting, []byte("0"), 0)) }()
	devices, check = probeDevices()
	expect(t, check, Warning, "allow_unsafe_interrupts")
	expectText(devices, `\nunsafe +`+safe+` .*\n.*allow_unsafe_interrupts`)

	expectText([]Device{{Address: safe, ID: "10de:2330", GPU: true}}, "GPU 10de:2330, no IOMMU group, no driver\n")
}

func TestAMissingIOMMUMattersOnlyWithDevices(t *testing.T) {
	expect(t, judgeSettings(vmm.DeviceSettings{}, false), OK, "no device")
	expect(t, judgeSettings(vmm.DeviceSettings{}, true), Warning, "no IOMMU")
	expect(t, judgeSettings(vmm.DeviceSettings{IOMMU: true, NoIOMMUMode: true}, false), Warning, "noiommu")
}
