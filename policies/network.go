package policies

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/palisade-sandbox/palisade/internal/table"
)

// Host is what the network sections need to know about the host that a sandbox runs on.
type Host struct {
	// Addresses are the host's own. They count as private.
	Addresses []netip.Prefix
	// Resolvers are the only addresses whose port 53 is reachable.
	Resolvers []netip.Addr
}

const dnsPort = 53

// privateRanges returns the ranges that only a rule inside one of them, or one marked private, opens.
func (h Host) privateRanges() []netip.Prefix {
	ranges := slices.Concat(table.PrivateRanges(), h.Addresses)
	// A NAT64 gateway leads to the IPv4 address in the last four bytes.
	for _, r := range slices.Clone(ranges) {
		if r.Addr().Is4() {
			translated := [16]byte{1: 0x64, 2: 0xff, 3: 0x9b}
			copy(translated[12:], r.Addr().AsSlice())
			ranges = append(ranges, netip.PrefixFrom(netip.AddrFrom16(translated), 96+r.Bits()))
		}
	}
	return ranges
}

func (h Host) check() error {
	for _, own := range h.Addresses {
		if !own.IsValid() {
			return fmt.Errorf("the host's addresses include an %s", own)
		}
	}
	for _, resolver := range h.Resolvers {
		if !resolver.IsValid() || resolver.Is4In6() || resolver.Zone() != "" {
			return fmt.Errorf("resolver %q is not a plain IPv4 or IPv6 address", resolver)
		}
	}
	return nil
}
