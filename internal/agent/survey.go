package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"

	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/network"
	"github.com/palisade-sandbox/palisade/internal/network/namespace"
	"github.com/palisade-sandbox/palisade/internal/table"
	"github.com/palisade-sandbox/palisade/internal/workload"
	"github.com/palisade-sandbox/palisade/policies"
)

const maxLinks = 16

var validID = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._:-]{0,127}$`)

// checkAttach refuses a request that is wrong on any host.
func checkAttach(request *api.AttachRequest) error {
	switch guest := request.GetGuest(); {
	case !validID.MatchString(request.GetId()):
		return fmt.Errorf("the ID %.140q must be 1 to 128 letters, digits, dots, dashes, colons and underscores, and start with a letter or digit", request.GetId())
	case (request.GetPid() == 0) == (request.GetCgroup() == ""):
		return errors.New("give either a PID or a cgroup")
	case len(request.GetLinks()) > maxLinks:
		return fmt.Errorf("%d links were given, and the limit is %d", len(request.GetLinks()), maxLinks)
	case guest != "" && !filepath.IsAbs(guest):
		return fmt.Errorf("the guest's socket %.200q must be an absolute path", guest)
	case request.GetWait().AsDuration() < 0:
		return errors.New("the time to wait must not be negative")
	}
	return checkLabels(request.GetLabels())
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
	return &api.PrepareResponse{Policy: policy.Save(), Dns: texts(resolvers), HostAddresses: texts(own)}, nil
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
	links            []table.Link
	warnings         []string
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

func (a *Agent) survey(request *api.AttachRequest) (_ *surveyed, err error) {
	r := &record{
		ID: request.GetId(), Labels: request.GetLabels(), PID: request.GetPid(), Cgroup: request.GetCgroup(),
		Guest: request.GetGuest(), AcceptWeaker: request.GetAcceptWeakerBoundary(),
	}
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
	if err := a.findProcesses(f, request.GetLaunch()); err != nil {
		return nil, err
	}
	if err := a.findLinks(f, request); err != nil {
		return nil, err
	}
	if err := r.supports(f.policy); err != nil {
		return nil, err
	}
	for _, h := range a.holds.matching(r) {
		if h.Action == api.ChangeKind_CHANGE_KIND_ISOLATE && r.NoLink != "" {
			return nil, fmt.Errorf("a hold isolates it, but it has no link to cut: %s", r.NoLink)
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

func (a *Agent) findProcesses(f *surveyed, launched *api.Launch) (err error) {
	r := f.record
	if f.workload, err = a.workloads.Find(int(r.PID), r.Cgroup); err != nil {
		return err
	}
	r.Workload, r.Boundary = f.workload.Record(), f.workload.Boundary()
	if r.Populated, err = f.workload.Alive(); err != nil {
		return err
	}
	if launched != nil {
		if f.holder, err = a.workloads.Find(int(launched.GetHolderPid()), ""); err != nil {
			return err
		}
		r.Launch = &launch{Holder: f.holder.Record(), Workspace: launched.GetWorkspace(), Uncovered: launched.GetUncovered(), AsRoot: launched.GetAsRoot()}
		if r.Boundary = "process"; r.Guest != "" {
			r.Boundary = f.holder.Boundary()
		}
	}
	switch isVM := r.isVM(); {
	case r.Guest != "" && !isVM:
		return errors.New("a guest's socket was given, but no VMM leads those processes")
	case r.Guest != "":
		return nil // the guest will say what its kernel is
	case isVM:
		r.NoLSM = "it is a VM, and no guest sensor was given"
		return nil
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
	if len(request.GetLinks()) > 0 || leader != 0 {
		located, err = network.Locate(request.GetNetns(), request.GetLinks(), leader)
	}
	switch {
	case errors.Is(err, network.ErrSharesHostNetwork):
		r.NoLink = "it shares the host's network, and no link was named"
	case err != nil:
		return err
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
