package egress

import (
	"testing"

	"github.com/palisade-sandbox/palisade/e2e/harness"
)

// A policy is drafted from what audit mode reports, so it must give names even with no host rule.
func TestAuditReportsNames(t *testing.T) {
	const policy = harness.Header + "egress: {mode: audit}\n"
	onBothBoundaries(t, func(t *testing.T, boundary string) {
		newWorld(t).runClients(t, boundary, policy, harness.Tree(t, nil), []client{{
			name: "curl", script: curl + "-4 https://denied.test/", prints: "hello from denied.test\n",
			asked: []string{"denied.test"}, served: []string{"denied.test/ at " + shared4 + ":443"},
			events: []event{
				{code: "dns.audited", name: "denied.test", reason: "no_rule"},
				{code: "connection.audited", name: "denied.test", to: shared4 + ":443"},
			},
		}, {
			name: "cname", script: curl + "http://go.svc.test:8080/", prints: "hello from go.svc.test:8080\n",
			served: []string{"go.svc.test:8080/ at 198.51.100.213:8080"},
			events: []event{{code: "connection.audited", name: "go.svc.test", to: "198.51.100.213:8080"}},
		}})
	})
}
