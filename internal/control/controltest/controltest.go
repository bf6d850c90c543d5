// Package controltest serves a fake agent, for the tests of its clients.
package controltest

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/exporters/spool"
	"github.com/palisade-sandbox/palisade/internal/control"
)

// Call is one that an Agent received.
type Call struct {
	Method  string
	Request proto.Message
	Caller  *api.Caller
}

// Agent is a control.Service that records its calls, and has a real spool.
type Agent struct {
	// Answer, if set, answers all calls but Events. A nil response is an empty one.
	Answer func(context.Context, Call) (proto.Message, error)
	// Sent, if set, runs after each batch of events.
	Sent func(*api.EventsResponse)
	// StateDir holds the spool.
	StateDir string

	spool *spool.Spool
	mu    sync.Mutex
	calls []Call
}

// New returns an agent that nothing serves yet.
func New(t testing.TB) *Agent {
	t.Helper()
	a := &Agent{StateDir: t.TempDir()}
	var err error
	if a.spool, err = spool.Open(filepath.Join(a.StateDir, "spool"), spool.Options{}); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { a.spool.Close() })
	return a
}

// Store puts events in the spool, and returns the cursor after them.
func (a *Agent) Store(t testing.TB, events ...*api.Event) uint64 {
	t.Helper()
	for _, event := range events {
		a.spool.Append(event)
	}
	if err := a.spool.Flush(); err != nil {
		t.Error(err)
	}
	return a.spool.End()
}

// Calls returns those received so far.
func (a *Agent) Calls() []Call {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.Clone(a.calls)
}

func (a *Agent) record(ctx context.Context, method string, request proto.Message) Call {
	a.mu.Lock()
	defer a.mu.Unlock()
	call := Call{method, proto.Clone(request), control.Caller(ctx)}
	a.calls = append(a.calls, call)
	return call
}

func answer[Response proto.Message](ctx context.Context, a *Agent, method string, request proto.Message, response Response) (Response, error) {
	call := a.record(ctx, method, request)
	if a.Answer == nil {
		return response, nil
	}
	given, err := a.Answer(ctx, call)
	if given != nil {
		proto.Merge(response, given)
	}
	return response, err
}

// Events is recorded, and answered from the spool.
func (a *Agent) Events(ctx context.Context, request *api.EventsRequest, send func(*api.EventsResponse) error) error {
	a.record(ctx, "Events", request)
	return control.ReadEvents(ctx, a.spool, request, func(batch *api.EventsResponse) error {
		err := send(batch)
		if err == nil && a.Sent != nil {
			a.Sent(batch)
		}
		return err
	})
}

// Socket returns a path in a temporary directory that is short enough for a socket.
func Socket(t testing.TB) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "palisade")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := os.RemoveAll(dir); err != nil {
			t.Error(err)
		}
	})
	return filepath.Join(dir, "agent.sock")
}

// Serve serves service until stop is called, or the test ends. By default it admits everyone, as the user "tester".
func Serve(t testing.TB, options control.ServerOptions, service control.Service) (stop func()) {
	t.Helper()
	if options.Admit == nil {
		options.Admit = func(*net.UnixConn) (*api.Caller, error) { return &api.Caller{User: "tester"}, nil }
	}
	server, err := control.Listen(options)
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	served := make(chan error)
	go func() { served <- server.Serve(ctx, service) }()
	stop = sync.OnceFunc(func() {
		cancel()
		if err := <-served; err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(stop)
	return stop
}
