package policies

import (
	"net/netip"
	"slices"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/table"
)

// Connection is a new flow, with the name that led to it.
type Connection struct {
	table.Flow
	// Name is the host name that the sandbox looked up, if any. With a name the
	// flow's Peer may be unset, which stands for a public address in no rule's cidr.
	Name string
	// Shown is set if Name is what an inspection found in the flow.
	Shown bool
}

// ConnectionVerdict is the decision on a Connection.
type ConnectionVerdict struct {
	table.Verdict
	// Inspect is where an allowed flow must still show an allowed name: none,
	// http, tls, or for a proxy, connect. It is empty in a denial, unless
	// that is an audited rule against a flow that a grant inspects.
	Inspect string
	// Private is set if the deciding grant has private: true.
	Private bool
}

// ConnectionEvaluator judges all of egress and ingress, rule by rule. It is the
// reference for what Network compiles.
type ConnectionEvaluator struct {
	policy    *Policy
	private   []netip.Prefix
	resolvers []netip.Addr
}

// ConnectionEvaluator returns the reference for Network(h).
func (p *Policy) ConnectionEvaluator(h Host) *ConnectionEvaluator {
	return &ConnectionEvaluator{policy: p, private: h.privateRanges(), resolvers: slices.Clone(h.Resolvers)}
}

// Lookup returns the verdict on resolving a name. That takes a host grant on
// any port, and no host denial of all ports and protocols.
func (e *ConnectionEvaluator) Lookup(name string) table.Verdict {
	p := e.policy
	v := table.Verdict{Denied: true, Audited: p.Section("egress").Audited, Reason: api.Reason_REASON_NO_RULE}
	if i := slices.IndexFunc(p.egress, func(r netRule) bool { return !r.deny && hostMatches(r.host, name) }); i >= 0 {
		v = table.Verdict{Reason: api.Reason_REASON_RULE, Rule: p.egress[i].index}
	}
	return withDenials(v, p.egress, func(r netRule) bool {
		return r.protocol == "" && len(r.ports) == 0 && hostMatches(r.host, name)
	})
}

// Decide returns the verdict on a connection. A denial of either its name or
// its address beats every grant, and a proxy's entry beats the other grants.
func (e *ConnectionEvaluator) Decide(c Connection) ConnectionVerdict {
	p := e.policy
	rules, audited := p.egress, p.Section("egress").Audited
	if c.Inbound {
		// Audit mode alone doesn't open a sandbox whose policy never mentions ingress.
		rules, audited = p.ingress, p.Section("ingress").Present && p.Section("ingress").Audited
	}
	v := e.grant(rules, c)
	switch {
	case !v.Denied:
	case c.Shown:
		v.Reason = api.Reason_REASON_NAME_MISMATCH
	case v.Reason == api.Reason_REASON_NO_RULE && c.Name == "" && slices.ContainsFunc(rules, netRule.grantsHost):
		v.Reason = api.Reason_REASON_NEVER_LOOKED_UP
	}
	v.Audited = v.Denied && audited
	final := withDenials(v.Verdict, rules, func(r netRule) bool { return r.coversPeer(c) && r.coversService(c.Flow) })
	switch {
	case !final.Denied:
		return v
	case final.Audited && v.Inspect != "none":
		return ConnectionVerdict{Verdict: final, Inspect: v.Inspect}
	}
	return ConnectionVerdict{Verdict: final}
}

// grant judges a connection as if there were no deny rules. Grants add up, so
// of those that fit, the one that inspects least decides.
func (e *ConnectionEvaluator) grant(rules []netRule, c Connection) ConnectionVerdict {
	v := ConnectionVerdict{Verdict: table.Verdict{Denied: true, Reason: api.Reason_REASON_NO_RULE}}
	private := e.isPrivate(c.Peer)
	if !c.Inbound {
		if hasPorts(c.Flow) && c.Port == dnsPort && !slices.Contains(e.resolvers, c.Peer) {
			v.Reason = api.Reason_REASON_NOT_RESOLVER
			return v
		}
		for _, proxy := range e.policy.proxies {
			if c.Transport == table.TCP && proxy.address == netip.AddrPortFrom(c.Peer, c.Port) {
				return ConnectionVerdict{Verdict: table.Verdict{Reason: api.Reason_REASON_RULE, Rule: proxy.index}, Inspect: "connect"}
			}
		}
	}
	if private && (!c.Inbound || len(rules) > 0) {
		v.Reason = api.Reason_REASON_PRIVATE_ADDRESS
	}
	depths := []string{"none", "http", "tls"}
	// A cidr that inspects admits only names that some host rule grants.
	stranger := c.Shown && !slices.ContainsFunc(rules, func(r netRule) bool { return !r.deny && hostMatches(r.host, c.Name) })
	for _, r := range rules {
		if r.deny || !r.coversPeer(c) || private && !r.private && (r.host != "" || !e.opens(r, c.Peer)) {
			continue
		}
		switch inspect := r.inspection(c.Port); {
		case !r.coversService(c.Flow):
			if v.Denied {
				v.Reason = api.Reason_REASON_WRONG_PORT
			}
		case stranger && inspect != "none":
		case v.Denied || slices.Index(depths, inspect) < slices.Index(depths, v.Inspect):
			v = ConnectionVerdict{table.Verdict{Reason: api.Reason_REASON_RULE, Rule: r.index}, inspect, r.private}
		}
	}
	return v
}

// isPrivate reports whether only a cidr inside a private range, or private: true, opens an address.
func (e *ConnectionEvaluator) isPrivate(address netip.Addr) bool {
	return slices.ContainsFunc(e.private, func(r netip.Prefix) bool { return r.Contains(address) })
}

// opens reports whether a grant that covers a private address reaches it.
func (e *ConnectionEvaluator) opens(r netRule, peer netip.Addr) bool {
	return r.private || slices.ContainsFunc(e.private, func(around netip.Prefix) bool {
		return around.Contains(peer) && around.Bits() <= r.cidr.Bits()
	})
}

// withDenials lets the first deny rule that fits overrule v, an enforced one before an audited one.
func withDenials(v table.Verdict, rules []netRule, fits func(netRule) bool) table.Verdict {
	for _, audited := range []bool{false, true} {
		if i := slices.IndexFunc(rules, func(r netRule) bool { return r.deny && r.audited == audited && fits(r) }); i >= 0 {
			return table.Verdict{Denied: true, Audited: audited, Reason: api.Reason_REASON_RULE, Rule: rules[i].index}
		}
		if v.Denied && !v.Audited {
			break
		}
	}
	return v
}
