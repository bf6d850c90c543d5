package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/control"
)

func newPsCommand(env *environment) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "ps [ID... | --label K=V...]",
		Short: "List the live sandboxes, and the holds",
		Long: `Ps lists the live sandboxes, and then the holds that meet later arrivals.

STATE is running, or any of stopped, frozen, paused and isolated. It adds breached
for a limit that was reached, degraded for a control that holds only in part, and
stale for a policy whose latest version is not in force. Inspect says more.`,
		Example: `  palisade ps
  palisade ps --label tenant=acme -o json | jq -r '.sandboxes[].sandbox.id'`,
	}
	labels := cmd.Flags().StringArray("label", nil, "list only those with the label `K=V`; repeatable")
	format := addOutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, ids []string) error {
		selector, err := selectSandboxes(ids, *labels)
		if err != nil {
			return usageError(cmd, err)
		}
		response, err := askAgent(cmd, control.Service.List, &api.ListRequest{Selector: selector})
		if err != nil {
			return err
		}
		return showMessage(env, *format, response, describeList(response))
	}
	return cmd
}

func describeList(list *api.ListResponse) string {
	rows := [][]string{{"ID", "POLICY", "BOUNDARY", "STATE", "AGE", "DENIED", "LABELS"}}
	for _, s := range list.Sandboxes {
		rows = append(rows, []string{
			s.Sandbox.GetId(), s.Sandbox.GetPolicyName(), s.Manifest.GetBoundary(), describeState(s),
			age(s.Started.AsTime()), fmt.Sprint(s.Totals.GetDenied()), describeLabels(s.Sandbox.GetLabels()),
		})
	}
	if len(list.Holds) == 0 {
		return columns(rows)
	}
	holds := [][]string{{"HOLD", "ON", "AGE", "BY", "REASON"}}
	for _, h := range list.Holds {
		holds = append(holds, []string{
			enumWord(h.Action, "CHANGE_KIND_"), describeSelector(h.Selector), age(h.Since.AsTime()), describeCaller(h.Caller), h.Reason,
		})
	}
	return columns(rows) + "\n" + columns(holds)
}

func describeState(s *api.SandboxStatus) string {
	var words []string
	add := func(word string, applies bool) {
		if applies {
			words = append(words, word)
		}
	}
	add("stopped", s.Stopped)
	add("frozen", s.Frozen)
	add("paused", s.Paused && !s.Frozen)
	add("isolated", s.Isolated)
	add("running", len(words) == 0)
	add("breached", slices.ContainsFunc(s.Budgets, (*api.Budget).GetBreached))
	add("degraded", slices.ContainsFunc(s.Manifest.GetControls(), func(c *api.Control) bool {
		return c.State == api.ControlState_CONTROL_STATE_DEGRADED
	}))
	add("stale", s.PolicyError != "" || guestLags(s))
	return commas(words)
}

func guestLags(s *api.SandboxStatus) bool {
	return s.GuestPolicyVersion != "" && s.GuestPolicyVersion != s.Sandbox.GetPolicyVersion()
}

func age(since time.Time) string { return max(time.Since(since), 0).Truncate(time.Second).String() }
