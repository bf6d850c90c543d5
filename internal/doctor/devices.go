package doctor

import (
	"strings"

	"github.com/palisade-sandbox/palisade/vmm"
)

// Device is a GPU, or another device that is bound to VFIO.
type Device struct {
	Address string `json:"address"`
	ID      string `json:"id"`
	GPU     bool   `json:"gpu"`
	// Group is nil if no IOMMU serves it.
	Group  *uint32 `json:"iommuGroup,omitempty"`
	Driver string  `json:"driver,omitempty"`
	// Safe is set if it can be passed through, as it is, to a sandbox that gets its group.
	Safe bool `json:"safe"`
	// Problems says why not. Each reads "cause; remedy".
	Problems []string `json:"problems,omitempty"`
}

// probeDevices judges each device, and the settings that bear on all of them.
func probeDevices() ([]Device, Check) {
	unreadable := func(err error) Check {
		return Check{State: Unknown, Detail: err.Error(), Remedy: "mount /sys and /proc"}
	}
	settings, err := vmm.ReadDeviceSettings()
	if err != nil {
		return nil, unreadable(err)
	}
	found, err := vmm.Devices()
	if err != nil {
		return nil, unreadable(err)
	}
	var devices []Device
	for _, d := range found {
		if !d.GPU && len(d.Nodes.Numbers) == 0 {
			continue // It is named among the problems of its group's GPU.
		}
		device := Device{Address: d.Address, ID: d.ID, GPU: d.GPU, Driver: d.Driver}
		if d.Group != vmm.NoGroup {
			device.Group = &d.Group
		}
		if device.Problems, err = d.Problems(); err != nil {
			return nil, unreadable(err)
		}
		device.Safe = len(device.Problems) == 0
		devices = append(devices, device)
	}
	return devices, judgeSettings(settings, len(devices) > 0)
}

func judgeSettings(settings vmm.DeviceSettings, hasDevices bool) Check {
	problems := settings.Problems
	if settings.NoIOMMUMode {
		problems = append(problems, "vfio.enable_unsafe_noiommu_mode is on, so VFIO takes devices that no IOMMU serves; turn it off")
	}
	if !settings.IOMMU && hasDevices {
		problems = append(problems, "no IOMMU is in use; to pass devices through, turn it on in the firmware and the kernel")
	}
	var causes, remedies []string
	for _, problem := range problems {
		cause, remedy, _ := strings.Cut(problem, "; ")
		causes, remedies = append(causes, cause), append(remedies, remedy)
	}
	switch {
	case len(problems) > 0:
		return Check{State: Warning, Detail: strings.Join(causes, "; "), Remedy: strings.Join(remedies, "; ")}
	case !settings.IOMMU:
		return passed("none is in use, and there is no device to pass through")
	}
	return passed("in use, with no unsafe VFIO setting and no ACS override")
}
