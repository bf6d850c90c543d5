package network

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/internal/network/namespace"
)

const (
	peerName    = "eth0"
	carrierWait = 30 * time.Second
)

// linkLocalGateway is the source of the host's neighbour solicitations.
var linkLocalGateway = netip.MustParsePrefix("fe80::1/64")

// makeTap makes a tap that vanishes with its last descriptor.
func (l *Link) makeTap(name string) error {
	request, err := unix.NewIfreq(name)
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI | unix.IFF_VNET_HDR | unix.IFF_TUN_EXCL)
	fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return fmt.Errorf("open /dev/net/tun (is the tun module loaded?): %w", err)
	}
	if err := unix.IoctlIfreq(fd, unix.TUNSETIFF, request); err != nil {
		return errors.Join(fmt.Errorf("make tap %s: %w", name, err), unix.Close(fd))
	}
	l.tap = os.NewFile(uintptr(fd), name)

	device := &netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: name}}
	if err := netlink.LinkSetHardwareAddr(device, l.record.MAC); err != nil {
		return fmt.Errorf("set the address of %s: %w", name, err)
	}
	if err := netlink.LinkSetGroup(device, linkGroup); err != nil {
		return fmt.Errorf("set the group of %s: %w", name, err)
	}
	return nil
}

func (l *Link) makeVeth(name string) (err error) {
	if l.sandbox, err = namespace.New(); err != nil {
		return err
	}
	attrs := netlink.NewLinkAttrs()
	attrs.Name, attrs.HardwareAddr, attrs.Group = name, l.record.MAC, linkGroup
	veth := netlink.NewVeth(attrs)
	veth.PeerName, veth.PeerHardwareAddr, veth.PeerNamespace = peerName, l.addresses.MAC, netlink.NsFd(l.sandbox.Fd())
	if err := netlink.LinkAdd(veth); err != nil {
		return fmt.Errorf("make veth %s: %w", name, err)
	}
	return nil
}

func configureHostSide(device netlink.Link, a Addresses) error {
	name := device.Attrs().Name
	settings := []setting{
		{conf(ipv4, name, "forwarding"), "1"},
		{conf(ipv4, name, "accept_redirects"), "0"},
		{conf(ipv4, name, "route_localnet"), "0"},
		{conf(ipv4, name, "proxy_arp"), "0"},
		// Answer only for the gateway, so that ARP doesn't list the host's other addresses.
		{conf(ipv4, name, "arp_ignore"), "1"},
	}
	own := []netip.Prefix{netip.PrefixFrom(a.Gateway4, a.IPv4.Bits())}
	if a.IPv6.IsValid() {
		settings = append(settings,
			setting{conf(ipv6, name, "accept_ra"), "0"},
			setting{conf(ipv6, name, "accept_redirects"), "0"},
			setting{conf(ipv6, name, "addr_gen_mode"), "1"}, // none
		)
		if forwardsIPv6PerLink() {
			settings = append(settings, setting{conf(ipv6, name, "force_forwarding"), "1"})
		}
		own = append(own, netip.PrefixFrom(a.Gateway6, a.IPv6.Bits()), linkLocalGateway)
	}
	if err := apply(settings...); err != nil {
		return err
	}
	return addAddresses(device, own...)
}

func configureSandboxSide(a Addresses) error {
	if err := netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: "lo"}}); err != nil {
		return fmt.Errorf("bring up lo: %w", err)
	}
	device, err := netlink.LinkByName(peerName)
	if err != nil {
		return fmt.Errorf("find %s: %w", peerName, err)
	}
	// As on an ordinary host, ping needs no capability.
	settings := []setting{{"ipv4/ping_group_range", "0 2147483647"}}
	own, gateways := []netip.Prefix{a.IPv4}, []netip.Addr{a.Gateway4}
	if a.IPv6.IsValid() {
		settings = append(settings,
			setting{conf(ipv6, peerName, "disable_ipv6"), "0"},
			setting{conf(ipv6, peerName, "accept_dad"), "0"},
			setting{conf(ipv6, peerName, "addr_gen_mode"), "0"}, // from the MAC address
		)
		own, gateways = append(own, a.IPv6), append(gateways, a.Gateway6)
	}
	if err := apply(settings...); err != nil {
		return err
	}
	if err := netlink.LinkSetUp(device); err != nil {
		return fmt.Errorf("bring up %s: %w", peerName, err)
	}
	if err := addAddresses(device, own...); err != nil {
		return err
	}
	for _, gateway := range gateways {
		if err := netlink.RouteAdd(&netlink.Route{LinkIndex: device.Attrs().Index, Gw: gateway.AsSlice()}); err != nil {
			return fmt.Errorf("route through %s: %w", gateway, err)
		}
	}
	return awaitCarrier(device.Attrs().Index, a.IPv6.Addr())
}

// awaitCarrier waits until the kernel, which does this in the background, has
// started a link and its IPv6 address. An earlier packet would be lost, and
// cost its connection a second.
func awaitCarrier(index int, own netip.Addr) error {
	for deadline := time.Now().Add(carrierWait); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		device, err := netlink.LinkByIndex(index)
		if err != nil {
			return fmt.Errorf("find link %d: %w", index, err)
		}
		if device.Attrs().OperState != netlink.OperUp {
			continue
		}
		if !own.IsValid() {
			return nil
		}
		if routes, _ := netlink.RouteGet(own.AsSlice()); len(routes) > 0 && routes[0].Type == unix.RTN_LOCAL {
			return nil
		}
	}
	return fmt.Errorf("link %d is not running after %s", index, carrierWait)
}

func addAddresses(device netlink.Link, prefixes ...netip.Prefix) error {
	for _, p := range prefixes {
		address := &netlink.Addr{IPNet: &net.IPNet{IP: p.Addr().AsSlice(), Mask: net.CIDRMask(p.Bits(), p.Addr().BitLen())}}
		if p.Addr().Is6() {
			address.Flags = unix.IFA_F_NODAD
		}
		if err := netlink.AddrAdd(device, address); err != nil {
			return fmt.Errorf("give %s the address %s: %w", device.Attrs().Name, p, err)
		}
	}
	return nil
}
