package agent

import (
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/table"
)

// The keys under a policy's limits.
const (
	duration    = "duration"
	egressBytes = "egressBytes"
	processes   = "processes"
	denialCount = "denials"
)

var limitKeys = []string{duration, egressBytes, processes, denialCount}

// responses maps onBreach and onSilence to their action. An alert has none.
var responses = map[string]api.ChangeKind{
	"isolate": api.ChangeKind_CHANGE_KIND_ISOLATE,
	"freeze":  api.ChangeKind_CHANGE_KIND_FREEZE,
	"stop":    api.ChangeKind_CHANGE_KIND_STOP,
}

// limit returns a limit as grants raise it, or 0 if the policy has none.
func (r *record) limit(key string, grants []grant) (value uint64) {
	switch limits := r.policy.Limits(); key {
	case duration:
		value = uint64(limits.Duration)
	case egressBytes:
		value = limits.EgressBytes
	case processes:
		value = limits.Processes
	case denialCount:
		value = limits.Denials
	}
	for _, g := range grants {
		if g.Limit == key && value != 0 {
			value = max(value, g.Value)
		}
	}
	return value
}

// carry starts the budgets where another sandbox's stood.
func (r *record) carry(budgets []*api.Budget) {
	for _, b := range budgets {
		// No sum may overflow.
		switch used := min(b.GetUsed(), 1<<62); b.GetName() {
		case duration:
			r.Ran = time.Duration(used)
		case egressBytes, denialCount:
			if r.Carried == nil {
				r.Carried = map[string]uint64{}
			}
			r.Carried[b.GetName()] = used
		}
	}
}

// bytesLeft is the kernel's limit on what the sandbox itself sends, or 0 for none.
func (r *record) bytesLeft(grants []grant) uint64 {
	limit := r.limit(egressBytes, grants)
	if limit == 0 {
		return 0
	}
	return limit - min(r.Carried[egressBytes], limit-1)
}

func spell(key string, value uint64) string {
	if key == duration {
		return time.Duration(value).Round(time.Millisecond).String()
	}
	return fmt.Sprint(value)
}

// budgets measures the sandbox against each of its limits.
func (s *sandbox) budgets() (budgets []*api.Budget, err error) {
	r := s.now()
	for _, key := range limitKeys {
		if limit := r.limit(key, r.Grants); limit != 0 {
			budget := &api.Budget{Name: key, Limit: limit}
			budgets, err = append(budgets, budget), errors.Join(err, s.measure(r, budget))
		}
	}
	return budgets, err
}

func (s *sandbox) measure(r *record, b *api.Budget) error {
	switch b.GetName() {
	case duration:
		b.Used = uint64(r.runningTime(table.Now()))
		if b.GetUsed() < b.GetLimit() {
			return nil
		}
		// One that has ended unseen, as while no agent ran, may have done so in time.
		alive, err := s.alive()
		b.Breached = alive || !r.Populated
		return err
	case egressBytes:
		traffic, err := s.kernel.Traffic()
		b.Used = traffic.Sent + r.Carried[egressBytes]
		b.Breached = traffic.OverLimit || b.GetUsed() > b.GetLimit()
		return err
	case processes:
		_, refused := s.report.refusals()
		b.Breached = refused.After(r.ProcessLimitSet)
		if g := s.guest.Load(); g != nil {
			b.Used = g.Processes()
			return nil
		} else if r.VM != nil {
			return nil
		}
		usage, err := s.kernel.Usage()
		b.Used = usage.Processes
		return err
	case denialCount:
		b.Used, _ = s.report.refusals()
		b.Used += r.Carried[denialCount]
		b.Breached = b.GetUsed() >= b.GetLimit()
	}
	return nil
}

// answerBreaches reports each limit that was hit, and acts as onBreach says, once
// for each value that the limit has. So a sandbox that is released stays released.
func (s *sandbox) answerBreaches() error {
	budgets, err := s.budgets()
	for _, b := range budgets {
		if r := s.now(); r.Stopped == "" && b.GetBreached() && r.Breached[b.GetName()] != b.GetLimit() {
			err = errors.Join(err, s.breach(b))
		}
	}
	return err
}

func (s *sandbox) breach(b *api.Budget) error {
	response := s.now().policy.OnBreach()
	reason := fmt.Sprintf("limits.%s of %s was reached", b.GetName(), spell(b.GetName(), b.GetLimit()))
	s.report.fromHost(&api.Event{Body: &api.Event_Finding{Finding: &api.Finding{
		Kind: api.FindingKind_FINDING_KIND_BREACH, Limit: b.GetName(), Detail: reason + "; the response is " + response,
	}}})
	// After a crash from here on, the breach is answered again, which is better than never.
	var err error
	if action, ok := responses[response]; ok {
		err = s.act(action, motive{reason: reason})
	}
	if s.ended {
		return err
	}
	s.agent.commit()
	return errors.Join(err, s.markBreach(b.GetName(), b.GetLimit()))
}

// markBreach notes the value at which a limit's breach was answered.
func (s *sandbox) markBreach(key string, limit uint64) error {
	return s.store(func(r *record) {
		breached := map[string]uint64{}
		maps.Copy(breached, r.Breached)
		breached[key] = limit
		r.Breached = breached
	})
}
