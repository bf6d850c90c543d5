package nettest

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/network"
	"github.com/palisade-sandbox/palisade/internal/network/namespace"
	"github.com/palisade-sandbox/palisade/internal/resolver"
	"github.com/palisade-sandbox/palisade/internal/table"
)

func pathOf(ns *os.File) string { return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), ns.Fd()) }

// batch gives a tool its commands on standard input.
func batch(t testing.TB, ns *os.File, tool []string, commands ...string) {
	t.Helper()
	cmd := exec.Command(tool[0], tool[1:]...)
	cmd.Stdin = strings.NewReader(strings.Join(commands, "\n") + "\n")
	var said []byte
	if err := namespace.Do(ns, func() (err error) { said, err = cmd.CombinedOutput(); return err }); err != nil {
		t.Fatalf("%s %q: %v: %s", tool[0], commands, err, said)
	}
}

func ip(t testing.TB, ns *os.File, commands ...string) {
	t.Helper()
	batch(t, ns, []string{"ip", "-batch", "-"}, commands...)
}

// openTap makes a tap that is up, and is deleted when it is closed.
func openTap(t testing.TB, ns *os.File, name string) (tap *os.File) {
	in(t, ns, func() error {
		fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
		must(t, err)
		request, err := unix.NewIfreq(name)
		must(t, err)
		request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI)
		must(t, unix.IoctlIfreq(fd, unix.TUNSETIFF, request))
		tap = os.NewFile(uintptr(fd), name)
		return netlink.LinkSetUp(named(name))
	})
	closeLater(t, tap)
	return tap
}

// redirect has tc send all that arrives on one link out of another, in the way of container runtimes.
func redirect(t testing.TB, ns *os.File, from, to string) {
	in(t, ns, func() error {
		source, err := netlink.LinkByName(from)
		must(t, err)
		target, err := netlink.LinkByName(to)
		must(t, err)
		index, hook := source.Attrs().Index, netlink.MakeHandle(0xffff, 0)
		must(t, netlink.QdiscAdd(&netlink.Ingress{QdiscAttrs: netlink.QdiscAttrs{LinkIndex: index, Handle: hook, Parent: netlink.HANDLE_INGRESS}}))
		return netlink.FilterAdd(&netlink.U32{
			FilterAttrs: netlink.FilterAttrs{LinkIndex: index, Parent: hook, Protocol: unix.ETH_P_ALL},
			Actions:     []netlink.Action{netlink.NewMirredAction(target.Attrs().Index)},
		})
	})
}

// foreign is a sandbox with a tap that someone else made and wired. It has no Link.
type foreign struct {
	*sandbox
	link  table.Link
	relay *resolver.Relay
}

func (r *rig) newForeign(t *testing.T, policy string) *foreign {
	return &foreign{sandbox: &sandbox{rig: r, policy: loadPolicy(t, policy), Sandbox: r.newSandbox(t, policy)}}
}

// guard does for a tap in ns what an agent in the rig's host does.
func (f *foreign) guard(t *testing.T, ns *os.File, spec *api.LinkSpec, resolvers ...netip.Addr) {
	t.Helper()
	in(t, f.rig.host, func() error {
		found, err := network.Locate(pathOf(ns), []*api.LinkSpec{spec}, 0)
		must(t, err)
		f.link = found[0].Link
		closeLater(t, f.link.Namespace)
		for _, address := range resolvers {
			must(t, network.CheckResolverIn(ns, address))
		}
		f.link.Resolvers = resolvers
		relay, err := resolver.Start(f.link, f.Sandbox)
		must(t, err)
		t.Cleanup(func() { must(t, relay.Close()) })
		f.relay, f.link.RelayPorts, f.link.RelayDoor = relay, relay.Ports(), relay.Door()
		return relay.Unavailable()
	})
	must(t, f.GuardLink(f.link))
}

// pinned gives the addresses in force on the last link that was guarded, as "MAC IPv4 IPv6" without the unset ones.
func (f *foreign) pinned(t *testing.T) string {
	t.Helper()
	all, err := f.LinkAddresses()
	must(t, err)
	l := all[slices.IndexFunc(all, func(l table.LinkAddresses) bool { return l.Index == f.link.Index })]
	return strings.Join(strings.Fields(strings.ReplaceAll(fmt.Sprint(l.MAC, l.IPv4, l.IPv6), "invalid IP", "")), " ")
}

func (f *foreign) expectPinned(t *testing.T, want ...string) {
	t.Helper()
	if got := f.pinned(t); got != strings.Join(want, " ") {
		t.Fatalf("the addresses in force are %q, want %q", got, want)
	}
}

const guestMAC, otherMAC = "02:00:00:00:00:02", "02:00:00:00:00:09"

// boot returns a namespace that plays the guest behind a tap. Its addresses end in 2, and its routers' in 1.
func boot(t *testing.T, tap *os.File, net4, net6 string) *os.File {
	ns := newNamespace(t)
	card := openTap(t, ns, "eth0")
	ip(t, ns, "link set eth0 down", "link set eth0 address "+guestMAC, "link set eth0 up",
		"address add "+net4+"2/24 dev eth0", "address add "+net6+"2/64 dev eth0 nodad",
		"route add default via "+net4+"1", "route add default via "+net6+"1")
	// What it said under its first MAC address is dropped, as the descriptor is read only now.
	carry := func(from, to *os.File, keep func([]byte) bool) {
		for buffer := make([]byte, 2048); ; {
			n, err := from.Read(buffer)
			if err != nil {
				return
			}
			if keep(buffer) {
				_, _ = to.Write(buffer[:n]) // a wire may lose a frame
			}
		}
	}
	go carry(card, tap, func(frame []byte) bool { return net.HardwareAddr(frame[6:12]).String() == guestMAC })
	go carry(tap, card, func([]byte) bool { return true })
	return ns
}
