package network

import (
	"fmt"
	"net/netip"
	"strconv"
	"strings"
)

// Port is a port of the host that leads to one of a sandbox.
type Port struct {
	// Address is the host's. Unset, it stands for all of them, and unspecified for all of its family.
	Address     netip.Addr
	Host, Guest uint16
	UDP         bool
}

// ParsePort reads [ADDR:]HOST:GUEST[/udp], where an IPv6 address is in brackets.
func ParsePort(text string) (Port, error) {
	var p Port
	rest, protocol, named := strings.Cut(text, "/")
	p.UDP = protocol == "udp"
	at := strings.LastIndexByte(rest, ':')
	valid := at >= 0 && (!named || p.UDP || protocol == "tcp")
	if valid {
		p.Host, p.Guest = portNumber(rest[:at]), portNumber(rest[at+1:])
		if host, err := netip.ParseAddrPort(rest[:at]); err == nil {
			p.Address, p.Host = host.Addr().Unmap(), host.Port()
		}
	}
	switch a := p.Address; {
	case p.Host == 0 || p.Guest == 0:
		return Port{}, fmt.Errorf("%.80q is not [ADDR:]HOST:GUEST[/udp] with ports from 1 to 65535; write it like 8080:80, 192.0.2.1:5353:53/udp or [2001:db8::1]:8080:80", text)
	case a.Zone() != "" || a.IsMulticast() || a.Is6() && a.IsLinkLocalUnicast():
		return Port{}, fmt.Errorf("%.80q has a link-local or multicast address, from which nothing is forwarded; give another of the host's", text)
	case a.IsLoopback() && p.UDP:
		return Port{}, fmt.Errorf("%q: UDP can't be published on loopback; give another of the host's addresses", text)
	}
	return p, nil
}

// portNumber returns 0 for anything but a port.
func portNumber(text string) uint16 {
	number, err := strconv.ParseUint(text, 10, 16)
	if err != nil {
		return 0
	}
	return uint16(number)
}

// Protocol returns tcp or udp.
func (p Port) Protocol() string {
	if p.UDP {
		return "udp"
	}
	return "tcp"
}

// String returns what ParsePort reads.
func (p Port) String() string {
	host := strconv.Itoa(int(p.Host))
	if p.Address.IsValid() {
		host = netip.AddrPortFrom(p.Address, p.Host).String()
	}
	return strings.TrimSuffix(fmt.Sprintf("%s:%d/%s", host, p.Guest, p.Protocol()), "/tcp")
}

// listenNetwork keeps an unspecified address to its own family.
func (p Port) listenNetwork() string {
	switch {
	case p.Address.Is4():
		return p.Protocol() + "4"
	case p.Address.Is6():
		return p.Protocol() + "6"
	}
	return p.Protocol()
}

// Targets returns the sandbox's addresses to which the kernel translates the
// port. A port on loopback has none, as the agent forwards it.
func (p Port) Targets(sandbox Addresses) (targets []netip.Addr) {
	for _, own := range []netip.Addr{sandbox.IPv4.Addr(), sandbox.IPv6.Addr()} {
		if own.IsValid() && (!p.Address.IsValid() || p.Address.Is4() == own.Is4() && !p.Address.IsLoopback()) {
			targets = append(targets, own)
		}
	}
	return targets
}

// OnLoopback reports whether the host reaches the port through a loopback address.
func (p Port) OnLoopback() bool {
	return !p.UDP && (!p.Address.IsValid() || p.Address.IsUnspecified() || p.Address.IsLoopback())
}
