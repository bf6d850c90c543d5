package main

import (
	"strings"
	"testing"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/policies"
)

func TestExplainALiveSandbox(t *testing.T) {
	p, err := policies.Load(writePolicy(t, `files: {deny: [/bin/nc]}
egress:
  allow: [{cidr: 0.0.0.0/0, ports: [53, 443]}]
  deny: [{host: paste.test}]
`))
	if err != nil {
		t.Fatal(err)
	}
	granted := &api.SandboxStatus{Dns: []string{"192.0.2.53"}, Grants: []*api.Grant{{Id: "g1", Host: "*.test", Ports: []string{"22"}}}}
	linkless := &api.SandboxStatus{Manifest: &api.Manifest{Controls: []*api.Control{{Name: "egress", State: api.ControlState_CONTROL_STATE_UNAVAILABLE, Reason: "no link"}}}}
	for _, c := range []struct {
		status         *api.SandboxStatus
		question, want string
	}{
		{granted, "--expect allow --connect a.test:22", "grant:g1"},
		{granted, "--expect deny --connect paste.test:22", "p.yaml:5"},
		{granted, "--expect allow --connect 192.0.2.53:53", "p.yaml:4"},
		{granted, "--expect deny --connect 192.0.2.54:53", "not_resolver"},
		{granted, "--expect deny --connect 192.0.2.9:443", "private_address"},
		{granted, "--expect deny --read /usr/bin/nc", "p.yaml:2"},
		{granted, "", "grant:g1"},
		{&api.SandboxStatus{Isolated: true}, "--expect deny --connect 192.0.2.1:443", "the sandbox is isolated"},
		{&api.SandboxStatus{Isolated: true}, "--expect allow --read /a", "no rule denies it"},
		{&api.SandboxStatus{Budgets: []*api.Budget{{Name: "egressBytes", Breached: true}}}, "--expect deny --connect 192.0.2.1:443", "byte_limit"},
		{linkless, "--expect allow --connect paste.test:22", "no link"},
	} {
		_, stop := fakeAgent(t, &api.InspectResponse{
			Sandbox: c.status, Policy: p.Save(), Resolved: map[string][]byte{"/bin/nc": []byte("/usr/bin/nc")}, HostAddresses: []string{"192.0.2.9/32"},
		}, nil)
		code, stdout, stderr := palisade(t, strings.Fields("policy explain job "+c.question)...)
		if wantIn(t, stdout, c.want); code != 0 {
			t.Errorf("%s exits %d with %s%s", c.question, code, stdout, stderr)
		}
		stop()
	}
}
