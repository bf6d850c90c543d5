package vmm

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/table"
	"github.com/palisade-sandbox/palisade/vmm/internal/adapter"
	"github.com/palisade-sandbox/palisade/vmm/internal/proc"
)

// Bounds on a Description.
const (
	maxVMMFiles    = 1024
	maxVMMNICs     = 256
	maxVMMChannels = 32
)

// Description is a VM's configuration. Most of it is the VMM's own word, so it
// is worth less once the guest has had a chance to take the VMM over.
type Description struct {
	// Name is bounded and safe to print. It may be empty.
	Name string
	// Links are hints. One has no name if its tap can't be told, as before the VMM makes it.
	Links []*api.LinkSpec
	// Bypasses are the network cards that cross no tap, and Uncovered the guest's other channels, in words.
	Bypasses, Uncovered []string
	// Guest is zero if the VM has no channel for a sensor.
	Guest table.GuestChannel
	// Files are those that its configuration names, and those that it has open.
	Files table.VMMFiles
	// Unasked is set if the command line stood in for the VMM's API.
	Unasked bool
}

// Describe asks the VMM for its configuration. If it has no API, or is stopped
// or frozen, the command line stands in, and Uncovered says what that may miss.
func (m *Machine) Describe(ctx context.Context) (d Description, err error) {
	err = m.ask(ctx, "describe", askTime, func(ctx context.Context, v proc.View) error {
		root, err := v.OpenRoot()
		if err != nil {
			return err
		}
		defer root.Close()
		config, err := adapter.Config{}, ErrNoAPI
		if !v.Halted() {
			config, err = m.adapter.Config(ctx, v, root)
		}
		unasked := errors.Is(err, ErrNoAPI)
		if unasked {
			config = m.adapter.StartingConfig(v, root)
		} else if err != nil {
			return err
		}
		d, err = describeConfig(v, root, config)
		d.Unasked = unasked
		return err
	})
	return d, err
}

func describeConfig(v proc.View, root *proc.Root, c adapter.Config) (d Description, err error) {
	descriptors, err := v.Descriptors()
	if err != nil {
		return d, err
	}
	if d.Links, err = linkHints(v, descriptors, &c); err != nil {
		return d, err
	}
	if d.Guest, err = sensorChannel(v, root, c.Guest); err != nil {
		return d, err
	}
	if d.Files, err = ownFiles(v, root, descriptors, c); err != nil {
		return d, err
	}
	if d.Guest.RootPID != 0 {
		d.Files.Write = sortedSet(append(d.Files.Write, d.Guest.Path))
		if d.Guest.Kind == table.HybridVsock {
			d.Files.Prefixes = []string{d.Guest.Path + "_"}
		}
	}
	d.Name, d.Bypasses, d.Uncovered = adapter.Text(c.Name), channelWords(c.Bypasses), channelWords(c.Uncovered)
	return d, nil
}

func sortedSet(items []string) []string {
	slices.Sort(items)
	return slices.Compact(items)
}

func channelWords(channels []string) []string {
	channels = sortedSet(channels)
	if more := len(channels) - maxVMMChannels; more > 0 {
		channels = append(channels[:maxVMMChannels:maxVMMChannels], fmt.Sprintf("%d more", more))
	}
	for i, channel := range channels {
		channels[i] = adapter.Text(channel)
	}
	return channels
}

// linkHints matches the configuration's cards with the taps that the process holds. It adds those on a macvtap to c's bypasses.
func linkHints(v proc.View, descriptors []proc.Descriptor, c *adapter.Config) ([]*api.LinkSpec, error) {
	taps, macvtaps := map[int]string{}, map[int]bool{}
	var unclaimed []string
	var drivers charDrivers
	for _, d := range descriptors {
		if name := v.TapName(d); name != "" {
			taps[d.FD], unclaimed = name, append(unclaimed, name)
		} else if drivers.isMacvtap(d) {
			macvtaps[d.FD] = true
			c.Bypass(drivers.of(d), d.Target)
		}
	}
	if unclaimed = sortedSet(unclaimed); len(c.NICs)+len(unclaimed) > maxVMMNICs {
		return nil, fmt.Errorf("it has more than %d network cards and taps", maxVMMNICs)
	}
	var links, nameless []*api.LinkSpec
	for _, nic := range c.NICs {
		if slices.ContainsFunc(nic.FDs, func(fd int) bool { return macvtaps[fd] }) {
			continue
		}
		link := &api.LinkSpec{}
		if len(nic.Tap) < unix.IFNAMSIZ && adapter.Text(nic.Tap) == nic.Tap && !strings.ContainsAny(nic.Tap, "%/ ") {
			link.Name = nic.Tap
		}
		if len(nic.FDs) > 0 {
			link.Name = taps[nic.FDs[0]]
		}
		if mac, err := net.ParseMAC(nic.MAC); err == nil && len(mac) == 6 {
			link.Mac = mac.String()
		}
		if links = append(links, link); link.Name == "" {
			nameless = append(nameless, link)
		}
		unclaimed = slices.DeleteFunc(unclaimed, func(name string) bool { return name == link.Name })
	}
	if len(nameless) == 1 && len(unclaimed) == 1 {
		nameless[0].Name, unclaimed = unclaimed[0], nil
	}
	for _, name := range unclaimed {
		links = append(links, &api.LinkSpec{Name: name})
	}
	// With more cards, only the guest knows which one it calls what.
	if len(links) == 1 && len(c.Bypasses) == 0 {
		links[0].Addresses, links[0].Gateways = bootAddresses(c.CommandLine)
	}
	return links, nil
}

// bootAddresses reads a kernel's ip=CLIENT:SERVER:GATEWAY:... The last one counts.
func bootAddresses(commandLine string) (addresses, gateways []string) {
	field := func(fields []string, i int) []string {
		if i < len(fields) {
			if address, err := netip.ParseAddr(fields[i]); err == nil && !address.IsUnspecified() {
				return []string{address.String()}
			}
		}
		return nil
	}
	for word := range strings.FieldsSeq(commandLine) {
		if word == "--" { // the rest is for init
			break
		}
		if value, ok := strings.CutPrefix(word, "ip="); ok {
			fields := strings.Split(value, ":")
			addresses, gateways = field(fields, 0), field(fields, 2)
		}
	}
	return addresses, gateways
}

func sensorChannel(v proc.View, root *proc.Root, guest adapter.Guest) (table.GuestChannel, error) {
	if guest.Kind == "" || guest.Kind == table.Vsock {
		return table.GuestChannel{Kind: guest.Kind, CID: guest.CID}, nil
	}
	sockets, err := v.Sockets()
	if err != nil {
		return table.GuestChannel{}, err
	}
	channel := table.GuestChannel{Kind: guest.Kind, RootPID: v.PID}
	if socket, ok := guest.Socket.In(sockets); ok {
		name, inRoot := root.Locate(socket)
		if !inRoot {
			channel.RootPID = 0
		}
		if channel.Path = name; name != "" {
			return channel, nil
		}
	}
	if !usablePath(guest.Socket.Path) {
		return table.GuestChannel{}, nil
	}
	// It will listen there once the VM boots.
	paths, err := root.Resolve([]string{guest.Socket.Path})
	return table.GuestChannel{Kind: guest.Kind, Path: paths[0], RootPID: v.PID}, err
}

// usablePath leaves out the names that stand for descriptors.
func usablePath(name string) bool {
	return name != "" && len(name) < table.MaxPath && !strings.Contains(name, "\x00") &&
		!strings.HasPrefix(name, "/dev/fdset/") && !strings.HasPrefix(name, "/dev/fd/")
}

func ownFiles(v proc.View, root *proc.Root, descriptors []proc.Descriptor, c adapter.Config) (files table.VMMFiles, err error) {
	for _, d := range descriptors {
		// Devices other than disks have rules of their own.
		if d.Type == unix.S_IFREG || d.Type == unix.S_IFBLK || d.Type == unix.S_IFIFO {
			c.AddFile(root.PathOf(d), !v.Writable(d.FD))
		}
	}
	total := 0
	resolve := func(names []string, directories bool) []string {
		names = sortedSet(slices.DeleteFunc(names, func(name string) bool { return !usablePath(name) }))
		if total += len(names); total > maxVMMFiles {
			err = fmt.Errorf("it has more than %d files", maxVMMFiles)
		}
		if err != nil {
			return nil
		}
		names, err = root.Resolve(names)
		// A directory where a file belongs would bring all that is below it.
		return slices.DeleteFunc(names, func(name string) bool {
			return strings.HasPrefix(name, "/proc/") || strings.HasPrefix(name, "/sys/") || !directories && root.IsDir(name)
		})
	}
	files.Write = sortedSet(append(resolve(c.Write, false), resolve(c.WriteDirs, true)...))
	files.Read = slices.DeleteFunc(sortedSet(append(resolve(c.Read, false), resolve(c.ReadDirs, true)...)), func(name string) bool {
		_, written := slices.BinarySearch(files.Write, name)
		return written
	})
	files.Jailed = root.Bare()
	return files, err
}
