package main

import (
	"fmt"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/palisade-sandbox/palisade/api/client"
	"github.com/palisade-sandbox/palisade/internal/agent"
)

func newAgentCommand(env *environment) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "agent",
		Short: "Run this host's agent",
		Long: `The agent keeps the host's sandboxes under their policies, stores their events, and
serves the control API on /run/palisade/agent.sock (PALISADE_SOCKET moves it).

Rules live in the kernel. Stopping or killing the agent leaves them in force, and
the next agent on the same --state-dir adopts them; only detach and unload take
them off. Policies in --policies are reloaded when they change, and on SIGHUP.`,
		Example: `  palisade agent --policies /etc/palisade/policies
  palisade agent --config /etc/palisade/agent.yaml --events /var/log/palisade.jsonl`,
		Args: arguments(),
	}
	daemon := agent.Daemon{Options: agent.Options{Stdout: env.stdout}}
	addOnceFlag(cmd, &daemon.ConfigFile, "config", "the configuration `FILE`")
	addOnceFlag(cmd, &daemon.PolicyDir, "policies", "the `DIR` of the policies that sandboxes can name")
	addOnceFlag(cmd, &daemon.Events, "events", "also add each event to `FILE|-`, as a line of OCSF JSON")
	cmd.Flags().StringVar(&daemon.StateDir, "state-dir", agent.DefaultStateDir, "keep the spool, holds and pins in `DIR`")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		daemon.Socket = client.SocketPath()
		daemon.Warn = func(message string) { warn(env, message) }
		daemon.Ready = func(adopted int) {
			fmt.Fprintf(env.stderr, "palisade: the agent is ready at %s; sandboxes adopted: %d\n", daemon.Socket, adopted)
		}
		ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGINT, syscall.SIGTERM)
		defer stop()
		return agent.Serve(ctx, daemon)
	}
	return cmd
}
