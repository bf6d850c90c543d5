package vfio

import (
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/palisade-sandbox/palisade/api"
)

var addressPattern = regexp.MustCompile(`^[0-9a-f]{4,8}:[0-9a-f]{2}:[01][0-9a-f]\.[0-7]$`)

// IsAddress reports whether text is a PCI address, as sysfs writes them.
func IsAddress(text string) bool { return addressPattern.MatchString(text) }

// Check judges the VFIO-bound devices of a sandbox that holds groups, in the order
// of the groups' numbers. A group that has none gets an entry with no address and
// a problem, so that what can't be checked never passes for safe.
func (h Host) Check(groups []uint32) ([]*api.PciDevice, error) {
	groups = slices.Compact(slices.Sorted(slices.Values(groups)))
	var judged []*api.PciDevice
	for _, group := range groups {
		endpoints, _, err := h.members(group)
		if err != nil {
			return nil, err
		}
		endpoints = slices.DeleteFunc(endpoints, func(d Device) bool { return !d.Bound })
		if len(endpoints) == 0 {
			judged = append(judged, &api.PciDevice{Group: group, Problems: []string{fmt.Sprintf(
				"IOMMU group %d has no PCI device that is bound to VFIO, so it can't be checked; pass through a PCI function that is bound to vfio-pci", group)}})
		}
		for _, d := range endpoints {
			problems, err := h.Problems(d, groups)
			if err != nil {
				return nil, err
			}
			judged = append(judged, &api.PciDevice{Address: d.Address, Id: d.ID, Group: group, Problems: problems})
		}
	}
	return judged, nil
}

// Problems says why d isn't safe in a sandbox that holds these groups, d's own
// among them. Each reads "cause; remedy".
func (h Host) Problems(d Device, held []uint32) ([]string, error) {
	isolation, err := h.isolation(d)
	if err != nil {
		return nil, err
	}
	reset, err := h.reset(d, held)
	if err != nil {
		return nil, err
	}
	settings, err := h.Settings()
	return slices.Concat(isolation, reset, settings.Problems), err
}

// isolation finds what d could reach besides its sandbox's memory.
func (h Host) isolation(d Device) (problems []string, err error) {
	const turnOn = "turn the IOMMU on in the firmware and the kernel (intel_iommu=on on Intel)"
	if !d.Bound {
		problems = append(problems, "it "+d.binding()+"; bind it to vfio-pci")
	}
	if d.Group == NoGroup {
		return append(problems, "no IOMMU serves it; "+turnOn), nil
	}
	if name, err := read(h.groupPath(d.Group, "name")); err != nil && !gone(err) {
		return nil, err
	} else if name == "vfio-noiommu" {
		problems = append(problems, "it is in VFIO's no-IOMMU mode, so it can read and write all of the host's memory; "+turnOn)
	}
	endpoints, others, err := h.members(d.Group)
	for _, other := range endpoints {
		if other.Address != d.Address && !other.Bound {
			problems = append(problems, fmt.Sprintf(
				"it shares IOMMU group %d with %s, which %s; bind that to vfio-pci too, or use a slot that has a group of its own", d.Group, other.Address, other.binding()))
		}
	}
	for _, name := range others {
		problems = append(problems, fmt.Sprintf("it shares IOMMU group %d with %s, which isn't a PCI device; use a slot that has a group of its own", d.Group, name))
	}
	return problems, err
}

func (d Device) binding() string {
	if d.Driver == "" {
		return "has no driver"
	}
	return "is bound to " + d.Driver
}

// reset finds why d might keep one sandbox's state for the next.
func (h Host) reset(d Device, held []uint32) ([]string, error) {
	methods, listed, err := h.resetMethods(d.Address)
	switch {
	case err != nil:
		return nil, err
	case listed && len(methods) == 0:
		return []string{"its resets are turned off, so it keeps one sandbox's state for the next; write default to its reset_method in sysfs"}, nil
	case slices.ContainsFunc(methods, func(method string) bool { return !resetsBus(method) }):
		return nil, nil
	}

	// Only a reset of its whole bus is left. The kernel lists that for the first function
	// that it finds there, so a GPU's audio function often lists nothing. VFIO does reset
	// the bus when the last device on it is closed, if it has every one of them.
	neighbours, err := h.neighbours(d.Address)
	if err != nil {
		return nil, err
	}
	resettable := len(methods) > 0
	var outsiders []string
	for _, other := range neighbours {
		theirs, _, err := h.resetMethods(other.Address)
		if err != nil {
			return nil, err
		}
		resettable = resettable || slices.ContainsFunc(theirs, resetsBus)
		if !other.Bound || !slices.Contains(held, other.Group) {
			outsiders = append(outsiders, other.Address)
		}
	}
	switch {
	case !resettable:
		return []string{"it can't be reset, so it keeps one sandbox's state for the next; use a device that has a function-level reset, or put it alone behind a PCIe port"}, nil
	case len(outsiders) > 0:
		return []string{"it is reset only with its bus, which it shares with " + strings.Join(outsiders, ", ") +
			"; bind the whole bus to vfio-pci and give it to one sandbox, or put the device alone behind a PCIe port"}, nil
	}
	return nil, nil
}

func resetsBus(method string) bool { return method == "bus" || method == "cxl_bus" }

// resetMethods returns how the kernel would reset a device. It lists nothing for one that has no way.
func (h Host) resetMethods(address string) (methods []string, listed bool, err error) {
	text, err := read(h.devicePath(address, "reset_method"))
	if gone(err) {
		return nil, false, nil
	}
	return strings.Fields(text), true, err
}

// neighbours returns the other functions, bridges too, on a device's bus. A root bus, which nothing resets, gives none.
func (h Host) neighbours(address string) ([]Device, error) {
	dir, err := filepath.EvalSymlinks(h.devicePath(address))
	if err != nil {
		return nil, err
	}
	bridge := filepath.Dir(dir)
	if !IsAddress(filepath.Base(bridge)) {
		return nil, nil
	}
	names, err := list(bridge)
	if err != nil {
		return nil, err
	}
	var found []Device
	for _, name := range names {
		if name == address || !IsAddress(name) {
			continue
		}
		if d, err := h.Device(name); err == nil {
			found = append(found, d)
		} else if !gone(err) {
			return nil, err
		}
	}
	return found, nil
}
