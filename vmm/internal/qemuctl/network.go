package qemuctl

import (
	"cmp"
	"strconv"
	"strings"

	"github.com/palisade-sandbox/palisade/vmm/internal/adapter"
)

// addNetwork records the network cards that the flags make.
func (f flags) addNetwork(c *adapter.Config) {
	if !f.has("nodefaults", "netdev", "nic", "net") {
		addBackend(c, options{"type": "user"}, "")
	}
	macs := map[string]string{}
	for _, card := range f.all("device", "net") {
		macs[card.options["netdev"]] = cmp.Or(card.options["mac"], card.options["macaddr"])
	}
	delete(macs, "")
	for _, backend := range f.all("netdev", "nic", "net") {
		addBackend(c, backend.options, cmp.Or(backend.options["mac"], macs[backend.options["id"]]))
	}
}

func addBackend(c *adapter.Config, backend options, mac string) {
	switch kind := backend["type"]; kind {
	case "none", "nic", "hubport":
	case "tap", "bridge":
		nic := adapter.NIC{Tap: backend["ifname"], MAC: mac}
		for number := range strings.SplitSeq(cmp.Or(backend["fd"], backend["fds"]), ":") {
			if fd, err := strconv.Atoi(number); err == nil {
				nic.FDs = append(nic.FDs, fd)
			}
		}
		c.NICs = append(c.NICs, nic)
	case "user", "":
		c.Bypass("user-mode", backend["id"])
	default:
		c.Bypass(kind, backend["id"])
	}
}

// addLiveNetwork records the network cards that "info network" shows, since no
// QMP command lists them. A line gives a card, or the backend of the card above it:
//
//	card: index=0,type=nic,model=e1000,macaddr=52:54:00:12:34:56
//	 \ backend: index=0,type=tap,fd=7
//
// Backends that have no card, or are on a hub, stand alone.
func addLiveNetwork(c *adapter.Config, listing string) {
	mac := ""
	for line := range strings.Lines(listing) {
		head, rest, ok := strings.Cut(strings.TrimSpace(line), ": index=")
		head, indented := strings.CutPrefix(head, `\ `)
		_, afterPort, onHub := strings.Cut(head, ": ")
		if onHub {
			head = afterPort
		}
		o := parseOptions("index="+rest, "")
		if !ok || o["index"] != "0" { // the others are further queues
			continue
		}
		if !indented || onHub {
			mac = ""
		}
		if o["id"] = head; strings.HasPrefix(head, "#") { // QEMU made it up
			o["id"] = ""
		}
		if o["type"] == "nic" && !onHub {
			mac = o["macaddr"]
		}
		addBackend(c, o, mac)
	}
}
