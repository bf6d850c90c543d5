package main

import (
	"context"
	"errors"
	"slices"

	"github.com/spf13/cobra"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/control"
)

// action is one of the verbs that act on selected sandboxes.
type action struct {
	verb, done           string
	short, long, example string
	call                 func(control.Service, context.Context, *api.ActRequest) (*api.ActResponse, error)
	// holds is set if the verb takes --hold.
	holds bool
}

const holdHelp = `

With --hold it also meets sandboxes that arrive later, across restarts of the
agent, until release is given the same IDs or labels.`

var actions = []action{{
	verb: "stop", done: "stopped", call: control.Service.Stop, holds: true,
	short: "Kill every process of some sandboxes",
	long:  "Stop kills every process of the selected sandboxes, and returns once they are gone.",
	example: `  palisade stop job-42 --reason "runaway loop"
  palisade stop --label tenant=acme --dry-run
  palisade stop --label tenant=acme --hold --reason "incident 7"`,
}, {
	verb: "freeze", done: "froze", call: control.Service.Freeze, holds: true,
	short: "Pause every process of some sandboxes",
	long:  "Freeze keeps the processes of the selected sandboxes from running, until release.",
	example: `  palisade freeze job-42 --reason "keep it for a look"
  palisade freeze --label agent=reviewer --hold`,
}, {
	verb: "isolate", done: "isolated", call: control.Service.Isolate, holds: true,
	short: "Cut some sandboxes off from the network",
	long: `Isolate ends the flows of the selected sandboxes and refuses new ones, until
release. Their processes keep running.`,
	example: `  palisade isolate job-42 --reason "unexpected upload"
  palisade isolate --label tenant=acme --label env=test --hold`,
}, {
	verb: "release", done: "released", call: control.Service.Release,
	short: "Thaw and reconnect sandboxes, and lift holds",
	long: `Release thaws and reconnects the selected sandboxes, and lifts the holds that were
placed with the same IDs or labels. Ps lists the holds.`,
	example: `  palisade release job-42
  palisade release --label tenant=acme --reason "incident 7 is closed"`,
}}

func newActionCommand(env *environment, a action) *cobra.Command {
	cmd := &cobra.Command{Use: a.verb + " (ID... | --label K=V...)", Short: a.short, Long: a.long, Example: a.example}
	request := &api.ActRequest{}
	labels := cmd.Flags().StringArray("label", nil, "select those with the label `K=V`; if repeated, all must match")
	addReasonFlag(cmd, &request.Reason)
	cmd.Flags().BoolVar(&request.DryRun, "dry-run", false, "change nothing, and list what matches")
	if a.holds {
		cmd.Long += holdHelp
		cmd.Flags().BoolVar(&request.Hold, "hold", false, "also "+a.verb+" later arrivals, until release")
	}
	cmd.Long += "\n\nIt exits 0 if nothing matched."
	format := addOutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, ids []string) (err error) {
		if len(ids)+len(*labels) == 0 {
			return usageError(cmd, errors.New("give an ID, or --label"))
		}
		if request.Selector, err = selectSandboxes(ids, *labels); err != nil {
			return usageError(cmd, err)
		}
		response, err := askAgent(cmd, a.call, request)
		if err != nil {
			return err
		}
		if len(response.Lifted) == 0 {
			reportUnmatched(env, request.Selector, response.Ids)
		}
		return showMessage(env, *format, response, a.describe(request, response))
	}
	return cmd
}

func reportUnmatched(env *environment, selector *api.Selector, matched []string) {
	for _, id := range selector.Ids {
		if !slices.Contains(matched, id) {
			remark(env, "no live sandbox has the ID "+id)
		}
	}
	if len(selector.Ids)+len(matched) == 0 {
		remark(env, "no live sandbox matches "+describeSelector(selector))
	}
}

func (a action) describe(request *api.ActRequest, response *api.ActResponse) string {
	done, holding, lifted := a.done, "holding", "lifted"
	if request.DryRun {
		done, holding, lifted = "would "+a.verb, "would hold", "would lift"
	}
	text := prefixed(done+" ", response.Ids)
	if request.Hold {
		text = append(text, holding+" the "+a.verb+" on "+describeSelector(request.Selector)+" until release")
	}
	for _, hold := range response.Lifted {
		text = append(text, lifted+" the "+enumWord(hold.Action, "CHANGE_KIND_")+" hold on "+describeSelector(hold.Selector))
	}
	return lines(text...)
}
