package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/api/client"
	"github.com/palisade-sandbox/palisade/internal/agent"
	"github.com/palisade-sandbox/palisade/internal/control"
)

func newUpdateCommand(env *environment) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "update ID [--policy NAME|FILE] [--label K=V]... [--remove-label KEY]...",
		Short: "Change a sandbox's policy or labels",
		Long: `Update replaces a live sandbox's policy, or changes its labels, and returns once
the change holds. Flows that the policy no longer allows end. If the policy is
refused, the old one stays in force.`,
		Example: `  palisade update job-42 --policy offline --reason "dependencies are installed"
  palisade update job-42 --label phase=test --remove-label draft`,
		Args: arguments("ID"),
	}
	var policy string
	var labels []string
	request := &api.UpdateRequest{}
	addOnceFlag(cmd, &policy, "policy", "the policy's `NAME|FILE`")
	cmd.Flags().StringArrayVar(&labels, "label", nil, "add or replace the label `K=V`; repeatable")
	cmd.Flags().StringArrayVar(&request.RemoveLabels, "remove-label", nil, "remove the label `KEY`; repeatable")
	addReasonFlag(cmd, &request.Reason)
	format := addOutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		request.Id = args[0]
		if policy == "" && len(labels)+len(request.RemoveLabels) == 0 {
			return usageError(cmd, errors.New("nothing to change; give --policy, --label or --remove-label"))
		}
		if request.Labels, err = agent.ParseLabels(labels); err != nil {
			return usageError(cmd, err)
		}
		for _, key := range request.RemoveLabels {
			if _, set := request.Labels[key]; set || key == "" || strings.Contains(key, "=") {
				return usageError(cmd, fmt.Errorf("--remove-label takes a key that --label doesn't set, not %q", key))
			}
		}
		if policy != "" {
			if request.Policy, err = client.Policy(policy); err != nil {
				return err
			}
		}
		response, err := askAgent(cmd, control.Service.Update, request)
		if err != nil {
			return err
		}
		warn(env, response.Warnings...)
		return showMessage(env, *format, response, lines("updated "+describeIdentity(response.GetSandbox().GetSandbox())))
	}
	return cmd
}
