package agent

import (
	"cmp"
	"maps"
	"slices"
	"sync"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/control"
	"github.com/palisade-sandbox/palisade/internal/network"
	"github.com/palisade-sandbox/palisade/internal/workload"
)

// registry holds each sandbox from the start of its attach to its last event.
type registry struct {
	mu       sync.RWMutex
	byID     map[string]*sandbox
	byNumber map[uint32]*sandbox
}

// claim adds s, unless another sandbox has its ID, processes or links. It then returns that one.
func (g *registry) claim(s *sandbox) (rival *sandbox) {
	g.mu.Lock()
	defer g.mu.Unlock()
	mine := s.now()
	if rival := g.byID[mine.ID]; rival != nil {
		return rival
	}
	for _, other := range g.byID {
		if slices.ContainsFunc(mine.Links, func(l link) bool { return other.now().hasLink(l.Place) }) || other.workload.Overlaps(s.workload) {
			return other
		}
	}
	g.addLocked(s)
	return nil
}

func (g *registry) add(s *sandbox) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.addLocked(s)
}

func (g *registry) addLocked(s *sandbox) {
	if g.byID == nil {
		g.byID, g.byNumber = map[string]*sandbox{}, map[uint32]*sandbox{}
	}
	g.byID[s.now().ID], g.byNumber[s.kernel.Number()] = s, s
}

func (g *registry) remove(s *sandbox) {
	g.mu.Lock()
	defer g.mu.Unlock()
	r := s.now()
	if g.byID[r.ID] == s {
		delete(g.byID, r.ID)
	}
	delete(g.byNumber, s.kernel.Number())
}

func (g *registry) named(id string) *sandbox {
	g.mu.RLock()
	defer g.mu.RUnlock()
	return g.byID[id]
}

func (g *registry) numbered(number uint32) *sandbox {
	g.mu.RLock()
	defer g.mu.RUnlock()
	return g.byNumber[number]
}

func (g *registry) all() []*sandbox {
	g.mu.RLock()
	defer g.mu.RUnlock()
	return slices.Collect(maps.Values(g.byNumber))
}

// first returns one of the sandboxes that pass a test, or nil.
func (g *registry) first(test func(*sandbox) bool) *sandbox {
	all := g.all()
	if i := slices.IndexFunc(all, test); i >= 0 {
		return all[i]
	}
	return nil
}

func (g *registry) withLink(place network.LinkRecord) *sandbox {
	return g.first(func(s *sandbox) bool { return s.now().hasLink(place) })
}

func (g *registry) withDevice(group uint32) *sandbox {
	return g.first(func(s *sandbox) bool { return slices.Contains(groupsOf(s.now().Devices), group) })
}

// withProcess looks at VMMs first, as reading a process's ancestry for each sandbox is slow.
func (g *registry) withProcess(pid int) *sandbox {
	if s := g.first(func(s *sandbox) bool { return s.machine != nil && s.machine.PID() == pid && !s.machine.Ended() }); s != nil {
		return s
	}
	var workloads []*workload.Workload
	for _, s := range g.all() {
		workloads = append(workloads, s.workload)
	}
	if !workload.InAny(pid, workloads) {
		return nil
	}
	return g.first(func(s *sandbox) bool { return workload.InAny(pid, []*workload.Workload{s.workload}) })
}

// selected returns the sandboxes that match, by ID.
func (g *registry) selected(selector *api.Selector) []*sandbox {
	matching := slices.DeleteFunc(g.all(), func(s *sandbox) bool { return !s.now().matches(selector) })
	slices.SortFunc(matching, func(a, b *sandbox) int { return cmp.Compare(a.now().ID, b.now().ID) })
	return matching
}

func (r *record) matches(selector *api.Selector) bool {
	return control.Matches(selector, &api.Sandbox{Id: r.ID, Labels: r.Labels})
}

// maxParallel bounds the sandboxes that are worked on at once. Most of that work is waiting for the kernel.
const maxParallel = 64

// inParallel calls f for each sandbox, and returns the errors in the same order.
func inParallel(sandboxes []*sandbox, f func(*sandbox) error) []error {
	errs := make([]error, len(sandboxes))
	turns := make(chan struct{}, maxParallel)
	var all sync.WaitGroup
	for i, s := range sandboxes {
		turns <- struct{}{}
		all.Go(func() {
			defer func() { <-turns }()
			errs[i] = f(s)
		})
	}
	all.Wait()
	return errs
}
