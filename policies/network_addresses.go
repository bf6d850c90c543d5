package policies

import (
	"net/netip"
	"slices"

	"github.com/palisade-sandbox/palisade/internal/table"
	"github.com/palisade-sandbox/palisade/policies/internal/diagram"
)

// addressCompiler makes the diagrams of one address family.
type addressCompiler struct {
	claimBuilder
	family  netip.Prefix // all of its addresses
	private []netip.Prefix
}

// section compiles the rules that have a cidr.
func (c addressCompiler) section(all []netRule) (denials, grants table.Edge) {
	rules := slices.DeleteFunc(slices.Clone(all), func(r netRule) bool { return !c.family.Overlaps(r.cidr) })
	// Neighbours merge cheaply, as they share most of their nodes.
	slices.SortFunc(rules, func(a, b netRule) int { return a.cidr.Compare(b.cidr) })
	var denying, public, opening []table.Edge
	for _, r := range rules {
		inside := func(wider netip.Prefix) bool { return wider.Bits() <= r.cidr.Bits() && wider.Overlaps(r.cidr) }
		switch claims := c.within(r.cidr, c.claims(r)); {
		case r.deny:
			denying = append(denying, claims)
		case r.private || slices.ContainsFunc(c.private, inside):
			opening = append(opening, claims)
		default:
			public = append(public, claims)
		}
	}
	return c.Max(denying...), c.Max(c.Max(opening...), c.except(c.Max(public...), c.private, table.ClaimPrivate.By(0)))
}

func (c addressCompiler) proxies(rules []proxyRule) table.Edge {
	var all []table.Edge
	for _, r := range rules {
		address, port := r.address.Addr(), r.address.Port()
		service := c.service(netRule{index: r.index, protocol: "tcp", ports: []portRange{{port, port}}}, table.ClaimProxy)
		all = append(all, c.within(netip.PrefixFrom(address, address.BitLen()), service))
	}
	return c.Max(all...)
}

func (c addressCompiler) closedDNS(resolvers []netip.Addr) table.Edge {
	var open []netip.Prefix
	for _, r := range resolvers {
		open = append(open, netip.PrefixFrom(r, r.BitLen()))
	}
	dns := c.service(netRule{ports: []portRange{{dnsPort, dnsPort}}}, table.ClaimNotResolver)
	return c.except(c.within(c.family, dns), open, diagram.Empty)
}

func (c addressCompiler) within(cidr netip.Prefix, inside table.Edge) table.Edge {
	if !c.family.Overlaps(cidr) {
		return diagram.Empty
	}
	return c.Prefix(cidr.Addr().AsSlice(), cidr.Bits(), inside)
}

// mask makes ClaimPrivate throughout the ranges.
func (c addressCompiler) mask(ranges []netip.Prefix) table.Edge {
	var all []table.Edge
	for _, r := range ranges {
		all = append(all, c.within(r, table.ClaimPrivate.By(0)))
	}
	return c.Max(all...)
}

// except returns d, but with the leaf instead throughout the ranges.
func (c addressCompiler) except(d table.Edge, ranges []netip.Prefix, instead table.Edge) table.Edge {
	return c.Combine(d, c.mask(ranges), func(leaf, mask table.Edge) table.Edge {
		if mask != diagram.Empty {
			return instead
		}
		return leaf
	})
}
