package policies

import (
	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/table"
	"github.com/palisade-sandbox/palisade/policies/internal/diagram"
	"github.com/palisade-sandbox/palisade/policies/internal/hosts"
)

// hostClaims is what some rules with the same host say about it.
type hostClaims struct {
	denials, grants, privateGrants table.Edge
	// The highest claims on looking the name up.
	lookupDenial, lookupGrant table.Edge
}

// hosts returns the automaton of the rules that have a host, and the node for each of its matches.
func (b claimBuilder) hosts(p *Policy) (*hosts.Automaton, []table.Edge, error) {
	var patterns []string
	rules := map[string][]hostClaims{}
	for _, r := range p.egress {
		if r.host == "" {
			continue
		}
		if rules[r.host] == nil {
			patterns = append(patterns, r.host)
		}
		rules[r.host] = append(rules[r.host], b.hostClaims(r))
	}
	automaton, err := hosts.Compile(patterns)
	if err != nil {
		return nil, nil, err
	}
	// A wildcard is part of many matches, so its rules are merged once.
	merged := make([]hostClaims, len(patterns))
	for i, pattern := range patterns {
		merged[i] = b.merge(rules[pattern])
	}
	nodes := make([]table.Edge, len(automaton.Matches))
	for i, match := range automaton.Matches {
		var all []hostClaims
		for _, pattern := range match {
			all = append(all, merged[pattern])
		}
		nodes[i] = b.host(all, p.Section("egress").Audited)
	}
	return automaton, nodes, nil
}

func (b claimBuilder) hostClaims(r netRule) hostClaims {
	c := b.merge(nil)
	switch claims := b.claims(r); {
	case r.deny && r.protocol == "" && len(r.ports) == 0:
		c.denials, c.lookupDenial = claims, claims
	case r.deny:
		c.denials = claims
	default:
		c.grants, c.lookupGrant = claims, table.ClaimGranted.By(r.index)
		if r.private {
			c.privateGrants = claims
		}
	}
	return c
}

func (b claimBuilder) merge(all []hostClaims) hostClaims {
	highest := func(part func(hostClaims) table.Edge) table.Edge {
		parts := make([]table.Edge, len(all))
		for i, c := range all {
			parts[i] = part(c)
		}
		return b.Max(parts...)
	}
	return hostClaims{
		denials:       highest(func(c hostClaims) table.Edge { return c.denials }),
		grants:        highest(func(c hostClaims) table.Edge { return c.grants }),
		privateGrants: highest(func(c hostClaims) table.Edge { return c.privateGrants }),
		lookupDenial:  highest(func(c hostClaims) table.Edge { return c.lookupDenial }),
		lookupGrant:   highest(func(c hostClaims) table.Edge { return c.lookupGrant }),
	}
}

// host returns the node of the names that these rules match.
func (b claimBuilder) host(rules []hostClaims, sectionAudited bool) table.Edge {
	c := b.merge(rules)
	denial, denier := c.lookupDenial.Claim()
	grant, granter := c.lookupGrant.Claim()
	lookup := table.Verdict{Denied: true, Audited: sectionAudited, Reason: api.Reason_REASON_NO_RULE}
	switch {
	case denial == table.ClaimDenial || denial == table.ClaimAuditedDenial && (grant == table.ClaimGranted || sectionAudited):
		lookup = table.Verdict{Denied: true, Audited: denial == table.ClaimAuditedDenial, Reason: api.Reason_REASON_RULE, Rule: denier}
	case grant == table.ClaimGranted:
		lookup = table.Verdict{Reason: api.Reason_REASON_RULE, Rule: granter}
	}
	n := diagram.Uniform(diagram.Empty)
	n[table.HostDenials], n[table.HostGrants], n[table.HostPrivateGrants] = c.denials, c.grants, c.privateGrants
	n[table.HostLookup] = lookup.Edge()
	return b.Branch(n)
}
