package cgroup

import (
	"fmt"
	"os"
	"path"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// PathOf returns the path within the hierarchy of a process's or a thread's cgroup.
func PathOf(id int) (string, error) {
	membership, err := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", id))
	if err != nil {
		return "", err
	}
	own, ok := unifiedPath(string(membership))
	if !ok {
		return "", fmt.Errorf("process %d is in no version 2 cgroup", id)
	}
	return own, nil
}

// Within reports whether the cgroup at one path of the hierarchy is top, or under it.
func Within(top, cgroupPath string) bool {
	_, ok := below(top, cgroupPath)
	return ok && top != ""
}

// Top returns the outermost group that the view shows.
func (h *Hierarchy) Top() Group { return Group(h.dir) }

// Resolve returns the path within the hierarchy for name, which is either that
// already or a directory in any cgroup v2 mount.
func (h *Hierarchy) Resolve(name string) (string, error) {
	var fs unix.Statfs_t
	if unix.Statfs(name, &fs) != nil || !path.IsAbs(name) {
		return path.Join("/", name), nil
	}
	switch fs.Type {
	case unix.CGROUP_SUPER_MAGIC:
		return "", fmt.Errorf("%s is a version 1 cgroup; give the version 2 one, which is on the 0:: line of /proc/PID/cgroup", name)
	case unix.CGROUP2_SUPER_MAGIC:
		return h.resolveDirectory(name)
	}
	return path.Clean(name), nil
}

func (h *Hierarchy) resolveDirectory(name string) (string, error) {
	dir, err := filepath.EvalSymlinks(name)
	if err != nil {
		return "", err
	}
	wanted, err := os.Stat(name)
	if err != nil {
		return "", err
	}
	through := func(m mount) (string, bool) {
		rest, inside := below(m.point, dir)
		found := path.Join(m.root, rest)
		group, err := h.Group(found)
		if !inside || err != nil {
			return "", false
		}
		info, err := os.Stat(string(group))
		return found, err == nil && os.SameFile(info, wanted)
	}
	if found, ok := through(mount{root: h.root, point: h.dir}); ok {
		return found, nil
	}
	table, err := os.ReadFile("/proc/self/mountinfo")
	if err != nil {
		return "", err
	}
	for _, m := range parseMounts(string(table)) {
		if found, ok := through(m); ok {
			return found, nil
		}
	}
	return "", fmt.Errorf("cgroup %s is outside the part of the hierarchy that this process can change", name)
}
