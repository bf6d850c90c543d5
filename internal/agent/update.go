package agent

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/table"
	"github.com/palisade-sandbox/palisade/policies"
)

// Update implements control.Service.
func (a *Agent) Update(ctx context.Context, request *api.UpdateRequest) (*api.UpdateResponse, error) {
	why, err := motiveOf(ctx, request.GetReason())
	if err != nil {
		return nil, err
	}
	if request.GetPolicy() == nil && len(request.GetLabels())+len(request.GetRemoveLabels()) == 0 {
		return nil, invalid(errors.New("nothing to change: give a policy or labels"))
	}
	if err := a.enter(); err != nil {
		return nil, err
	}
	defer a.calls.RUnlock()
	var warnings []string
	s, err := a.withSandbox(request.GetId(), func(s *sandbox) (err error) {
		before := s.now()
		u := update{policy: before.policy.Policy, follows: before.Follows, labels: map[string]string{}}
		maps.Copy(u.labels, before.Labels)
		maps.DeleteFunc(u.labels, func(key, _ string) bool { return slices.Contains(request.GetRemoveLabels(), key) })
		maps.Copy(u.labels, request.GetLabels())
		if err := checkLabels(u.labels); err != nil {
			return invalid(err)
		}
		if request.GetPolicy() != nil {
			if u.policy, u.follows, err = a.loadLatest(request.GetPolicy()); err != nil {
				return err
			}
			warnings = a.advise(u.policy, u.follows)
		}
		more, err := s.update(u, why)
		if err != nil {
			return err
		}
		warnings = append(warnings, more...)
		s.holdsDue = true
		return s.meetHolds()
	})
	if err != nil {
		return nil, err
	}
	more, err := s.awaitGuest(ctx)
	if err != nil {
		return nil, err
	}
	return &api.UpdateResponse{Sandbox: s.status(), Warnings: append(warnings, more...)}, nil
}

// update is what a sandbox is to have.
type update struct {
	policy  *policies.Policy
	follows string
	labels  map[string]string
}

func (s *sandbox) update(u update, why motive) (warnings []string, err error) {
	old, bundles := s.now(), &s.agent.bundles
	// Labels alone can change for a VM that runs on although it doesn't meet its policy.
	if err := old.supports(u.policy); err != nil && u.policy != old.policy.Policy {
		return nil, err
	}
	policy, err := bundles.store(u.policy)
	if err != nil {
		return nil, err
	}
	edit := func(r *record) {
		r.Labels, r.Follows = u.labels, u.follows
		r.because(api.ChangeKind_CHANGE_KIND_UPDATE, why, describeUpdate(old, r))
	}
	unused := policy
	if policy == old.policy {
		err = s.store(edit)
	} else if warnings, err = s.swap(policy, edit); err == nil {
		unused = old.previous
	}
	bundles.drop(unused)
	if err != nil {
		return nil, err
	}
	now := s.now()
	s.noteProblem(s.agent.catalog.Problem(now.Follows))
	s.report.stream.SetIdentity(now.identity())
	s.reportChange()
	if shortfall, _ := now.riskShortfall(u.policy); shortfall != "" && old.policy.Risk() != u.policy.Risk() {
		s.report.finding(api.FindingKind_FINDING_KIND_WEAKER_BOUNDARY, shortfall)
	}
	return warnings, nil
}

// swap replaces the sandbox's policy, along with another edit.
func (s *sandbox) swap(policy *bundle, edit func(*record)) (warnings []string, err error) {
	if s.now().hasGuest() {
		// The guest's table is compiled later, and by then the host has moved on.
		if _, err := s.agent.tables.get(policy.note, func() (table.Table, error) { return policy.Compile(nil) }); err != nil {
			return nil, err
		}
	}
	// The record keeps two policies, so what a third decided is stored first.
	if err := s.agent.ring.Sync(s.life); err != nil {
		return nil, unavailable(err)
	}
	return s.change(func(r *record) {
		if r.policy.OnBreach() != policy.OnBreach() || r.policy.Limits().Audited != policy.Limits().Audited {
			r.Breached = nil // each is answered again, in the new way
		}
		r.Previous, r.previous = r.Policy, r.policy
		r.Policy, r.policy, r.Refused = policy.note, policy, nil
		edit(r)
	})
}

func describeUpdate(old, now *record) string {
	var changes []string
	if old.policy != now.policy {
		changes = append(changes, fmt.Sprintf("policy %s %s replaced %s %s", now.policy.Name(), now.policy.Version(), old.policy.Name(), old.policy.Version()))
	}
	for _, key := range slices.Sorted(maps.Keys(now.Labels)) {
		if value, had := old.Labels[key]; !had || value != now.Labels[key] {
			changes = append(changes, fmt.Sprintf("label %s=%s set", key, now.Labels[key]))
		}
	}
	for _, key := range slices.Sorted(maps.Keys(old.Labels)) {
		if _, kept := now.Labels[key]; !kept {
			changes = append(changes, fmt.Sprintf("label %s removed", key))
		}
	}
	if len(changes) == 0 {
		return "nothing changed"
	}
	return strings.Join(changes, "; ")
}
