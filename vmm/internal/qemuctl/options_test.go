package qemuctl

import (
	"maps"
	"reflect"
	"strings"
	"testing"

	"github.com/palisade-sandbox/palisade/vmm/internal/adapter"
)

func TestParseOptions(t *testing.T) {
	for text, want := range map[string]options{
		"socket,path=a,,b,server,nowait":   {"first": "socket", "path": "a,b", "server": "on", "wait": "off"},
		`{"a":{"b":"c"},"fd":12,"x":true}`: {"a.b": "c", "fd": "12", "x": "true"},
		`{"a":`:                            {},
	} {
		if got := parseOptions(text, "first"); !maps.Equal(got, want) {
			t.Errorf("%s gives %v, want %v", text, got, want)
		}
	}
}

func TestDefaultNetworkIsABypass(t *testing.T) {
	for args, want := range map[string]int{"-m 64": 1, "-nodefaults": 0, "-nic none": 0, "-nic user": 1, "-netdev vhost-user,id=a": 1} {
		var c adapter.Config
		if parseFlags(strings.Fields(args)).addNetwork(&c); len(c.Bypasses) != want {
			t.Errorf("%s has the bypasses %q", args, c.Bypasses)
		}
	}
}

// The input serves as a command line, a configuration file and the monitor's list of networks.
func FuzzConfiguration(f *testing.F) {
	f.Add("-netdev\x00tap,id=a,fds=3:4\x00-device\x00{\"driver\":\"e1000\",\"netdev\":\"a\"}\x00-qmp\x00unix:a,server\x00disk")
	f.Add("[netdev \"a\"]\n type = \"tap\"\ncard: index=0,type=nic,macaddr=1\n \\ a: index=0,type=tap,fd=7\n")
	f.Fuzz(func(t *testing.T, text string) {
		read := func() (c adapter.Config, monitors []adapter.Address) {
			all := append(parseFlags(strings.Split(text, "\x00")), parseConfigFile(text)...)
			c = all.describe()
			all.addNetwork(&c)
			addLiveNetwork(&c, text)
			return c, all.monitors()
		}
		c, monitors := read()
		again, monitorsAgain := read()
		if len(c.NICs)+len(c.Bypasses) > len(text)+1 || c.Guest != again.Guest || !reflect.DeepEqual(monitors, monitorsAgain) {
			t.Errorf("it reads as %+v, and then as %+v", c, again)
		}
	})
}
