package cloudhypervisor

import (
	"cmp"
	"strconv"
	"strings"
)

// flags holds each long flag's values. A flag may be repeated, and may take several.
type flags map[string][]string

func parseFlags(args []string) flags {
	f, current := flags{}, ""
	for _, arg := range args {
		if long, ok := strings.CutPrefix(arg, "--"); ok {
			name, value, joined := strings.Cut(long, "=")
			if current = name; joined {
				f[name] = append(f[name], value)
			}
		} else if strings.HasPrefix(arg, "-") {
			current = ""
		} else if current != "" {
			f[current] = append(f[current], arg)
		}
	}
	return f
}

func (f flags) one(name string) string {
	if len(f[name]) == 0 {
		return ""
	}
	return f[name][0]
}

func (f flags) bootsAtOnce() bool {
	return f.one("kernel") != "" || f.one("firmware") != "" || f.one("igvm") != ""
}

// parseOptions reads "key=value,key=value", where brackets and double quotes protect commas.
func parseOptions(text string) map[string]string {
	options := map[string]string{}
	depth, quoted, start := 0, false, 0
	for i := 0; i <= len(text); i++ {
		switch {
		case i == len(text) || text[i] == ',' && depth == 0 && !quoted:
			key, value, _ := strings.Cut(strings.TrimSpace(text[start:i]), "=")
			options[key], start = strings.ReplaceAll(value, `"`, ""), i+1
		case text[i] == '"':
			quoted = !quoted
		case text[i] == '[' && !quoted:
			depth++
		case text[i] == ']' && !quoted:
			depth--
		}
	}
	return options
}

func parseDevice(text string) device {
	o := parseOptions(text)
	on := func(key string) bool { return strings.EqualFold(o[key], "on") || strings.EqualFold(o[key], "true") }
	d := device{
		Path: o["path"], File: o["file"], Socket: o["socket"], Src: o["src"], Tag: o["tag"], Tap: o["tap"], MAC: o["mac"],
		ReadOnly: on("readonly"), DiscardWrites: on("discard_writes"), VhostUser: on("vhost_user"),
	}
	if d.VhostUser {
		d.VhostSocket = d.Socket
	}
	for number := range strings.SplitSeq(strings.Trim(o["fd"], "[]"), ",") {
		if fd, err := strconv.Atoi(number); err == nil {
			d.FDs = append(d.FDs, fd)
		}
	}
	return d
}

// vm returns the configuration that the flags make.
func (f flags) vm() vmConfig {
	all := func(name string) (devices []device) {
		for _, text := range f[name] {
			devices = append(devices, parseDevice(text))
		}
		return devices
	}
	one := func(name string) device { return parseDevice(f.one(name)) }
	console := func(name, usual string) device {
		d := one(name)
		d.Mode, _, _ = strings.Cut(cmp.Or(f.one(name), usual), ",")
		return d
	}
	vm := vmConfig{
		Disks: all("disk"), Net: all("net"), FS: all("fs"), Pmem: all("pmem"), VDPA: all("vdpa"),
		UserDevices: all("user-device"), VhostUser: all("generic-vhost-user"),
		Vsock: one("vsock"), TPM: one("tpm"), RNG: one("rng"), Ivshmem: one("ivshmem"),
		Serial: console("serial", "null"), Console: console("console", "tty"), DebugConsole: console("debug-console", "off"),
	}
	vm.Memory.Zones = all("memory-zone")
	p := &vm.Payload
	p.Firmware, p.Kernel, p.Initramfs, p.IGVM, p.Cmdline = f.one("firmware"), f.one("kernel"), f.one("initramfs"), f.one("igvm"), f.one("cmdline")
	platform := parseOptions(f.one("platform"))
	vm.Platform.UUID, vm.Platform.SystemUUID = platform["uuid"], platform["system_uuid"]
	return vm
}
