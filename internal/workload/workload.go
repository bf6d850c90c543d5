package workload

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/palisade-sandbox/palisade/internal/cgroup"
)

// followInterval is how often Alive looks for a process's descendants, if the kernel doesn't track them.
const followInterval = time.Second

// Workload is the processes of one sandbox. It is safe for concurrent use.
//
// Without SetMembers, a cgroup's workload is what is in the cgroup at the time,
// and a process's is what /proc shows to descend from it, which Alive samples
// each second. That is exact for the init of a PID namespace and for a subreaper.
// Otherwise it can miss a process that is orphaned within a second of its birth,
// or before a restart.
type Workload struct {
	host   *Host
	record Record

	// A cgroup is used through a descriptor, which can't lead to a later one with its path.
	dir    string
	heldMu sync.RWMutex
	held   *os.File
	// Once it is closed, the path is all that is known.
	closed atomic.Bool

	family  *family // nil for a cgroup
	members atomic.Pointer[func() ([]int, error)]
	pens    pens

	// The leader's ancestry and cgroup when the workload was opened.
	lineage []identity
	home    string
}

// Record returns what Host.Open needs.
func (w *Workload) Record() Record { return w.record }

// SetMembers gives the kernel's list of the sandbox's processes, which then count wherever they have moved.
func (w *Workload) SetMembers(list func() ([]int, error)) {
	if list == nil {
		w.members.Store(nil)
		return
	}
	w.members.Store(&list)
}

// CgroupDir returns the cgroup's directory, or nothing if the workload was given as a process.
func (w *Workload) CgroupDir() string { return w.dir }

// onGroup calls f with the workload's cgroup, if it has one.
func (w *Workload) onGroup(f func(cgroup.Group) error) error {
	w.heldMu.RLock()
	defer w.heldMu.RUnlock()
	if w.held == nil {
		return nil
	}
	return f(cgroup.Group(fmt.Sprintf("/proc/self/fd/%d", w.held.Fd())))
}

func (w *Workload) groupState() (state cgroup.State, err error) {
	err = w.onGroup(func(g cgroup.Group) (err error) { state, err = g.State(); return err })
	return state, err
}

// inGroup reports whether a path within the hierarchy is in the workload's cgroup.
func (w *Workload) inGroup(path string) bool {
	return cgroup.Within(w.record.Cgroup, path) && (w.closed.Load() || !w.Removed())
}

// Removed reports whether the workload was given as a cgroup that is gone. One that is only empty can fill again.
func (w *Workload) Removed() bool {
	state, err := w.groupState()
	return w.record.Cgroup != "" && err == nil && !state.Exists
}

// Leader returns the process that was given, or the eldest in the cgroup; 0 if there is none.
func (w *Workload) Leader() int {
	if leader, ok := w.leader(); ok {
		return leader.pid
	}
	return 0
}

func (w *Workload) leader() (process, bool) {
	if w.family != nil {
		p, err := readProcess(w.record.PID)
		return p, err == nil && p.start == w.record.Start && !p.ended
	}
	inside := newRoster()
	_ = w.onGroup(inside.addGroup) // the eldest of those that can be seen will do
	if len(inside.live) == 0 {
		return process{}, false
	}
	return parentsFirst(inside.live)[0], true
}

// Alive reports whether a process runs or is frozen. It doesn't ask for the
// kernel's members, so it can miss those that have left the cgroup or outlived
// the process that was given.
func (w *Workload) Alive() (bool, error) {
	state, err := w.groupState()
	if err != nil || state.Populated {
		return state.Populated, err
	}
	if w.family != nil {
		if alive, err := w.familyAlive(); alive || err != nil {
			return alive, err
		}
	}
	return w.pens.populated()
}

func (w *Workload) familyAlive() (bool, error) {
	founder, err := identity{w.record.PID, w.record.Start}.running()
	if err != nil || w.members.Load() != nil {
		return founder, err
	}
	if _, _, err := w.family.update(&w.host.census, time.Now().Add(-followInterval)); err != nil || founder {
		return founder, err
	}
	if alive, err := w.family.anyRunning(); alive || err != nil {
		return alive, err
	}
	// One that has just ended may have left a child in its session.
	if _, _, err := w.family.update(&w.host.census, time.Now()); err != nil {
		return false, err
	}
	return w.family.anyRunning()
}

// Overlaps reports whether one workload lies within the other, going by their
// cgroups and by where their leaders were when they were opened.
func (w *Workload) Overlaps(other *Workload) bool { return w.covers(other) || other.covers(w) }

func (w *Workload) covers(other *Workload) bool {
	switch {
	case w.family != nil:
		return slices.Contains(other.lineage, identity{w.record.PID, w.record.Start})
	case other.family != nil:
		return w.inGroup(other.home)
	}
	return w.inGroup(other.record.Cgroup) && !other.Removed()
}

// InAny reports whether a process is in the cgroup of one of workloads, descends from its
// process or is frozen with them. It doesn't ask for the kernel's members.
func InAny(pid int, workloads []*Workload) bool {
	p, err := readProcess(pid)
	if err != nil {
		return false
	}
	lineage := sync.OnceValue(p.lineage)
	path, err := p.cgroup()
	return slices.ContainsFunc(workloads, func(w *Workload) bool {
		return w.family != nil && w.family.includes(lineage()) || err == nil && (w.inGroup(path) || w.pens.isPen(path))
	})
}

// Used reports whether a cgroup is known to have had a process, or can't get one
// any more. For one that had run something before Find, it knows only the latter.
func (w *Workload) Used() bool {
	var ran bool
	if w.record.Fresh {
		_ = w.onGroup(func(g cgroup.Group) (err error) { ran, err = g.HasRun(); return err }) // if unknown, it stays guarded
	}
	return ran || w.Removed()
}

// Close frees what the workload holds. Its processes stay as they are, frozen or not.
func (w *Workload) Close() error {
	w.closed.Store(true)
	err := w.pens.removeEmpty()
	w.heldMu.Lock()
	defer w.heldMu.Unlock()
	if w.held != nil {
		err = errors.Join(err, w.held.Close())
		w.held = nil
	}
	return err
}
