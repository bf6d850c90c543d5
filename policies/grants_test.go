package policies

import (
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/table"
)

func granted(t testing.TB, p *Policy, grants ...*api.Grant) *Policy {
	t.Helper()
	wider, _, err := p.WithGrants(grants)
	if err != nil {
		t.Fatal(err)
	}
	return wider
}

func TestGrantsCompileAsRulesDo(t *testing.T) {
	const text = "egress:\n  deny: [{host: paste.a.test}]\n  allow:\n    - {host: old.test, ports: [443]}\n"
	p := fromText(t, text)
	before := p.Explain()
	wider := granted(t, p,
		&api.Grant{Id: "g1", Host: "**.A.test.", Ports: []string{"443", "8000-8100"}, Private: true},
		&api.Grant{Id: "g2", Limit: "denials=9"},
		&api.Grant{Id: "g3", Cidr: "192.0.2.7", Protocol: "ICMP"})
	other := granted(t, p, &api.Grant{Id: "g1", Host: "b.test", Ports: []string{"1"}}, &api.Grant{Id: "g3", Host: "c.test", Ports: []string{"1"}})
	if !slices.Equal(wider.Rules(), append(p.Rules(), "grant:g1", "grant:g3")) || wider.Name() != p.Name() || wider.Version() != p.Version() {
		t.Errorf("the policy became %s %s with %q", wider.Name(), wider.Version(), wider.Rules())
	}
	if wider.Tag() == p.Tag() || wider.Tag() == other.Tag() || !slices.Equal(p.Explain(), before) || granted(t, p, &api.Grant{Limit: "denials=9"}) != p {
		t.Error("grants share a tag, or change the policy that they were added to")
	}
	written := fromText(t, text+"    - {host: '**.a.test', ports: [443, 8000-8100], private: true}\n    - {cidr: 192.0.2.7/32, protocol: icmp}")
	written.tag = wider.tag
	got, err := wider.Network(Host{})
	if want, _ := written.Network(Host{}); err != nil || !slices.Equal(got, want) {
		t.Errorf("the grants don't compile as the same rules in a file do: %v", err)
	}
	for name, want := range map[string]string{"x.a.test": "grant:g1", "paste.a.test": "p.yaml:3", "b.test": "default"} {
		flow := table.Flow{Transport: table.TCP, Port: 443, Peer: netip.MustParseAddr("10.0.0.1")}
		v := wider.ConnectionEvaluator(Host{}).Decide(Connection{Flow: flow, Name: name})
		if wider.Rules()[v.Rule] != want || v.Denied == (want == "grant:g1") {
			t.Errorf("%s gets %+v, want the rule %s", name, v, want)
		}
	}
}

func TestGrantRefusals(t *testing.T) {
	https := []string{"443"}
	for want, grant := range map[string]*api.Grant{
		"the grant needs a host or a cidr": nil,
		"has both a host and a cidr":       {Host: "a.test", Cidr: "192.0.2.0/24", Ports: https},
		"needs ports":                      {Host: "a.test"},
		"icmp has no ports":                {Cidr: "192.0.2.1", Protocol: "icmp", Ports: https},
		"has a scheme":                     {Host: "https://a.test", Ports: https},
		`host "a.test\n" isn't a host`:     {Host: "a.test\n", Ports: https},
		"has host bits set":                {Cidr: "192.0.2.1/24", Ports: https},
		`port "0" isn't a port`:            {Host: "a.test", Ports: []string{"443", "0"}},
		"use one of tcp, udp, icmp":        {Host: "a.test", Ports: https, Protocol: "tpc"},
		"limit of 1024 ports":              {Host: "a.test", Ports: slices.Repeat(https, maxGrantPorts+1)},
		"and a destination":                {Host: "a.test", Ports: https, Limit: "denials=1"},
	} {
		if _, _, err := fromText(t, "").WithGrants([]*api.Grant{grant}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%v gives %v, want %q", grant, err, want)
		}
	}
}

func TestGrantWarnings(t *testing.T) {
	p := fromText(t, "egress:\n  deny:\n    - {host: '**.bad.test'}\n    - {cidr: 192.0.2.0/25, ports: [20-22]}")
	for _, c := range []struct{ host, cidr, port, protocol, want string }{
		{"x.bad.test", "", "443", "", `grant:g: the deny rule {host: "**.bad.test"} at p.yaml:4 still covers`},
		{"**.test", "", "443", "udp", "at p.yaml:4"},
		{"bad.test", "", "443", "", ""},
		{"", "192.0.2.0/24", "22-25", "", "at p.yaml:5"},
		{"", "192.0.2.0/24", "23", "", ""},
		{"", "192.0.2.128/25", "22", "", ""},
		{"", "198.51.100.1", "53", "udp", "grant:g: port 53 is open only"},
		{"", "0.0.0.0/0", "443", "", "grant:g: 0.0.0.0/0 opens port 443 with no inspection"},
	} {
		_, got, err := p.WithGrants([]*api.Grant{{Id: "g", Host: c.host, Cidr: c.cidr, Ports: []string{c.port}, Protocol: c.protocol}})
		if err != nil || len(got) != min(len(c.want), 1) || !strings.Contains(strings.Join(got, ""), c.want) {
			t.Errorf("%+v gives %q and %v", c, got, err)
		}
	}
}

func TestHostsOverlapIfSomeNameMatchesBoth(t *testing.T) {
	spell := func(labels []string, most int) []string {
		all := slices.Clone(labels)
		for i := 0; strings.Count(all[i], ".") < most-1; i++ {
			for _, label := range labels {
				all = append(all, all[i]+"."+label)
			}
		}
		return all
	}
	patterns, names := spell([]string{"a", "b", "*", "**"}, 3), spell([]string{"a", "b"}, 5)
	matched := map[string][]string{}
	for _, pattern := range patterns {
		matched[pattern] = slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !hostMatches(pattern, name) })
	}
	for _, a := range patterns {
		for _, b := range patterns {
			if want := slices.ContainsFunc(matched[a], func(name string) bool { return slices.Contains(matched[b], name) }); hostsOverlap(a, b) != want {
				t.Errorf("%s and %s overlap: want %t", a, b, want)
			}
		}
	}
}
