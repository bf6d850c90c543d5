package policies

import (
	"net/netip"
	"slices"

	"github.com/palisade-sandbox/palisade/internal/table"
)

// Admits reports whether some client in clients may open a flow to a port of the sandbox.
func (e *ConnectionEvaluator) Admits(clients netip.Prefix, transport table.Transport, port uint16) bool {
	flow := table.Flow{Inbound: true, Transport: transport, Port: port}
	ranges := append([]netip.Prefix{clients}, e.private...)
	for _, r := range e.policy.ingress {
		if r.coversService(flow) {
			ranges = append(ranges, r.cidr)
		}
	}
	// The verdict changes only where a range starts, or just after it ends.
	return slices.ContainsFunc(ranges, func(r netip.Prefix) bool {
		for _, flow.Peer = range []netip.Addr{r.Masked().Addr(), addressAfter(r)} {
			if !clients.Contains(flow.Peer) {
				continue
			}
			if v := e.Decide(Connection{Flow: flow}); !v.Denied || v.Audited {
				return true
			}
		}
		return false
	})
}

// addressAfter returns the first address past a range, or none if it is the last of its family.
func addressAfter(r netip.Prefix) netip.Addr {
	bytes := r.Addr().AsSlice()
	for bit := r.Bits(); bit < 8*len(bytes); bit++ {
		bytes[bit/8] |= 0x80 >> (bit % 8)
	}
	last, _ := netip.AddrFromSlice(bytes)
	return last.Next()
}
