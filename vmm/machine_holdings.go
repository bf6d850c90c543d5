package vmm

import (
	"fmt"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/vmm/internal/proc"
)

// Holdings are what the kernel says that a VMM has open.
type Holdings struct {
	// KVM is set while it holds a KVM virtual machine. Firecracker and Cloud
	// Hypervisor, which can't emulate one, make theirs when the VM boots.
	KVM bool
	// Taps has a key for each tap or macvtap, sorted. A tap that is made anew under the same name has another.
	Taps []string
	// Groups are the IOMMU groups of its VFIO descriptors, sorted.
	Groups []uint32
	// UnknownDevice is set if it has a VFIO descriptor whose group can't be told.
	UnknownDevice bool
}

// TapNames returns the names that the taps have in their network namespaces.
func (h Holdings) TapNames() (names []string) {
	for _, key := range h.Taps {
		name, _, _ := strings.Cut(key, " ")
		names = append(names, name)
	}
	return names
}

// Holdings looks at the VMM's descriptors. It asks the VMM nothing, and waits for no other call.
func (m *Machine) Holdings() (h Holdings, err error) {
	err = m.look(func(v proc.View) error {
		descriptors, err := v.Descriptors()
		h = holdingsOf(v, descriptors)
		return err
	})
	if err != nil {
		return Holdings{}, fmt.Errorf("list the descriptors of %s process %d: %w", m.kind, m.PID(), err)
	}
	return h, nil
}

func holdingsOf(v proc.View, descriptors []proc.Descriptor) (h Holdings) {
	var drivers charDrivers
	var hasGroup, hasAnonymous bool
	// addGroup takes a link in sysfs whose target ends with a group's number.
	addGroup := func(link string) {
		target, _ := os.Readlink(link)
		if group, err := strconv.ParseUint(strings.TrimPrefix(path.Base(target), "noiommu-"), 10, 32); err == nil {
			h.Groups = append(h.Groups, uint32(group))
		} else {
			h.UnknownDevice = true
		}
	}
	for _, d := range descriptors {
		switch tap := v.TapName(d); {
		case tap != "":
			if identity, err := v.TapIdentity(d.FD, tap); err == nil {
				tap += " " + identity
			}
			h.Taps = append(h.Taps, tap)
		case drivers.isMacvtap(d):
			h.Taps = append(h.Taps, fmt.Sprintf("%s %d", drivers.of(d), d.Minor))
		case d.Target == "anon_inode:kvm-vm":
			h.KVM = true
		case drivers.of(d) == "vfio":
			hasGroup = true
			addGroup(fmt.Sprintf("/sys/dev/char/%d:%d", d.Major, d.Minor))
		case drivers.of(d) == "vfio-dev":
			addGroup(fmt.Sprintf("/sys/dev/char/%d:%d/device/iommu_group", d.Major, d.Minor))
		case d.Target == "anon_inode:[vfio-device]":
			if device := v.Info(d.FD, "vfio-device-syspath"); device != "" {
				addGroup(device + "/iommu_group")
			} else {
				hasAnonymous = true
			}
		}
	}
	// Most kernels don't say which device such a descriptor is. It comes from a group's, which VMMs keep open.
	h.UnknownDevice = h.UnknownDevice || hasAnonymous && !hasGroup
	slices.Sort(h.Groups)
	h.Groups, h.Taps = slices.Compact(h.Groups), sortedSet(h.Taps)
	return h
}

// charDrivers names the drivers that get their major numbers as they load. It reads them when it first needs one.
type charDrivers map[uint32]string

func (c *charDrivers) of(d proc.Descriptor) string {
	const firstDynamicMajor = 234
	if d.Type != unix.S_IFCHR || d.Major < firstDynamicMajor {
		return ""
	}
	if *c == nil {
		*c = charDrivers{}
		text, _ := os.ReadFile("/proc/devices")
		characters, _, _ := strings.Cut(string(text), "Block devices:")
		for line := range strings.Lines(characters) {
			number, name, _ := strings.Cut(strings.TrimSpace(line), " ")
			if major, err := strconv.ParseUint(number, 10, 32); err == nil {
				(*c)[uint32(major)] = name
			}
		}
	}
	return (*c)[d.Major]
}

func (c *charDrivers) isMacvtap(d proc.Descriptor) bool {
	return c.of(d) == "macvtap" || c.of(d) == "ipvtap"
}
