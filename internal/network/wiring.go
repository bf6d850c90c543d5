package network

import (
	"cmp"
	"fmt"
	"net/netip"
	"os"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/internal/network/namespace"
	"github.com/palisade-sandbox/palisade/internal/table"
)

// completeTap fills in what the way a tap is wired says about its guest, and marks the rest as unknown.
func (l *Located) completeTap(q query, tap *netlink.LinkAttrs) error {
	target, err := redirectTarget(l.Namespace, tap.Index)
	if err != nil {
		return err
	}
	// The uplink is where the namespace meets the guest's network.
	uplink := cmp.Or(target, tap.MasterIndex, tap.Index)
	if target == 0 && tap.MasterIndex != 0 {
		// A VRF only chooses a routing table.
		if master, err := q.linkAt(here, uplink); err == nil && master.Type() == "vrf" {
			uplink = tap.Index
		}
	}
	own, err := q.addresses(here, uplink)
	if err != nil {
		return err
	}
	routes, err := q.routes(unix.RT_TABLE_MAIN)
	if err != nil {
		return err
	}
	subnets := subnetsOf(uplink, own, routes)

	// An address that was given rules out the other family, unless the link is set up for it.
	none := !l.IPv4.IsValid() && !l.IPv6.IsValid()
	l.Unknown = table.Unknown{
		MAC:  l.MAC == nil,
		IPv4: !l.IPv4.IsValid() && (none || slices.ContainsFunc(subnets, func(p netip.Prefix) bool { return p.Addr().Is4() })),
		IPv6: !l.IPv6.IsValid() && (none || slices.ContainsFunc(subnets, func(p netip.Prefix) bool { return p.Addr().Is6() })),
	}
	if uplink != tap.Index {
		l.offerRouters(routes, uplink)
	}
	// Behind a redirect, the guest takes over the other link's addresses.
	var lent []netip.Prefix
	if l.Redirected = target != 0; l.Redirected {
		lent = own
	} else {
		l.offerGateways(own)
	}
	if !l.Unknown.IPv4 && !l.Unknown.IPv6 {
		return nil
	}
	// A tap that shows nothing may yet be put on a bridge.
	l.Switched = uplink != tap.Index || len(subnets) == 0
	taken, err := l.takenAddresses(q, lent)
	for _, r := range routes {
		// On a routed tap, the only next hop is the guest.
		if r.via.IsValid() && r.link != tap.Index {
			taken = append(taken, netip.PrefixFrom(r.via, r.via.BitLen()))
		}
	}
	l.bound(tap.Name, subnets, taken)
	return err
}

// redirectTarget returns the link to which tc sends what arrives on a tap, or 0.
func redirectTarget(ns *os.File, index int) (target int, err error) {
	var filters []netlink.Filter
	err = namespace.Do(ns, func() (err error) {
		filters, err = dump("tc filters", func() ([]netlink.Filter, error) {
			return netlink.FilterList(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: index}}, netlink.HANDLE_MIN_INGRESS)
		})
		return err
	})
	for _, filter := range filters {
		var actions []netlink.Action
		switch f := filter.(type) {
		case *netlink.U32:
			actions = f.Actions
		case *netlink.MatchAll:
			actions = f.Actions
		case *netlink.Flower:
			actions = f.Actions
		}
		for _, action := range actions {
			if m, ok := action.(*netlink.MirredAction); ok && m.MirredAction == netlink.TCA_EGRESS_REDIR && !isShaper(ns, m.Ifindex) {
				return m.Ifindex, nil
			}
		}
	}
	return 0, err
}

// isShaper reports whether a link only delays frames, and then gives them back to the one that they came from.
func isShaper(ns *os.File, index int) bool {
	var link netlink.Link
	err := namespace.Do(ns, func() (err error) { link, err = netlink.LinkByIndex(index); return err })
	return err == nil && link.Type() == "ifb"
}

// subnetsOf returns the networks that lie directly on a link. One that is down has addresses, but no routes.
func subnetsOf(index int, own []netip.Prefix, routes []route) (subnets []netip.Prefix) {
	for _, p := range own {
		if !p.IsSingleIP() {
			subnets = append(subnets, p.Masked())
		}
	}
	for _, r := range routes {
		if to := r.to.Addr(); r.link == index && !r.via.IsValid() && (to.Is4() || to.IsGlobalUnicast()) {
			subnets = append(subnets, r.to)
		}
	}
	return union(subnets)
}

// takenAddresses returns those that the tap's namespace delivers to itself, bar the ones that are lent to the guest.
// For a switched link it adds those of the caller's namespace, which the guest's network may reach.
func (l *Located) takenAddresses(q query, lent []netip.Prefix) (taken []netip.Prefix, err error) {
	routes, err := q.routes(unix.RT_TABLE_LOCAL)
	if err != nil {
		return nil, err
	}
	if l.Switched {
		more, err := callersLocalRoutes()
		if err != nil {
			return nil, fmt.Errorf("read the host's addresses: %w", err)
		}
		routes = append(routes, more...)
	}
	for _, r := range routes {
		isLent := slices.ContainsFunc(lent, func(p netip.Prefix) bool { return r.to.IsSingleIP() && p.Addr() == r.to.Addr() })
		if to := r.to.Addr(); !isLent && (to.IsGlobalUnicast() || to.Is4() && to.IsLinkLocalUnicast()) {
			taken = append(taken, r.to)
		}
	}
	return taken, nil
}

func callersLocalRoutes() ([]route, error) {
	ns, err := namespace.Current()
	if err != nil {
		return nil, err
	}
	defer ns.Close()
	q, err := newQuery(ns)
	if err != nil {
		return nil, err
	}
	defer q.close()
	return q.routes(unix.RT_TABLE_LOCAL)
}

// bound sets the ranges within which an unknown address is pinned.
func (l *Located) bound(name string, subnets, taken []netip.Prefix) {
	l.Subnets = cover(subnets, table.MaxRanges)
	taken = union(slices.DeleteFunc(taken, func(p netip.Prefix) bool {
		sameFamily := func(s netip.Prefix) bool { return s.Addr().Is4() == p.Addr().Is4() }
		return slices.ContainsFunc(l.Subnets, sameFamily) && !slices.ContainsFunc(l.Subnets, p.Overlaps)
	}))
	if l.Taken = cover(taken, table.MaxRanges); len(taken) > table.MaxRanges {
		l.warn("link %q: the host has so many addresses that the guest can't take one near them; if it is refused as spoofed, give --address", name)
	}
}

// cover returns at most limit prefixes, 2 or more, that hold all of the given ones. It joins the closest first.
func cover(prefixes []netip.Prefix, limit int) []netip.Prefix {
	prefixes = union(prefixes)
	for spare := 1; len(prefixes) > limit; spare++ {
		widen := func(p netip.Prefix) netip.Prefix {
			return netip.PrefixFrom(p.Addr(), min(p.Bits(), max(p.Addr().BitLen()-spare, 0))).Masked()
		}
		sharing := map[netip.Prefix]int{}
		for _, p := range prefixes {
			sharing[widen(p)]++
		}
		for i, p := range prefixes {
			if sharing[widen(p)] > 1 {
				prefixes[i] = widen(p)
			}
		}
		prefixes = union(prefixes)
	}
	return prefixes
}
