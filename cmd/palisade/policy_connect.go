package main

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"strconv"
	"strings"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/summary"
	"github.com/palisade-sandbox/palisade/internal/table"
	"github.com/palisade-sandbox/palisade/policies"
)

var hostName = regexp.MustCompile(`^[A-Za-z0-9_-]{1,63}(\.[A-Za-z0-9_-]{1,63})*$`)

// judgeConnection answers --connect and --ingress.
func (a *answer) judgeConnection(protocol string) error {
	a.Protocol = cmp.Or(strings.ToLower(protocol), "tcp")
	transport, ok := map[string]table.Transport{"tcp": table.TCP, "udp": table.UDP, "icmp": table.ICMP}[a.Protocol]
	if !ok {
		return fmt.Errorf("--protocol must be tcp, udp or icmp, not %q", protocol)
	}
	c, err := parseConnection(a.Target, table.Flow{Inbound: a.Question == "ingress", Transport: transport})
	if err != nil {
		return fmt.Errorf("--%s %q %w", a.Question, a.Target, err)
	}
	evaluator := a.policy.ConnectionEvaluator(a.host)
	v := evaluator.Decide(c)
	d := table.Decision{Rule: v.Rule}
	if v.Denied {
		d.Action = table.Deny
	}
	if v.Audited {
		d.Marks = table.Audited
	}
	a.decide(d, v.Reason)
	a.Inspect = v.Inspect
	if v.Denied && v.Rule == 0 && v.Reason != api.Reason_REASON_NOT_RESOLVER {
		a.AllowBy = summary.ConnectionRule(c, false)
	}
	switch {
	case v.Inspect == "connect":
		a.note("this is a proxy: the flow must open with CONNECT, and its target is judged in turn")
	case c.Name == "":
	case v.Denied:
		if lookup := evaluator.Lookup(c.Name); lookup.Denied && !lookup.Audited {
			a.note("the name's lookup is denied too; only a host rule grants a name, never a cidr")
		}
	case v.Private:
		a.note("the name wasn't looked up; its address may be private, but not in a denied cidr")
	default:
		a.note("the name wasn't looked up; its address must be public, and not in a denied cidr")
	}
	return nil
}

// parseConnection completes a flow from HOST:PORT, or for ICMP from HOST. An error continues a sentence about target.
func parseConnection(target string, flow table.Flow) (policies.Connection, error) {
	c := policies.Connection{Flow: flow}
	host, port, err := net.SplitHostPort(target)
	if flow.Transport == table.ICMP {
		if err == nil {
			return c, errors.New("has a port, but icmp has none; remove it")
		}
		host = strings.TrimSuffix(strings.TrimPrefix(target, "["), "]")
	} else {
		number, notNumber := strconv.ParseUint(port, 10, 16)
		if err != nil || notNumber != nil || number == 0 {
			return c, errors.New("isn't a host and a port from 1 to 65535; write it like example.com:443, 192.0.2.7:443 or [2001:db8::7]:443")
		}
		c.Port = uint16(number)
	}
	if address, err := netip.ParseAddr(host); err == nil {
		// A socket sends to an IPv4-mapped address over IPv4, and packets carry no zone.
		c.Peer = address.WithZone("").Unmap()
		return c, nil
	}
	name := strings.TrimSuffix(host, ".")
	switch {
	case flow.Inbound || strings.Trim(name, "0123456789.") == "":
		return c, errors.New("has no valid address; write one like 192.0.2.7 or [2001:db8::7]")
	case len(name) > 253 || !hostName.MatchString(name):
		return c, errors.New("has no valid host name; give one name in ASCII (the xn-- form of any other), with no wildcard")
	}
	c.Name = strings.ToLower(name)
	return c, nil
}
