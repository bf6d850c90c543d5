package policies_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/palisade-sandbox/palisade/policies"
)

func manyHosts(n int) string {
	var text strings.Builder
	text.WriteString("egress:\n  allow:\n")
	for i := range n {
		fmt.Fprintf(&text, "    - {host: \"%sservice-%x.zone%d.test\", ports: [443]}\n", []string{"", "", "*.", "**."}[i%4], uint32(i)*2654435761, i%100)
	}
	return text.String()
}

func TestTenThousandHostsTakeAFewMiB(t *testing.T) {
	compiled, err := loadNetworkPolicy(t, manyHosts(10000)).Network(policies.Host{})
	const nodeBytes = 64
	if size := len(compiled) * nodeBytes; err != nil || size > 6<<20 || !compiled.Inspects() {
		t.Errorf("got %d bytes, %v", size, err)
	}
}

func BenchmarkTenThousandHosts(b *testing.B) {
	p := loadNetworkPolicy(b, manyHosts(10000))
	for b.Loop() {
		compiled, err := p.Network(policies.Host{})
		if err != nil {
			b.Fatal(err)
		}
		b.ReportMetric(float64(len(compiled))*64/(1<<20), "MiB")
	}
}

func TestNetworkRefusesTooManyStates(t *testing.T) {
	// Read from the right, a name's last thirty labels must all be remembered.
	body := `egress: {allow: [{host: "` + strings.Repeat("*.", 30) + `a.**", ports: [443]}]}`
	if _, err := loadNetworkPolicy(t, body).Network(policies.Host{}); err == nil || !strings.Contains(err.Error(), "too many overlapping wildcards") {
		t.Errorf("got %v", err)
	}
}

func TestOnlySomePoliciesInspect(t *testing.T) {
	for rules, want := range map[string]bool{
		"allow: [{host: a.test, ports: [1-100]}]":                 true,
		"allow: [{host: a.test, ports: [22]}]":                    false,
		"allow: [{host: a.test, ports: [443], inspect: none}]":    false,
		"allow: [{host: a.test, ports: [443], protocol: udp}]":    false,
		"allow: [{cidr: 192.0.2.0/24, ports: [443]}]":             false,
		"allow: [{cidr: 192.0.2.0/24, ports: [1], inspect: tls}]": true,
		`proxies: ["10.0.0.5:3128"]`:                              true,
	} {
		if compiled, err := loadNetworkPolicy(t, "egress: {"+rules+"}").Network(policies.Host{}); err != nil || compiled.Inspects() != want {
			t.Errorf("%s: got %t, %v", rules, !want, err)
		}
	}
}
