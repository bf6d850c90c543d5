package workload

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/palisade-sandbox/palisade/internal/cgroup"
)

const (
	// patience bounds an action, as a process that waits for a device may neither freeze nor die.
	patience = 30 * time.Second
	// gatherRounds bounds how long Kill tries to halt all processes before it kills those that it knows.
	gatherRounds = 20
	// graceRounds is how long Kill leaves a cgroup to the kernel before it goes through the processes itself.
	graceRounds = 8
)

// Freeze returns once no process of the workload can run. It uses the cgroup
// freezer, which signals don't undo and which outlasts this process. After an
// error, what was frozen stays so.
func (w *Workload) Freeze(ctx context.Context) error {
	return settle(ctx, "freeze", func() (bool, error) {
		// Asked before the members are, so that none can leave the cgroup after they were listed.
		frozen := true
		freeze := func(g cgroup.Group) error {
			err := g.SetFrozen(true)
			state, unread := g.State()
			frozen = frozen && (state.Frozen || !state.Populated)
			return cmp.Or(err, unread)
		}
		err := w.onGroup(freeze)
		for _, pen := range w.pens.all() {
			err = cmp.Or(err, freeze(pen))
		}
		r, unlisted := w.outside()
		moved, unmoved := w.gather(r)
		return frozen && !moved && !r.unsettled, cmp.Or(err, unlisted, unmoved)
	})
}

// Thawed reports whether something else has undone Freeze. It doesn't ask for the kernel's members.
func (w *Workload) Thawed() bool {
	var thawed bool
	_ = w.onGroup(func(g cgroup.Group) error { thawed = g.Thawed(); return nil })
	return thawed || slices.ContainsFunc(w.pens.all(), cgroup.Group.Thawed)
}

// Thaw undoes Freeze.
func (w *Workload) Thaw() error {
	err := w.onGroup(func(g cgroup.Group) error { return g.SetFrozen(false) })
	if err = cmp.Or(err, w.pens.release()); err != nil {
		return fmt.Errorf("thaw the workload: %w", err)
	}
	return nil
}

// Kill returns once every process of the workload has ended. It leaves the cgroup thawed.
func (w *Workload) Kill(ctx context.Context) error {
	rounds := 0
	err := settle(ctx, "kill", func() (bool, error) {
		err := w.onGroup(cgroup.Group.StartKill)
		state, unread := w.groupState()
		// Halt them all first. Otherwise each death makes room for a fork, and hides the orphans.
		r, unlisted := w.outside()
		for range gatherRounds {
			// One that can't be moved is killed where it is.
			if moved, unmoved := w.gather(r); !moved || unmoved != nil || ctx.Err() != nil {
				break
			}
			r, unlisted = w.outside()
		}
		if rounds++; state.Populated && rounds > graceRounds {
			err = cmp.Or(err, w.onGroup(r.addOwners))
		}
		for _, p := range r.live {
			err = cmp.Or(err, p.kill())
		}
		penned, unknown := w.pens.populated()
		return !state.Populated && !penned && len(r.live) == 0 && !r.unsettled, cmp.Or(err, unread, unlisted, unknown)
	})
	if err != nil {
		return err
	}
	return w.Thaw()
}

// gather moves into pens the processes that are neither in one nor in the
// workload's cgroup, and reports whether there were any.
func (w *Workload) gather(r *roster) (found bool, failure error) {
	// The youngest are the likeliest to fork or to go.
	for _, p := range slices.Backward(parentsFirst(r.live)) {
		path, err := p.cgroup()
		if err == nil && w.inGroup(path) {
			continue
		}
		var home cgroup.Group
		if err == nil {
			home, err = w.host.cgroups.Group(path)
		}
		if err == nil && w.pens.isPen(path) {
			found = w.pens.remember(home) || found
			continue
		}
		if found = true; err == nil {
			err = w.pens.admit(p, home)
		}
		if err != nil {
			if running, _ := p.running(); running {
				failure = cmp.Or(failure, fmt.Errorf("process %d: %w", p.pid, err))
			}
		}
	}
	return found, failure
}

// settle repeats a round until it twice running finds nothing left to do: no
// listing is atomic, so one alone can miss a process that is being forked. A
// round that fails still does what it can, and is tried again a few times.
func settle(ctx context.Context, action string, round func() (done bool, err error)) error {
	const maxFailures = 5
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	clean, failures := 0, 0
	for pause := time.Millisecond; ; pause = min(2*pause, 20*time.Millisecond) {
		done, err := round()
		if err != nil {
			if failures++; failures == maxFailures {
				return fmt.Errorf("%s the workload: %w", action, err)
			}
		} else if failures = 0; done {
			if clean++; clean == 2 {
				return nil
			}
			continue
		}
		clean = 0
		select {
		case <-ctx.Done():
			return fmt.Errorf("%s the workload: not all of its processes have stopped: %w", action, context.Cause(ctx))
		case <-time.After(pause):
		}
	}
}
