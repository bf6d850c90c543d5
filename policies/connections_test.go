package policies

import (
	"math/rand/v2"
	"net/netip"
	"regexp"
	"strings"
	"testing"

	"github.com/palisade-sandbox/palisade/internal/table"
)

func TestConnections(t *testing.T) {
	inTree(t, map[string]string{"p.yaml": `egress:
  allow:
    - {host: "**.example.com", ports: [53, 80, 443, 8443]}
    - {host: "*.Example.ORG.", ports: [443], protocol: udp}
    - {host: mirror.example, ports: [8443], inspect: tls, private: true}
    - {host: raw.example.com, ports: [443], inspect: none}
    - {cidr: 192.0.2.0/24, ports: [443]}
  deny:
    - {host: paste.example.com}
    - {host: api.example.com, ports: [80]}
    - {cidr: 198.51.100.0/24}
  proxies: ["10.0.0.5:3128", "198.51.100.1:3128"]
ingress:
  allow:
    - {cidr: 10.8.0.0/16, ports: [3000]}
    - {cidr: 0.0.0.0/0, ports: [53]}
  deny: [{cidr: 10.8.1.0/24}]
`,
		"audit.yaml": "mode: audit\nextends: [p]\negress: {deny: [{host: www.example.com}]}",
		"cidr.yaml":  "egress: {allow: [{cidr: 192.0.2.0/24, ports: [8443], inspect: tls}, {host: a.test, ports: [443]}]}",
		"child.yaml": "mode: enforce\nextends: [audit]",
	})
	tcp := func(name, address string, port uint16) Connection {
		peer, _ := netip.ParseAddr(address)
		return Connection{Flow: table.Flow{Peer: peer, Port: port}, Name: name}
	}
	udp := func(c Connection) Connection { c.Transport = table.UDP; return c }
	in := func(c Connection) Connection { c.Inbound = true; return c }
	shown := func(c Connection) Connection { c.Shown = true; return c }
	for _, c := range []struct {
		policy string
		ask    Connection
		want   string
	}{
		{"p", tcp("_a.B.EXAMPLE.com.", "", 443), "p.yaml:4 tls"},
		{"p", tcp("a.example.com", "", 80), "p.yaml:4 http"},
		{"p", tcp("a.example.com", "", 8443), "p.yaml:4 none"},
		{"p", tcp("raw.example.com", "", 443), "p.yaml:7 none"},
		{"p", tcp("example.com", "", 443), "denied NO_RULE default"},
		{"p", tcp("a.notexample.com", "", 443), "denied NO_RULE default"},
		{"p", tcp("a.example.com", "", 22), "denied WRONG_PORT default"},
		{"p", tcp("a.example.com", "", 53), "denied NOT_RESOLVER default"},
		{"p", udp(tcp("a.example.com", "", 443)), "denied WRONG_PORT default"},
		{"p", udp(tcp("a.example.org", "", 443)), "p.yaml:5 none"},
		{"p", udp(tcp("a.b.example.org", "", 443)), "denied NO_RULE default"},
		{"p", tcp("paste.example.com", "192.0.2.1", 443), "denied RULE p.yaml:10"},
		{"p", tcp("api.example.com", "", 80), "denied RULE p.yaml:11"},
		{"p", tcp("api.example.com", "", 443), "p.yaml:4 tls"},
		{"p", tcp("a.example.com", "198.51.100.7", 443), "denied RULE p.yaml:12"},
		{"p", tcp("a.example.com", "10.1.1.1", 443), "denied PRIVATE_ADDRESS default"},
		{"p", tcp("mirror.example", "10.1.1.1", 8443), "p.yaml:6 tls"},
		{"p", tcp("", "192.0.2.1", 443), "p.yaml:8 none"},
		{"p", tcp("", "10.0.0.5", 3128), "p.yaml:13 connect"},
		{"p", udp(tcp("", "10.0.0.5", 3128)), "denied PRIVATE_ADDRESS default"},
		{"p", tcp("", "198.51.100.1", 3128), "denied RULE p.yaml:12"},
		{"p", in(tcp("", "10.8.0.1", 3000)), "p.yaml:16 none"},
		{"p", in(tcp("", "10.8.0.1", 3001)), "denied WRONG_PORT default"},
		{"p", in(tcp("", "10.8.1.1", 3000)), "denied RULE p.yaml:18"},
		{"p", in(tcp("", "192.0.2.1", 53)), "p.yaml:17 none"},
		{"p", in(tcp("", "10.9.0.1", 53)), "denied PRIVATE_ADDRESS default"},
		{"audit", in(tcp("", "192.0.2.1", 1)), "denied audited WRONG_PORT default"},
		{"audit", tcp("paste.example.com", "", 443), "denied RULE p.yaml:10"},
		{"child", tcp("www.example.com", "", 443), "denied audited RULE audit.yaml:4 tls"},
		{"p", tcp("", "203.0.113.1", 443), "denied NEVER_LOOKED_UP default"},
		{"p", shown(tcp("other.test", "203.0.113.1", 443)), "denied NAME_MISMATCH default"},
		{"p", shown(tcp("paste.example.com", "203.0.113.1", 443)), "denied RULE p.yaml:10"},
		{"cidr", tcp("", "192.0.2.1", 8443), "cidr.yaml:2 tls"},
		{"cidr", shown(tcp("a.test", "192.0.2.1", 8443)), "cidr.yaml:2 tls"},
		{"cidr", shown(tcp("b.test", "192.0.2.1", 8443)), "denied NAME_MISMATCH default"},
		{"child", tcp("www.example.com", "", 22), "denied WRONG_PORT default"},
	} {
		p := loadValid(t, c.policy+".yaml")
		v := p.ConnectionEvaluator(Host{}).Decide(c.ask)
		got := p.rules[v.Rule] + " " + v.Inspect
		if v.Denied {
			got = "denied " + map[bool]string{true: "audited "}[v.Audited] + strings.TrimPrefix(v.Reason.String(), "REASON_") + " " + strings.TrimSpace(got)
		}
		if got != c.want {
			t.Errorf("%s, %+v: got %q, want %q", c.policy, c.ask, got, c.want)
		}
	}
	e := loadValid(t, "p.yaml").ConnectionEvaluator(Host{})
	for name, denied := range map[string]bool{"API.example.com.": false, "a.example.org": false, "paste.example.com": true, "other.test": true, "": true} {
		if v := e.Lookup(name); v.Denied != denied {
			t.Errorf("looking up %q gives %+v", name, v)
		}
	}
}

func TestHostPatternsEqualRegularExpressions(t *testing.T) {
	r := rand.New(rand.NewPCG(7, 8))
	labels := func(choices ...string) string {
		parts := make([]string, 1+r.IntN(4))
		for i := range parts {
			parts[i] = choices[r.IntN(len(choices))]
		}
		return strings.Join(parts, ".")
	}
	expand := strings.NewReplacer(".", `\.`, "**", `[^.]+(\.[^.]+)*`, "*", `[^.]+`, "k", "[kK]")
	for range 5000 {
		// The Kelvin sign is a k to Unicode's case folding, but not to DNS.
		pattern, name := labels("k", "_", "*", "**"), labels("k", "K", "_", "kk", "\u212a", "")
		if got := hostMatches(pattern, name); got != regexp.MustCompile("^"+expand.Replace(pattern)+`\.?$`).MatchString(name) {
			t.Fatalf("%q against %q gives %t", pattern, name, got)
		}
	}
}
