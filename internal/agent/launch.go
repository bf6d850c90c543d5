package agent

import (
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/enforcer"
	"github.com/palisade-sandbox/palisade/internal/resolve"
	"github.com/palisade-sandbox/palisade/internal/table"
	"github.com/palisade-sandbox/palisade/vmm"
)

// launch builds the sandbox, puts its policy in force and reports its start.
// The workload has not run yet. Whatever the result, the caller must stop the sandbox.
func (s *sandbox) launch(ctx context.Context) error {
	var lsm error
	if s.spec.Machine.Boundary == vmm.Process {
		lsm = s.host.enforcer.ProbeLSM()
		if err := s.requireLSM("this host's kernel", lsm, "or use --boundary vm, which enforces them in a kernel of its own"); err != nil {
			return err
		}
	}
	if err := s.connect(); err != nil {
		return err
	}
	if err := s.boot(ctx); err != nil {
		return err
	}
	info := s.session.Info()
	if s.guest == nil {
		s.report.stream.SetUsers(resolve.Users(s.root()))
	} else {
		guest, err := s.guest.Await(ctx)
		if err != nil {
			return err
		}
		s.report.stream.SetUsers(guest.Users)
		s.report.stream.SyncGuestClock(guest.Clock.UnixNano())
		lsm = guest.LSM
		if err := s.requireLSM("the guest's kernel", lsm, "or give --kernel one that has it"); err != nil {
			return err
		}
	}
	shortfall, remedy := riskShortfall(s.spec.Policy, info.Class)
	if shortfall != "" && !s.spec.AcceptWeakerBoundary {
		return fmt.Errorf("%s; %s, or pass --accept-weaker-boundary", shortfall, remedy)
	}
	if lsm == nil {
		if err := s.confine(ctx); err != nil {
			return err
		}
	}
	if err := context.Cause(ctx); err != nil {
		return err
	}

	s.report.start(newManifest(s.spec, info, lsm, s.inspects))
	if shortfall != "" {
		s.report.finding(api.FindingKind_FINDING_KIND_WEAKER_BOUNDARY, shortfall)
	}
	s.watchLoss()
	return nil
}

// requireLSM refuses a policy that needs LSM programs in a kernel that, because of lsm, runs none.
func (s *sandbox) requireLSM(kernel string, lsm error, alternative string) error {
	keys := lsmKeys(s.spec.Policy)
	if lsm == nil || len(keys) == 0 {
		return nil
	}
	return fmt.Errorf("%s can't enforce %s: %w; %s", kernel, describeKeys(keys), lsm, alternative)
}

func (s *sandbox) boot(ctx context.Context) (err error) {
	machine := s.spec.Machine
	machine.Hostname = s.footprint.entry.ID()
	machine.Cgroup = string(s.footprint.support())
	plug(&machine, s.link)
	if machine.Resolvers, err = s.resolvConf(); err != nil {
		return err
	}
	if machine.Boundary == vmm.Process {
		machine.WorkloadCgroup = string(s.footprint.workload())
	} else {
		machine.SensorSocket = filepath.Join(s.footprint.entry.Path(), "sensor.sock")
	}
	if s.session, err = vmm.Launch(ctx, machine); err != nil {
		return err
	}
	if machine.Boundary == vmm.VM {
		s.guest = vmm.DialGuest(machine.SensorSocket, vmm.GuestOptions{
			OnEvent: s.report.fromGuest,
			OnCounts: func(generated, dropped uint64, final bool) {
				s.report.account(api.Source_SOURCE_GUEST, generated, dropped, final)
			},
		})
	}
	return nil
}

func (s *sandbox) root() string { return fmt.Sprintf("/proc/%d/root", s.session.PID()) }

func (s *sandbox) resolve(ctx context.Context) (resolve.Resolution, error) {
	if s.guest != nil {
		return s.guest.Resolve(ctx, s.spec.Policy.Prefixes())
	}
	return resolve.In(s.root(), s.spec.Policy.Prefixes())
}

// confine compiles the policy for the sandbox's root, and returns once the workload's kernel enforces it.
func (s *sandbox) confine(ctx context.Context) error {
	resolution, err := s.resolve(ctx)
	if err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(resolution.MultiCall)) {
		s.host.warn(fmt.Sprintf("%q is %q, one program with many names, so its rule covers them all", name, resolution.MultiCall[name]))
	}
	policy, warnings := s.spec.Policy.DistrustLinks(resolution.Links, plantable(s.spec, resolution))
	for _, warning := range warnings {
		s.host.warn("warning: " + warning)
	}
	compiled, err := policy.Compile(resolution.Paths)
	if err != nil {
		return err
	}
	if s.spec.Machine.Boundary == vmm.VM {
		return s.guest.Enforce(ctx, compiled, table.ProcessLimit{})
	}
	if err := s.kernel.Confine(enforcer.Scope{Cgroup: string(s.footprint.workload())}, compiled); err != nil {
		return err
	}
	for _, path := range s.host.protected {
		if err := s.host.enforcer.Protect(path); err != nil {
			return err
		}
	}
	return nil
}
