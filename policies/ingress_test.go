package policies_test

import (
	"net/netip"
	"testing"

	"github.com/palisade-sandbox/palisade/internal/lab/policytest"
	"github.com/palisade-sandbox/palisade/internal/table"
	"github.com/palisade-sandbox/palisade/policies"
)

func TestAdmits(t *testing.T) {
	const allow = "allow: [{cidr: 192.0.2.0/24, ports: [80]}]"
	for ingress, want := range map[string]bool{
		allow:         true,
		"mode: audit": true,
		"allow: [{cidr: 0.0.0.0/0, ports: [80]}]":                              true,
		allow + ", deny: [{cidr: 192.0.2.0/25}]":                               true,
		allow + ", deny: [{cidr: 192.0.2.0/25}, {cidr: 192.0.2.128/25}]":       false,
		"allow: [{cidr: 192.0.2.0/24, ports: [81]}]":                           false,
		"allow: [{cidr: 192.0.2.0/24, ports: [80], protocol: udp}]":            false,
		`allow: [{cidr: "2001:db8::/32", ports: [80]}]`:                        false,
		"allow: [{cidr: 10.0.0.0/7, ports: [80]}], deny: [{cidr: 11.0.0.0/8}]": false,
	} {
		policy := policytest.Load(t, "apiVersion: palisade/v1\nname: p\ningress: {"+ingress+"}\n")
		if got := policy.ConnectionEvaluator(policies.Host{}).Admits(netip.MustParsePrefix("0.0.0.0/0"), table.TCP, 80); got != want {
			t.Errorf("%s: got %t", ingress, got)
		}
	}
}
