package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/api/client"
	"github.com/palisade-sandbox/palisade/internal/agent"
	"github.com/palisade-sandbox/palisade/internal/control"
)

// askAgent makes one call to the agent. It doesn't wait for an agent that isn't up.
func askAgent[Request, Response proto.Message](cmd *cobra.Command,
	method func(control.Service, context.Context, Request) (Response, error), request Request,
) (response Response, err error) {
	service, err := control.Dial(cmd.Context(), client.SocketPath())
	if errors.Is(err, control.ErrNoAgent) {
		return response, fmt.Errorf("%w; start 'palisade agent', or set PALISADE_SOCKET", err)
	}
	if err != nil {
		return response, err
	}
	return method(service, cmd.Context(), request)
}

// arguments accepts exactly the named arguments.
func arguments(names ...string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) > len(names) {
			return usageError(cmd, fmt.Errorf("unexpected argument %q", args[len(names)]))
		}
		for i, name := range names {
			if i >= len(args) || args[i] == "" {
				return usageError(cmd, fmt.Errorf("%s is missing", name))
			}
		}
		return nil
	}
}

// selectSandboxes turns IDs, or the values of --label, into a selector.
func selectSandboxes(ids, pairs []string) (*api.Selector, error) {
	if len(ids) > 0 && len(pairs) > 0 {
		return nil, errors.New("give IDs or --label, not both")
	}
	for _, id := range ids {
		// Either would match nothing, which is no failure.
		if id == "" {
			return nil, errors.New("an ID is empty")
		}
		if strings.Contains(id, "=") {
			return nil, fmt.Errorf("%q is not an ID; put --label before it", id)
		}
	}
	labels, err := agent.ParseLabels(pairs)
	return &api.Selector{Ids: ids, Labels: labels}, err
}
