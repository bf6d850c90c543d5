package policies_test

import (
	"strings"
	"testing"

	"github.com/palisade-sandbox/palisade/internal/lab/policytest"
)

func TestWideRangesBesideHostRulesWarn(t *testing.T) {
	for grant, warns := range map[string]bool{
		"{cidr: 0.0.0.0/0, ports: [443]}":               true,
		"{cidr: 0.0.0.0/0, ports: [443], inspect: tls}": false,
		"{cidr: 0.0.0.0/0, ports: [22]}":                false,
		"{cidr: 192.0.2.0/24, ports: [443]}":            false,
		`{host: "**", ports: [443]}`:                    false,
	} {
		policy := policytest.Load(t, "apiVersion: palisade/v1\negress:\n  deny: [{host: paste.example.com}]\n  allow: ["+grant+"]\n")
		if got := strings.Join(policy.Warnings(), "\n"); strings.Contains(got, ":4: 0.0.0.0/0 opens port 443 with no inspection") != warns {
			t.Errorf("%s: got warnings %q, want one: %v", grant, got, warns)
		}
	}
}
