package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/workload"
	"github.com/palisade-sandbox/palisade/vmm"
)

// A VMM is looked at often while it is new, as most start their VM at once.
const (
	firstLook = 10 * time.Millisecond
	lastLook  = 500 * time.Millisecond
	// discoveryRetry is how soon a VM that isn't guarded is tried again.
	discoveryRetry = 2 * time.Second
	// discoveryFailures is how many attempts in a row may fail unreported: a VMM may be starting or ending.
	discoveryFailures = 5
	// maxCandidates bounds the VMMs that are followed.
	maxCandidates = 16 << 10
)

// fallbackPolicy holds a VM whose own can't be chosen, until an operator has looked.
const fallbackPolicy = "baseline"

// discovery is what sets an attach by the agent itself apart.
type discovery struct {
	// problem is why the policy is only a stand-in.
	problem error
}

// checkDefaultPolicy refuses a configuration whose default policy doesn't exist.
func (a *Agent) checkDefaultPolicy() error {
	if name := a.config.DefaultPolicy; name != "" && !a.options.Private && !a.options.unloading {
		if _, _, err := a.loadPolicy(&api.PolicySource{Name: name}); err != nil {
			return fmt.Errorf("%s: defaultPolicy: %w", a.options.ConfigFile, err)
		}
	}
	return nil
}

// discover guards the VMs that the configuration asks for, for the agent's life.
func (a *Agent) discover() {
	var kinds []vmm.Kind
	for _, name := range a.config.Discover {
		kinds = append(kinds, vmm.Kind(name))
	}
	var candidates atomic.Int32
	for a.life.Err() == nil {
		err := vmm.Discover(a.life, kinds, func(pid int) {
			if candidates.Add(1) > maxCandidates {
				candidates.Add(-1)
				a.complain("discovery", fmt.Errorf("more than %d VMMs are running, and the rest are not guarded", maxCandidates))
				return
			}
			a.background.Go(func() { defer candidates.Add(-1); a.pursue(pid) })
		})
		if a.life.Err() == nil {
			a.complain("discovery", fmt.Errorf("new VMs are not being discovered: %w", err))
			sleep(a.life, discoveryRetry)
		}
	}
}

// pursue keeps a VMM's VM in a sandbox until it ends, or an operator detaches it.
func (a *Agent) pursue(pid int) {
	m, err := vmm.Open(pid)
	if err != nil {
		return // it has ended, or runs another program by now
	}
	var reported string
	failures := 0
	for born, pause := time.Now(), time.Duration(0); sleep(a.life, pause); {
		pause = min(max(firstLook, time.Since(born)/20), lastLook)
		s, err := a.capture(m)
		if m.Ended() || errors.Is(err, errLeftAlone) || a.life.Err() != nil {
			return
		}
		if err == nil {
			failures = 0
		} else if failures++; failures >= discoveryFailures {
			pause = discoveryRetry
			if detail := fmt.Sprintf("%s process %d is not guarded: %v", m.Kind(), pid, err); detail != reported {
				reported = detail
				a.own.Host(findingEvent(api.FindingKind_FINDING_KIND_DEGRADED, detail))
				a.options.Warn(detail)
			}
		}
		if s != nil {
			<-s.life.Done()
			if r := s.now(); r.Ending == api.EndCause_END_CAUSE_DETACHED && !r.Superseded {
				return
			}
			born = time.Now()
		}
	}
}

var errLeftAlone = errors.New("it is not for this agent to guard")

// capture returns the sandbox that has the VMM, after making one if its VM is ready.
func (a *Agent) capture(m *vmm.Machine) (s *sandbox, err error) {
	around := a.sandboxes.withProcess(m.PID())
	if around != nil && (around.machine == nil || around.machine.PID() == m.PID()) {
		return around, nil
	}
	origin, err := workload.OriginOf(m.PID())
	if err != nil {
		return nil, err
	} else if origin.Own {
		return nil, errLeftAlone
	}
	ctx, cancel := context.WithTimeout(a.life, setupPatience)
	defer cancel()
	// Only QEMU has its whole configuration before its VM starts.
	if state, err := m.State(ctx); err != nil || state == vmm.Unconfigured || state == vmm.Created && m.Kind() != vmm.QEMU {
		return nil, err
	}
	if around != nil {
		return nil, fmt.Errorf("it is among the processes of sandbox %s, which has another VMM", around.now().ID)
	}
	described, err := m.Describe(ctx)
	if err != nil {
		return nil, err
	}
	labels := map[string]string{"vmm": string(m.Kind())}
	for key, value := range map[string]string{"vmm.name": described.Name, "vmm.user": origin.User, "vmm.cgroup": origin.Cgroup} {
		if value != "" {
			labels[key] = labelText(value)
		}
	}
	name, tie := a.catalog.Select(labels)
	if name = cmp.Or(name, a.config.DefaultPolicy); tie != nil {
		name = fallbackPolicy
	} else if name == "" {
		return nil, errors.New("no policy's match selects it, and the configuration has no defaultPolicy")
	}
	if err := a.enter(); err != nil {
		return nil, err
	}
	defer a.calls.RUnlock()
	request := &api.AttachRequest{
		Id: fmt.Sprintf("%s-%d", m.Kind(), m.PID()), Pid: uint32(m.PID()), Policy: &api.PolicySource{Name: name}, Labels: labels,
	}
	_, rival, err := a.attach(a.life, request, &discovery{problem: tie})
	if rival != nil && a.sandboxes.withProcess(m.PID()) == nil {
		err = fmt.Errorf("sandbox %s has its ID, or one of its links", rival.now().ID)
	}
	return a.sandboxes.withProcess(m.PID()), err
}

// labelText makes text fit for a label's value.
func labelText(text string) string {
	text = strings.ToValidUTF8(text[:min(len(text), maxLabelBytes/2)], "?")
	return strings.Map(func(r rune) rune {
		if !isPlainText(string(r)) {
			return '?'
		}
		return r
	}, text)
}

// yields reports whether the sandbox makes way for an orchestrator that attaches the same VM.
func (r *record) yields() bool {
	return r.Discovered && r.Stopped == "" && !r.Isolated && (!r.Frozen || r.Halted)
}

// handOver ends a discovered sandbox. Its links stay closed, and its guest's policy in force, until the next has them.
func (s *sandbox) handOver(to string) error {
	err := s.store(func(r *record) {
		r.Ending, r.Superseded = api.EndCause_END_CAUSE_DETACHED, true
		r.because(api.ChangeKind_CHANGE_KIND_DETACH, motive{reason: "its VM is being attached as " + to}, "")
	})
	if err != nil {
		return err
	}
	return s.end(&api.Ended{})
}

// inCgroup reports whether the sandbox's VMM is in a cgroup, as a request names it.
func (s *sandbox) inCgroup(name string) bool {
	group, err := s.agent.workloads.Find(0, name)
	if err != nil {
		return false
	}
	defer func() { _ = group.Close() }() // it was only looked at
	return group.Leader() == int(s.now().PID)
}

// admitDiscovered halts a VM that an attach by its orchestrator would have refused.
func (s *sandbox) admitDiscovered(problem error) error {
	if problem == nil {
		return s.recheck()
	}
	cause := "its policy can't be chosen: " + problem.Error()
	s.report.finding(api.FindingKind_FINDING_KIND_POLICY_REJECTED, cause)
	s.warn(cause)
	return s.refuse(cause)
}
