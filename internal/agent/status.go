package agent

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/palisade-sandbox/palisade/api"
)

// List implements control.Service.
func (a *Agent) List(_ context.Context, request *api.ListRequest) (*api.ListResponse, error) {
	if err := a.enter(); err != nil {
		return nil, err
	}
	defer a.calls.RUnlock()
	response := &api.ListResponse{}
	for _, s := range a.sandboxes.selected(request.GetSelector()) {
		if s.now().Attached {
			response.Sandboxes = append(response.Sandboxes, s.status())
		}
	}
	for _, h := range a.holds.all() {
		response.Holds = append(response.Holds, h.message())
	}
	return response, nil
}

// Inspect implements control.Service.
func (a *Agent) Inspect(_ context.Context, request *api.InspectRequest) (*api.InspectResponse, error) {
	if err := a.enter(); err != nil {
		return nil, err
	}
	defer a.calls.RUnlock()
	s := a.sandboxes.named(request.GetId())
	if s == nil || !s.now().Attached {
		return nil, notFound(request.GetId())
	}
	response := &api.InspectResponse{Sandbox: s.status()}
	if !request.GetWithPolicy() {
		return response, nil
	}
	response.Policy = s.now().policy.Save()
	if closed := s.closed.Load(); closed != nil {
		response.HostAddresses = texts(*closed)
	}
	known, err := a.readPaths(s.kernel.Number())
	if err != nil {
		return nil, internal(err)
	}
	resolved, planted := known.of(s.now().policy.Prefixes())
	response.Distrusted = slices.Sorted(maps.Keys(planted))
	response.Resolved = map[string][]byte{}
	for prefix, target := range resolved {
		response.Resolved[prefix] = []byte(target)
	}
	return response, nil
}

// status takes no lock, so a sandbox that is busy can still be seen.
func (s *sandbox) status() *api.SandboxStatus {
	r := s.now()
	status := &api.SandboxStatus{
		Sandbox: r.identity(), Manifest: s.manifest(), Started: timestamppb.New(r.Started),
		Frozen: r.Frozen, Isolated: r.Isolated, Stopped: r.Stopped != "",
		Pid: r.PID, Cgroup: r.Cgroup, Dns: texts(r.Resolvers),
		Totals: s.report.stream.Totals(), PolicyError: cmp.Or(text(&s.policyError), text(&s.guestError)),
	}
	// The watch reports a failure to measure, unless that is only because the sandbox has just ended.
	status.Budgets, _ = s.budgets()
	for _, b := range status.GetBudgets() {
		if b.GetName() == egressBytes {
			status.Totals.EgressBytes = &b.Used
		}
	}
	for _, l := range r.Links {
		status.Links = append(status.Links, l.Spec)
	}
	for _, g := range r.Grants {
		status.Grants = append(status.Grants, g.message())
	}
	if g := s.guest.Load(); g != nil {
		if rules := g.inForce.Load(); rules != nil {
			status.GuestPolicyVersion = rules.version
		}
	}
	return status
}
