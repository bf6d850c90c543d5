package launcher

import (
	"errors"
	"fmt"
	"io/fs"
	"path"

	"github.com/palisade-sandbox/palisade/internal/cgroup"
	"github.com/palisade-sandbox/palisade/internal/launcher/internal/state"
	"github.com/palisade-sandbox/palisade/internal/network"
)

// footprint is what a sandbox has that would outlast its launcher: an entry in the state
// directory, with the link's record and a private agent's pins, and its cgroups.
type footprint struct {
	entry *state.Entry
	group cgroup.Group
	// cgroupPath is where group lies in the hierarchy.
	cgroupPath string
}

// The cgroups inside a sandbox's own.
const (
	// supportGroup holds the VMM and its helpers, or a process sandbox's init.
	supportGroup = "support"
	// workloadGroup holds a process sandbox's workload.
	workloadGroup = "workload"
)

// newFootprint nests the cgroups in the caller's, so that its limits hold for the sandbox.
func newFootprint(runs *state.Directory, cgroups *cgroup.Hierarchy) (footprint, error) {
	entry, err := runs.Create()
	if err != nil {
		return footprint{}, fmt.Errorf("create the sandbox's state: %w", err)
	}
	if err := entry.Save(state.Record{CgroupParent: cgroups.Own()}); err != nil {
		return footprint{}, errors.Join(fmt.Errorf("create the sandbox's state: %w", err), entry.Remove())
	}
	f, err := footprintOf(entry, cgroups)
	if err != nil {
		return footprint{}, errors.Join(err, entry.Remove())
	}
	for _, group := range []cgroup.Group{f.group, f.group.Child(supportGroup), f.group.Child(workloadGroup)} {
		if err := group.Create(); err != nil {
			return footprint{}, errors.Join(err, f.erase())
		}
	}
	return f, nil
}

func footprintOf(entry *state.Entry, cgroups *cgroup.Hierarchy) (footprint, error) {
	record, err := entry.Load()
	if err != nil {
		return footprint{}, err
	}
	f := footprint{entry: entry, cgroupPath: path.Join(record.CgroupParent, "palisade-"+entry.ID())}
	f.group, err = cgroups.Group(f.cgroupPath)
	return f, err
}

// erase removes processes, then the link, then the pins, so that nothing is
// ever unguarded. It stops at a failure, and leaves the rest to a later sweep.
func (f footprint) erase() error {
	err := f.group.Kill()
	if err == nil {
		err = network.Cleanup(f.entry.Path())
	}
	if err == nil {
		err = f.group.Remove()
	}
	if err != nil {
		return errors.Join(err, f.entry.Release())
	}
	return f.entry.Remove()
}

// sweep erases the sandboxes of launchers that died.
func sweep(runs *state.Directory, cgroups *cgroup.Hierarchy, warn func(string)) {
	entries, err := runs.Abandoned()
	if err != nil {
		warn(fmt.Sprintf("can't look for what dead runs left: %v", err))
	}
	for _, entry := range entries {
		f, err := footprintOf(entry, cgroups)
		switch {
		case err == nil:
			err = f.erase()
		case errors.Is(err, fs.ErrNotExist):
			// It died before it made anything.
			err = entry.Remove()
		default:
			err = errors.Join(err, entry.Release())
		}
		if err != nil {
			warn(fmt.Sprintf("can't clean up after the dead run in %s: %v", entry.Path(), err))
		}
	}
}
