package workload

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/palisade-sandbox/palisade/internal/cgroup"
)

// roster collects a workload's processes from the sources that know of them.
type roster struct {
	live map[int]process
	// unsettled is set if a process ended while it was listed. It may have left a child that no source showed.
	unsettled bool
}

func newRoster() *roster { return &roster{live: map[int]process{}} }

// outside lists the workload's processes, except those that only its cgroup knows of. After an error the list is partial.
func (w *Workload) outside() (*roster, error) {
	r := newRoster()
	var err error
	if w.family != nil {
		var relatives []process
		relatives, r.unsettled, err = w.family.update(&w.host.census, time.Now())
		for _, p := range relatives {
			r.add(p)
		}
	}
	for _, pen := range w.pens.all() {
		err = cmp.Or(err, r.addOwners(pen))
	}
	if members := w.members.Load(); members != nil {
		if failure := r.addList(*members); failure != nil {
			err = cmp.Or(err, fmt.Errorf("list the sandbox's members: %w", failure))
		}
	}
	return r, err
}

func (r *roster) add(p process) {
	if !p.ended && !p.kernel && p.pid != 1 && p.pid != os.Getpid() {
		r.live[p.pid] = p
	}
}

func (r *roster) addGroup(g cgroup.Group) error { return r.addList(g.Processes) }

// addOwners is slower than addGroup, but misses no process.
func (r *roster) addOwners(g cgroup.Group) error {
	return r.addList(func() ([]int, error) { return owners(g) })
}

// owners lists the processes that have a thread in g. The kernel's own list lacks
// one that was moved there after its first thread exited, and so does cgroup.kill.
func owners(g cgroup.Group) (pids []int, failure error) {
	threads, failure := g.Threads()
	for _, thread := range threads {
		if status, err := readStatus(thread, "Tgid"); err == nil {
			pids = append(pids, int(status[0][0]))
		} else if !isGone(err) {
			failure = cmp.Or(failure, err)
		}
	}
	slices.Sort(pids)
	return slices.Compact(pids), failure
}

// addList asks twice. A number may be reused at any time, so a process is
// certain to be the listed one only if it was seen before the list was made.
func (r *roster) addList(list func() ([]int, error)) error {
	pids, failure := list()
	seen := map[int]process{}
	for _, pid := range pids {
		if _, known := r.live[pid]; known {
			continue
		}
		if p, err := readProcess(pid); err == nil {
			seen[pid] = p
		} else if r.unsettled = true; !isGone(err) {
			failure = cmp.Or(failure, err)
		}
	}
	if len(seen) == 0 {
		return failure
	}
	pids, err := list()
	for _, pid := range pids {
		if p, ok := seen[pid]; ok {
			r.add(p)
			delete(seen, pid)
		} else if _, known := r.live[pid]; !known {
			r.unsettled = true
		}
	}
	r.unsettled = r.unsettled || len(seen) > 0
	return cmp.Or(failure, err)
}
