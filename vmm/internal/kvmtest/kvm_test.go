// Package kvmtest boots a VM under KVM, which a lab host has even where this machine doesn't.
package kvmtest

import (
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/internal/lab"
	"github.com/palisade-sandbox/palisade/internal/table"
	"github.com/palisade-sandbox/palisade/policies"
	"github.com/palisade-sandbox/palisade/vmm"
)

func TestMain(m *testing.M) {
	lab.Main(m, lab.WithKernels("6.12"), lab.OneCPU(), lab.WithDevices(), lab.WithModules("kvm_amd"), lab.WithBinaries("palisade-guest"))
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newLink returns a tap whose host side holds the gateways.
func newLink(t *testing.T) *vmm.Link {
	tap := &netlink.Tuntap{
		LinkAttrs: netlink.LinkAttrs{Name: "kvmtest"}, NonPersist: true, Queues: 1,
		Mode: netlink.TUNTAP_MODE_TAP, Flags: netlink.TUNTAP_NO_PI | netlink.TUNTAP_VNET_HDR,
	}
	check(t, netlink.LinkAdd(tap))
	t.Cleanup(func() { check(t, tap.Fds[0].Close()) })
	link := &vmm.Link{Tap: tap.Fds[0], MAC: net.HardwareAddr{2, 0, 0, 0, 0, 1}}
	for _, text := range []string{"192.0.2.1/30", "2001:db8::1/64"} {
		address, err := netlink.ParseAddr(text)
		check(t, err)
		check(t, netlink.AddrAdd(tap, address))
		gateway := netip.MustParsePrefix(text)
		link.Gateways = append(link.Gateways, gateway.Addr())
		link.Addresses = append(link.Addresses, netip.PrefixFrom(gateway.Addr().Next(), gateway.Bits()))
	}
	check(t, netlink.LinkSetUp(tap))
	return link
}

func TestKVMIsUsedWhereItWorks(t *testing.T) {
	workspace, socket := t.TempDir(), filepath.Join(t.TempDir(), "sensor.sock")
	safe, unsafe := lab.BindVFIO(t)
	limit := unix.Rlimit{Cur: 1 << 20, Max: 1 << 20} // Less than the guest's memory, which its devices pin.
	check(t, unix.Setrlimit(unix.RLIMIT_MEMLOCK, &limit))
	s, err := vmm.Launch(t.Context(), vmm.Spec{
		Boundary: vmm.VM, Guest: lab.Binary(t, "palisade-guest"), MemoryMiB: 256,
		Workspace: workspace, Link: newLink(t), Stderr: os.Stderr, SensorSocket: socket, Devices: []string{safe, unsafe},
	})
	check(t, err)
	defer func() { check(t, s.Close()) }()
	if class := s.Info().Class; class != "microvm" {
		t.Fatalf("class %s: %v", class, vmm.ProbeKVM(t.Context(), ""))
	}
	var after unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_MEMLOCK, &after); err != nil || after != limit {
		t.Errorf("the launcher's own limit became %v: %v", after, err)
	}
	policy, err := policies.Load("baseline")
	check(t, err)
	compiled, err := policy.Compile(nil)
	check(t, err)
	guest := vmm.DialGuest(table.GuestChannel{Kind: table.Serial, Path: socket}, vmm.GuestOptions{})
	defer guest.Close()
	check(t, guest.Enforce(t.Context(), compiled, table.ProcessLimit{}))
	check(t, s.Start(vmm.Command{Argv: []string{"sh", "-c", "ping -c1 192.0.2.1 && ping -c1 2001:db8::1 && echo reached > file && " + countDevices + " >> file"}}))
	exit, err := s.Wait(t.Context())
	check(t, err)
	check(t, guest.Drain(t.Context()))
	if file, _ := os.ReadFile(filepath.Join(workspace, "file")); exit.Code != 0 || string(file) != "reached\n2\n" {
		t.Errorf("exit %+v, file %q", exit, file)
	}
}
