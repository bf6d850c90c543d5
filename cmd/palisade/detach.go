package main

import (
	"github.com/spf13/cobra"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/control"
)

func newDetachCommand(env *environment) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "detach ID",
		Short: "Take enforcement off a sandbox",
		Long: `Detach takes every rule off a sandbox's processes and links. The processes live
on, unconfined. To end them, use stop.`,
		Example: `  palisade detach job-42 --reason "attached by mistake"`,
		Args:    arguments("ID"),
	}
	request := &api.DetachRequest{}
	addReasonFlag(cmd, &request.Reason)
	format := addOutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		request.Id = args[0]
		response, err := askAgent(cmd, control.Service.Detach, request)
		if err != nil {
			return err
		}
		return showMessage(env, *format, response, lines("detached "+request.Id))
	}
	return cmd
}
