package qemuctl

import (
	"encoding/json"
	"slices"
	"strconv"
	"strings"
)

// switches are the flags that take no value.
var switches = strings.Fields(`S alt-grab ctrl-grab curses daemonize enable-fips enable-kvm enable-sync-profile full-screen h help
	jitdump mem-prealloc no-acpi no-fd-bootchk no-hpet no-quit no-reboot no-shutdown no-user-config nodefaults nographic old-param
	only-migratable perfmap portrait preconfig s sdl semihosting singlestep snapshot usb version win2k-hack xen-attach xen-domid-restrict`)

// impliedKeys name the first option of a flag, where that has no key.
var impliedKeys = map[string]string{
	"device": "driver", "chardev": "backend", "netdev": "type", "net": "type", "nic": "type", "object": "qom-type", "name": "guest",
	"machine": "type", "accel": "accel", "mon": "chardev", "fsdev": "fsdriver", "virtfs": "fsdriver", "blockdev": "driver",
	"option-rom": "romfile", "fw_cfg": "name", "tpmdev": "type",
}

// flag is one flag of the command line, or one section of a configuration file.
type flag struct {
	name, value string
	// options is the value taken apart. Nested keys are joined with dots.
	options options
}

type options map[string]string

func (o options) on(key string) bool {
	return slices.Contains([]string{"on", "yes", "true", "y"}, o[key])
}

type flags []flag

func parseFlags(args []string) flags {
	var result flags
	for i := 0; i < len(args); i++ {
		name, dashed := strings.CutPrefix(args[i], "-")
		f := flag{name: strings.TrimPrefix(name, "-")}
		if !dashed {
			f = flag{name: "hda", value: args[i]}
		} else if !slices.Contains(switches, f.name) && i+1 < len(args) {
			i++
			f.value = args[i]
		}
		if f.name == "M" {
			f.name = "machine"
		}
		f.options = parseOptions(f.value, impliedKeys[f.name])
		result = append(result, f)
	}
	return result
}

func (f flags) all(names ...string) flags {
	var result flags
	for _, one := range f {
		if slices.Contains(names, one.name) {
			result = append(result, one)
		}
	}
	return result
}

func (f flags) has(names ...string) bool { return len(f.all(names...)) > 0 }

// option returns the last value that any flag of this name gives to key.
func (f flags) option(name, key string) (value string) {
	for _, one := range f.all(name) {
		if v, ok := one.options[key]; ok {
			value = v
		}
	}
	return value
}

// byID returns the options of the flags of this name, by their IDs.
func (f flags) byID(name string) map[string]options {
	result := map[string]options{}
	for _, one := range f.all(name) {
		result[one.options["id"]] = one.options
	}
	return result
}

// parseOptions reads a JSON object, or "value,key=value,switch,noswitch" in which ",," is a comma.
func parseOptions(text, impliedKey string) options {
	o := options{}
	if strings.HasPrefix(text, "{") {
		var object map[string]any
		if json.Unmarshal([]byte(text), &object) == nil {
			o.flatten("", object)
		}
		return o
	}
	// No argument can hold a NUL.
	for i, part := range strings.Split(strings.ReplaceAll(text, ",,", "\x00"), ",") {
		key, value, keyed := strings.Cut(strings.ReplaceAll(part, "\x00", ","), "=")
		switch {
		case keyed:
			o[key] = value
		case i == 0 && impliedKey != "":
			o[impliedKey] = key
		case strings.HasPrefix(key, "no"):
			o[key[2:]] = "off"
		default:
			o[key] = "on"
		}
	}
	return o
}

func (o options) flatten(prefix string, object map[string]any) {
	// Otherwise deep nesting would take memory by the square of its length.
	if len(prefix) > 256 {
		return
	}
	for key, value := range object {
		switch value := value.(type) {
		case map[string]any:
			o.flatten(prefix+key+".", value)
		case string:
			o[prefix+key] = value
		case bool:
			o[prefix+key] = strconv.FormatBool(value)
		case float64:
			o[prefix+key] = strconv.FormatFloat(value, 'f', -1, 64)
		}
	}
}

// parseConfigFile reads a file for -readconfig: [group "id"] lines, each followed by key = "value" lines.
func parseConfigFile(text string) flags {
	var result flags
	for line := range strings.Lines(text) {
		line = strings.TrimSpace(line)
		if header, ok := strings.CutPrefix(line, "["); ok {
			name, id, _ := strings.Cut(strings.TrimSuffix(header, "]"), " ")
			result = append(result, flag{name: name, options: options{"id": strings.Trim(id, `" `)}})
		} else if key, value, ok := strings.Cut(line, "="); ok && len(result) > 0 && line[0] != '#' {
			result[len(result)-1].options[strings.TrimSpace(key)] = strings.Trim(strings.TrimSpace(value), `"`)
		}
	}
	return result
}
