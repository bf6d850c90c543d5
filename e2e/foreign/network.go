package foreign

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"testing"

	"github.com/vishvananda/netlink"

	"github.com/palisade-sandbox/palisade/e2e/harness"
	"github.com/palisade-sandbox/palisade/internal/network/namespace"
)

// tap is a link between a guest and its router.
type tap struct {
	name           string
	guest, gateway netip.Addr
}

func numberedTap(n byte) tap {
	gateway := netip.AddrFrom4([4]byte{172, 16, n, 1})
	return tap{name: fmt.Sprint("tap", n), guest: gateway.Next(), gateway: gateway}
}

func macOf(address netip.Addr) net.HardwareAddr { return append([]byte{6, 0}, address.AsSlice()...) }

// mac is the guest's.
func (t tap) mac() string { return macOf(t.guest).String() }

// create makes it in the thread's network namespace, for a VMM to open by name.
func (t tap) create() error {
	link := &netlink.Tuntap{
		LinkAttrs: netlink.LinkAttrs{Name: t.name}, Owner: jailUser, Group: jailUser,
		Mode: netlink.TUNTAP_MODE_TAP, Flags: netlink.TUNTAP_NO_PI | netlink.TUNTAP_VNET_HDR,
	}
	if err := netlink.LinkAdd(link); err != nil {
		return fmt.Errorf("make %s: %w", t.name, err)
	}
	// A restored guest remembers its router's Ethernet address.
	return errors.Join(netlink.LinkSetHardwareAddr(link, macOf(t.gateway)),
		os.WriteFile("/proc/sys/net/ipv6/conf/"+t.name+"/disable_ipv6", []byte("1"), 0),
		netlink.AddrAdd(link, &netlink.Addr{IPNet: &net.IPNet{IP: t.gateway.AsSlice(), Mask: net.CIDRMask(30, 32)}}),
		netlink.LinkSetUp(link))
}

// newTap makes a tap with a name and a subnet that no other has.
func (vm *VM) newTap(t *testing.T) tap {
	t.Helper()
	vm.rig.taps++
	made := numberedTap(vm.rig.taps)
	harness.Must(t, vm.box.Do(made.create))
	return made
}

// connect gives the VM a cgroup, and a tap with a route to the servers.
func (vm *VM) connect(t *testing.T) {
	t.Helper()
	if !vm.ownNetwork {
		vm.box = vm.rig.NewCgroup(vm.name)
		vm.tap = vm.newTap(t)
		return
	}
	vm.box, vm.tap = vm.rig.NewSandbox(vm.name), numberedTap(0)
	var own *os.File
	harness.Must(t, vm.box.Do(func() (err error) {
		own, err = namespace.Current()
		return errors.Join(err, vm.tap.create(), os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("1"), 0))
	}))
	t.Cleanup(func() { harness.Must(t, own.Close()) })
	vm.netns = fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), own.Fd())
	vm.box.Start(exec.Command("nft", "table ip nat { chain out { type nat hook postrouting priority srcnat; oifname eth0 masquerade; }; }")).Succeeds()
}
