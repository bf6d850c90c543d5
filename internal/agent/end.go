package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/table"
)

// Detach implements control.Service.
func (a *Agent) Detach(ctx context.Context, request *api.DetachRequest) (*api.DetachResponse, error) {
	why, err := motiveOf(ctx, request.GetReason())
	if err != nil {
		return nil, err
	}
	if err := a.enter(); err != nil {
		return nil, err
	}
	defer a.calls.RUnlock()
	if _, err := a.withSandbox(request.GetId(), func(s *sandbox) error { return s.detach(why) }); err != nil {
		return nil, err
	}
	return &api.DetachResponse{}, nil
}

func (s *sandbox) detach(why motive) error {
	err := s.store(func(r *record) {
		r.Ending = cmp.Or(r.Ending, api.EndCause_END_CAUSE_DETACHED)
		r.because(api.ChangeKind_CHANGE_KIND_DETACH, why, "")
	})
	if err != nil {
		return err
	}
	return s.end(&api.Ended{})
}

// Finish implements control.Service.
func (a *Agent) Finish(ctx context.Context, request *api.FinishRequest) (*api.FinishResponse, error) {
	if err := a.enter(); err != nil {
		return nil, err
	}
	defer a.calls.RUnlock()
	if s := a.sandboxes.named(request.GetId()); s != nil && cmp.Or(request.GetInstance(), s.now().Instance) == s.now().Instance {
		if err := s.finish(ctx, request); err != nil && !errors.Is(err, errEnded) {
			return nil, internal(err)
		}
	}
	return &api.FinishResponse{}, nil
}

func (s *sandbox) finish(ctx context.Context, request *api.FinishRequest) error {
	failure := request.GetFailure()
	if failure == "" && s.now().Stopped == "" && !request.GetCutShort() {
		if err := s.drainGuest(ctx); err != nil {
			failure = err.Error()
		}
	}
	if err := s.agent.ring.Sync(ctx); err != nil {
		return err
	}
	return s.locked(func() error {
		// A workload that breaches a limit and exits at once fares as one that lingers.
		if err := s.answerBreaches(); err != nil || s.ended {
			return err
		}
		code := request.GetExitCode()
		if r := s.now(); r.Stopped != "" {
			code = KilledCode
		} else if failure != "" && r.hasGuest() {
			s.reportGuestFault(failure)
		}
		// The guest's stream would take the end of its VM for a fault.
		err := s.store(func(r *record) { r.Ending, r.Finished = cmp.Or(r.Ending, r.naturalEnd()), true })
		if err != nil {
			return err
		}
		return s.end(&api.Ended{ExitCode: &code})
	})
}

// KilledCode is the exit code of a sandbox that was stopped.
const KilledCode = 137

func (r *record) naturalEnd() api.EndCause {
	if r.Stopped != "" {
		return api.EndCause_END_CAUSE_STOPPED
	}
	return api.EndCause_END_CAUSE_EXITED
}

// end sends the sandbox's last event, and frees all that it had. If that fails, the watch tries again.
func (s *sandbox) end(ended *api.Ended) error {
	if s.ended {
		return nil
	}
	if !s.report.stream.Ended() {
		if err := s.sendEnd(ended); err != nil {
			return err
		}
	}
	if err := s.kernel.Remove(); err != nil {
		return err
	}
	s.discard()
	return nil
}

func (s *sandbox) sendEnd(ended *api.Ended) error {
	s.reportChange()
	ended.Cause = cmp.Or(s.now().Ending, s.now().naturalEnd())
	if err := s.store(func(r *record) { r.Ending = ended.GetCause() }); err != nil {
		return err
	}
	traffic, err := s.kernel.Traffic()
	if err != nil {
		return err
	}
	if s.now().limit(egressBytes, nil) != 0 {
		ended.Totals = &api.Totals{EgressBytes: &traffic.Sent}
	}
	switch {
	case s.now().Superseded:
		err = errors.Join(s.kernel.CloseLinks(), s.thaw(), s.kernel.Unconfine())
	case ended.GetCause() == api.EndCause_END_CAUSE_DETACHED:
		err = s.setFree()
	default:
		err = errors.Join(s.kernel.CloseLinks(), s.clearOut())
	}
	if g := s.guest.Load(); g != nil && !g.HandedOver() && ended.GetCause() == api.EndCause_END_CAUSE_EXITED && !s.now().Finished && s.now().Guarded {
		s.reportGuestFault("the VM ended before its sensor's final counts arrived, so its last events may be missing")
	}
	if err = errors.Join(err, s.disconnect()); err != nil {
		return err
	}
	if err := s.agent.ring.Sync(s.agent.life); err != nil {
		return err
	}
	counts, err := s.kernel.Counts()
	if err != nil {
		return err
	}
	s.report.account(api.Source_SOURCE_HOST, counts.Generated, counts.Dropped, true)
	s.reportDevices(s.now().Devices, nil)
	s.report.end(ended)
	s.agent.commit()
	return nil
}

// clearOut kills what is left, and leaves the cgroup as it was found, for whoever uses it next.
func (s *sandbox) clearOut() error {
	if r := s.now(); !r.Froze && !r.Finished && r.Launch == nil {
		return nil // it was seen to be empty, and what has entered since is not its own
	}
	if err := s.kill(); err != nil {
		return err
	}
	return s.thaw()
}

// setFree takes every control off processes that live on.
func (s *sandbox) setFree() error {
	if s.now().Stopped != "" {
		if err := s.clearOut(); err != nil {
			return err
		}
	}
	if err := errors.Join(s.thaw(), s.kernel.Unconfine(), s.kernel.ReleaseLinks()); err != nil {
		return err
	}
	if err := s.freeGuest(); err != nil {
		s.warn(fmt.Sprintf("the guest goes on enforcing its last policy: %v", err))
	}
	return nil
}

// freeGuest gives the guest a policy with no rules. Its sensor goes on protecting itself.
func (s *sandbox) freeGuest() error {
	g := s.guest.Load()
	if r := s.now(); g == nil || !r.Guarded || r.Stopped != "" {
		return nil
	}
	policy, err := s.agent.catalog.Load(&api.PolicySource{Yaml: "{apiVersion: palisade/v1, name: detached, trace: {files: denied}}"})
	if err != nil {
		return err
	}
	compiled, err := policy.Compile(nil)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(s.life, guestPatience)
	defer cancel()
	return g.Enforce(ctx, compiled, table.ProcessLimit{})
}

// discard forgets a sandbox that has been removed from the kernel. What it can't clear, the next start does.
func (s *sandbox) discard() {
	a, r := s.agent, s.now()
	if err := errors.Join(s.letGo(), a.forget(s.kernel.Number())); err != nil {
		s.warn(err.Error())
	}
	a.bundles.drop(r.policy, r.previous)
	a.sandboxes.remove(s)
	s.ended = true
	if r.Attached {
		s.announceAddresses()
	}
}

// forget deletes a sandbox's notes.
func (a *Agent) forget(number uint32) (err error) {
	for _, kind := range sandboxNotes {
		err = errors.Join(err, a.enforcer.DeleteNote(noteName(kind, number)))
	}
	return err
}
