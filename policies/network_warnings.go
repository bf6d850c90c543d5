package policies

import (
	"fmt"
	"slices"

	"github.com/palisade-sandbox/palisade/internal/table"
)

// uninspectedWarnings finds wide cidr grants that open a web port without the
// inspection that host rules there rely on. Grants add up, so the cidr wins.
func (p *Policy) uninspectedWarnings() []string {
	// A grant of a few addresses names a service, not the internet.
	const wide = 16
	var warnings []string
	for _, port := range []uint16{80, 443} {
		flow := table.Flow{Transport: table.TCP, Port: port}
		if !slices.ContainsFunc(p.egress, func(r netRule) bool {
			return r.host != "" && r.coversService(flow) && (r.deny || r.inspection(port) != "none")
		}) {
			continue
		}
		for _, r := range p.egress {
			if !r.deny && r.host == "" && r.cidr.Bits() < wide && !r.cidr.Addr().IsPrivate() && r.coversService(flow) && r.inspection(port) == "none" {
				warnings = append(warnings, fmt.Sprintf(
					"%s: %s opens port %d with no inspection, so any host there can be reached by its address, whatever the host rules say; use {host: \"**\"}, or add inspect",
					p.rules[r.index], r.cidr, port))
			}
		}
	}
	return warnings
}
