package vmm

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/vmm/internal/qemu"
	"github.com/palisade-sandbox/palisade/vmm/internal/vfio"
)

// checkPassable says why QEMU could not take the devices at these addresses.
// Whether it may, and whether that is safe, is for the agent to judge.
func checkPassable(addresses []string) error {
	if len(addresses) > qemu.MaxDevices {
		return fmt.Errorf("a VM takes at most %d devices, not %d; set devices.max", qemu.MaxDevices, len(addresses))
	}
	for i, address := range addresses {
		if !vfio.IsAddress(address) {
			return fmt.Errorf("%q isn't a PCI address; write it like 0000:41:00.0", address)
		}
		if slices.Contains(addresses[:i], address) {
			return fmt.Errorf("PCI device %s is named twice", address)
		}
	}
	for _, address := range addresses {
		device, err := thisHost.Device(address)
		switch {
		case errors.Is(err, fs.ErrNotExist):
			return fmt.Errorf("this host has no PCI device %s; palisade doctor lists those that can be passed through", address)
		case err != nil:
			return err
		case !device.Bound:
			return fmt.Errorf("PCI device %s is not bound to VFIO; bind it to vfio-pci", address)
		}
		if err := checkNode(fmt.Sprint("/dev/vfio/", device.Group)); err != nil {
			return fmt.Errorf("pass %s through: %w", address, err)
		}
	}
	return nil
}

// checkNode says why QEMU, which has no capabilities, could not open a group's node.
func checkNode(path string) error {
	var node unix.Stat_t
	if err := unix.Stat(path, &node); err != nil {
		return fmt.Errorf("%s: %w; QEMU needs the group's node, which a device in no-IOMMU mode lacks", path, err)
	}
	groups, err := os.Getgroups()
	if err != nil {
		return err
	}
	rights := node.Mode
	if int(node.Uid) == os.Geteuid() {
		rights >>= 6
	} else if slices.Contains(append(groups, os.Getegid()), int(node.Gid)) {
		rights >>= 3
	}
	if rights&0o6 != 0o6 {
		return fmt.Errorf("QEMU runs without capabilities, and so can't open %s, which has mode %03o and belongs to uid %d; let root own it", path, node.Mode&0o777, node.Uid)
	}
	return nil
}
