package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/exporters/metrics"
)

// stuckAfter is how long the programs may go unchecked before the agent counts as stuck.
const stuckAfter = 2 * time.Minute

// duties are the topics of complaints that have a metric. The agent isn't ready while one of the first two fails.
var duties = []string{"programs", "events", "holds", "devices"}

func (a *Agent) serveMetrics() error {
	if a.config.Metrics == "" {
		return nil
	}
	listener, err := net.Listen("tcp", a.config.Metrics)
	if err != nil {
		return fmt.Errorf("%s: metrics: %w", a.options.ConfigFile, err)
	}
	a.closers = append(a.closers, a.metrics.Serve(listener, metrics.Health{Live: a.live, Ready: a.ready}))
	return nil
}

func (a *Agent) live() error {
	if since := time.Since(*a.repaired.Load()); since > stuckAfter {
		return fmt.Errorf("the programs were last checked %s ago", since.Round(time.Second))
	}
	return nil
}

func (a *Agent) ready() error {
	return cmp.Or(context.Cause(a.life), errors.Join(a.live(), a.complaints.about(duties[0]), a.complaints.about(duties[1])))
}

func (a *Agent) measure() metrics.State {
	state := metrics.State{Sinks: a.delivery.statuses(), Failing: map[string]bool{}}
	state.SpoolBytes, state.SpoolMaxBytes = a.spool.Size()
	for _, duty := range duties {
		state.Failing[duty] = a.complaints.about(duty) != nil
	}
	for _, s := range a.sandboxes.all() {
		if r := s.now(); r.Attached {
			degraded := slices.ContainsFunc(s.manifest().GetControls(), func(c *api.Control) bool { return c.GetState() == api.ControlState_CONTROL_STATE_DEGRADED })
			state.Sandboxes = append(state.Sandboxes, metrics.Sandbox{Boundary: r.Boundary, State: r.state(), Degraded: degraded})
		}
	}
	return state
}

func (r *record) state() string {
	switch {
	case r.Stopped != "":
		return "stopped"
	case r.Frozen:
		return "frozen"
	case r.Isolated:
		return "isolated"
	}
	return "running"
}
