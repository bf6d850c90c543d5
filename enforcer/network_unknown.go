package enforcer

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"

	"github.com/cilium/ebpf"

	"github.com/palisade-sandbox/palisade/internal/bpf"
	"github.com/palisade-sandbox/palisade/internal/table"
)

// describeUnknown tells the programs which addresses to pin, and within what.
func describeUnknown(value *bpf.NetworkLink, l table.Link) {
	for bit, unknown := range map[bpf.NetworkUnknown]bool{
		bpf.NetworkUnknownUNKNOWN_MAC: l.Unknown.MAC, bpf.NetworkUnknownUNKNOWN_IPV4: l.Unknown.IPv4, bpf.NetworkUnknownUNKNOWN_IPV6: l.Unknown.IPv6,
	} {
		if unknown {
			value.Unknown |= uint8(bit)
		}
	}
	if l.Switched {
		value.Switched = 1
	}
	for i, p := range l.Subnets {
		r := &value.Subnets[i]
		r.Address.Words, r.Mask.Words, r.Ipv6, r.Used = words(p.Addr()), maskOf(p), uint8(family(p.Addr())), 1
	}
	for i, p := range l.Taken {
		r := &value.Taken[i]
		r.Address.Words, r.Mask.Words, r.Ipv6, r.Used = words(p.Addr()), maskOf(p), uint8(family(p.Addr())), 1
	}
}

func maskOf(p netip.Prefix) [4]uint32 {
	mask, _ := netip.AddrFromSlice(net.CIDRMask(p.Bits(), p.Addr().BitLen()))
	return words(mask)
}

// keepFirstUse gives a link room for the addresses that are to be pinned. If the link is the sandbox's
// already, those that have been pinned stay, and are copied to l.
func (n *networkPart) keepFirstUse(key bpf.NetworkLinkKey, l *bpf.NetworkLink, again bool) error {
	if l.Unknown == 0 {
		return nil
	}
	flags := ebpf.UpdateAny
	if again {
		flags = ebpf.UpdateNoExist
	}
	if err := n.maps[bpf.NetworkMapFirstUses].Update(key, bpf.NetworkFirstUseEntry{}, flags); !errors.Is(err, ebpf.ErrKeyExist) {
		return err
	}
	return n.copyFirstUse(key, l)
}

func (n *networkPart) copyFirstUse(key bpf.NetworkLinkKey, l *bpf.NetworkLink) error {
	if l.Unknown == 0 {
		return nil
	}
	var entry bpf.NetworkFirstUseEntry
	if err := n.maps[bpf.NetworkMapFirstUses].LookupWithFlags(key, &entry, ebpf.LookupLock); err != nil {
		return err
	}
	unknown, first := bpf.NetworkUnknown(l.Unknown), entry.First
	if unknown&bpf.NetworkUnknownUNKNOWN_MAC != 0 && first.Mac != [6]byte{} {
		setMAC(l, first.Mac)
	}
	if unknown&bpf.NetworkUnknownUNKNOWN_IPV4 != 0 {
		l.Ipv4 = first.Ipv4
	}
	if unknown&bpf.NetworkUnknownUNKNOWN_IPV6 != 0 {
		l.Ipv6 = first.Ipv6
	}
	return nil
}

// LinkAddresses returns the addresses, given or pinned, that are in force on each of the sandbox's links.
func (s *Sandbox) LinkAddresses() (all []table.LinkAddresses, err error) {
	s.network.mu.Lock()
	defer s.network.mu.Unlock()
	n := s.enforcer.network.part.Load()
	if n == nil {
		return nil, nil
	}
	err = s.eachLink(n, func(l *guardedLink) error {
		var entry bpf.NetworkLinkEntry
		err := n.maps[bpf.NetworkMapLinks].Lookup(l.key, &entry)
		if err == nil {
			err = n.copyFirstUse(l.key, &entry.Link)
		}
		if err != nil {
			return fmt.Errorf("read the addresses of link %d: %w", l.key.Index, err)
		}
		found := table.LinkAddresses{
			NamespaceCookie: l.key.NamespaceCookie, Index: int(l.key.Index),
			IPv4: addressFrom(entry.Link.Ipv4.Words[:1]), IPv6: addressFrom(entry.Link.Ipv6.Words[:]),
		}
		if mac := entry.Link.Mac; mac != [6]byte{} {
			found.MAC = mac[:]
		}
		all = append(all, found)
		return nil
	})
	return all, err
}

// addressFrom undoes words. Zeros are no address.
func addressFrom(words []uint32) netip.Addr {
	var bytes []byte
	for _, word := range words {
		bytes = binary.NativeEndian.AppendUint32(bytes, word)
	}
	if address, _ := netip.AddrFromSlice(bytes); !address.IsUnspecified() {
		return address
	}
	return netip.Addr{}
}
