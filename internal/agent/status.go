package agent

import (
	"cmp"
	"context"
	"maps"
	"net/netip"
	"slices"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/table"
)

// List implements control.Service.
func (a *Agent) List(ctx context.Context, request *api.ListRequest) (*api.ListResponse, error) {
	if err := a.enter(); err != nil {
		return nil, err
	}
	defer a.calls.RUnlock()
	response := &api.ListResponse{}
	sandboxes := slices.DeleteFunc(a.sandboxes.selected(request.GetSelector()), func(s *sandbox) bool { return !s.now().Attached })
	statuses := map[*sandbox]*api.SandboxStatus{}
	for _, s := range sandboxes {
		statuses[s] = s.status()
		response.Sandboxes = append(response.Sandboxes, statuses[s])
	}
	inParallel(sandboxes, func(s *sandbox) error { statuses[s].Paused = s.isPaused(ctx); return nil })
	for _, h := range a.holds.all() {
		response.Holds = append(response.Holds, h.message())
	}
	return response, nil
}

// Inspect implements control.Service.
func (a *Agent) Inspect(ctx context.Context, request *api.InspectRequest) (*api.InspectResponse, error) {
	if err := a.enter(); err != nil {
		return nil, err
	}
	defer a.calls.RUnlock()
	s := a.sandboxes.named(request.GetId())
	if s == nil || !s.now().Attached {
		return nil, notFound(request.GetId())
	}
	response := &api.InspectResponse{Sandbox: s.status()}
	response.Sandbox.Paused = s.isPaused(ctx)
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
		Frozen: r.Frozen, Isolated: r.Isolated, Stopped: r.Stopped != "", Discovered: r.Discovered,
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
	status.Links = s.linkSpecs()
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

// linkSpecs fills in the addresses that nobody gave, once the guest has used them.
func (s *sandbox) linkSpecs() (specs []*api.LinkSpec) {
	r := s.now()
	var inForce []table.LinkAddresses
	if slices.ContainsFunc(r.Links, func(l link) bool { return l.Place.Kind != "veth" }) {
		inForce, _ = s.kernel.LinkAddresses() // the sandbox may have just ended
	}
	for _, l := range r.Links {
		spec := proto.CloneOf(l.Spec)
		for _, pinned := range inForce {
			if pinned.NamespaceCookie == l.Place.Cookie && pinned.Index == l.Place.Index {
				addresses := slices.DeleteFunc([]netip.Addr{pinned.IPv4, pinned.IPv6}, func(a netip.Addr) bool { return !a.IsValid() })
				spec.Mac, spec.Addresses = pinned.MAC.String(), texts(addresses)
			}
		}
		specs = append(specs, spec)
	}
	return specs
}
