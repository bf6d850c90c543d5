package workload

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/internal/cgroup"
)

const penPrefix = "palisade-frozen-"

// pens are the frozen cgroups that hold those of a workload's processes that
// have no cgroup to themselves. Each is made inside the cgroup that its processes
// were in. So that cgroup's limits still hold, and a pen's name and place say
// all that a later agent needs to undo it.
type pens struct {
	name   string
	mu     sync.Mutex
	groups []cgroup.Group
}

func penName(r Record) string {
	if r.PID != 0 {
		return fmt.Sprintf("%s%d-%d", penPrefix, r.PID, r.Start)
	}
	return fmt.Sprintf("%s%d", penPrefix, r.CgroupID)
}

// findPens returns the pens under top, by name.
func findPens(top cgroup.Group) (map[string][]cgroup.Group, error) {
	found := map[string][]cgroup.Group{}
	for group, err := range top.Tree() {
		// A sandbox can nest cgroups too deeply for a path, or for a pen.
		if err != nil && !errors.Is(err, unix.ENAMETOOLONG) {
			return nil, fmt.Errorf("look for frozen processes: %w", err)
		}
		if name := path.Base(string(group)); strings.HasPrefix(name, penPrefix) {
			found[name] = append(found[name], group)
		}
	}
	return found, nil
}

func (s *pens) isPen(cgroupPath string) bool { return path.Base(cgroupPath) == s.name }

func (s *pens) all() []cgroup.Group {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.groups)
}

// remember reports whether the pen was unknown.
func (s *pens) remember(pen cgroup.Group) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if slices.Contains(s.groups, pen) {
		return false
	}
	s.groups = append(s.groups, pen)
	return true
}

// admit moves p, which is in the cgroup home, into a frozen pen.
func (s *pens) admit(p process, home cgroup.Group) error {
	pen := home.Child(s.name)
	if err := pen.Create(); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	s.remember(pen)
	if err := pen.SetFrozen(true); err != nil {
		return err
	}
	// A process can be moved only by its number, so this check comes last.
	if running, err := p.running(); !running {
		return err
	}
	return pen.Add(p.pid)
}

func (s *pens) populated() (bool, error) {
	for _, pen := range s.all() {
		if state, err := pen.State(); err != nil || state.Populated {
			return state.Populated, err
		}
	}
	return false, nil
}

// release returns each process to the cgroup that it came from, which thaws it.
func (s *pens) release() (failure error) {
	for _, pen := range s.all() {
		pids, err := owners(pen)
		for _, pid := range pids {
			// If that cgroup takes no processes any more, they run on in the pen.
			_ = cgroup.Group(path.Dir(string(pen))).Add(pid)
		}
		failure = cmp.Or(failure, err, pen.SetFrozen(false))
	}
	return cmp.Or(failure, s.removeEmpty())
}

func (s *pens) removeEmpty() (failure error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.groups = slices.DeleteFunc(s.groups, func(pen cgroup.Group) bool {
		err := pen.Remove()
		if !errors.Is(err, unix.EBUSY) {
			failure = cmp.Or(failure, err)
		}
		return err == nil
	})
	return failure
}
