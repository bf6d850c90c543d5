// Package client calls a Palisade agent over its Unix socket.
//
// A call waits for an agent that is restarting. If the agent dies during a call,
// the call is made again where that is harmless.
//
// An error reads as a plain sentence. connect.CodeOf gives its code, such as
// connect.CodeNotFound for an unknown sandbox.
package client

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"os"
	"time"

	"connectrpc.com/connect"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/api/apiconnect"
)

// ErrNoAgent is wrapped by the error of a call that found nothing listening on the socket.
var ErrNoAgent = errors.New("no agent is running")

// SocketPath returns where the agent listens: $PALISADE_SOCKET, or else /run/palisade/agent.sock.
func SocketPath() string { return cmp.Or(os.Getenv("PALISADE_SOCKET"), "/run/palisade/agent.sock") }

// Client calls one agent. It is safe for concurrent use. It holds nothing open
// between calls, so it needs no closing.
type Client struct {
	socket   string
	patience time.Duration
	agent    apiconnect.AgentClient
}

// Option changes what New returns.
type Option func(*Client)

// WithPatience sets how long a call waits for an agent that is away. The default
// is 30 seconds. With zero, every call is tried once.
func WithPatience(d time.Duration) Option { return func(c *Client) { c.patience = d } }

// New returns a client of the agent at socket, which is usually SocketPath(). The
// agent need not be up yet. The client talks only to a socket that root serves.
func New(socket string, options ...Option) *Client {
	c := &Client{socket: socket, patience: 30 * time.Second}
	for _, option := range options {
		option(c)
	}
	// Compression costs more than it saves on a local socket.
	c.agent = apiconnect.NewAgentClient(&http.Client{Transport: newTransport(socket)}, "http://palisade",
		connect.WithAcceptCompression("gzip", nil, nil))
	return c
}

// Ping reports, without waiting, whether an agent listens. It makes no call, so
// it doesn't tell whether the agent would admit this process.
func (c *Client) Ping(ctx context.Context) error {
	conn, err := dial(ctx, c.socket)
	if err != nil {
		return unreachable(err)
	}
	return conn.Close()
}

// Prepare checks a policy and chooses resolvers as Attach would, and changes nothing.
func (c *Client) Prepare(ctx context.Context, request *api.PrepareRequest) (*api.PrepareResponse, error) {
	return call(ctx, c, repeatable, c.agent.Prepare, request)
}

// Attach puts processes and links under a policy, and returns once its rules hold.
// Repeating a request changes nothing.
func (c *Client) Attach(ctx context.Context, request *api.AttachRequest) (*api.AttachResponse, error) {
	return call(ctx, c, repeatable, c.agent.Attach, request)
}

// Update replaces a sandbox's policy, or changes its labels.
func (c *Client) Update(ctx context.Context, request *api.UpdateRequest) (*api.UpdateResponse, error) {
	return call(ctx, c, repeatable, c.agent.Update, request)
}

// Detach takes enforcement off a sandbox, whose processes live on. It is sent at most once.
func (c *Client) Detach(ctx context.Context, request *api.DetachRequest) (*api.DetachResponse, error) {
	return call(ctx, c, atMostOnce, c.agent.Detach, request)
}

// Finish ends a sandbox whose exit code the caller knows, and kills what is left of it.
func (c *Client) Finish(ctx context.Context, request *api.FinishRequest) (*api.FinishResponse, error) {
	return call(ctx, c, repeatable, c.agent.Finish, request)
}

// Unload detaches every sandbox, removes all programs and ends the agent. It is sent at most once.
func (c *Client) Unload(ctx context.Context, request *api.UnloadRequest) (*api.UnloadResponse, error) {
	return call(ctx, c, atMostOnce, c.agent.Unload, request)
}

// List describes the live sandboxes, and the holds.
func (c *Client) List(ctx context.Context, request *api.ListRequest) (*api.ListResponse, error) {
	return call(ctx, c, repeatable, c.agent.List, request)
}

// Inspect describes one live sandbox.
func (c *Client) Inspect(ctx context.Context, request *api.InspectRequest) (*api.InspectResponse, error) {
	return call(ctx, c, repeatable, c.agent.Inspect, request)
}

// Stop kills every process of the selected sandboxes. If the agent restarted
// during the call, the response may leave out those that had already ended.
func (c *Client) Stop(ctx context.Context, request *api.ActRequest) (*api.ActResponse, error) {
	return call(ctx, c, repeatable, c.agent.Stop, request)
}

// Freeze keeps the processes of the selected sandboxes from running.
func (c *Client) Freeze(ctx context.Context, request *api.ActRequest) (*api.ActResponse, error) {
	return call(ctx, c, repeatable, c.agent.Freeze, request)
}

// Isolate ends the flows of the selected sandboxes, and lets no new one open.
func (c *Client) Isolate(ctx context.Context, request *api.ActRequest) (*api.ActResponse, error) {
	return call(ctx, c, repeatable, c.agent.Isolate, request)
}

// Release thaws and reconnects the selected sandboxes, and lifts the holds with this
// selector. It is sent at most once, as a repeat could undo a later freeze.
func (c *Client) Release(ctx context.Context, request *api.ActRequest) (*api.ActResponse, error) {
	return call(ctx, c, atMostOnce, c.agent.Release, request)
}

// Grant opens a destination, or raises a limit, for a time. It is sent at most once.
func (c *Client) Grant(ctx context.Context, request *api.GrantRequest) (*api.GrantResponse, error) {
	return call(ctx, c, atMostOnce, c.agent.Grant, request)
}

// Revoke ends a grant early. It is sent at most once.
func (c *Client) Revoke(ctx context.Context, request *api.RevokeRequest) (*api.RevokeResponse, error) {
	return call(ctx, c, atMostOnce, c.agent.Revoke, request)
}
