package policies

import (
	"cmp"
	"slices"
	"strings"

	"github.com/palisade-sandbox/palisade/internal/table"
)

func hasPorts(f table.Flow) bool { return f.Transport == table.TCP || f.Transport == table.UDP }

func (r netRule) coversService(f table.Flow) bool {
	names := [...]string{table.TCP: "tcp", table.UDP: "udp", table.ICMP: "icmp"}
	if r.protocol != "" && (int(f.Transport) >= len(names) || names[f.Transport] != r.protocol) {
		return false
	}
	return len(r.ports) == 0 || hasPorts(f) && slices.ContainsFunc(r.ports, func(span portRange) bool {
		return span.first <= f.Port && f.Port <= span.last
	})
}

func (r netRule) grantsHost() bool { return !r.deny && r.host != "" }

func (r netRule) coversPeer(c Connection) bool {
	return hostMatches(r.host, c.Name) || r.cidr.Contains(c.Peer)
}

// inspection returns what a grant inspects on a port.
func (r netRule) inspection(port uint16) string {
	usual := ""
	if r.host != "" && r.protocol == "tcp" {
		usual = map[uint16]string{80: "http", 443: "tls"}[port]
	}
	return cmp.Or(r.inspect, usual, "none")
}

// hostMatches reports whether a rule's host covers a name. As in DNS, only ASCII letters have a case.
func hostMatches(pattern, name string) bool {
	folded := []byte(strings.TrimSuffix(name, "."))
	for i, b := range folded {
		if 'A' <= b && b <= 'Z' {
			folded[i] = b + 'a' - 'A'
		}
	}
	labels := strings.Split(string(folded), ".")
	if pattern == "" || slices.Contains(labels, "") {
		return false
	}
	// reached[n] is set if the pattern so far matches the first n labels.
	reached := make([]bool, len(labels)+1)
	reached[0] = true
	for part := range strings.SplitSeq(pattern, ".") {
		next := make([]bool, len(reached))
		for n, label := range labels {
			next[n+1] = reached[n] && (part == label || part == "*") || part == "**" && (reached[n] || next[n])
		}
		reached = next
	}
	return reached[len(labels)]
}
