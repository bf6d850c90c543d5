package harness

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/google/nftables"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/internal/testbed"
)

// Leftovers lists what runs hold at this moment. Each item starts with its kind:
// link, nftables, forwarding, state, pin, mount, cgroup or process.
func (r *Rig) Leftovers() []string {
	r.t.Helper()
	var left []string
	Must(r.t, r.Net.Do(func() (err error) { left, err = networkLeftovers(); return err }))
	for kind, pattern := range map[string]string{
		"state":  filepath.Join(r.StateDir, "runs/*"),
		"pin":    filepath.Join(r.StateDir, "runs/*/pins/*"),
		"cgroup": filepath.Join(string(r.group), "*/cgroup.procs"),
	} {
		names, err := filepath.Glob(pattern)
		Must(r.t, err)
		for _, name := range names {
			left = append(left, kind+" "+name)
		}
	}
	for _, point := range r.mounts() {
		left = append(left, "mount "+point)
	}
	for pid, name := range r.Processes() {
		left = append(left, "process "+strconv.Itoa(pid)+" "+name)
	}
	return left
}

func networkLeftovers() (left []string, err error) {
	links, err := netlink.LinkList()
	if err != nil {
		return nil, err
	}
	for _, link := range links {
		// Some kernels give every namespace a fallback tunnel device or two.
		if name := link.Attrs().Name; name != testbed.Uplink && (link.Type() == "veth" || link.Type() == "tuntap") {
			left = append(left, "link "+name)
		}
	}
	tables, err := new(nftables.Conn).ListTables()
	if err != nil {
		return nil, err
	}
	for _, table := range tables {
		left = append(left, "nftables "+table.Name)
	}
	forwarding, err := os.ReadFile("/proc/sys/net/ipv4/conf/" + testbed.Uplink + "/forwarding")
	if string(forwarding) != "0\n" {
		left = append(left, "forwarding on "+testbed.Uplink)
	}
	return left, err
}

// Processes returns the names of the live processes that the rig's runs are or started, by ID.
func (r *Rig) Processes() map[int]string {
	r.t.Helper()
	processes := map[int]string{}
	Must(r.t, filepath.WalkDir(string(r.group), func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.Name() != "cgroup.procs" {
			return err
		}
		list, err := os.ReadFile(path)
		for _, pid := range strings.Fields(string(list)) {
			number, _ := strconv.Atoi(pid)
			name, _ := os.ReadFile("/proc/" + pid + "/comm") // empty if it has just ended
			processes[number] = strings.TrimSpace(string(name))
		}
		return err
	}))
	return processes
}

func (r *Rig) mounts() []string {
	table, err := os.ReadFile("/proc/thread-self/mountinfo")
	Must(r.t, err)
	var points []string
	for line := range strings.Lines(string(table)) {
		if point := strings.Fields(line)[4]; strings.HasPrefix(point, r.StateDir+"/") {
			points = append(points, point)
		}
	}
	return points
}

// unmountPins tidies up after a test that failed.
func (r *Rig) unmountPins() (err error) {
	for _, point := range r.mounts() {
		err = errors.Join(err, unix.Unmount(point, unix.MNT_DETACH))
	}
	return err
}
