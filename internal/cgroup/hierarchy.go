// Package cgroup finds, makes, freezes, empties and removes the version 2 cgroups that hold sandboxes.
package cgroup

import (
	"errors"
	"fmt"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"
)

// Hierarchy is a view of the version 2 hierarchy, on unified and hybrid hosts alike.
type Hierarchy struct {
	dir  string   // where the view's top is
	root string   // the cgroup at that top
	own  string   // this process's cgroup
	held *os.File // keeps a mount of our own alive
}

// Open finds a writable mount that shows this process's cgroup. Where there is
// none, as under "ip netns exec", it makes one that has no mount point.
func Open() (*Hierarchy, error) {
	membership, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return nil, fmt.Errorf("find this process's cgroup: %w", err)
	}
	table, err := os.ReadFile("/proc/self/mountinfo")
	if err != nil {
		return nil, fmt.Errorf("find the cgroup v2 mount: %w", err)
	}
	own, ok := unifiedPath(string(membership))
	for _, m := range parseMounts(string(table)) {
		if _, inside := below(m.root, own); ok && inside && writableCgroup2(m.point) {
			return &Hierarchy{dir: m.point, root: m.root, own: own}, nil
		}
	}
	return openDetached()
}

// writableCgroup2 also tells whether a later mount has covered dir.
func writableCgroup2(dir string) bool {
	var fs unix.Statfs_t
	return unix.Statfs(dir, &fs) == nil && fs.Type == unix.CGROUP2_SUPER_MAGIC && fs.Flags&unix.ST_RDONLY == 0
}

func openDetached() (*Hierarchy, error) {
	held, err := mountDetached()
	if err != nil {
		return nil, fmt.Errorf("no writable cgroup v2 is mounted, and mounting one failed: %w; run as root on the host, or in a privileged container", err)
	}
	// The kernel lists the hierarchy only once it has been mounted.
	membership, err := os.ReadFile("/proc/self/cgroup")
	own, ok := unifiedPath(string(membership))
	if !ok {
		return nil, errors.Join(errors.New("/proc/self/cgroup names no version 2 cgroup"), err, held.Close())
	}
	return &Hierarchy{dir: fmt.Sprintf("/proc/self/fd/%d", held.Fd()), root: "/", own: own, held: held}, nil
}

func mountDetached() (*os.File, error) {
	context, err := unix.Fsopen("cgroup2", unix.FSOPEN_CLOEXEC)
	if err != nil {
		return nil, err
	}
	defer func() { _ = unix.Close(context) }()
	// Options such as nsdelegate are host-wide, and each mount sets them anew: repeat init's.
	table, err := os.ReadFile("/proc/1/mountinfo")
	if err != nil {
		return nil, err
	}
	if mounts := parseMounts(string(table)); len(mounts) > 0 {
		for _, option := range mounts[0].options {
			if err := unix.FsconfigSetFlag(context, option); err != nil {
				return nil, fmt.Errorf("option %s: %w", option, err)
			}
		}
	}
	if err := unix.FsconfigCreate(context); err != nil {
		return nil, err
	}
	fd, err := unix.Fsmount(context, unix.FSMOUNT_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), "cgroup2"), nil
}

// Own returns the path of this process's cgroup within the hierarchy.
func (h *Hierarchy) Own() string { return h.own }

// Group returns the cgroup at a path within the hierarchy. It need not exist.
func (h *Hierarchy) Group(cgroupPath string) (Group, error) {
	rest, ok := below(h.root, cgroupPath)
	if !ok {
		return "", fmt.Errorf("cgroup %s is outside the mount at %s", cgroupPath, h.dir)
	}
	return Group(path.Join(h.dir, rest)), nil
}

// Close ends the validity of the hierarchy's groups.
func (h *Hierarchy) Close() error {
	if h.held == nil {
		return nil
	}
	return h.held.Close()
}

// below returns what follows root in name, if name is a clean path at or under it.
func below(root, name string) (string, bool) {
	if !path.IsAbs(name) || path.Clean(name) != name {
		return "", false
	}
	return strings.CutPrefix(name+"/", strings.TrimSuffix(root, "/")+"/")
}
