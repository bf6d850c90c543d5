package document

import (
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
	"unicode"
)

// Host is a pattern over host names, in lower case and with no final dot.
type Host string

var hostLabel = regexp.MustCompile(`^([a-z0-9_-]{1,63}|\*\*?)$`)

// Parse implements strictyaml.Scalar.
func (h *Host) Parse(text string) error {
	name := strings.TrimSuffix(strings.ToLower(text), ".")
	address, _, _ := strings.Cut(name, "/")
	_, notAddress := netip.ParseAddr(address)
	labels := strings.Split(name, ".")
	switch {
	case notAddress == nil:
		return errors.New("is an address; put it under cidr")
	case strings.ContainsAny(name, ":/"):
		return errors.New("has a scheme, port or path; keep only the name, and put the port under ports")
	case strings.ContainsFunc(text, func(r rune) bool { return r > unicode.MaxASCII }):
		return errors.New("isn't ASCII; write the name's xn-- form, as DNS carries it")
	case strings.HasPrefix(name, "."):
		return fmt.Errorf("starts with a dot; write %q for every name below it", "**"+name)
	case len(name) > 253:
		return errors.New("is longer than the longest host name, 253 bytes; shorten it with **")
	case strings.Trim(name, "0123456789.*") == "" && strings.ContainsAny(name, "0123456789"):
		return errors.New("looks like an address; put a range such as 10.0.0.0/8 under cidr")
	}
	for _, label := range labels {
		switch {
		case hostLabel.MatchString(label):
		case strings.Contains(label, "*"):
			return errors.New("has a wildcard inside a label; * and ** stand for whole labels, as in *.example.com")
		default:
			return errors.New("isn't a host name; each label has 1 to 63 letters, digits, dashes and underscores")
		}
	}
	*h = Host(name)
	return nil
}

// CIDR is a range of addresses.
type CIDR struct{ netip.Prefix }

// Parse implements strictyaml.Scalar.
func (c *CIDR) Parse(text string) error {
	prefix, err := netip.ParsePrefix(text)
	if address, notAddress := netip.ParseAddr(text); notAddress == nil && address.Zone() == "" {
		prefix, err = netip.PrefixFrom(address, address.BitLen()), nil
	}
	switch {
	case err != nil:
		return errors.New("isn't a range of addresses; write it like 192.0.2.0/24 or 2001:db8::/32")
	case prefix.Addr().Is4In6():
		return fmt.Errorf("never matches, as packets don't carry IPv4-mapped addresses; write it with %s", prefix.Addr().Unmap())
	case prefix != prefix.Masked():
		return fmt.Errorf("has host bits set; write %s for the range, or %s for the one address",
			prefix.Masked(), netip.PrefixFrom(prefix.Addr(), prefix.Addr().BitLen()))
	}
	c.Prefix = prefix
	return nil
}

// Ports is a range of ports that includes both its ends.
type Ports struct{ First, Last uint16 }

// Parse implements strictyaml.Scalar.
func (p *Ports) Parse(text string) error {
	low, high, isRange := strings.Cut(text, "-")
	if !isRange {
		high = low
	}
	first, errFirst := strconv.ParseUint(strings.TrimSpace(low), 10, 16)
	last, errLast := strconv.ParseUint(strings.TrimSpace(high), 10, 16)
	switch {
	case errFirst != nil || errLast != nil || first == 0 || last == 0:
		return errors.New("isn't a port; write a number from 1 to 65535, or a range such as 8000-8100")
	case first > last:
		return fmt.Errorf("runs backwards; write %d-%d", last, first)
	}
	*p = Ports{uint16(first), uint16(last)}
	return nil
}

// Proxy is the address and port of an HTTP proxy.
type Proxy struct{ netip.AddrPort }

// Parse implements strictyaml.Scalar.
func (p *Proxy) Parse(text string) error {
	parsed, err := netip.ParseAddrPort(text)
	if a := parsed.Addr(); err != nil || parsed.Port() == 0 || a.Zone() != "" || a.Is4In6() || a.IsUnspecified() {
		return errors.New(`isn't an address and port; write it like "10.0.0.5:3128" or "[2001:db8::5]:3128"`)
	}
	p.AddrPort = parsed
	return nil
}
