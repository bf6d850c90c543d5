package policies

import (
	"slices"

	"github.com/palisade-sandbox/palisade/internal/table"
	"github.com/palisade-sandbox/palisade/policies/internal/diagram"
)

// The ports on which a host rule inspects unless it says otherwise.
const (
	httpPort = 80
	tlsPort  = 443
)

// claimBuilder makes the parts of diagrams that follow the address or the name.
type claimBuilder struct{ *diagram.Builder }

// claims returns what a rule says about each transport and port of a peer that it covers.
func (b claimBuilder) claims(r netRule) table.Edge {
	switch {
	case r.deny && r.audited:
		return b.service(r, table.ClaimAuditedDenial)
	case r.deny:
		return b.service(r, table.ClaimDenial)
	}
	granted := b.service(r, map[string]table.Claim{
		"": table.ClaimGranted, "none": table.ClaimGranted, "http": table.ClaimHTTP, "tls": table.ClaimTLS,
	}[r.inspect])
	if inspectsByDefault(r) {
		usual := diagram.Uniform(diagram.Empty)
		usual[table.TCP] = b.Max(b.Range(httpPort, httpPort, table.ClaimHTTP.By(r.index)), b.Range(tlsPort, tlsPort, table.ClaimTLS.By(r.index)))
		granted = b.Combine(granted, b.Branch(usual), func(leaf, inspection table.Edge) table.Edge {
			if leaf == diagram.Empty || inspection == diagram.Empty {
				return leaf
			}
			return inspection
		})
	}
	return b.Max(granted, table.ClaimPeer.By(0))
}

func inspectsByDefault(r netRule) bool {
	return r.grantsHost() && r.inspect == "" && r.protocol == "tcp" && slices.ContainsFunc(r.ports, func(span portRange) bool {
		return span.first <= httpPort && httpPort <= span.last || span.first <= tlsPort && tlsPort <= span.last
	})
}

func inspectsAnyPort(r netRule) bool {
	return r.inspect == "http" || r.inspect == "tls" || inspectsByDefault(r)
}

// service makes a claim on a rule's transports and ports.
func (b claimBuilder) service(r netRule, made table.Claim) table.Edge {
	ports := made.By(r.index)
	if len(r.ports) > 0 {
		ranges := make([]table.Edge, len(r.ports))
		for i, span := range r.ports {
			ranges[i] = b.Range(span.first, span.last, made.By(r.index))
		}
		ports = b.Max(ranges...)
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
	return b.Branch(n)
}
