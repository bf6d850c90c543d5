package main

import (
	"errors"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/control"
)

func newGrantCommand(env *environment) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "grant ID ((--host H | --cidr C) --port P | --limit K=V) --for DURATION --reason TEXT",
		Short: "Open a destination, or raise a limit, for a time",
		Long: `Grant makes a timed exception for one live sandbox. A destination is read as a
rule of egress.allow would be, and never lifts a deny rule. The kernel closes it
on time, with or without an agent, and its flows end then.

It prints the grant's ID, which revoke takes.`,
		Example: `  palisade grant job-42 --host files.example.com --port 443 --for 15m --reason "one download"
  palisade grant job-42 --cidr 10.8.0.5/32 --port 5432 --for 1h --reason "migration"
  palisade grant job-42 --limit egressBytes=5GiB --for 30m --reason "large upload"`,
		Args: arguments("ID"),
	}
	grant := &api.Grant{}
	flags := cmd.Flags()
	addOnceFlag(cmd, &grant.Host, "host", "open the `HOST`, which may have wildcards")
	addOnceFlag(cmd, &grant.Cidr, "cidr", "open the addresses in `CIDR`")
	flags.StringSliceVar(&grant.Ports, "port", nil, "on this `PORT` or range; repeatable")
	addOnceFlag(cmd, &grant.Protocol, "protocol", "by `tcp|udp|icmp` (default tcp)")
	flags.BoolVar(&grant.Private, "private", false, "even if its address is private")
	addOnceFlag(cmd, &grant.Limit, "limit", "raise the limit `K=V`, as under a policy's limits")
	duration := flags.Duration("for", 0, "end the grant after this `DURATION`, such as 15m or 48h (required)")
	addReasonFlag(cmd, &grant.Reason)
	format := addOutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := checkGrant(grant, *duration); err != nil {
			return usageError(cmd, err)
		}
		response, err := askAgent(cmd, control.Service.Grant, &api.GrantRequest{Id: args[0], Grant: grant, Duration: durationpb.New(*duration)})
		if err != nil {
			return err
		}
		warn(env, response.Warnings...)
		return showMessage(env, *format, response, lines("granted "+describeGrant(response.Grant)))
	}
	return cmd
}

// checkGrant finds mistakes in the choice of flags. Their values are the agent's to judge.
func checkGrant(g *api.Grant, duration time.Duration) error {
	switch {
	case g.Host+g.Cidr+g.Limit == "", g.Host != "" && g.Cidr != "", g.Limit != "" && g.Host+g.Cidr != "":
		return errors.New("give one of --host, --cidr and --limit")
	case g.Limit != "" && (len(g.Ports) > 0 || g.Protocol != "" || g.Private):
		return errors.New("--port, --protocol and --private don't go with --limit")
	case g.Limit == "" && len(g.Ports) == 0 && g.Protocol != "icmp":
		return errors.New("--port is required, except with --protocol icmp")
	case duration <= 0:
		return errors.New("--for needs a positive duration, such as 15m")
	case g.Reason == "":
		return errors.New("--reason is required")
	}
	return nil
}

func newRevokeCommand(env *environment) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "revoke ID GRANT",
		Short: "End a grant early",
		Long: `Revoke ends one of a sandbox's grants, with the flows that only it allowed.
Inspect lists the grants.`,
		Example: `  palisade revoke job-42 g1 --reason "the download is done"`,
		Args:    arguments("ID", "GRANT"),
	}
	request := &api.RevokeRequest{}
	addReasonFlag(cmd, &request.Reason)
	format := addOutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		request.Id, request.Grant = args[0], args[1]
		response, err := askAgent(cmd, control.Service.Revoke, request)
		if err != nil {
			return err
		}
		return showMessage(env, *format, response, lines("revoked "+request.Grant))
	}
	return cmd
}
