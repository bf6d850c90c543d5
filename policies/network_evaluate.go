package policies

import (
	"net/netip"
	"slices"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/table"
)

// NetworkEvaluator judges flows rule by rule. It is the reference for what
// Network compiles, and shares only the list of private ranges with it.
type NetworkEvaluator struct {
	policy    *Policy
	private   []netip.Prefix
	resolvers []netip.Addr
}

// NetworkEvaluator returns the reference for Network(h). It refuses the same rules.
func (p *Policy) NetworkEvaluator(h Host) (*NetworkEvaluator, error) {
	if err := p.checkNetwork(h); err != nil {
		return nil, err
	}
	return &NetworkEvaluator{policy: p, private: h.privateRanges(), resolvers: slices.Clone(h.Resolvers)}, nil
}

// Decide returns the verdict on a new flow. An enforced denial beats an audited
// one, which beats a grant; among equals, a rule beats the default and an
// earlier rule a later one.
func (e *NetworkEvaluator) Decide(f table.Flow) table.Verdict {
	if f.Inbound {
		return table.Verdict{Denied: true, Reason: api.Reason_REASON_NO_RULE}
	}
	var audited *table.Verdict
	for _, r := range e.policy.egress {
		if !r.deny || !r.cidr.Contains(f.Peer) || !r.coversService(f) {
			continue
		}
		v := table.Verdict{Denied: true, Audited: r.audited, Reason: api.Reason_REASON_RULE, Rule: r.index}
		if !r.audited {
			return v
		}
		if audited == nil {
			audited = &v
		}
	}
	v := e.grant(f)
	v.Audited = v.Denied && e.policy.Section("egress").Audited
	if audited != nil && (!v.Denied || v.Audited) {
		return *audited
	}
	return v
}

// grant judges a flow as if there were no deny rules.
func (e *NetworkEvaluator) grant(f table.Flow) table.Verdict {
	if hasPorts(f) && f.Port == dnsPort && !slices.Contains(e.resolvers, f.Peer) {
		return table.Verdict{Denied: true, Reason: api.Reason_REASON_NOT_RESOLVER}
	}
	reason := api.Reason_REASON_NO_RULE
	private := slices.ContainsFunc(e.private, func(r netip.Prefix) bool { return r.Contains(f.Peer) })
	if private {
		reason = api.Reason_REASON_PRIVATE_ADDRESS
	}
	for _, r := range e.policy.egress {
		if r.deny || !r.cidr.Contains(f.Peer) || private && !e.opens(r, f.Peer) {
			continue
		}
		if r.coversService(f) {
			return table.Verdict{Reason: api.Reason_REASON_RULE, Rule: r.index}
		}
		reason = api.Reason_REASON_WRONG_PORT
	}
	return table.Verdict{Denied: true, Reason: reason}
}

// opens reports whether a grant that covers a private address reaches it.
func (e *NetworkEvaluator) opens(r netRule, peer netip.Addr) bool {
	return r.private || slices.ContainsFunc(e.private, func(around netip.Prefix) bool {
		return around.Contains(peer) && around.Bits() <= r.cidr.Bits()
	})
}

func hasPorts(f table.Flow) bool { return f.Transport == table.TCP || f.Transport == table.UDP }

func (r netRule) coversService(f table.Flow) bool {
	names := [...]string{table.TCP: "tcp", table.UDP: "udp", table.ICMP: "icmp"}
	if r.protocol != "" && (int(f.Transport) >= len(names) || names[f.Transport] != r.protocol) {
		return false
	}
	return len(r.ports) == 0 || hasPorts(f) && slices.ContainsFunc(r.ports, func(span portRange) bool {
		return span.first <= f.Port && f.Port <= span.last
	})
}
