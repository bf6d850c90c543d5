package main

import (
	"cmp"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/control"
)

func newInspectCommand(env *environment) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "inspect ID",
		Short: "Describe a live sandbox",
		Long: `Inspect shows what really confines a live sandbox: its policy, boundary and
controls, its links, its grants, and how much of each limit it has used. For a
sandbox that has ended, use events.`,
		Example: `  palisade inspect job-42
  palisade inspect job-42 -o json | jq .manifest.controls`,
		Args: arguments("ID"),
	}
	format := addOutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		response, err := askAgent(cmd, control.Service.Inspect, &api.InspectRequest{Id: args[0]})
		if err != nil {
			return err
		}
		status := cmp.Or(response.Sandbox, &api.SandboxStatus{})
		return showMessage(env, *format, status, describeStatus(status))
	}
	return cmd
}

func describeStatus(s *api.SandboxStatus) string {
	var rows [][]string
	row := func(name, value string) {
		if value != "" {
			rows = append(rows, []string{name, value})
		}
	}
	row("id", s.Sandbox.GetId())
	row("instance", s.Sandbox.GetInstance())
	row("state", describeState(s))
	row("started", fmt.Sprintf("%s, %s ago", clock(s.Started.AsTime()), age(s.Started.AsTime())))
	row("labels", describeLabels(s.Sandbox.GetLabels()))
	row("policy", s.Sandbox.GetPolicyName()+", version "+s.Sandbox.GetPolicyVersion())
	row("policy error", s.PolicyError)
	if guestLags(s) {
		row("guest", "still enforces version "+s.GuestPolicyVersion)
	}
	row("boundary", s.Manifest.GetBoundary())
	row("vmm", s.Manifest.GetVmm())
	if s.Discovered {
		row("attached", "by discovery")
	}
	for _, device := range s.Manifest.GetDevices() {
		row("device", fmt.Sprintf("%s (%s) in IOMMU group %d", device.Address, device.Id, device.Group))
		for _, problem := range device.Problems {
			row("  unsafe", problem)
		}
	}
	row("kernel", s.Manifest.GetKernel())
	if s.Pid != 0 {
		row("pid", fmt.Sprint(s.Pid))
	}
	row("cgroup", s.Cgroup)
	for _, link := range s.Links {
		text := fmt.Sprintf("%s: %s at %s", link.Name, cmp.Or(commas(link.Addresses), "no address yet"), cmp.Or(link.Mac, "no MAC yet"))
		if len(link.Gateways) > 0 {
			text += ", via " + commas(link.Gateways)
		}
		row("link", text)
	}
	row("dns", commas(s.Dns))
	for _, channel := range s.Manifest.GetUncovered() {
		row("uncovered", channel)
	}
	for _, budget := range s.Budgets {
		row("limit", describeBudget(budget))
	}
	for _, grant := range s.Grants {
		row("grant", describeGrant(grant)+" ("+grant.Reason+")")
	}
	t := s.Totals
	row("events", fmt.Sprintf("%d: %d denied, %d killed, %d audited, %d findings, %d lost",
		t.GetEvents(), t.GetDenied(), t.GetKilled(), t.GetAudited(), t.GetFindings(), t.GetLost()))
	return columns(append(append(rows, []string{"controls"}), controlRows(s.Manifest)...))
}

func describeBudget(b *api.Budget) string {
	text := fmt.Sprintf("%s: %d of %d", b.Name, b.Used, b.Limit)
	if b.Name == "duration" {
		text = fmt.Sprintf("%s: %s of %s", b.Name, time.Duration(b.Used).Truncate(time.Second), time.Duration(b.Limit))
	}
	if b.Breached {
		text += ", breached"
	}
	return text
}
