package nettest

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"path/filepath"
	"strings"
	"testing"

	"github.com/palisade-sandbox/palisade/policies"
)

// generator draws addresses and ports from near a few landmarks, so that rules and packets meet.
type generator struct{ *rand.Rand }

func pick[T any](g generator, from ...T) T { return from[g.IntN(len(from))] }

func (g generator) address() netip.Addr {
	bytes := addr(pick(g,
		"192.0.2.10", "192.0.2.10", "203.0.113.5", "10.1.2.3", "172.31.255.255", "169.254.169.254", "127.0.0.1", "224.0.0.1",
		"2001:db8::10", "2001:db8::10", "2001:db8:5::5", "fd00::1", "fe80::1", "64:ff9b::a01:203", "64:ff9b::c000:20a",
	)).AsSlice()
	for range g.IntN(2) {
		bytes[g.IntN(len(bytes))] ^= 1 << g.IntN(8)
	}
	a, _ := netip.AddrFromSlice(bytes)
	return a
}

func (g generator) port() int {
	return min(max(pick(g, 1, 53, 80, 443, 443, 4096, 5432, 65535)+g.IntN(3)-1, 1), 65535)
}

func (g generator) labels(from ...string) string {
	labels := make([]string, 1+g.IntN(3))
	for i := range labels {
		labels[i] = pick(g, from...)
	}
	return strings.Join(labels, ".")
}

// name has labels that are each other's ends, so that they share states of the automaton.
func (g generator) name() string {
	return g.labels("a", "a", "ba", "_a", "ab", "c") + pick(g, "", ".test", ".test", ".est")
}

func (g generator) pattern() string {
	return g.labels("a", "a", "ba", "_a", "*", "**") + pick(g, "", ".test", ".test")
}

func (g generator) cidr(widest int) netip.Prefix {
	a := g.address()
	return netip.PrefixFrom(a, max(widest, pick(g, 0, g.IntN(a.BitLen()), a.BitLen()-g.IntN(9), a.BitLen()))).Masked()
}

// rules returns up to n entries of a list, for peers that aren't used yet.
func (g generator) rules(n int, egress, deny bool, used map[string]bool) string {
	var list []string
	for range g.IntN(n + 1) {
		rule := fmt.Sprintf("cidr: %q", g.cidr(map[bool]int{true: 8}[deny]))
		if egress && g.IntN(2) == 0 {
			rule = fmt.Sprintf("host: %q", g.pattern())
		}
		if used[rule] {
			continue
		}
		used[rule] = true
		protocol := pick(g, "", "", "tcp", "udp", "icmp")
		if protocol != "" {
			rule += ", protocol: " + protocol
		}
		if first, last := g.port(), g.port(); protocol != "icmp" && (!deny || g.IntN(2) == 0) {
			ports := fmt.Sprint(first)
			if first < last {
				ports = fmt.Sprintf("%d-%d", first, last)
			}
			rule += ", ports: [" + ports + pick(g, "", "", ", 5432") + "]"
		}
		if !deny && egress && g.IntN(5) == 0 {
			rule += ", private: true"
		}
		if !deny && egress && protocol == "" && g.IntN(2) == 0 {
			rule += ", inspect: " + pick(g, "none", "http", "tls", "tls")
		}
		list = append(list, "\n    {"+rule+"}")
	}
	return "[" + strings.Join(list, ",") + "]"
}

func (g generator) section(name string) string {
	used, egress := map[string]bool{}, name == "egress"
	if !egress && g.IntN(3) == 0 {
		return ""
	}
	text := fmt.Sprintf("%s:\n  mode: %s\n  allow: %s\n  deny: %s\n",
		name, pick(g, "enforce", "enforce", "audit"), g.rules(pick(g, 2, 14, 14), egress, false, used), g.rules(4, egress, true, used))
	if egress && g.IntN(2) == 0 {
		text += fmt.Sprintf("  proxies: [%q]\n", g.proxy())
	}
	return text
}

func (g generator) proxy() netip.AddrPort {
	return netip.AddrPortFrom(addr(pick(g, "10.1.2.3", "2001:db8::10")), 4096)
}

// policy extends a parent, so that denials of both modes meet.
func (g generator) policy(t *testing.T) (*policies.Policy, string) {
	dir := t.TempDir()
	// A grant that a denial hides altogether is an error, so some drafts don't load.
	for range 1000 {
		parent := g.section("egress") + g.section("ingress")
		child := "extends: [./parent.yaml]\n" + g.section("egress") + g.section("ingress")
		writePolicy(t, filepath.Join(dir, "parent.yaml"), parent)
		writePolicy(t, filepath.Join(dir, "child.yaml"), child)
		if p, err := policies.Load(filepath.Join(dir, "child.yaml")); err == nil {
			return p, parent + "---\n" + child
		}
	}
	t.Fatal("no generated policy loads")
	return nil, ""
}
