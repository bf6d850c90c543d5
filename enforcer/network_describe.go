package enforcer

import (
	"cmp"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/palisade-sandbox/palisade/internal/bpf"
	"github.com/palisade-sandbox/palisade/internal/network/namespace"
	"github.com/palisade-sandbox/palisade/internal/table"
)

// How long an answered flow may be silent.
const (
	defaultStreamIdle   = 24 * time.Hour
	defaultDatagramIdle = 2 * time.Minute
)

// describeLink returns a link's entry in the programs' map.
func describeLink(l table.Link, sandbox uint32) (key bpf.NetworkLinkKey, entry *bpf.NetworkLinkEntry, err error) {
	switch {
	case l.Namespace == nil || l.Index <= 0:
		return key, nil, errors.New("a link needs a namespace and an index")
	case l.Unknown.MAC && l.MAC != nil || l.Unknown.IPv4 && l.IPv4.IsValid() || l.Unknown.IPv6 && l.IPv6.IsValid():
		return key, nil, errors.New("an address is both given and unknown")
	case max(len(l.Subnets), len(l.Taken)) > table.MaxRanges:
		return key, nil, fmt.Errorf("it has more than %d subnets or taken ranges", table.MaxRanges)
	case slices.ContainsFunc(slices.Concat(l.Subnets, l.Taken), func(p netip.Prefix) bool { return !p.IsValid() }):
		return key, nil, errors.New("a subnet or a taken range is not a prefix")
	case !l.Unknown.MAC && len(l.MAC) != len(bpf.NetworkLink{}.Mac):
		return key, nil, fmt.Errorf("%q is not an Ethernet address", l.MAC)
	case l.IPv4.Is6() || l.IPv6.Is4() || l.Gateway4.Is6() || l.Gateway6.Is4():
		return key, nil, errors.New("an address is of the wrong family")
	case l.StreamIdle < 0 || l.DatagramIdle < 0 || l.Grace < 0:
		return key, nil, errors.New("an idle limit or the grace period is negative")
	case len(l.Resolvers) > table.MaxResolvers:
		return key, nil, fmt.Errorf("it has %d resolvers, and the limit is %d", len(l.Resolvers), table.MaxResolvers)
	case len(l.RelayPorts) > len(l.Resolvers):
		return key, nil, errors.New("it has more relay ports than resolvers")
	case slices.ContainsFunc(l.Resolvers, func(a netip.Addr) bool { return !a.IsValid() || a.Is4In6() }):
		return key, nil, errors.New("a resolver is not a plain IPv4 or IPv6 address")
	}
	key.Index = uint32(l.Index)
	err = namespace.Do(l.Namespace, func() (err error) { key.NamespaceCookie, err = namespace.Cookie(); return err })

	var secret [4]byte
	_, _ = rand.Read(secret[:]) // documented never to fail
	value := bpf.NetworkLink{
		Sandbox:      sandbox,
		StreamIdle:   uint64(cmp.Or(l.StreamIdle, defaultStreamIdle)),
		DatagramIdle: uint64(cmp.Or(l.DatagramIdle, defaultDatagramIdle)),
		ReplyMark:    binary.NativeEndian.Uint32(secret[:]) | 1<<31, // never 0, which is every unmarked packet
		RelayDoor:    uint32(l.RelayDoor),
	}
	value.Ipv4.Words, value.Ipv6.Words, value.Gateway6.Words = words(l.IPv4), words(l.IPv6), words(l.Gateway6)
	value.Gateway4.Words, value.ResolverCount = words(l.Gateway4), uint16(len(l.Resolvers))
	for i, resolver := range l.Resolvers {
		value.Resolvers[i].Address.Words, value.Resolvers[i].Ipv6 = words(resolver), family(resolver)
	}
	copy(value.RelayPorts[:], l.RelayPorts)
	if !l.Unknown.MAC {
		setMAC(&value, [6]byte(l.MAC))
	}
	describeUnknown(&value, l)
	return key, &bpf.NetworkLinkEntry{Link: value}, err
}

// setMAC also sets the link-local address that a kernel derives from it, which is the sandbox's too.
func setMAC(l *bpf.NetworkLink, m [6]byte) {
	l.Mac = m
	l.LinkLocal.Words = words(netip.AddrFrom16([16]byte{0xfe, 0x80, 8: m[0] ^ 2, m[1], m[2], 0xff, 0xfe, m[3], m[4], m[5]}))
}

func words(a netip.Addr) (address [4]uint32) {
	bytes := a.AsSlice()
	for i := range len(bytes) / 4 {
		address[i] = binary.NativeEndian.Uint32(bytes[4*i:])
	}
	return address
}

// family is the value of the programs' ipv6 fields.
func family(a netip.Addr) uint32 {
	if a.Is6() {
		return 1
	}
	return 0
}
