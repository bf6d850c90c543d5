package main

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/agent"
	"github.com/palisade-sandbox/palisade/internal/control"
)

func newUnloadCommand(env *environment) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "unload",
		Short: "Take all enforcement off this host",
		Long: `Unload detaches every sandbox, removes the agent's programs from the kernel, and
ends the agent. The sandboxes' processes live on, unconfined. Stored events stay.

Stopping the agent never takes enforcement off. With no agent up, unload clears
what one left: give it that agent's --state-dir and --config.`,
		Example: `  palisade unload --reason "removing Palisade"
  palisade unload --state-dir /srv/palisade --config /etc/palisade/agent.yaml`,
		Args: arguments(),
	}
	var configFile string
	request := &api.UnloadRequest{}
	addReasonFlag(cmd, &request.Reason)
	stateDir := addStateDirFlag(cmd)
	addOnceFlag(cmd, &configFile, "config", "with no agent up, its configuration `FILE`")
	format := addOutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		response, err := askAgent(cmd, control.Service.Unload, request)
		if errors.Is(err, control.ErrNoAgent) {
			options := agent.Options{StateDir: *stateDir, ConfigFile: configFile, Warn: func(message string) { warn(env, message) }}
			response, err = agent.Unload(cmd.Context(), options, request)
		}
		if err != nil {
			return err
		}
		return showMessage(env, *format, response, lines(append(prefixed("detached ", response.Ids), "unloaded")...))
	}
	return cmd
}
