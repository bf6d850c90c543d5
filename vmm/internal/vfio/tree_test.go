package vfio

import (
	"fmt"
	"os"
	"path"
	"path/filepath"
	"testing"
)

// function is a PCI function in a made-up sysfs.
type function struct {
	// place is its address, after those of the bridges above it.
	place  string
	class  string
	group  int // or noIOMMU
	driver string
	// reset is its reset_method. If that is empty it has no such file.
	reset string
}

const (
	noIOMMU = -1

	display, audio, network, bridge = "0x030200", "0x040300", "0x020000", "0x060400"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (h Host) write(t *testing.T, name, text string) {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(h.path(name)), 0o700))
	must(t, os.WriteFile(h.path(name), []byte(text+"\n"), 0o600))
}

func (h Host) link(t *testing.T, name, target string) {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(h.path(name)), 0o700))
	must(t, os.Symlink(h.path(target), h.path(name)))
}

// newHost lays functions out as the kernel does. Group N's node is 240:N.
func newHost(t *testing.T, functions ...function) Host {
	t.Helper()
	h := Host(t.TempDir())
	h.write(t, "proc/cmdline", "ro quiet intel_iommu=on")
	for _, f := range functions {
		address, dir := path.Base(f.place), "sys/devices/pci0000:00/"+f.place
		h.write(t, dir+"/vendor", "0x10de")
		h.write(t, dir+"/device", "0x0e0f")
		h.write(t, dir+"/class", f.class)
		h.link(t, "sys/bus/pci/devices/"+address, dir)
		if f.reset != "" {
			h.write(t, dir+"/reset_method", f.reset)
		}
		if f.driver != "" {
			h.link(t, dir+"/driver", "sys/bus/pci/drivers/"+f.driver)
		}
		if f.group != noIOMMU {
			group := fmt.Sprint("sys/kernel/iommu_groups/", f.group)
			h.link(t, dir+"/iommu_group", group)
			h.link(t, group+"/devices/"+address, dir)
			h.write(t, "sys/class/iommu/dmar0/uevent", "")
		}
		if f.driver == "vfio-pci" {
			h.write(t, fmt.Sprintf("sys/class/vfio/%d/dev", f.group), fmt.Sprint("240:", f.group))
		}
	}
	return h
}
