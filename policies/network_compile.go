package policies

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/table"
	"github.com/palisade-sandbox/palisade/policies/internal/diagram"
)

// Network compiles the egress and ingress sections for sandboxes on h.
func (p *Policy) Network(h Host) (table.Network, error) {
	if err := h.check(); err != nil {
		return nil, err
	}
	if len(p.rules) > table.MaxNetworkRule {
		return nil, fmt.Errorf("policy %s has more than %d rules", p.name, table.MaxNetworkRule)
	}
	b := claimBuilder{new(diagram.Builder)}
	root := diagram.Uniform(diagram.Empty)
	for ipv6, all := range []netip.Addr{netip.IPv4Unspecified(), netip.IPv6Unspecified()} {
		c := addressCompiler{claimBuilder: b, family: netip.PrefixFrom(all, 0), private: h.privateRanges()}
		out, in := ipv6*table.RootIPv6, ipv6*table.RootIPv6+table.RootInbound
		root[table.RootPrivate+out] = c.mask(c.private)
		root[table.RootDenials+out], root[table.RootGrants+out] = c.section(p.egress)
		root[table.RootGrants+out] = c.Max(root[table.RootGrants+out], c.proxies(p.proxies), c.closedDNS(h.Resolvers))
		if len(p.ingress) > 0 {
			root[table.RootDenials+in], root[table.RootGrants+in] = c.section(p.ingress)
		}
	}
	root[table.RootOtherHost] = b.host(nil, p.Section("egress").Audited)
	automaton, hosts, err := b.hosts(p)
	if err != nil {
		return nil, p.tooManyHosts(err)
	}
	t, err := b.Finish(root, hosts)
	if err != nil {
		return nil, fmt.Errorf("compile the network rules of %s: %w: use fewer, wider CIDRs and port ranges", p.name, err)
	}
	cells, start, err := automaton.Cells(hosts)
	if err != nil {
		return nil, p.tooManyHosts(err)
	}
	header := p.networkHeader()
	header[table.HeaderAutomaton], header[table.HeaderStart] = table.Edge(len(t)*len(header)), start
	t[table.NodeHeader] = header
	return sealed(append(t, cells...)), nil
}

func (p *Policy) tooManyHosts(cause error) error {
	return fmt.Errorf("compile the host rules of %s: %w: use fewer rules with a wildcard to the right of a plain label", p.name, cause)
}

func (p *Policy) networkHeader() table.Node {
	egress := table.Verdict{Denied: true, Audited: p.Section("egress").Audited, Reason: api.Reason_REASON_NO_RULE}
	if slices.ContainsFunc(p.egress, netRule.grantsHost) {
		egress.Reason = api.Reason_REASON_NEVER_LOOKED_UP
	}
	section := p.Section("ingress")
	ingress := table.Verdict{Denied: true, Audited: section.Present && section.Audited, Reason: api.Reason_REASON_NO_RULE}
	header := table.Node{table.NetworkVersion, table.HeaderEgress: egress.Edge(), table.HeaderIngress: ingress.Edge()}
	header[table.HeaderTag] = table.Edge(p.tag)
	if len(p.proxies) > 0 || slices.ContainsFunc(p.egress, inspectsAnyPort) {
		header[table.HeaderInspects] = 1
	}
	return header
}

// sealed writes the digest into the header.
func sealed(t table.Network) table.Network {
	digest := sha256.New()
	var encoded []byte
	for _, n := range t {
		encoded = encoded[:0]
		for _, e := range n {
			encoded = binary.LittleEndian.AppendUint32(encoded, uint32(e))
		}
		digest.Write(encoded)
	}
	sum := digest.Sum(nil)
	t[table.NodeHeader][table.HeaderDigest] = table.Edge(binary.LittleEndian.Uint32(sum))
	t[table.NodeHeader][table.HeaderDigest+1] = table.Edge(binary.LittleEndian.Uint32(sum[4:]))
	return t
}
