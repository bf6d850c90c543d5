package main

import (
	"fmt"
	"net/netip"

	"github.com/spf13/cobra"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/control"
	"github.com/palisade-sandbox/palisade/internal/table"
	"github.com/palisade-sandbox/palisade/policies"
)

// subject is what explain is asked about: a policy, or a live sandbox with its policy.
type subject struct {
	policy *policies.Policy
	host   policies.Host
	// resolved is where the rules' prefixes led in the sandbox's root.
	resolved map[string]string
	// status is nil for a policy alone.
	status *api.SandboxStatus
}

// inspectSubject asks the agent for all that bears on a sandbox's verdicts.
func inspectSubject(cmd *cobra.Command, id string) (subject, error) {
	response, err := askAgent(cmd, control.Service.Inspect, &api.InspectRequest{Id: id, WithPolicy: true})
	if err != nil {
		return subject{}, err
	}
	s := subject{status: response.Sandbox, resolved: map[string]string{}}
	if s.policy, err = policies.Restore(response.Policy); err != nil {
		return s, fmt.Errorf("read the policy of %s: %w", id, err)
	}
	if s.policy, _, err = s.policy.WithGrants(s.status.GetGrants()); err != nil {
		return s, fmt.Errorf("read the grants of %s: %w", id, err)
	}
	planted := map[string][]string{}
	for _, prefix := range response.Distrusted {
		planted[prefix] = []string{prefix}
	}
	s.policy, _ = s.policy.DistrustLinks(planted, func(string) bool { return true })
	for prefix, target := range response.Resolved {
		s.resolved[prefix] = string(target)
	}
	for _, text := range response.HostAddresses {
		prefix, err := netip.ParsePrefix(text)
		if address, notAddress := netip.ParseAddr(text); notAddress == nil {
			prefix = netip.PrefixFrom(address, address.BitLen())
		} else if err != nil {
			return s, fmt.Errorf("read the host's addresses: %w", err)
		}
		s.host.Addresses = append(s.host.Addresses, prefix)
	}
	for _, text := range s.status.GetDns() {
		resolver, err := netip.ParseAddr(text)
		if err != nil {
			return s, fmt.Errorf("read the resolvers of %s: %w", id, err)
		}
		s.host.Resolvers = append(s.host.Resolvers, resolver)
	}
	return s, nil
}

// judgeState corrects the policy's answer by the state that the sandbox is in.
func (a *answer) judgeState() {
	section := map[string]string{
		"read": "files", "write": "files", "exec": "exec", "syscall": "syscalls", "connect": "egress", "ingress": "ingress",
	}[a.Question]
	onLink := section == "egress" || section == "ingress"
	for _, c := range a.status.GetManifest().GetControls() {
		switch {
		case c.Name != section:
		case c.State == api.ControlState_CONTROL_STATE_UNAVAILABLE:
			a.Outcome, a.AllowBy, a.Notes = "allow", "", nil
			a.Verdict, a.Audited, a.Reason, a.Rule, a.RuleText, a.Inspect = "allow", false, "unavailable", "default", "", ""
			a.note(c.Reason)
			return
		case c.State == api.ControlState_CONTROL_STATE_DEGRADED:
			a.note("this control is degraded: " + c.Reason)
		}
	}
	if !onLink {
		if a.status != nil && guestLags(a.status) {
			a.note("the guest still enforces version " + a.status.GuestPolicyVersion + " of the policy")
		}
		return
	}
	cutOff := func(reason api.Reason) {
		a.decide(table.Decision{Action: table.Deny}, reason)
		a.Inspect, a.Notes = "", []string{}
	}
	for _, budget := range a.status.GetBudgets() {
		reason, cuts := map[string]api.Reason{"egressBytes": api.Reason_REASON_BYTE_LIMIT, "duration": api.Reason_REASON_DEADLINE}[budget.Name]
		if cuts && budget.Breached && !a.policy.Limits().Audited {
			cutOff(reason)
		}
	}
	if a.status.GetIsolated() {
		cutOff(api.Reason_REASON_ISOLATED)
	}
}
