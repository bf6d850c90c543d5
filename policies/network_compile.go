package policies

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/table"
	"github.com/palisade-sandbox/palisade/policies/internal/diagram"
)

// Network compiles the egress section for sandboxes on h. Nothing may open a
// flow towards a sandbox. It fails if the policy has a network rule that it
// can't express.
func (p *Policy) Network(h Host) (table.Network, error) {
	if err := p.checkNetwork(h); err != nil {
		return nil, err
	}
	if len(p.rules) > table.MaxNetworkRule {
		return nil, fmt.Errorf("policy %s has more than %d rules", p.name, table.MaxNetworkRule)
	}
	var b diagram.Builder
	root := diagram.Uniform(table.Verdict{Denied: true, Reason: api.Reason_REASON_NO_RULE}.Edge())
	for edge, all := range map[int]netip.Addr{0: netip.IPv4Unspecified(), table.RootIPv6: netip.IPv6Unspecified()} {
		c := flowCompiler{Builder: &b, family: netip.PrefixFrom(all, 0)}
		root[edge] = c.egress(p, h)
	}
	t, err := b.Finish(root)
	if err != nil {
		return nil, fmt.Errorf("compile the egress section of %s: %w: use fewer, wider CIDRs and port ranges", p.name, err)
	}
	return t, nil
}

// claim is what rules say about a flow. Grants and denials are gathered in two
// diagrams, in each of which the highest claim wins, and then the lowest rule.
type claim table.Edge

const (
	noClaim claim = iota
	claimPrivate
	claimAddress // a grant covers the address only
	claimGranted
	claimNotResolver

	claimAuditedDenial
	claimDenial
)

const claimUnit = table.MaxNetworkRule + 1

func (c claim) by(rule uint32) table.Edge {
	return table.Leaf | table.Edge(c)*claimUnit | table.Edge(table.MaxNetworkRule-rule)
}

func claimOf(leaf table.Edge) (claim, uint32) {
	return claim(leaf &^ table.Leaf / claimUnit), table.MaxNetworkRule - uint32(leaf%claimUnit)
}

// flowCompiler makes the diagrams of one address family.
type flowCompiler struct {
	*diagram.Builder
	family netip.Prefix // all of its addresses
}

func (c flowCompiler) egress(p *Policy, h Host) table.Edge {
	private := h.privateRanges()
	// Neighbours merge cheaply, as they share most of their nodes.
	rules := slices.SortedFunc(slices.Values(p.egress), func(a, b netRule) int { return a.cidr.Compare(b.cidr) })
	var denials, public, opening []table.Edge
	for _, r := range rules {
		inside := func(wider netip.Prefix) bool { return wider.Bits() <= r.cidr.Bits() && wider.Overlaps(r.cidr) }
		switch {
		case !c.family.Overlaps(r.cidr):
		case r.deny && r.audited:
			denials = append(denials, c.within(r.cidr, c.service(r, claimAuditedDenial)))
		case r.deny:
			denials = append(denials, c.within(r.cidr, c.service(r, claimDenial)))
		case r.private || slices.ContainsFunc(private, inside):
			opening = append(opening, c.grant(r))
		default:
			public = append(public, c.grant(r))
		}
	}
	grants := c.Max(
		c.Max(opening...),
		c.except(c.Max(public...), private, claimPrivate.by(0)),
		c.closedDNS(h.Resolvers),
	)
	audited := p.Section("egress").Audited
	return c.Combine(c.Max(denials...), grants, func(denial, grant table.Edge) table.Edge {
		return settleClaims(denial, grant, audited).Edge()
	})
}

func (c flowCompiler) within(cidr netip.Prefix, inside table.Edge) table.Edge {
	return c.Prefix(cidr.Addr().AsSlice(), cidr.Bits(), inside)
}

func (c flowCompiler) grant(r netRule) table.Edge {
	return c.within(r.cidr, c.Max(c.service(r, claimGranted), claimAddress.by(0)))
}

// service returns the part of a rule's diagram that follows the address.
func (c flowCompiler) service(r netRule, made claim) table.Edge {
	ports := made.by(r.index)
	if len(r.ports) > 0 {
		ranges := make([]table.Edge, len(r.ports))
		for i, span := range r.ports {
			ranges[i] = c.Range(span.first, span.last, made.by(r.index))
		}
		ports = c.Max(ranges...)
	}
	n := diagram.Uniform(diagram.Empty)
	switch {
	case r.protocol == "tcp":
		n[table.TCP] = ports
	case r.protocol == "udp":
		n[table.UDP] = ports
	case r.protocol == "icmp":
		n[table.ICMP] = ports
	case len(r.ports) > 0:
		n[table.TCP], n[table.UDP] = ports, ports
	default:
		return ports
	}
	return c.Branch(n)
}

// except returns d, but with the leaf instead throughout the ranges.
func (c flowCompiler) except(d table.Edge, ranges []netip.Prefix, instead table.Edge) table.Edge {
	var masks []table.Edge
	for _, r := range ranges {
		if c.family.Overlaps(r) {
			masks = append(masks, c.within(r, claimPrivate.by(0)))
		}
	}
	return c.Combine(d, c.Max(masks...), func(leaf, mask table.Edge) table.Edge {
		if mask != diagram.Empty {
			return instead
		}
		return leaf
	})
}

func (c flowCompiler) closedDNS(resolvers []netip.Addr) table.Edge {
	var open []netip.Prefix
	for _, r := range resolvers {
		open = append(open, netip.PrefixFrom(r, r.BitLen()))
	}
	dns := c.service(netRule{ports: []portRange{{dnsPort, dnsPort}}}, claimNotResolver)
	return c.except(c.within(c.family, dns), open, diagram.Empty)
}

func settleClaims(denialLeaf, grantLeaf table.Edge, sectionAudited bool) table.Verdict {
	denial, denier := claimOf(denialLeaf)
	grant, granter := claimOf(grantLeaf)
	switch {
	case denial == claimDenial:
		return table.Verdict{Denied: true, Reason: api.Reason_REASON_RULE, Rule: denier}
	case denial == claimAuditedDenial && (grant == claimGranted || sectionAudited):
		return table.Verdict{Denied: true, Audited: true, Reason: api.Reason_REASON_RULE, Rule: denier}
	case grant == claimGranted:
		return table.Verdict{Reason: api.Reason_REASON_RULE, Rule: granter}
	}
	reasons := [...]api.Reason{
		noClaim:          api.Reason_REASON_NO_RULE,
		claimPrivate:     api.Reason_REASON_PRIVATE_ADDRESS,
		claimAddress:     api.Reason_REASON_WRONG_PORT,
		claimNotResolver: api.Reason_REASON_NOT_RESOLVER,
	}
	return table.Verdict{Denied: true, Audited: sectionAudited, Reason: reasons[grant]}
}
