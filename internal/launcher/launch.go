package launcher

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/agent"
	"github.com/palisade-sandbox/palisade/internal/network"
	"github.com/palisade-sandbox/palisade/internal/network/namespace"
	"github.com/palisade-sandbox/palisade/policies"
	"github.com/palisade-sandbox/palisade/vmm"
)

// launch builds the sandbox and has its policy put in force. Only then does its
// link come up. The workload has not run yet.
func (s *sandbox) launch(ctx context.Context) (err error) {
	if s.netns, err = namespace.Current(); err != nil {
		return err
	}
	netns := fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), s.netns.Fd())
	prepared, err := s.agent.Prepare(ctx, &api.PrepareRequest{Policy: s.spec.Policy, Netns: netns, Dns: s.spec.Resolvers})
	if err != nil {
		return err
	}
	resolvers, err := s.makeLink(prepared)
	if err != nil {
		return err
	}
	machine, err := s.machine(resolvers, prepared.GetDevices())
	if err != nil {
		return err
	}
	if s.session, err = vmm.Launch(ctx, machine); err != nil {
		return err
	}
	request, err := s.attachRequest(machine)
	if err != nil {
		return err
	}
	request.Netns, request.Dns = netns, prepared.GetDns()
	attached, err := s.agent.Attach(ctx, request)
	if err != nil {
		return err
	}
	for _, warning := range attached.GetWarnings() {
		s.streams.warn("warning: " + warning)
	}
	s.identity = attached.GetSandbox().GetSandbox()
	if err := s.link.Up(); err != nil {
		return err
	}
	if err := s.link.Publish(s.spec.Ports); err != nil {
		return err
	}
	// This comes last, so that a run that is refused writes no events.
	s.events = s.follow(attached.GetCursor())
	return nil
}

// makeLink makes the link, which is down, and returns the resolvers to name in the sandbox.
func (s *sandbox) makeLink(prepared *api.PrepareResponse) (resolvers []netip.Addr, err error) {
	if resolvers, err = agent.ParseResolvers(prepared.GetDns()); err != nil {
		return nil, err
	}
	newLink := network.NewVeth
	if s.spec.Machine.Boundary == vmm.VM {
		newLink = network.NewTap
	}
	if s.link, err = newLink(s.footprint.entry.Path()); err != nil {
		return nil, err
	}
	if len(resolvers) == 0 {
		// The agent then has lookups that go there refused.
		resolvers = []netip.Addr{s.link.Addresses().Gateway4}
	}
	if len(s.spec.Ports) == 0 {
		return resolvers, nil
	}
	policy, err := policies.Restore(prepared.GetPolicy())
	if err != nil {
		return nil, err
	}
	host := policies.Host{Resolvers: resolvers}
	for _, text := range prepared.GetHostAddresses() {
		own, err := netip.ParsePrefix(text)
		if err != nil {
			return nil, err
		}
		host.Addresses = append(host.Addresses, own)
	}
	for _, port := range s.spec.Ports {
		if err := checkPort(policy.ConnectionEvaluator(host), port, s.link.Addresses()); err != nil {
			return nil, err
		}
	}
	return resolvers, nil
}

// machine completes the description of the boundary. Only a VM is handed devices: a process opens them itself.
func (s *sandbox) machine(resolvers []netip.Addr, devices []string) (machine vmm.Spec, err error) {
	machine = s.spec.Machine
	machine.Hostname, machine.Cgroup, machine.Resolvers = s.footprint.entry.ID(), string(s.footprint.group.Child(supportGroup)), resolvers
	if machine.Boundary == vmm.VM {
		machine.Devices = devices
		side := s.link.Addresses()
		machine.Link = &vmm.Link{Tap: s.link.Tap(), MAC: side.MAC, Addresses: []netip.Prefix{side.IPv4}, Gateways: []netip.Addr{side.Gateway4}}
		if side.IPv6.IsValid() {
			machine.Link.Addresses = append(machine.Link.Addresses, side.IPv6)
			machine.Link.Gateways = append(machine.Link.Gateways, side.Gateway6)
		}
		machine.SensorSocket, err = filepath.Abs(filepath.Join(s.footprint.entry.Path(), "sensor.sock"))
		return machine, err
	}
	machine.NetNS, machine.WorkloadCgroup = s.link.Namespace(), string(s.footprint.group.Child(workloadGroup))
	// A process sandbox's resolv.conf is mounted over the host's, and nothing is created in the host's /etc.
	if _, err := os.Stat("/etc/resolv.conf"); err != nil {
		if len(s.spec.Resolvers) > 0 {
			return machine, fmt.Errorf("name the resolvers to a process sandbox: %w; create that file, even empty", err)
		}
		machine.Resolvers = nil
	}
	return machine, nil
}

func (s *sandbox) attachRequest(machine vmm.Spec) (*api.AttachRequest, error) {
	user, _, _ := strings.Cut(s.spec.Command.User, ":")
	launch := &api.Launch{
		HolderPid: uint32(s.session.PID()), AsRoot: user == "" || user == "root" || user == "0",
		Uncovered: []string{"standard input, output and error"},
	}
	request := &api.AttachRequest{
		Id: s.footprint.entry.ID(), Policy: s.spec.Policy, Labels: s.spec.Labels, AcceptWeakerBoundary: s.spec.AcceptWeakerBoundary,
		Links: []*api.LinkSpec{s.link.Spec()}, Guest: machine.SensorSocket, Launch: launch,
	}
	if machine.Workspace != "" {
		launch.Workspace = "/workspace"
		if !machine.WorkspaceReadOnly {
			launch.Uncovered = append(launch.Uncovered, "what the host does with the workspace's files")
		}
	}
	if machine.Boundary == vmm.VM {
		request.Cgroup = path.Join(s.footprint.cgroupPath, supportGroup)
		return request, nil
	}
	request.Cgroup = path.Join(s.footprint.cgroupPath, workloadGroup)
	self, err := os.Executable()
	if err != nil {
		return nil, fmt.Errorf("find this program, to protect it: %w", err)
	}
	for _, name := range []string{self, machine.Guest, s.options.StateDir, s.out.path} {
		if name == "" {
			continue
		}
		if name, err = filepath.Abs(name); err != nil {
			return nil, err
		}
		launch.Protect = append(launch.Protect, name)
	}
	return request, nil
}
