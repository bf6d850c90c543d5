package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"regexp"

	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/network"
	"github.com/palisade-sandbox/palisade/internal/network/namespace"
	"github.com/palisade-sandbox/palisade/internal/table"
	"github.com/palisade-sandbox/palisade/internal/workload"
	"github.com/palisade-sandbox/palisade/policies"
	"github.com/palisade-sandbox/palisade/vmm"
)

const maxLinks = 16

var validID = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._:-]{0,127}$`)

// checkAttach refuses a request that is wrong on any host.
func checkAttach(request *api.AttachRequest) error {
	switch {
	case !validID.MatchString(request.GetId()):
		return fmt.Errorf("the ID %.140q must be 1 to 128 letters, digits, dots, dashes, colons and underscores, and start with a letter or digit", request.GetId())
	case (request.GetPid() == 0) == (request.GetCgroup() == ""):
		return errors.New("give either a PID or a cgroup")
	case len(request.GetLinks()) > maxLinks:
		return fmt.Errorf("%d links were given, and the limit is %d", len(request.GetLinks()), maxLinks)
	case request.GetWait().AsDuration() < 0:
		return errors.New("the time to wait must not be negative")
	}
	return cmp.Or(checkMachine(request), checkLabels(labelsOf(request)))
}

// labelsOf adds a request's labels to those of the sandbox that it resumes.
func labelsOf(request *api.AttachRequest) map[string]string {
	labels := map[string]string{}
	maps.Copy(labels, request.GetResume().GetSandbox().GetLabels())
	maps.Copy(labels, request.GetLabels())
	return labels
}

// Prepare implements control.Service.
func (a *Agent) Prepare(_ context.Context, request *api.PrepareRequest) (*api.PrepareResponse, error) {
	if err := a.enter(); err != nil {
		return nil, err
	}
	defer a.calls.RUnlock()
	policy, _, err := a.loadLatest(request.GetPolicy())
	if err != nil {
		return nil, err
	}
	ns, err := namespace.Open(cmp.Or(request.GetNetns(), "/proc/thread-self/ns/net"))
	if err != nil {
		return nil, refused(err)
	}
	defer ns.Close()
	resolvers, err := a.chooseResolvers(ns, request.GetDns())
	if err == nil {
		err = requireResolver(policy, resolvers)
	}
	if err != nil {
		return nil, refused(err)
	}
	own, stop, err := a.addresses.Watch(ns, func([]netip.Prefix, error) {})
	if err != nil {
		return nil, internal(err)
	}
	stop()
	devices, err := a.chooseDevices(policy)
	if err != nil {
		return nil, refused(err)
	}
	return &api.PrepareResponse{Policy: policy.Save(), Dns: texts(resolvers), HostAddresses: texts(own), Devices: devices}, nil
}

// loadPolicy also returns the name whose changes a sandbox then follows, if any.
func (a *Agent) loadPolicy(source *api.PolicySource) (policy *policies.Policy, follows string, err error) {
	if policy, err = a.catalog.Load(source); err != nil {
		return nil, "", invalid(err)
	}
	return policy, source.GetName(), refused(CheckKeys(policy))
}

// surveyed is what a request names, found on this host and able to take its policy.
type surveyed struct {
	record           *record
	policy           *policies.Policy
	workload, holder *workload.Workload
	machine          *vmm.Machine
	// cards counts the network cards of a VM that has yet to boot.
	cards    int
	links    []table.Link
	warnings []string
}

// close releases the workloads.
func (f *surveyed) close() (err error) {
	for _, w := range []*workload.Workload{f.workload, f.holder} {
		if w != nil {
			err = errors.Join(err, w.Close())
		}
	}
	return err
}

// survey refuses what can't take its policy, unless it was discovered: nobody would hear of that, and it runs already.
func (a *Agent) survey(ctx context.Context, request *api.AttachRequest, discovered bool) (_ *surveyed, err error) {
	r := &record{
		ID: request.GetId(), Labels: labelsOf(request), PID: request.GetPid(), Cgroup: request.GetCgroup(),
		AcceptWeaker: request.GetAcceptWeakerBoundary(), DNS: request.GetDns(), Discovered: discovered,
	}
	r.carry(request.GetResume().GetBudgets())
	f := &surveyed{record: r}
	defer func() {
		if err != nil {
			closeLinks(f.links)
			err = errors.Join(err, f.close())
		}
	}()
	if f.policy, r.Follows, err = a.loadLatest(request.GetPolicy()); err != nil {
		return nil, err
	}
	f.warnings = a.advise(f.policy, r.Follows)
	if f.policy.WantsDevices() {
		if _, err := a.takeInventory(); err != nil {
			return nil, err
		}
	}
	if err := a.findProcesses(ctx, f, request); err != nil {
		return nil, err
	}
	if err := a.findLinks(f, request); err != nil {
		return nil, err
	}
	if discovered {
		return f, nil
	}
	if err := r.supports(f.policy); err != nil {
		return nil, err
	}
	for _, h := range a.holds.matching(r) {
		if h.Action == api.ChangeKind_CHANGE_KIND_ISOLATE && r.beyondIsolation() != "" {
			return nil, fmt.Errorf("a hold isolates it, but it has no link to cut: %s", r.beyondIsolation())
		}
	}
	if r.onHost() && !r.Populated && r.Launch == nil && len(f.policy.Prefixes()) > 0 {
		f.warnings = append(f.warnings, "the cgroup is empty, so symbolic links in the rules were resolved in the agent's root")
	}
	return f, nil
}

// advise points out what is allowed but may not do what the caller expects.
func (a *Agent) advise(policy *policies.Policy, follows string) []string {
	warnings := append([]string{}, policy.Warnings()...)
	if keys := keysAmong(policy, "match"); len(keys) > 0 {
		warnings = append(warnings, describeKeys(keys)+" selects discovered sandboxes, and has no effect on this one")
	}
	if problem := a.catalog.Problem(follows); problem != nil {
		warnings = append(warnings, fmt.Sprintf("this is the last good version of %s: %v", follows, problem))
	}
	return warnings
}

func (a *Agent) findProcesses(ctx context.Context, f *surveyed, request *api.AttachRequest) (err error) {
	r, launched := f.record, request.GetLaunch()
	if f.workload, err = a.workloads.Find(int(r.PID), r.Cgroup); err != nil {
		return err
	}
	r.Workload, r.Boundary = f.workload.Record(), f.workload.Boundary()
	if r.Populated, err = f.workload.Alive(); err != nil {
		return err
	}
	leader := f.workload.Leader()
	if launched != nil {
		if f.holder, err = a.workloads.Find(int(launched.GetHolderPid()), ""); err != nil {
			return err
		}
		r.Launch = &launch{Holder: f.holder.Record(), Workspace: launched.GetWorkspace(), Uncovered: launched.GetUncovered(), AsRoot: launched.GetAsRoot()}
		r.Boundary, leader = "process", f.holder.Leader()
	}
	switch {
	case vmm.KindOf(leader) != "":
		return a.findMachine(ctx, f, request, leader)
	case request.GetGuest() != "" || starts(request) || len(request.GetVmmPaths()) > 0:
		return errors.New("the request describes a VM, but no Firecracker, Cloud Hypervisor or QEMU leads those processes; give the VMM's own --pid")
	case r.Boundary == "userspace-kernel":
		r.NoLSM = "gVisor keeps the workload's system calls from this kernel"
	default:
		if err := a.enforcer.ProbeLSM(); err != nil {
			r.NoLSM = err.Error()
		}
	}
	var name unix.Utsname
	err = unix.Uname(&name)
	r.Kernel = unix.ByteSliceToString(name.Release[:])
	return err
}

func (a *Agent) findLinks(f *surveyed, request *api.AttachRequest) error {
	r, leader := f.record, f.workload.Leader()
	if _, err := ParseResolvers(request.GetDns()); err != nil {
		return invalid(err)
	}
	var located []network.Located
	var err error
	if r.VM != nil && r.Launch == nil {
		located, err = f.findTaps(request)
	} else if len(request.GetLinks()) > 0 || leader != 0 {
		located, err = network.Locate(request.GetNetns(), request.GetLinks(), leader)
	}
	switch {
	case errors.Is(err, network.ErrSharesHostNetwork):
		r.NoLink = "it shares the host's network, and no link was named"
	case err != nil:
		return err
	case len(located) == 0 && r.VM != nil:
		r.NoLink = r.bypass() // with no interface at all, its rules wait for the first
	case len(located) == 0 && leader == 0:
		r.NoLink = "its cgroup is empty, and no link was named"
	case len(located) == 0:
		r.NoLink = "its network namespace has only a loopback device"
	}
	var ns *os.File
	for _, l := range located {
		ns, f.links, f.warnings = l.Namespace, append(f.links, l.Link), append(f.warnings, l.Warnings...)
		r.Links = append(r.Links, link{Place: l.Record, Spec: l.Spec})
	}
	if ns == nil {
		return nil
	}
	if leader != 0 && r.hasTapsWithoutVM() {
		f.warnings = append(f.warnings, "no known VMM leads those processes: the rules hold for what is behind the tap, and not for their own sockets")
	}
	if r.Resolvers, err = a.chooseResolvers(ns, request.GetDns()); err != nil {
		return err
	}
	if gateway := f.links[0].Gateway4; len(r.Resolvers) == 0 && r.Launch != nil && gateway.IsValid() {
		// The kernel refuses names wherever they are sent, but only at a resolver with NXDOMAIN.
		r.Resolvers, r.NoResolver = append(r.Resolvers, gateway), true
	}
	return nil
}

// texts spells out addresses.
func texts[T fmt.Stringer](values []T) (spelled []string) {
	for _, value := range values {
		spelled = append(spelled, value.String())
	}
	return spelled
}
