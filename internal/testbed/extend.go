package testbed

import (
	"errors"
	"net"
	"net/netip"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// The addresses that AddIPv6 adds, from the range that is reserved for documentation.
const (
	Gateway6 = "2001:db8::1"
	ServerA6 = "2001:db8::10"
	ServerB6 = "2001:db8::66"
)

// AmongServers calls f on a thread in the servers' namespace.
func (b *Bed) AmongServers(f func() error) error { return within(b.servers, f) }

// AddIPv6 gives the gateway and both servers an IPv6 address.
func (b *Bed) AddIPv6() error {
	return errors.Join(
		b.Do(func() error { return addIPv6(Gateway6) }),
		b.AmongServers(func() error { return addIPv6(ServerA6, ServerB6) }),
	)
}

func addIPv6(addresses ...string) error {
	link, err := netlink.LinkByName(Uplink)
	if err != nil {
		return err
	}
	// Until a link-local address has passed its duplicate check, a router can't ask for its neighbours.
	_, host, _ := strings.Cut(addresses[0], "::")
	for _, address := range append(addresses, "fe80::"+host) {
		subnet := &net.IPNet{IP: net.ParseIP(address), Mask: net.CIDRMask(64, 128)}
		if err := netlink.AddrAdd(link, &netlink.Addr{IPNet: subnet, Flags: unix.IFA_F_NODAD}); err != nil {
			return err
		}
	}
	return nil
}

// AddRange has the servers answer at every address of an IPv4 range, and reach each other.
func (b *Bed) AddRange(addresses netip.Prefix) error {
	subnet := &net.IPNet{IP: addresses.Addr().AsSlice(), Mask: net.CIDRMask(addresses.Bits(), 32)}
	err := b.AmongServers(func() error {
		loopback, err := netlink.LinkByName("lo")
		if err != nil {
			return err
		}
		return errors.Join(netlink.LinkSetUp(loopback), netlink.RouteAdd(&netlink.Route{
			Dst: subnet, LinkIndex: loopback.Attrs().Index,
			Type: unix.RTN_LOCAL, Table: unix.RT_TABLE_LOCAL, Scope: netlink.SCOPE_HOST,
		}))
	})
	if err != nil {
		return err
	}
	return b.Do(func() error { return netlink.RouteAdd(&netlink.Route{Dst: subnet, Gw: net.ParseIP(ServerA)}) })
}
