package client_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/api/client"
	"github.com/palisade-sandbox/palisade/internal/control"
	"github.com/palisade-sandbox/palisade/internal/control/controltest"
	"github.com/palisade-sandbox/palisade/policies"
)

func serve(t *testing.T, service control.Service, options ...client.Option) *client.Client {
	socket := controltest.Socket(t)
	controltest.Serve(t, control.ServerOptions{Socket: socket}, service)
	return client.New(socket, options...)
}

// die drops the connection of the call that it is made in, as an agent that is killed does.
func die() { panic(http.ErrAbortHandler) }

func TestSocketPath(t *testing.T) {
	for value, want := range map[string]string{"": "/run/palisade/agent.sock", "/a/b": "/a/b"} {
		if t.Setenv("PALISADE_SOCKET", value); client.SocketPath() != want {
			t.Errorf("%q gives %q", value, client.SocketPath())
		}
	}
}

func TestAnAnswerIsPlainAndCoded(t *testing.T) {
	for code, retried := range map[connect.Code]bool{connect.CodeNotFound: false, connect.CodeUnavailable: true} {
		agent := controltest.New(t)
		agent.Answer = func(context.Context, controltest.Call) (proto.Message, error) {
			return nil, connect.NewError(code, errors.New("it can't be done"))
		}
		c := serve(t, agent, client.WithPatience(time.Millisecond))
		granted, attached := second(c.Grant(t.Context(), &api.GrantRequest{})), second(c.Attach(t.Context(), &api.AttachRequest{}))
		for _, err := range []error{granted, attached} {
			if connect.CodeOf(err) != code || err.Error() != "it can't be done" {
				t.Errorf("%v gives %q", code, err)
			}
		}
		if calls := agent.Calls(); calls[1].Method != "Attach" || len(calls) > 2 != retried {
			t.Errorf("%v gives the calls %v", code, calls)
		}
	}
}

func TestOnlyHarmlessCallsAreRepeated(t *testing.T) {
	agent := controltest.New(t)
	var seen sync.Map
	agent.Answer = func(_ context.Context, call controltest.Call) (proto.Message, error) {
		if _, again := seen.LoadOrStore(call.Method, true); !again {
			die()
		}
		return nil, nil
	}
	c, ctx := serve(t, agent), t.Context()
	for i, err := range []error{
		second(c.Prepare(ctx, &api.PrepareRequest{})), second(c.Attach(ctx, &api.AttachRequest{})), second(c.Update(ctx, &api.UpdateRequest{})),
		second(c.Finish(ctx, &api.FinishRequest{})), second(c.List(ctx, &api.ListRequest{})), second(c.Inspect(ctx, &api.InspectRequest{})),
		second(c.Stop(ctx, &api.ActRequest{})), second(c.Freeze(ctx, &api.ActRequest{})), second(c.Isolate(ctx, &api.ActRequest{})),
	} {
		if err != nil {
			t.Errorf("call %d: %v", i, err)
		}
	}
	for i, err := range []error{
		second(c.Detach(ctx, &api.DetachRequest{})), second(c.Unload(ctx, &api.UnloadRequest{})), second(c.Release(ctx, &api.ActRequest{})),
		second(c.Grant(ctx, &api.GrantRequest{})), second(c.Revoke(ctx, &api.RevokeRequest{})),
	} {
		if connect.CodeOf(err) != connect.CodeUnavailable || errors.Is(err, client.ErrNoAgent) || !strings.Contains(err.Error(), "may have taken effect") {
			t.Errorf("call %d: %v", i, err)
		}
	}
	if n := len(agent.Calls()); n != 2*9+5 {
		t.Errorf("the agent got %d calls", n)
	}
}

func second[T any](_ T, err error) error { return err }

func TestACallWaitsForAnAgent(t *testing.T) {
	socket, agent := controltest.Socket(t), controltest.New(t)
	for _, patience := range []time.Duration{0, 30 * time.Millisecond} {
		impatient := client.New(socket, client.WithPatience(patience))
		if _, err := impatient.List(t.Context(), &api.ListRequest{}); !errors.Is(err, client.ErrNoAgent) || connect.CodeOf(err) != connect.CodeUnavailable {
			t.Errorf("List gives %v", err)
		}
		if _, err := collect(t.Context(), impatient, &api.EventsRequest{Follow: true}); !errors.Is(err, client.ErrNoAgent) {
			t.Errorf("Events gives %v", err)
		}
	}
	c := client.New(socket, client.WithPatience(time.Hour))
	brief, cancel := context.WithTimeout(t.Context(), 30*time.Millisecond)
	defer cancel()
	if _, err := c.List(brief, &api.ListRequest{}); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("a deadline gives %v", err)
	}
	granted := make(chan error)
	go func() { granted <- second(c.Grant(t.Context(), &api.GrantRequest{})) }()
	time.Sleep(30 * time.Millisecond)
	controltest.Serve(t, control.ServerOptions{Socket: socket}, agent)
	if err := <-granted; err != nil || len(agent.Calls()) != 1 {
		t.Errorf("got %v after %d calls", err, len(agent.Calls()))
	}
}

func collect(ctx context.Context, c *client.Client, request *api.EventsRequest) (events []*api.Event, err error) {
	for event, err := range c.Events(ctx, request) {
		if err != nil {
			return events, err
		}
		events = append(events, event)
	}
	return events, nil
}

func TestEventsArriveOnceAcrossCrashesAndRestarts(t *testing.T) {
	const total = 300
	agent, options := controltest.New(t), control.ServerOptions{Socket: controltest.Socket(t)}
	following := make(chan struct{})
	begin := sync.OnceFunc(func() { close(following) })
	agent.Sent = func(batch *api.EventsResponse) {
		if begin(); len(batch.Events) > 0 && batch.Cursor%3 == 0 {
			die()
		}
	}
	stop := controltest.Serve(t, options, agent)
	request := &api.EventsRequest{Instance: "i", Follow: true}
	var events []*api.Event
	done := make(chan error)
	go func() {
		var err error
		events, err = collect(t.Context(), client.New(options.Socket, client.WithPatience(0)), request)
		done <- err
	}()
	<-following
	random := rand.New(rand.NewPCG(1, 2))
	for n := range uint64(total) {
		e := &api.Event{Sequence: n, Sandbox: &api.Sandbox{Id: "a", Instance: "i"}}
		if n == total-1 {
			e.Body = &api.Event_Ended{Ended: &api.Ended{}}
		}
		agent.Store(t, e)
		time.Sleep(time.Duration(random.IntN(2000)) * time.Microsecond)
		if random.IntN(30) == 0 {
			stop()
			stop = controltest.Serve(t, options, agent)
		}
	}
	if err := <-done; err != nil || len(events) != total || request.Cursor != 0 || len(agent.Calls()) < 2 {
		t.Fatalf("%d events in %d calls, cursor %d, %v", len(events), len(agent.Calls()), request.Cursor, err)
	}
	for n, e := range events {
		if e.Sequence != uint64(n) {
			t.Fatalf("event %d is %v", n, e)
		}
	}
}

// gappy reports a gap before each of two events.
type gappy struct{ control.Service }

func (gappy) Events(_ context.Context, _ *api.EventsRequest, send func(*api.EventsResponse) error) error {
	return errors.Join(
		send(&api.EventsResponse{Skipped: 9, Cursor: 10, Events: []*api.Event{{Uid: "a"}}}),
		send(&api.EventsResponse{Skipped: 4, Cursor: 15, Events: []*api.Event{{Uid: "b"}}}))
}

func TestEventsMarkGaps(t *testing.T) {
	c := serve(t, gappy{})
	for cursor, want := range map[uint64]string{0: "a-b", 1: "-a-b"} {
		got := ""
		for event, err := range c.Events(t.Context(), &api.EventsRequest{Cursor: cursor}) {
			if got += event.GetUid(); errors.Is(err, client.ErrSkipped) {
				got += "-"
			}
		}
		if got != want {
			t.Errorf("cursor %d gives %q", cursor, got)
		}
	}
}

func TestAFollowEndsWithItsLoopOrContext(t *testing.T) {
	agent := controltest.New(t)
	agent.Store(t, &api.Event{Uid: "a"})
	c := serve(t, agent)
	for event, err := range c.Events(t.Context(), &api.EventsRequest{Follow: true}) {
		if event.GetUid() != "a" {
			t.Errorf("got %v, %v", event, err)
		}
		break
	}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var last error
	for _, last = range c.Events(ctx, &api.EventsRequest{Follow: true}) {
		cancel()
	}
	if !errors.Is(last, context.Canceled) {
		t.Errorf("it ends with %v", last)
	}
}

func TestPolicy(t *testing.T) {
	dir := t.TempDir()
	t.Chdir(dir)
	for name, text := range map[string]string{"top.yaml": "extends: [./base.yaml, linux]", "base.yaml": "files: {deny: [/a]}"} {
		if err := os.WriteFile(name, []byte("apiVersion: palisade/v1\n"+text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	if source, err := client.Policy("top"); err != nil || !proto.Equal(source, &api.PolicySource{Name: "top"}) {
		t.Errorf("a name gives %v, %v", source, err)
	}
	for _, file := range []string{"top.yaml", filepath.Join(dir, "top.yaml")} {
		source, err := client.Policy(file)
		if err != nil {
			t.Fatal(err)
		}
		if p, err := policies.LoadFiles(source.Files, nil); err != nil || len(source.Files) != 2 || p.Name() != "top" {
			t.Errorf("%s gives %v, %v", file, source, err)
		}
	}
	for _, bad := range []string{"", "absent.yml", "./absent"} {
		if _, err := client.Policy(bad); err == nil {
			t.Errorf("%q is accepted", bad)
		}
	}
}

func TestARequestThatCantBeEncodedSendsNothing(t *testing.T) {
	agent, socket := controltest.New(t), controltest.Socket(t)
	stop := controltest.Serve(t, control.ServerOptions{Socket: socket}, agent)
	c := client.New(socket)
	for reason, code := range map[string]connect.Code{"\xff": connect.CodeInvalidArgument, strings.Repeat("x", 33<<20): connect.CodeResourceExhausted} {
		if _, err := c.Unload(t.Context(), &api.UnloadRequest{Reason: reason}); connect.CodeOf(err) != code {
			t.Errorf("Unload gives %v", err)
		}
		if _, err := collect(t.Context(), c, &api.EventsRequest{Instance: reason}); connect.CodeOf(err) != code {
			t.Errorf("Events gives %v", err)
		}
	}
	if stop(); len(agent.Calls()) > 0 {
		t.Errorf("the agent got %v", agent.Calls())
	}
}
