package daemon

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path"
	"slices"

	"github.com/vishvananda/netlink"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/e2e/harness"
	"github.com/palisade-sandbox/palisade/internal/cgroup"
	"github.com/palisade-sandbox/palisade/internal/network/namespace"
)

// Sandbox is what an orchestrator makes before it attaches: an empty cgroup,
// and a network namespace with a veth to the agent's.
type Sandbox struct {
	ID    string
	Group cgroup.Group
	// Cgroup is the group's path within the hierarchy.
	Cgroup string
	// Link is the name of the veth's end in the agent's namespace. The other is eth0.
	Link             string
	Address, Gateway netip.Addr

	host      *Host
	namespace *os.File
}

// NewSandbox makes a sandbox that no agent knows of yet.
func (h *Host) NewSandbox(id string) *Sandbox {
	h.t.Helper()
	s := &Sandbox{ID: id, host: h}
	h.t.Cleanup(func() { _ = s.namespace.Close() }) // Destroy may have
	s.place()
	harness.Must(h.t, s.create())
	return s
}

// place chooses names and addresses that no sandbox has had.
func (s *Sandbox) place() {
	n := s.host.sandboxes.Add(1)
	s.Link = fmt.Sprint("box", n)
	s.Group, s.Cgroup = s.host.group.Child(s.Link), path.Join(s.host.groupPath, s.Link)
	s.Gateway = netip.AddrFrom4([4]byte{10, 64, byte(n >> 6), byte(n<<2) + 1})
	s.Address = s.Gateway.Next()
}

func (s *Sandbox) create() (err error) {
	if s.namespace, err = namespace.New(); err != nil {
		return err
	}
	err = s.host.Net.Do(func() error {
		wire := netlink.NewVeth(netlink.NewLinkAttrs())
		wire.Name, wire.PeerName, wire.PeerNamespace = s.Link, "eth0", netlink.NsFd(s.namespace.Fd())
		wire.HardwareAddr, wire.PeerHardwareAddr = macOf(s.Gateway), macOf(s.Address)
		return errors.Join(netlink.LinkAdd(wire), raise(s.Link, s.Gateway, s.Address))
	})
	if err != nil {
		return fmt.Errorf("make the link %s: %w", s.Link, err)
	}
	return errors.Join(s.Group.Create(), s.Do(func() error {
		return errors.Join(raise("eth0", s.Address, s.Gateway), netlink.RouteAdd(&netlink.Route{Gw: s.Gateway.AsSlice()}))
	}))
}

func macOf(address netip.Addr) net.HardwareAddr { return append([]byte{2, 0}, address.AsSlice()...) }

func raise(name string, address, peer netip.Addr) error {
	link, err := netlink.LinkByName(name)
	if err != nil {
		return err
	}
	// Without IPv6 a link sends nothing by itself.
	return errors.Join(os.WriteFile("/proc/sys/net/ipv6/conf/"+name+"/disable_ipv6", []byte("1"), 0),
		netlink.AddrAdd(link, &netlink.Addr{IPNet: &net.IPNet{IP: address.AsSlice(), Mask: net.CIDRMask(30, 32)}}),
		netlink.LinkSetUp(link),
		// All namespaces share one limit on learnt neighbours, which 500 sandboxes would reach.
		netlink.NeighSet(&netlink.Neigh{LinkIndex: link.Attrs().Index, State: netlink.NUD_PERMANENT, IP: peer.AsSlice(), HardwareAddr: macOf(peer)}))
}

// Destroy kills its processes, and removes its cgroup. The kernel then removes its link, in its own time.
func (s *Sandbox) Destroy() {
	s.host.t.Helper()
	harness.Must(s.host.t, errors.Join(s.Group.Kill(), s.Group.Remove(), s.namespace.Close()))
}

// Renew destroys it, and makes another that has nothing in common with it but the ID.
func (s *Sandbox) Renew() {
	s.host.t.Helper()
	s.Destroy()
	s.place()
	harness.Must(s.host.t, s.create())
}

// Recreate destroys it, and makes another with the same cgroup path, link name and addresses.
func (s *Sandbox) Recreate() {
	s.host.t.Helper()
	harness.Must(s.host.t, s.host.Net.Do(func() error {
		return netlink.LinkDel(&netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: s.Link}})
	}))
	s.Destroy()
	harness.Must(s.host.t, s.create())
}

// Do calls f in its network namespace. Sockets that f opens go through its link, though the caller is no member.
func (s *Sandbox) Do(f func() error) error { return namespace.Do(s.namespace, f) }

// Start starts cmd in its cgroup and network namespace.
func (s *Sandbox) Start(cmd *exec.Cmd) *Process {
	s.host.t.Helper()
	p, err := s.host.start(cmd, s.Group, s.Do)
	harness.Must(s.host.t, err)
	return p
}

// Idle starts a process in it that does nothing.
func (s *Sandbox) Idle() *Process {
	s.host.t.Helper()
	return s.Start(exec.Command("sleep", "infinity"))
}

// Attach runs the attach verb for its cgroup and link, with any further flags.
func (s *Sandbox) Attach(policy string, flags ...string) *Process {
	s.host.t.Helper()
	return s.host.Palisade(slices.Concat([]string{"attach", "--id", s.ID, "--policy", policy, "--cgroup", s.Cgroup, "--link", s.Link}, flags)...)
}

// Request is the same attach for Host.Client, with a policy's name.
func (s *Sandbox) Request(policy string) *api.AttachRequest {
	return &api.AttachRequest{Id: s.ID, Policy: &api.PolicySource{Name: policy}, Cgroup: s.Cgroup, Links: []*api.LinkSpec{{Name: s.Link}}}
}
