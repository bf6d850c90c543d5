package policies

import (
	"fmt"
	"slices"
	"strings"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/strictyaml"
	"github.com/palisade-sandbox/palisade/policies/internal/document"
)

// The limits of a policy's grants.
const (
	maxGrants     = 1024
	maxGrantPorts = 1024
)

// keptGrant is a grant of a destination, as it was given.
type keptGrant struct {
	ID       string   `json:"id"`
	Host     string   `json:"host,omitempty"`
	CIDR     string   `json:"cidr,omitempty"`
	Ports    []string `json:"ports,omitempty"`
	Protocol string   `json:"protocol,omitempty"`
	Private  bool     `json:"private,omitempty"`
}

// WithGrants returns p with an egress.allow rule added for each grant of a host
// or cidr, and warnings about those rules. Rules gives one as "grant:ID", and
// its warnings start so. The other rules keep their indexes, the name and
// version stay, and the tag changes. Grants of a limit are passed over.
func (p *Policy) WithGrants(grants []*api.Grant) (*Policy, []string, error) {
	var kept []keptGrant
	for _, g := range grants {
		switch {
		case g.GetLimit() == "":
			kept = append(kept, keptGrant{g.GetId(), g.GetHost(), g.GetCidr(), slices.Clone(g.GetPorts()), g.GetProtocol(), g.GetPrivate()})
		case g.GetHost() != "" || g.GetCidr() != "" || len(g.GetPorts()) > 0 || g.GetProtocol() != "" || g.GetPrivate():
			return nil, nil, fmt.Errorf("the grant has both the limit %.120q and a destination; make a grant for each", g.GetLimit())
		}
	}
	return p.withGrants(kept)
}

func (p *Policy) withGrants(grants []keptGrant) (*Policy, []string, error) {
	if len(grants) == 0 {
		return p, nil, nil
	}
	if len(p.grants)+len(grants) > maxGrants {
		return nil, nil, fmt.Errorf("a policy can have at most %d grants; revoke some", maxGrants)
	}
	wider := *p
	wider.rules, wider.egress, wider.grants = slices.Clip(p.rules), slices.Clip(p.egress), slices.Concat(p.grants, grants)
	var warnings []string
	for _, g := range grants {
		r, err := g.rule(uint32(len(wider.rules)))
		if err != nil {
			return nil, nil, err
		}
		wider.rules, wider.egress = append(wider.rules, "grant:"+g.ID), append(wider.egress, r)
		warnings = append(warnings, wider.grantWarnings(r)...)
	}
	old := p.uninspectedWarnings()
	warnings = append(warnings, slices.DeleteFunc(wider.uninspectedWarnings(), func(w string) bool { return slices.Contains(old, w) })...)
	wider.tag = wider.deriveTag()
	return &wider, warnings, nil
}

// rule checks a grant as an entry of egress.allow is checked.
func (g keptGrant) rule(index uint32) (netRule, error) {
	if len(g.Ports) > maxGrantPorts {
		return netRule{}, fmt.Errorf("the grant has more than the limit of %d ports; use ranges such as 8000-8100", maxGrantPorts)
	}
	var entry document.EgressGrant
	var problem error
	parse := func(key, text string, into strictyaml.Scalar) {
		if err := into.Parse(text); err != nil && problem == nil {
			problem = fmt.Errorf("the grant's %s %.120q %w", key, text, err)
		}
	}
	if g.Host != "" {
		parse("host", g.Host, &entry.Host)
	}
	if g.CIDR != "" {
		parse("cidr", g.CIDR, &entry.CIDR)
	}
	if g.Protocol != "" {
		parse("protocol", g.Protocol, &entry.Protocol)
	}
	for _, text := range g.Ports {
		entry.Ports = append(entry.Ports, document.Ports{})
		parse("port", text, &entry.Ports[len(entry.Ports)-1])
	}
	if problem != nil {
		return netRule{}, problem
	}
	if err := entry.Check(); err != nil {
		return netRule{}, fmt.Errorf("the grant %w", err)
	}
	return netRule{host: string(entry.Host), private: g.Private}.with(index, entry.Peer), nil
}

// grantWarnings says what keeps a grant from opening all that it names.
func (p *Policy) grantWarnings(grant netRule) []string {
	var warnings []string
	for _, r := range p.egress {
		if len(warnings) < maxWarnings && r.deny && !r.audited && r.sharesService(grant) && (r.cidr.Overlaps(grant.cidr) || hostsOverlap(r.host, grant.host)) {
			warnings = append(warnings, fmt.Sprintf("%s: the deny rule %s at %s still covers some or all of it, as a grant never lifts a denial",
				p.rules[grant.index], r.statement("egress", "").Value, p.rules[r.index]))
		}
	}
	if slices.Contains(grant.ports, portRange{dnsPort, dnsPort}) {
		warnings = append(warnings, p.rules[grant.index]+": port 53 is open only on the sandbox's resolvers")
	}
	return warnings
}

// sharesService reports whether a denial covers any of a grant's transports and ports.
func (r netRule) sharesService(grant netRule) bool {
	if r.protocol != "" && r.protocol != grant.protocol {
		return false
	}
	return len(r.ports) == 0 || slices.ContainsFunc(r.ports, func(a portRange) bool {
		return slices.ContainsFunc(grant.ports, func(b portRange) bool { return a.first <= b.last && b.first <= a.last })
	})
}

// hostsOverlap reports whether some name matches both patterns.
func hostsOverlap(first, second string) bool {
	if first == "" || second == "" {
		return false
	}
	a, b := strings.Split(first, "."), strings.Split(second, ".")
	// row[j] is set if a name matches both the labels of a so far and the first j of b.
	row := make([]bool, len(b)+1)
	row[0] = true
	for _, x := range a {
		next := make([]bool, len(row))
		for j, y := range b {
			alike := x == y || x[0] == '*' || y[0] == '*'
			next[j+1] = alike && (row[j] || x == "**" && next[j] || y == "**" && row[j+1])
		}
		row = next
	}
	return row[len(b)]
}
