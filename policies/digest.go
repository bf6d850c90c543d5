package policies

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"strings"
)

// digest hashes a sorted line for each thing that the policy says.
func (p *Policy) digest() (string, error) {
	rest, err := json.Marshal(p.settings)
	if err != nil {
		return "", fmt.Errorf("digest policy %s: %w", p.name, err)
	}
	lines := []string{"settings " + string(rest)}
	if p.auditsLimits {
		lines = append(lines, "limits audited")
	}
	if p.auditsSilence {
		lines = append(lines, "silence audited")
	}
	for name, s := range p.sections {
		lines = append(lines, fmt.Sprintf("section %s %t %t %t", name, s.Present, s.Allowlist, s.Audited))
	}
	for _, r := range p.paths {
		lines = append(lines, fmt.Sprintf("path %d %t %s", r.kind, r.audited, r.glob))
	}
	for _, r := range p.operations {
		lines = append(lines, fmt.Sprintf("operation %d %d %t", r.operation, r.action, r.audited))
	}
	for name, rules := range map[string][]netRule{"egress": p.egress, "ingress": p.ingress} {
		for _, r := range rules {
			var ports []string
			for _, span := range r.ports {
				ports = append(ports, fmt.Sprintf("%d-%d", span.first, span.last))
			}
			lines = append(lines, fmt.Sprintf("%s %t %t %q %s %q %s %q %t",
				name, r.deny, r.audited, r.host, r.cidr, r.protocol, sortedSet(ports), r.inspect, r.private))
		}
	}
	for _, r := range p.proxies {
		lines = append(lines, "proxy "+r.address.String())
	}
	sum := sha256.Sum256([]byte(strings.Join(sortedSet(lines), "\n")))
	return "sha256:" + hex.EncodeToString(sum[:]), nil
}

// deriveTag hashes all that an event says of the policy that decided it.
func (p *Policy) deriveTag() uint32 {
	digest := sha256.New()
	fmt.Fprintf(digest, "%q %q", p.name, p.version)
	for _, s := range p.RuleStatements() {
		fmt.Fprintf(digest, "%q %q %q", s.Where, s.Key, s.Value)
	}
	return max(binary.LittleEndian.Uint32(digest.Sum(nil)), 1)
}
