package vmm

import (
	"fmt"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/table"
	"github.com/palisade-sandbox/palisade/vmm/internal/vfio"
)

const thisHost vfio.Host = "/"

// NoGroup is the Group of a device that no IOMMU serves.
const NoGroup = vfio.NoGroup

// Device is a PCI function that a sandbox might be given.
type Device struct {
	// Address is like 0000:41:00.0, and ID like 10de:2330.
	Address, ID string
	// Group is its IOMMU group, or NoGroup.
	Group uint32
	GPU   bool
	// Driver is empty if it has none.
	Driver string
	// Nodes are its group's. They are empty unless it is bound to a VFIO driver.
	Nodes table.DeviceNodes
}

// Devices returns the host's PCI endpoints that are GPUs or bound to VFIO, and
// those that share an IOMMU group with one, in the order of their addresses.
func Devices() ([]Device, error) {
	found, err := thisHost.Devices()
	if err != nil {
		return nil, fmt.Errorf("list the PCI devices: %w", err)
	}
	devices := make([]Device, len(found))
	for i, d := range found {
		devices[i] = Device{Address: d.Address, ID: d.ID, Group: d.Group, GPU: d.GPU(), Driver: d.Driver}
		if !d.Bound {
			continue
		}
		if devices[i].Nodes, err = thisHost.Nodes(d.Group); err != nil {
			return nil, fmt.Errorf("find the VFIO nodes of %s: %w", d.Address, err)
		}
	}
	return devices, nil
}

// CheckDevices judges the VFIO-bound devices of a sandbox that holds, or would
// hold, these IOMMU groups. A device is safe if it has no Problems, each of which
// reads "cause; remedy". A group with no such device, as a mediated device's is,
// gets one entry, which has no address and is never safe.
func CheckDevices(groups []uint32) ([]*api.PciDevice, error) {
	devices, err := thisHost.Check(groups)
	if err != nil {
		return nil, fmt.Errorf("check IOMMU groups %v: %w", groups, err)
	}
	return devices, nil
}

// Problems says why d, bound to VFIO or not, isn't safe to pass through to a
// sandbox that would hold its group and no other.
func (d Device) Problems() (problems []string, err error) {
	current, err := thisHost.Device(d.Address)
	if err == nil {
		problems, err = thisHost.Problems(current, []uint32{current.Group})
	}
	if err != nil {
		return nil, fmt.Errorf("check PCI device %s: %w", d.Address, err)
	}
	return problems, nil
}

// DeviceSettings are what bears on all of a host's devices: whether it has an IOMMU,
// whether VFIO's NoIOMMUMode is on, and the Problems that make every device unsafe.
type DeviceSettings = vfio.Settings

// ReadDeviceSettings returns the host's, as they are now.
func ReadDeviceSettings() (DeviceSettings, error) {
	settings, err := thisHost.Settings()
	if err != nil {
		return settings, fmt.Errorf("read the IOMMU's and VFIO's settings: %w", err)
	}
	return settings, nil
}
