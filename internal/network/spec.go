package network

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/network/namespace"
	"github.com/palisade-sandbox/palisade/internal/table"
)

// CheckSpec says what is wrong with the addresses in a spec, if anything is.
func CheckSpec(spec *api.LinkSpec) error {
	_, err := parseSpec(spec)
	return err
}

// parseSpec returns the addresses that a spec gives.
func parseSpec(spec *api.LinkSpec) (link table.Link, err error) {
	if text := spec.GetMac(); text != "" {
		link.MAC, err = net.ParseMAC(text)
		if err != nil || len(link.MAC) != 6 || link.MAC[0]&1 != 0 || slices.Max(link.MAC) == 0 {
			return table.Link{}, fmt.Errorf("%.60q is not one machine's Ethernet address, such as 02:00:00:00:00:01", text)
		}
	}
	if link.IPv4, link.IPv6, err = parsePair("address", spec.GetAddresses()); err != nil {
		return table.Link{}, err
	}
	if link.Gateway4, link.Gateway6, err = parsePair("gateway", spec.GetGateways()); err != nil {
		return table.Link{}, err
	}
	if link.IPv4.IsValid() && link.IPv4 == link.Gateway4 || link.IPv6.IsValid() && link.IPv6 == link.Gateway6 {
		return table.Link{}, errors.New("the sandbox's address can't also be its gateway")
	}
	return link, nil
}

// parsePair ignores a prefix length, as ip prints addresses with one.
func parsePair(what string, texts []string) (v4, v6 netip.Addr, err error) {
	for _, text := range texts {
		address, err := netip.ParseAddr(text)
		if prefix, notOne := netip.ParsePrefix(text); notOne == nil {
			address, err = prefix.Addr(), nil
		}
		address = address.Unmap()
		if err != nil || address.Zone() != "" || !address.IsGlobalUnicast() && !address.IsLinkLocalUnicast() {
			return v4, v6, fmt.Errorf("%s %.60q is not one machine's IP address, such as 192.0.2.2", what, text)
		}
		slot := &v6
		if address.Is4() {
			slot = &v4
		}
		if slot.IsValid() {
			return v4, v6, fmt.Errorf("%s and %s are of one family; give at most one IPv4 and one IPv6 %s", *slot, address, what)
		}
		*slot = address
	}
	return v4, v6, nil
}

func specOf(name string, link table.Link) *api.LinkSpec {
	texts := func(addresses ...netip.Addr) (valid []string) {
		for _, address := range addresses {
			if address.IsValid() {
				valid = append(valid, address.String())
			}
		}
		return valid
	}
	return &api.LinkSpec{
		Name: strings.ToValidUTF8(name, "?"), Mac: link.MAC.String(),
		Addresses: texts(link.IPv4, link.IPv6), Gateways: texts(link.Gateway4, link.Gateway6),
	}
}

// takeFromPeer fills in the sandbox's addresses from the other end of a veth.
func (l *Located) takeFromPeer(q query, device *netlink.LinkAttrs) error {
	if l.MAC == nil {
		peer, err := q.linkAt(device.NetNsID, device.ParentIndex)
		if err != nil {
			return fmt.Errorf("find its other end: %w", err)
		}
		l.MAC = peer.Attrs().HardwareAddr
	}
	if l.IPv4.IsValid() || l.IPv6.IsValid() {
		return nil
	}
	addresses, err := q.addresses(device.NetNsID, device.ParentIndex)
	if err != nil {
		return err
	}
	if len(addresses) == 0 {
		return errors.New("its other end has no IP address; configure that first, or give --link with --address")
	}
	for _, prefix := range addresses {
		address, slot := prefix.Addr(), &l.IPv6
		if address.Is4() {
			slot = &l.IPv4
		}
		if *slot = cmp.Or(*slot, address); *slot != address && len(l.Warnings) < maxLinks {
			l.warn("link %q: the sandbox may send from %s, but not from its other address %s", device.Name, *slot, address)
		}
	}
	return nil
}

func (l *Located) lacksGateway() bool {
	return l.IPv4.IsValid() && !l.Gateway4.IsValid() || l.IPv6.IsValid() && !l.Gateway6.IsValid()
}

// offerGateway takes the first gateway of each family in which the sandbox has an address, or may take one.
func (l *Located) offerGateway(address netip.Addr) {
	switch {
	case address == l.IPv4 || address == l.IPv6:
	case address.Is4() && (l.IPv4.IsValid() || l.Unknown.IPv4):
		l.Gateway4 = cmp.Or(l.Gateway4, address)
	case address.Is6() && (l.IPv6.IsValid() || l.Unknown.IPv6) && address.IsGlobalUnicast():
		l.Gateway6 = cmp.Or(l.Gateway6, address)
	}
}

// offerGateways offers the host's addresses on a link, first those in the sandbox's network.
func (l *Located) offerGateways(own []netip.Prefix) {
	for _, sameNetwork := range []bool{true, false} {
		for _, prefix := range own {
			if (prefix.Contains(l.IPv4) || prefix.Contains(l.IPv6)) == sameNetwork {
				l.offerGateway(prefix.Addr())
			}
		}
	}
}

// findGateways fills in those that are missing. peerNS is where a veth's other end lies, if that is known.
func (l *Located) findGateways(q query, device *netlink.LinkAttrs, peerNS *os.File) error {
	if l.lacksGateway() && peerNS != nil {
		if err := l.takeRouters(peerNS, device.ParentIndex); err != nil {
			return err
		}
	}
	if !l.lacksGateway() {
		return nil
	}
	own, err := q.addresses(here, device.Index)
	if err != nil {
		return err
	}
	l.offerGateways(own)
	// The search for the peer's namespace is slow, so it is kept for links that show nothing, such as a bridge's ports.
	if peerNS != nil || device.NetNsID == here || l.Gateway4.IsValid() || l.Gateway6.IsValid() {
		return nil
	}
	peerNS, err = namespace.Search(0, nil, func(ns *os.File) bool { return q.knowsAs(ns, device.NetNsID) })
	if peerNS == nil {
		return err
	}
	defer peerNS.Close()
	return l.takeRouters(peerNS, device.ParentIndex)
}

// takeRouters offers the routers of a link in ns.
func (l *Located) takeRouters(ns *os.File, index int) error {
	q, err := newQuery(ns)
	if err != nil {
		return err
	}
	defer q.close()
	routes, err := q.routes(unix.RT_TABLE_MAIN)
	l.offerRouters(routes, index)
	return err
}

// offerRouters offers the next hops of the routes through a link, those of the widest routes first.
func (l *Located) offerRouters(routes []route, index int) {
	slices.SortStableFunc(routes, func(a, b route) int { return cmp.Compare(a.to.Bits(), b.to.Bits()) })
	for _, r := range routes {
		if r.link == index {
			l.offerGateway(r.via)
		}
	}
}
