package launcher

import (
	"context"
	"errors"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/agent"
	"github.com/palisade-sandbox/palisade/internal/control"
	"github.com/palisade-sandbox/palisade/internal/workload"
)

// findAgent returns the host's agent, or else starts a private one in this process.
func (r *run) findAgent(ctx context.Context, f footprint) (service control.Service, release func() error, err error) {
	service, err = control.Dial(ctx, r.options.Socket)
	if err == nil && r.options.ConfigFile != "" {
		r.streams.warn("warning: an agent is up, so its own configuration holds in place of --config")
	}
	if !errors.Is(err, control.ErrNoAgent) {
		return service, func() error { return nil }, err
	}

	private, err := agent.Open(agent.Options{StateDir: f.entry.Path(), ConfigFile: r.options.ConfigFile, Socket: r.options.Socket, Private: true, Warn: r.streams.warn})
	if err != nil {
		return nil, nil, err
	}
	return private, func() (err error) {
		// Enforcement comes off only when nothing is left for it to hold.
		if f.group.Kill() == nil {
			_, err = private.Unload(context.Background(), &api.UnloadRequest{})
		}
		return errors.Join(err, private.Close())
	}, nil
}

// asCaller names this process to a private agent, as the socket does to the host's.
func asCaller(ctx context.Context) context.Context { return control.WithCaller(ctx, workload.Self()) }
