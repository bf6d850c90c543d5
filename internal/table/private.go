package table

import (
	"net/netip"
	"slices"
)

// PrivateRanges returns the ranges that count as private on every host.
func PrivateRanges() []netip.Prefix {
	var ranges []netip.Prefix
	for _, text := range []string{
		"10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "fc00::/7", "fec0::/10", // private
		"169.254.0.0/16", "fe80::/10", // link-local
		"0.0.0.0/8", "127.0.0.0/8", "::/96", // this host
		"224.0.0.0/4", "240.0.0.0/4", "ff00::/8", // multicast, reserved and broadcast
		"::ffff:0:0/96", "64:ff9b:1::/48", // IPv4 in local disguise
	} {
		ranges = append(ranges, netip.MustParsePrefix(text))
	}
	return ranges
}

// IsPrivate reports whether one of PrivateRanges holds address.
func IsPrivate(address netip.Addr) bool {
	return slices.ContainsFunc(PrivateRanges(), func(r netip.Prefix) bool { return r.Contains(address) })
}
