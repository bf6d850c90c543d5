package cloudhypervisor

import (
	"cmp"
	"strings"

	"github.com/palisade-sandbox/palisade/vmm/internal/adapter"
)

// vmConfig is what matters here of the API's VmConfig.
type vmConfig struct {
	Payload  struct{ Firmware, Kernel, Initramfs, IGVM, Cmdline string }
	Platform struct {
		UUID       string
		SystemUUID string `json:"system_uuid"`
	}
	Memory                                    struct{ Zones []device }
	Disks, Net, FS, Pmem, VDPA                []device
	UserDevices                               []device `json:"user_devices"`
	VhostUser                                 []device `json:"generic_vhost_user"`
	Serial, Console, Vsock, TPM, RNG, Ivshmem device
	DebugConsole                              device `json:"debug_console"`
}

// device has the fields of every kind of device. They don't clash.
type device struct {
	Path, File, Socket, Src, Mode, Tag, Tap, MAC string
	FDs                                          []int
	ReadOnly                                     bool
	DiscardWrites                                bool   `json:"discard_writes"`
	VhostUser                                    bool   `json:"vhost_user"`
	VhostSocket                                  string `json:"vhost_socket"`
}

func (h *VMM) describe(vm vmConfig) adapter.Config {
	c := adapter.Config{
		Name: cmp.Or(vm.Platform.SystemUUID, vm.Platform.UUID), CommandLine: vm.Payload.Cmdline,
		Read:  []string{vm.Payload.Firmware, vm.Payload.Kernel, vm.Payload.Initramfs, vm.Payload.IGVM, vm.RNG.Src},
		Write: []string{h.flags.one("log-file"), parseOptions(h.flags.one("event-monitor"))["path"]},
	}
	if h.api.Path != "" {
		c.Write = append(c.Write, h.api.Path, h.api.Path+".lock")
	}
	if snapshot, ok := strings.CutPrefix(parseOptions(h.flags.one("restore"))["source_url"], "file://"); ok {
		c.ReadDirs = append(c.ReadDirs, snapshot)
	}
	for _, zone := range vm.Memory.Zones {
		c.WriteDirs = append(c.WriteDirs, zone.File) // a file, or a directory to make one in
	}
	for _, memory := range vm.Pmem {
		c.AddFile(memory.File, memory.DiscardWrites)
	}
	// channel records a device that leads to another program on the host.
	channel := func(what, file string) {
		if file != "" {
			c.AddFile(file, false)
			c.Uncover(what, file)
		}
	}
	for _, disk := range vm.Disks {
		c.AddFile(disk.Path, disk.ReadOnly)
		channel("a vhost-user disk", disk.VhostSocket)
	}
	// A card's ip and mask are the host's end of the tap, and say nothing about the guest.
	for _, nic := range vm.Net {
		if nic.VhostUser {
			c.AddFile(nic.VhostSocket, false)
			c.Bypass("vhost-user", nic.VhostSocket)
		} else {
			c.NICs = append(c.NICs, adapter.NIC{Tap: nic.Tap, MAC: nic.MAC, FDs: nic.FDs})
		}
	}
	// The configuration doesn't say what kind of device this is, and most are network cards.
	for _, d := range vm.VDPA {
		c.AddFile(d.Path, false)
		c.Bypass("vDPA", d.Path)
	}
	for _, share := range vm.FS {
		c.AddFile(share.Socket, false)
		c.Uncover("a shared directory", share.Tag)
	}
	for _, d := range vm.UserDevices {
		channel("a vfio-user device", d.Socket)
	}
	for _, d := range vm.VhostUser {
		channel("a vhost-user device", d.Socket)
	}
	channel("a TPM", vm.TPM.Socket)
	channel("shared memory", vm.Ivshmem.Path)
	if vm.Vsock.Socket != "" {
		c.SetHybridVsock(vm.Vsock.Socket)
	}
	for what, console := range map[string]device{"the serial console": vm.Serial, "the virtio console": vm.Console, "the debug console": vm.DebugConsole} {
		if mode := strings.ToLower(console.Mode); mode != "" && mode != "off" && mode != "null" {
			c.Write = append(c.Write, console.File, console.Socket)
			c.Uncover(what, cmp.Or(console.File, console.Socket))
		}
	}
	return c
}
