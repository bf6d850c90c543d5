package network

import (
	"crypto/rand"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"net"
	"net/netip"
	"slices"
)

// Addresses is the configuration of the sandbox's side of a link.
type Addresses struct {
	MAC net.HardwareAddr
	// IPv6 and Gateway6 are unset on a host without IPv6.
	IPv4, IPv6         netip.Prefix
	Gateway4, Gateway6 netip.Addr
}

// A slot is a link's name, an IPv4 /30 in one of the pools, and an IPv6 /64.
// The pools are private ranges, so one sandbox is a private address to another.
const (
	slots    = 1 << 14
	poolBits = 16
)

var pools = [][2]byte{{10, 173}, {172, 27}, {100, 103}}

// Pool returns the range from which the link's IPv4 addresses were taken.
func (a Addresses) Pool() netip.Prefix { return netip.PrefixFrom(a.Gateway4, poolBits).Masked() }

// allocate picks a free slot. The caller holds the namespace's lock.
func allocate() (string, Addresses, error) {
	links, err := listLinks()
	if err != nil {
		return "", Addresses{}, err
	}
	names := make(map[string]bool, len(links))
	for _, link := range links {
		names[link.Attrs().Name] = true
	}
	routes, err := listRoutes()
	if err != nil {
		return "", Addresses{}, err
	}
	// A route as wide as 10.0.0.0/8 doesn't say that any one address is in use.
	var taken []netip.Prefix
	for _, route := range routes {
		if to := destination(route); to.Bits() >= poolBits {
			taken = append(taken, to)
		}
	}
	// A random start makes it rare to meet the connection-tracking entries of a slot's last user.
	return freeSlot(mathrand.N(slots), names, taken, hasIPv6())
}

func freeSlot(start int, names map[string]bool, taken []netip.Prefix, withIPv6 bool) (string, Addresses, error) {
	for _, pool := range pools {
		for i := range slots {
			slot := (start + i) % slots
			name := fmt.Sprintf("palisade%d", slot)
			net4 := netip.PrefixFrom(netip.AddrFrom4([4]byte{pool[0], pool[1], byte(slot >> 6), byte(slot << 2)}), 30)
			net6 := netip.PrefixFrom(netip.AddrFrom16([16]byte{0xfd, 0x70, 0x61, 0x6c, 0x69, 0x73, byte(slot >> 8), byte(slot)}), 64)
			if names[name] || slices.ContainsFunc(taken, net4.Overlaps) || slices.Contains(taken, net6) {
				continue
			}
			a := Addresses{MAC: randomMAC(), Gateway4: net4.Addr().Next()}
			a.IPv4 = netip.PrefixFrom(a.Gateway4.Next(), net4.Bits())
			if withIPv6 {
				a.Gateway6 = net6.Addr().Next()
				a.IPv6 = netip.PrefixFrom(a.Gateway6.Next(), net6.Bits())
			}
			return name, a, nil
		}
	}
	return "", Addresses{}, errors.New("no free address in 10.173.0.0/16, 172.27.0.0/16 or 100.103.0.0/16: end some sandboxes, or free one of these ranges")
}

// randomMAC returns a locally administered unicast address.
func randomMAC() net.HardwareAddr {
	mac := net.HardwareAddr{0x02, 0, 0, 0, 0, 0}
	_, _ = rand.Read(mac[1:]) // documented never to fail
	return mac
}
