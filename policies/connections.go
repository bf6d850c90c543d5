package policies

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/table"
)

// Connection is a new flow, with the name that led to it.
type Connection struct {
	table.Flow
	// Name is the host name that the sandbox looked up, if any. With a name the
	// flow's Peer may be unset, which stands for a public address in no rule's cidr.
	Name string
}

// ConnectionVerdict is the decision on a Connection.
type ConnectionVerdict struct {
	table.Verdict
	// Inspect is where an allowed flow must still show an allowed name: none,
	// http, tls, or for a proxy, connect. It is empty in a denial.
	Inspect string
	// Private is set if the deciding grant has private: true.
	Private bool
}

// ConnectionEvaluator judges all of egress and ingress, rule by rule. On a
// policy that Network compiles, it agrees with NetworkEvaluator.
type ConnectionEvaluator struct{ addresses NetworkEvaluator }

// ConnectionEvaluator returns the reference for names, proxies and ingress on that host.
func (p *Policy) ConnectionEvaluator(h Host) *ConnectionEvaluator {
	return &ConnectionEvaluator{NetworkEvaluator{policy: p, private: h.privateRanges(), resolvers: slices.Clone(h.Resolvers)}}
}

// Lookup returns the verdict on resolving a name. That takes a host grant on
// any port, and no host denial of all ports and protocols.
func (e *ConnectionEvaluator) Lookup(name string) table.Verdict {
	p := e.addresses.policy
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
	p := e.addresses.policy
	rules, audited := p.egress, p.Section("egress").Audited
	if c.Inbound {
		// Audit mode alone doesn't open a sandbox whose policy never mentions ingress.
		rules, audited = p.ingress, p.Section("ingress").Present && p.Section("ingress").Audited
	}
	v := e.grant(rules, c)
	v.Audited = v.Denied && audited
	if final := withDenials(v.Verdict, rules, func(r netRule) bool { return r.coversPeer(c) && r.coversService(c.Flow) }); final.Denied {
		return ConnectionVerdict{Verdict: final}
	}
	return v
}

// grant judges a connection as if there were no deny rules. Grants add up, so
// of those that fit, the one that inspects least decides.
func (e *ConnectionEvaluator) grant(rules []netRule, c Connection) ConnectionVerdict {
	v := ConnectionVerdict{Verdict: table.Verdict{Denied: true, Reason: api.Reason_REASON_NO_RULE}}
	private := e.isPrivate(c.Peer)
	if !c.Inbound {
		if hasPorts(c.Flow) && c.Port == dnsPort && !slices.Contains(e.addresses.resolvers, c.Peer) {
			v.Reason = api.Reason_REASON_NOT_RESOLVER
			return v
		}
		for _, proxy := range e.addresses.policy.proxies {
			if c.Transport == table.TCP && proxy.address == netip.AddrPortFrom(c.Peer, c.Port) {
				return ConnectionVerdict{Verdict: table.Verdict{Reason: api.Reason_REASON_RULE, Rule: proxy.index}, Inspect: "connect"}
			}
		}
	}
	if private && (!c.Inbound || len(rules) > 0) {
		v.Reason = api.Reason_REASON_PRIVATE_ADDRESS
	}
	depths := []string{"none", "http", "tls"}
	for _, r := range rules {
		if r.deny || !r.coversPeer(c) || private && !r.private && (r.host != "" || !e.addresses.opens(r, c.Peer)) {
			continue
		}
		switch inspect := r.inspection(c.Port); {
		case !r.coversService(c.Flow):
			if v.Denied {
				v.Reason = api.Reason_REASON_WRONG_PORT
			}
		case v.Denied || slices.Index(depths, inspect) < slices.Index(depths, v.Inspect):
			v = ConnectionVerdict{table.Verdict{Reason: api.Reason_REASON_RULE, Rule: r.index}, inspect, r.private}
		}
	}
	return v
}

// isPrivate reports whether only a cidr inside a private range, or private: true, opens an address.
func (e *ConnectionEvaluator) isPrivate(address netip.Addr) bool {
	return slices.ContainsFunc(e.addresses.private, func(r netip.Prefix) bool { return r.Contains(address) })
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

func (r netRule) coversPeer(c Connection) bool {
	return hostMatches(r.host, c.Name) || r.cidr.Contains(c.Peer)
}

// inspection returns what a grant inspects on a port.
func (r netRule) inspection(port uint16) string {
	usual := ""
	if r.host != "" && r.protocol == "tcp" {
		usual = map[uint16]string{80: "http", 443: "tls"}[port]
	}
	return cmp.Or(r.inspect, usual, "none")
}

// hostMatches reports whether a rule's host covers a name. As in DNS, only ASCII letters have a case.
func hostMatches(pattern, name string) bool {
	folded := []byte(strings.TrimSuffix(name, "."))
	for i, b := range folded {
		if 'A' <= b && b <= 'Z' {
			folded[i] = b + 'a' - 'A'
		}
	}
	labels := strings.Split(string(folded), ".")
	if pattern == "" || slices.Contains(labels, "") {
		return false
	}
	// reached[n] is set if the pattern so far matches the first n labels.
	reached := make([]bool, len(labels)+1)
	reached[0] = true
	for part := range strings.SplitSeq(pattern, ".") {
		next := make([]bool, len(reached))
		for n, label := range labels {
			next[n+1] = reached[n] && (part == label || part == "*") || part == "**" && (reached[n] || next[n])
		}
		reached = next
	}
	return reached[len(labels)]
}
