package qemuctl

import (
	"cmp"
	"strconv"
	"strings"

	"github.com/palisade-sandbox/palisade/internal/table"
	"github.com/palisade-sandbox/palisade/internal/wire"
	"github.com/palisade-sandbox/palisade/vmm/internal/adapter"
)

// describe returns the configuration that the flags make, but for the network.
func (f flags) describe() adapter.Config {
	c := adapter.Config{Name: f.option("name", "guest"), CommandLine: f.option("machine", "append")}
	snapshot := f.has("snapshot")
	for _, one := range f {
		o := one.options
		switch one.name {
		case "append":
			c.CommandLine = one.value
		case "kernel", "initrd", "dtb", "bios", "cdrom", "readconfig":
			c.AddFile(one.value, true)
		case "hda", "hdb", "hdc", "hdd", "fda", "fdb", "pflash", "sd", "mtdblock":
			c.AddFile(one.value, snapshot)
		case "pidfile", "D":
			c.AddFile(one.value, false)
		case "L":
			c.ReadDirs = append(c.ReadDirs, one.value)
		case "mem-path":
			c.WriteDirs = append(c.WriteDirs, one.value)
		case "machine":
			c.Read = append(c.Read, o["kernel"], o["initrd"], o["dtb"], o["firmware"])
		case "fw_cfg", "option-rom", "acpitable", "smbios":
			c.Read = append(c.Read, o["file"], o["romfile"])
		case "drive", "blockdev":
			addDisk(&c, o)
		case "object":
			c.Read = append(c.Read, o["file"], o["filename"])
			c.ReadDirs = append(c.ReadDirs, o["dir"])
			if o.on("readonly") {
				c.AddFile(o["mem-path"], true)
			} else {
				c.WriteDirs = append(c.WriteDirs, o["mem-path"])
			}
		case "fsdev", "virtfs":
			if o.on("readonly") {
				c.ReadDirs = append(c.ReadDirs, o["path"])
			} else {
				c.WriteDirs = append(c.WriteDirs, o["path"])
			}
			c.Uncover("a shared directory", o["path"])
		case "chardev":
			addCharFiles(&c, o)
		case "qmp", "qmp-pretty", "monitor", "gdb":
			addCharFiles(&c, shortChar(one.value))
		case "serial", "parallel", "debugcon":
			addCharFiles(&c, shortChar(one.value))
			if one.value != "none" && one.value != "null" {
				c.Uncover("a console", one.value)
			}
		case "netdev", "nic":
			c.Write = append(c.Write, o["addr.path"], o["local.path"], o["remote.path"], o["vhostdev"])
		case "vnc", "spice":
			addCharFiles(&c, shortChar(one.value))
			if one.value != "none" {
				c.Uncover("a remote display", one.name)
			}
		}
	}
	if !f.has("nodefaults", "serial") && f.has("nographic") {
		c.Uncover("a console", "stdio")
	}
	chardevs := f.byID("chardev")
	for _, device := range f.all("device") {
		addDevice(&c, device.options, chardevs[device.options["chardev"]])
	}
	return c
}

func addDisk(c *adapter.Config, o options) {
	readOnly := o.on("readonly") || o.on("read-only") || o.on("snapshot") || o["media"] == "cdrom"
	for key, value := range o {
		switch {
		case key == "file" && o["node-name"] == "", key == "filename", strings.HasSuffix(key, ".filename"):
			name := strings.TrimPrefix(value, "file:")
			// A colon before any slash ends the name of a protocol.
			if protocol, _, ok := strings.Cut(name, ":"); ok && key == "file" && !strings.Contains(protocol, "/") {
				c.Uncover("a disk that another program serves", protocol)
			} else {
				c.AddFile(name, readOnly || strings.Contains(key, "backing."))
			}
		case strings.HasSuffix(key, "server.path"):
			c.AddFile(value, false)
			fallthrough
		case strings.HasSuffix(key, "server.host"):
			c.Uncover("a disk that another program serves", value)
		}
	}
}

func addDevice(c *adapter.Config, device, chardev options) {
	c.AddFile(device["romfile"], true)
	switch driver := device["driver"]; {
	case driver == "virtserialport" && device["name"] == wire.SensorPort && listener(chardev) != adapter.Address{}:
		c.Guest = adapter.Guest{Kind: table.Serial, Socket: listener(chardev)}
	case strings.HasPrefix(driver, "vhost-vsock"):
		cid, err := strconv.ParseUint(device["guest-cid"], 0, 32)
		// The first three addresses are the host's.
		if err == nil && cid > 2 && c.Guest.Kind == "" {
			c.Guest = adapter.Guest{Kind: table.Vsock, CID: uint32(cid)}
		}
		c.Uncover("vsock", "CID "+device["guest-cid"])
	case strings.HasPrefix(driver, "vhost-user-fs"):
		c.Uncover("a shared directory", device["tag"])
	case driver == "virtserialport":
		c.Uncover("a virtio-serial port", device["name"])
	case strings.HasPrefix(driver, "ivshmem"):
		c.Uncover("shared memory", "")
	case driver == "usb-host", strings.HasPrefix(driver, "tpm-"), chardev != nil && chardev["backend"] != "null":
		c.Uncover("a device that leads to the host", driver)
	case driver == "loader":
		c.AddFile(device["file"], true)
	}
}

// shortChar turns a character device as -serial and -qmp take it into the options of -chardev.
func shortChar(text string) options {
	backend, rest, _ := strings.Cut(strings.TrimPrefix(text, "mon:"), ":")
	switch backend {
	case "unix":
		o := parseOptions(rest, "path")
		o["backend"] = "socket"
		return o
	case "file", "pipe":
		return options{"backend": backend, "path": rest}
	}
	return options{}
}

func addCharFiles(c *adapter.Config, chardev options) {
	c.AddFile(chardev["logfile"], false)
	c.AddFile(chardev["input-path"], true)
	if name := chardev["path"]; name != "" && !chardev.on("abstract") {
		c.AddFile(name, false)
		if chardev["backend"] == "pipe" {
			c.Write = append(c.Write, name+".in", name+".out")
		}
	}
}

// listener returns where a character device takes connections, if that is a Unix socket.
func listener(chardev options) adapter.Address {
	if chardev["backend"] != "socket" || !chardev.on("server") || chardev.on("abstract") {
		return adapter.Address{}
	}
	fd, _ := strconv.Atoi(chardev["fd"])
	return adapter.Address{Path: chardev["path"], FD: fd}
}

// monitors lists the sockets that speak QMP.
func (f flags) monitors() []adapter.Address {
	var addresses []adapter.Address
	chardevs := f.byID("chardev")
	for _, one := range f.all("qmp", "qmp-pretty", "mon") {
		id, named := strings.CutPrefix(one.value, "chardev:")
		switch {
		case one.name == "mon" && one.options["mode"] != "control":
		case one.name == "mon" || named:
			addresses = append(addresses, listener(chardevs[cmp.Or(one.options["chardev"], id)]))
		default:
			addresses = append(addresses, listener(shortChar(one.value)))
		}
	}
	return addresses
}
