package resolver

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/internal/network/namespace"
	"github.com/palisade-sandbox/palisade/internal/table"
)

// door leads from a link's namespace to one of the relay's own, where it listens at the resolvers' addresses.
// It is a veth with no address outside: the programs send frames into it, and a filter hands the replies to
// the link. So it works however the link is wired, and it goes when this process does.
type door struct {
	index  int
	inside *os.File
}

const innerName = "door"

func openDoor(link table.Link) (_ *door, err error) {
	// Far above the indexes that the kernel hands out, so that no later link is taken for a dead agent's door.
	d := &door{index: 1<<30 + rand.N(1<<30-1)}
	if d.inside, err = namespace.New(); err != nil {
		return nil, err
	}
	err = namespace.Do(link.Namespace, func() error { return d.buildOutside(link.Index) })
	if err == nil {
		err = namespace.Do(d.inside, func() error { return buildInside(link.Resolvers) })
	}
	if err != nil {
		return nil, errors.Join(err, d.close())
	}
	return d, nil
}

func (d *door) buildOutside(link int) error {
	veth := netlink.NewVeth(netlink.NewLinkAttrs())
	veth.Name, veth.Index = fmt.Sprintf("paldns%08x", d.index), d.index
	veth.PeerName, veth.PeerHardwareAddr, veth.PeerNamespace = innerName, net.HardwareAddr(table.RelayMAC), netlink.NsFd(d.inside.Fd())
	if err := netlink.LinkAdd(veth); err != nil {
		return fmt.Errorf("make a veth: %w", err)
	}
	if err := setIPv6(veth.Name, "disable_ipv6", "1"); err != nil {
		return err
	}
	hook := netlink.MakeHandle(0xffff, 0)
	err := netlink.QdiscAdd(&netlink.Ingress{QdiscAttrs: netlink.QdiscAttrs{LinkIndex: d.index, Handle: hook, Parent: netlink.HANDLE_INGRESS}})
	if err == nil {
		err = netlink.FilterAdd(&netlink.U32{
			FilterAttrs: netlink.FilterAttrs{LinkIndex: d.index, Parent: hook, Protocol: unix.ETH_P_ALL},
			Actions:     []netlink.Action{netlink.NewMirredAction(link)},
		})
	}
	if err != nil {
		return fmt.Errorf("add a tc filter (the kernel needs sch_ingress, cls_u32 and act_mirred): %w", err)
	}
	return netlink.LinkSetUp(veth)
}

// setIPv6 does nothing on a kernel without IPv6.
func setIPv6(link, setting, value string) error {
	err := os.WriteFile("/proc/sys/net/ipv6/conf/"+link+"/"+setting, []byte(value), 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// buildInside routes everything out of the door, and asks for no neighbour's address.
func buildInside(resolvers []netip.Addr) error {
	device, err := netlink.LinkByName(innerName)
	if err != nil {
		return err
	}
	const noLinkLocal = "1"
	if slices.ContainsFunc(resolvers, netip.Addr.Is6) {
		err = setIPv6(innerName, "disable_ipv6", "0")
	}
	err = errors.Join(err, setIPv6(innerName, "addr_gen_mode", noLinkLocal), netlink.LinkSetARPOff(device), netlink.LinkSetUp(device))
	if err != nil {
		return fmt.Errorf("bring up a veth: %w", err)
	}
	// Asking for a link has the kernel act on its carrier now, and not within a second.
	if _, err := netlink.LinkByName(innerName); err != nil {
		return err
	}
	for _, resolver := range resolvers {
		ip, bits := net.IP(resolver.AsSlice()), resolver.BitLen()
		all := &net.IPNet{IP: make(net.IP, len(ip)), Mask: net.CIDRMask(0, bits)}
		if err := errors.Join(
			netlink.AddrReplace(device, &netlink.Addr{IPNet: &net.IPNet{IP: ip, Mask: net.CIDRMask(bits, bits)}, Flags: unix.IFA_F_NODAD}),
			netlink.RouteReplace(&netlink.Route{LinkIndex: device.Attrs().Index, Dst: all}),
		); err != nil {
			return fmt.Errorf("stand in for %s: %w", resolver, err)
		}
	}
	return nil
}

// close deletes the veth itself, as a connection that lingers would keep the namespace.
func (d *door) close() error {
	err := namespace.Do(d.inside, func() error {
		return netlink.LinkDel(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: innerName}})
	})
	if errors.Is(err, unix.ENODEV) || errors.Is(err, unix.EINVAL) { // it was never made, or someone deleted it
		err = nil
	}
	return errors.Join(err, d.inside.Close())
}
