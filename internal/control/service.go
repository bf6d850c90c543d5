// Package control carries the agent's API over its Unix socket.
package control

import (
	"context"

	"github.com/palisade-sandbox/palisade/api"
)

// Service is the control API, as an agent in this process or in another gives it.
// Its errors are Connect errors, whose codes mean what docs/api.md says.
type Service interface {
	Prepare(context.Context, *api.PrepareRequest) (*api.PrepareResponse, error)
	Attach(context.Context, *api.AttachRequest) (*api.AttachResponse, error)
	Update(context.Context, *api.UpdateRequest) (*api.UpdateResponse, error)
	Detach(context.Context, *api.DetachRequest) (*api.DetachResponse, error)
	Finish(context.Context, *api.FinishRequest) (*api.FinishResponse, error)
	Unload(context.Context, *api.UnloadRequest) (*api.UnloadResponse, error)
	List(context.Context, *api.ListRequest) (*api.ListResponse, error)
	Inspect(context.Context, *api.InspectRequest) (*api.InspectResponse, error)
	// Events stops at the first error from send, and returns it.
	Events(ctx context.Context, request *api.EventsRequest, send func(*api.EventsResponse) error) error
	Stop(context.Context, *api.ActRequest) (*api.ActResponse, error)
	Freeze(context.Context, *api.ActRequest) (*api.ActResponse, error)
	Isolate(context.Context, *api.ActRequest) (*api.ActResponse, error)
	Release(context.Context, *api.ActRequest) (*api.ActResponse, error)
	Grant(context.Context, *api.GrantRequest) (*api.GrantResponse, error)
	Revoke(context.Context, *api.RevokeRequest) (*api.RevokeResponse, error)
}

type callerKey struct{}

// WithCaller returns a context for the calls that caller makes.
func WithCaller(ctx context.Context, caller *api.Caller) context.Context {
	return context.WithValue(ctx, callerKey{}, caller)
}

// Caller returns who makes a call, or nil if the agent itself does.
func Caller(ctx context.Context) *api.Caller {
	caller, _ := ctx.Value(callerKey{}).(*api.Caller)
	return caller
}
