// Package vfio reads from sysfs which PCI devices a host could pass through, and whether that is safe.
package vfio

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/internal/table"
)

// NoGroup is the group of a device that no IOMMU serves.
const NoGroup = math.MaxUint32

// Host is the directory that holds a host's sys and proc.
type Host string

// Device is a PCI function.
type Device struct {
	Address, ID string
	Group       uint32
	// Driver is empty if it has none.
	Driver string
	// Bound is set if that is vfio-pci, or a vendor's variant of it.
	Bound bool
	// class holds the PCI base class and subclass.
	class uint64
}

// GPU reports whether d is a display controller, or an accelerator, as some compute GPUs call themselves.
func (d Device) GPU() bool { return d.class>>8 == 0x03 || d.class>>8 == 0x12 }

// endpoint is false for the bridges that only carry other devices' traffic.
func (d Device) endpoint() bool {
	return d.Bound || !slices.Contains([]uint64{0x0600, 0x0604, 0x0607, 0x0609}, d.class)
}

func (h Host) path(parts ...string) string { return filepath.Join(string(h), filepath.Join(parts...)) }

func (h Host) devicePath(address string, parts ...string) string {
	return h.path("sys/bus/pci/devices", address, filepath.Join(parts...))
}

func (h Host) groupPath(group uint32, name string) string {
	return h.path("sys/kernel/iommu_groups", fmt.Sprint(group), name)
}

// Devices returns the endpoints that are GPUs or bound to VFIO, and those that
// share a group with one, in the order of their addresses.
func (h Host) Devices() ([]Device, error) {
	addresses, err := list(h.devicePath(""))
	if err != nil {
		return nil, err
	}
	var all []Device
	wanted := map[uint32]bool{}
	for _, address := range addresses {
		d, err := h.Device(address)
		if gone(err) {
			continue
		} else if err != nil {
			return nil, err
		}
		all = append(all, d)
		if d.Group != NoGroup && (d.GPU() || d.Bound) {
			wanted[d.Group] = true
		}
	}
	return slices.DeleteFunc(all, func(d Device) bool { return !d.endpoint() || !d.GPU() && !wanted[d.Group] }), nil
}

// Device describes the function at address. The error is fs.ErrNotExist if there is none.
func (h Host) Device(address string) (Device, error) {
	var numbers [3]uint64
	for i, name := range []string{"vendor", "device", "class"} {
		text, err := read(h.devicePath(address, name))
		if err == nil {
			numbers[i], err = strconv.ParseUint(text, 0, 24)
		}
		if err != nil {
			return Device{}, fmt.Errorf("read the %s of PCI device %s: %w", name, address, err)
		}
	}
	d := Device{Address: address, ID: fmt.Sprintf("%04x:%04x", numbers[0], numbers[1]), Group: NoGroup, class: numbers[2] >> 8}
	driver, driverErr := linkName(h.devicePath(address, "driver"))
	group, groupErr := linkName(h.devicePath(address, "iommu_group"))
	// Whatever its driver is called, VFIO lists here each device that it serves.
	served, servedErr := list(h.devicePath(address, "vfio-dev"))
	if err := errors.Join(driverErr, groupErr, servedErr); err != nil {
		return Device{}, err
	}
	d.Driver, d.Bound = driver, driver == "vfio-pci" || len(served) > 0
	if group != "" {
		number, err := strconv.ParseUint(group, 10, 31)
		if err != nil {
			return Device{}, fmt.Errorf("read the IOMMU group of PCI device %s: %w", address, err)
		}
		d.Group = uint32(number)
	}
	return d, nil
}

// members returns a group's PCI endpoints, and the names of its devices on other buses.
func (h Host) members(group uint32) (endpoints []Device, others []string, err error) {
	names, err := list(h.groupPath(group, "devices"))
	if err != nil {
		return nil, nil, err
	}
	for _, name := range names {
		switch d, err := h.Device(name); {
		case gone(err):
			others = append(others, name)
		case err != nil:
			return nil, nil, err
		case d.endpoint():
			endpoints = append(endpoints, d)
		}
	}
	return endpoints, others, nil
}

// Nodes returns the character devices that lead to a group's devices.
func (h Host) Nodes(group uint32) (table.DeviceNodes, error) {
	files := []string{h.path("sys/class/vfio", fmt.Sprint(group), "dev"), h.path("sys/class/vfio", fmt.Sprint("noiommu-", group), "dev")}
	endpoints, _, err := h.members(group)
	if err != nil {
		return table.DeviceNodes{}, err
	}
	for _, d := range endpoints {
		names, err := list(h.devicePath(d.Address, "vfio-dev"))
		if err != nil {
			return table.DeviceNodes{}, err
		}
		for _, name := range names {
			files = append(files, h.devicePath(d.Address, "vfio-dev", name, "dev"))
		}
	}
	nodes := table.DeviceNodes{Group: group}
	for _, file := range files {
		text, err := read(file)
		if gone(err) { // A kernel may offer groups, devices or both.
			continue
		}
		var major, minor uint32
		if err == nil {
			_, err = fmt.Sscanf(text, "%d:%d", &major, &minor)
		}
		if err != nil {
			return table.DeviceNodes{}, fmt.Errorf("read a device number from %s: %w", file, err)
		}
		nodes.Numbers = append(nodes.Numbers, unix.Mkdev(major, minor))
	}
	return nodes, nil
}

// gone reports whether err is from a file that is absent, or whose device was removed while it was read.
func gone(err error) bool { return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENODEV) }

func read(path string) (string, error) {
	data, err := os.ReadFile(path)
	return strings.TrimSpace(string(data)), err
}

// list returns a directory's names in order, or none if it is absent.
func list(dir string) ([]string, error) {
	entries, err := os.ReadDir(dir)
	if gone(err) {
		return nil, nil
	}
	names := make([]string, len(entries))
	for i, entry := range entries {
		names[i] = entry.Name()
	}
	return names, err
}

// linkName returns the last part of a link's target, or "" if the link is absent.
func linkName(path string) (string, error) {
	target, err := os.Readlink(path)
	if gone(err) {
		return "", nil
	}
	return filepath.Base(target), err
}
