package vmm

import (
	"context"
	"time"

	"github.com/palisade-sandbox/palisade/internal/cgroup"
)

// patienceStep is how often a wait asks whether the sandbox is frozen.
const patienceStep = time.Second

// frozen reports whether the sandbox's cgroup, or one above it, is frozen.
func (s *Session) frozen() bool {
	if s.spec.Cgroup == "" {
		return false
	}
	state, err := cgroup.Group(s.spec.Cgroup).State()
	return err == nil && state.Frozen
}

// afterRunning calls expire once the sandbox has had limit to run in, unless
// stop is called first. Time that it spends frozen doesn't count.
func (s *Session) afterRunning(limit time.Duration, expire func()) (stop func()) {
	ctx, stop := context.WithCancel(context.Background())
	go func() {
		for limit > 0 {
			step := min(limit, patienceStep)
			select {
			case <-ctx.Done():
				return
			case <-time.After(step):
			}
			if !s.frozen() {
				limit -= step
			}
		}
		expire()
	}()
	return stop
}
