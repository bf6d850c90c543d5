package nettest

import (
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/network"
)

// In audit mode a policy blocks nothing, so whatever is dropped here is dropped under every policy.
func TestScreening(t *testing.T) {
	p := newRig(t).start(t, network.NewTap, "mode: audit\n").probe(t)
	own, stranger := p.Addresses(), net.HardwareAddr{2, 0, 0, 0, 0, 9}
	own4, own6 := own.IPv4.Addr(), own.IPv6.Addr()
	m := own.MAC
	linkLocal := netip.AddrFrom16([16]byte{0xfe, 0x80, 8: m[0] ^ 2, m[1], m[2], 0xff, 0xfe, m[3], m[4], m[5]})
	solicited, hello := addr("ff02::1:ff00:1"), datagram(1000, 7, "hello")
	udp4, udp6 := p.to(v4.good, udp, hello), p.to(v6.good, udp, hello)
	icmp6 := func(from, to netip.Addr, kind byte, rest ...[]byte) []byte {
		return p.frame(from, to, unix.IPPROTO_ICMPV6, append([]byte{kind, 0, 0, 0, 0, 0, 0, 0}, slices.Concat(rest...)...))
	}
	solicit := func(from, to netip.Addr, mac net.HardwareAddr) []byte {
		return icmp6(from, to, 135, own.Gateway6.AsSlice(), []byte{1, 1}, mac)
	}
	advertise := func(target netip.Addr, mac net.HardwareAddr) []byte {
		return icmp6(own6, addr("fe80::1"), 136, target.AsSlice(), []byte{2, 1}, mac)
	}
	dhcp := func(from, to netip.Addr, operation byte, mac net.HardwareAddr) []byte {
		message := slices.Concat([]byte{operation, 1, 6, 0}, make([]byte, 24), mac, make([]byte, 206))
		return p.frame(from, to, udp, datagram(68, 67, string(message)))
	}
	nobody, everybody := netip.IPv4Unspecified(), addr("255.255.255.255")
	extension := func(next uint8) []byte { return []byte{next, 0, 1, 4, 0, 0, 0, 0} }
	firstFragment := func(next uint8) []byte { return []byte{next, 0, 0, 1, 0, 0, 0, 5} }

	const quiet, spoofed, bad = api.Reason_REASON_UNSPECIFIED, api.Reason_REASON_SPOOFED, api.Reason_REASON_BAD_PACKET
	for name, c := range map[string]struct {
		frame  []byte
		action uint32
		reason api.Reason
	}{
		"own ARP":                    {p.arp(own.MAC, own4), passed, quiet},
		"own solicitation":           {solicit(own6, solicited, own.MAC), passed, quiet},
		"link-local solicitation":    {solicit(linkLocal, own.Gateway6, own.MAC), passed, quiet},
		"own advertisement":          {advertise(own6, own.MAC), passed, quiet},
		"DHCP discovery":             {dhcp(nobody, everybody, 1, own.MAC), passed, quiet},
		"DHCP renewal":               {dhcp(own4, own.Gateway4, 1, own.MAC), passed, quiet},
		"DHCP for another MAC":       {dhcp(nobody, everybody, 1, stranger), dropped, spoofed},
		"DHCP off the link":          {dhcp(nobody, v4.good, 1, own.MAC), dropped, spoofed},
		"DHCP offer":                 {dhcp(own4, everybody, 2, own.MAC), dropped, bad},
		"plain IPv4":                 {udp4, passed, api.Reason_REASON_NO_RULE},
		"plain IPv6":                 {udp6, passed, api.Reason_REASON_NO_RULE},
		"ARP probe":                  {p.arp(own.MAC, netip.IPv4Unspecified()), dropped, quiet},
		"duplicate address probe":    {icmp6(netip.IPv6Unspecified(), solicited, 135, own6.AsSlice(), []byte{14, 1, 1, 2, 3, 4, 5, 6}), dropped, quiet},
		"router solicitation":        {icmp6(linkLocal, addr("ff02::2"), 133), dropped, quiet},
		"listener report":            {p.frame(netip.IPv6Unspecified(), addr("ff02::16"), 0, append(extension(58), 143, 0, 0, 0, 0, 0, 0, 0)), dropped, quiet},
		"IGMP":                       {patched(p.to(addr("224.0.0.22"), 2, make([]byte, 12)), ethernetLen, 0x46), dropped, quiet},
		"fragment without a first":   {patched(udp4, ethernetLen+6, 0, 1), dropped, quiet},
		"error about no flow":        {p.to(v4.good, 1, append([]byte{3, 3, 0, 0, 0, 0, 0, 0}, p.frame(v4.good, own4, udp, datagram(5, 6, ""))[ethernetLen:]...)), dropped, quiet},
		"another MAC":                {patched(udp4, 6, stranger...), dropped, spoofed},
		"another IPv4 source":        {p.frame(own4.Next(), v4.good, udp, hello), dropped, spoofed},
		"no IPv4 source":             {p.frame(netip.IPv4Unspecified(), v4.good, udp, hello), dropped, spoofed},
		"another IPv6 source":        {p.frame(own6.Next(), v6.good, udp, hello), dropped, spoofed},
		"ARP as the gateway":         {p.arp(own.MAC, own.Gateway4), dropped, spoofed},
		"ARP for another MAC":        {p.arp(stranger, own4), dropped, spoofed},
		"solicitation as another":    {solicit(addr("fe80::9"), solicited, own.MAC), dropped, spoofed},
		"solicitation, another MAC":  {solicit(own6, solicited, stranger), dropped, spoofed},
		"advertising the gateway":    {advertise(own.Gateway6, own.MAC), dropped, spoofed},
		"advertising another MAC":    {advertise(own6, stranger), dropped, spoofed},
		"solicitation off the link":  {solicit(own6, v6.good, own.MAC), dropped, bad},
		"solicitation with cargo":    {icmp6(own6, solicited, 135, own.Gateway6.AsSlice(), make([]byte, 32)), dropped, bad},
		"router advertisement":       {icmp6(linkLocal, addr("ff02::1"), 134, make([]byte, 8)), dropped, bad},
		"IPv6 redirect":              {icmp6(own6, own.Gateway6, 137, make([]byte, 32)), dropped, bad},
		"IPv4 redirect":              {p.to(own.Gateway4, 1, []byte{5, 0, 0, 0, 0, 0, 0, 0}), dropped, bad},
		"another ethertype":          {p.ethernet(0x88b5, hello), dropped, bad},
		"VLAN":                       {p.ethernet(unix.ETH_P_8021Q, []byte{0, 5}, udp4[12:]), dropped, bad},
		"IPv4 options":               {patched(udp4, ethernetLen, 0x46), dropped, bad},
		"IPv6 under the IPv4 type":   {patched(udp6, 12, 8, 0), dropped, bad},
		"IPv4 longer than its frame": {udp4[:len(udp4)-1], dropped, bad},
		"IPv6 longer than its frame": {udp6[:len(udp6)-1], dropped, bad},
		"ports beyond the packet":    {patched(udp4, ethernetLen+2, 0, 22), dropped, bad},
		"short TCP header":           {p.to(v4.good, tcp, patched(syn(1000, 80), 12, 4<<4)), dropped, bad},
		"hop-by-hop options":         {p.to(v6.good, 0, append(extension(udp), hello...)), dropped, bad},
		"routing header":             {p.to(v6.good, 43, append(extension(udp), hello...)), dropped, bad},
		"options after a fragment":   {p.to(v6.good, 44, slices.Concat(firstFragment(60), extension(udp), hello)), dropped, bad},
		"IPv4 TCP fragment":          {patched(p.to(v4.good, tcp, syn(1000, 80)), ethernetLen+6, 0x20), dropped, bad},
		"IPv6 TCP fragment":          {p.to(v6.good, 44, append(firstFragment(tcp), syn(1000, 80)...)), dropped, bad},
		"DNS fragment":               {patched(p.to(v4.good, udp, datagram(1000, 53, "12345678")), ethernetLen+6, 0x20), dropped, bad},
	} {
		t.Run(name, func(t *testing.T) {
			if action := p.run(t, c.frame); action != c.action {
				t.Errorf("the program returned %d, want %d", action, c.action)
			}
			var reason api.Reason
			for _, e := range p.take(t) {
				reason = e.GetVerdict().GetReason()
				if audited := e.GetVerdict().GetAudited(); audited != (c.action == passed) {
					t.Errorf("audited is %t", audited)
				}
			}
			if reason != c.reason {
				t.Errorf("reported %s, want %s", reason, c.reason)
			}
		})
	}
}

func TestUnknownLinkDrops(t *testing.T) {
	p := newRig(t).start(t, network.NewTap, usualPolicy).probe(t)
	frame, index := p.to(v4.good, udp, datagram(1000, 7, "hello")), p.Identity().Index
	if action := p.run(t, frame); action != passed {
		t.Fatalf("on its own link the program returned %d", action)
	}
	twin := newWorld(t)
	if other := twin.link(t, network.NewTap).Identity().Index; other != index {
		t.Fatalf("the link in the second namespace has index %d, not %d", other, index)
	}
	in(t, twin.host, func() error {
		action, err := p.program.Run(runOptions(frame, index))
		if action != dropped {
			t.Errorf("on the same index in another namespace the program returned %d", action)
		}
		return err
	})
}

// Whatever is done to an allowed frame, if it passes it must still read as one that the policy allows.
func TestMutatedFramesStayInsideThePolicy(t *testing.T) {
	p := newRig(t).start(t, network.NewTap, usualPolicy).probe(t)
	seeds := [][]byte{
		p.to(v4.good, tcp, syn(1000, 80)), p.to(v4.good, udp, datagram(1000, 7, "hello")),
		p.to(v6.good, tcp, syn(1000, 80)), p.to(v6.good, udp, datagram(1000, 7, "hello")),
	}
	random, outcomes := rand.New(rand.NewPCG(3, 4)), map[uint32]int{}
	rounds := sized(1000, 200)
	for range rounds {
		frame := slices.Clone(seeds[random.IntN(len(seeds))])
		for range 1 + random.IntN(2) {
			frame[random.IntN(len(frame))] ^= 1 << random.IntN(8)
		}
		action := p.run(t, frame)
		if outcomes[action]++; action == passed && !p.allowedByUsualPolicy(frame) {
			t.Fatalf("passed %x", frame)
		}
	}
	if min(outcomes[passed], outcomes[dropped], outcomes[answered]) < rounds/20 {
		t.Errorf("the frames are too much alike: %v", outcomes)
	}
	p.take(t)
}

func (g guest) allowedByUsualPolicy(frame []byte) bool {
	ip := frame[ethernetLen:]
	var addresses, want, transport []byte
	var protocol uint8
	switch kind := be.Uint16(frame[12:]); {
	case kind == unix.ETH_P_IP && ip[0] == 0x45:
		addresses, protocol, transport = ip[12:20], ip[9], ip[20:]
		want = append(g.address(v4).AsSlice(), v4.good.AsSlice()...)
	case kind == unix.ETH_P_IPV6:
		addresses, protocol, transport = ip[8:40], ip[6], ip[40:]
		want = append(g.address(v6).AsSlice(), v6.good.AsSlice()...)
	default:
		return false
	}
	port := be.Uint16(transport[2:])
	return slices.Equal(frame[6:12], g.Addresses().MAC) && slices.Equal(addresses, want) &&
		(protocol == tcp && port == 80 || protocol == udp && port == 7 || protocol == unix.IPPROTO_ICMP || protocol == unix.IPPROTO_ICMPV6)
}
