package control_test

import (
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"connectrpc.com/connect"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/control"
	"github.com/palisade-sandbox/palisade/internal/control/controltest"
)

func await(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Errorf("gave up waiting for %s", what)
			return
		}
	}
}

// guard refuses every peer while member is set.
type guard struct {
	member  atomic.Bool
	refused atomic.Int64
}

func (g *guard) serve(t *testing.T, agent *controltest.Agent) string {
	socket := controltest.Socket(t)
	controltest.Serve(t, control.ServerOptions{Socket: socket, Admit: func(*net.UnixConn) (*api.Caller, error) {
		if g.member.Load() {
			g.refused.Add(1)
			return nil, errors.New("the caller is inside a sandbox")
		}
		return &api.Caller{}, nil
	}}, agent)
	return socket
}

func isRefusal(err error) bool {
	return connect.CodeOf(err) == connect.CodePermissionDenied && strings.Contains(err.Error(), "inside a sandbox")
}

func TestARefusedPeerReachesNoMethod(t *testing.T) {
	var g guard
	g.member.Store(true)
	agent := controltest.New(t)
	socket := g.serve(t, agent)
	service := dial(t, socket)
	for method, err := range callEach(t, service) {
		if !isRefusal(err) {
			t.Errorf("%s gives %v", method, err)
		}
	}
	if _, err := service.Attach(t.Context(), &api.AttachRequest{Policy: &api.PolicySource{Yaml: strings.Repeat("#", 4<<20)}}); !isRefusal(err) {
		t.Errorf("a large request gives %v", err)
	}
	for name, client := range protocolClients(t, socket) {
		if _, err := client.Detach(t.Context(), &api.DetachRequest{}); !isRefusal(err) {
			t.Errorf("%s gives %v", name, err)
		}
	}
	if calls := agent.Calls(); len(calls) > 0 {
		t.Errorf("the agent got %v", calls)
	}
}

func TestAPeerThatJoinsASandboxLosesItsConnections(t *testing.T) {
	var g guard
	agent := controltest.New(t)
	socket := g.serve(t, agent)
	clients := protocolClients(t, socket)
	follow, err := clients["grpc"].Events(t.Context(), &api.EventsRequest{Follow: true})
	if err != nil || !follow.Receive() {
		t.Fatal(err, follow.Err())
	}
	defer follow.Close()
	for name, client := range clients {
		if _, err := client.List(t.Context(), &api.ListRequest{}); err != nil {
			t.Fatalf("%s: %v", name, err)
		}
	}
	g.member.Store(true)
	agent.Store(t, event("a", 1))
	if follow.Receive() || !isRefusal(follow.Err()) {
		t.Errorf("the follow gives %v, %v", follow.Msg(), follow.Err())
	}
	for name, client := range clients {
		if _, err := client.Detach(t.Context(), &api.DetachRequest{}); !isRefusal(err) {
			t.Errorf("%s gives %v", name, err)
		}
	}
	if calls := agent.Calls(); len(calls) != 1+len(clients) {
		t.Errorf("the agent got %v", calls)
	}
}

func TestARefusedPeerHearsWhyHoweverLongItsRequest(t *testing.T) {
	var g guard
	g.member.Store(true)
	agent := dial(t, g.serve(t, controltest.New(t)))
	for range 5 {
		_, err := agent.Detach(t.Context(), &api.DetachRequest{Reason: strings.Repeat("x", 4<<20)})
		if connect.CodeOf(err) != connect.CodePermissionDenied {
			t.Fatalf("want a refusal, got %v", err)
		}
	}
}

func TestRefusedPeersCrowdNobodyOut(t *testing.T) {
	const crowd = 300
	var g guard
	g.member.Store(true)
	socket := g.serve(t, controltest.New(t))
	descriptors := func() int { entries, _ := os.ReadDir("/proc/self/fd"); return len(entries) }
	before := descriptors()
	var idle []net.Conn
	for range crowd {
		conn, err := net.Dial("unix", socket)
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		idle = append(idle, conn)
	}
	await(t, "the refusals", func() bool { return g.refused.Load() == crowd })
	if held := descriptors() - before - crowd; held > 80 {
		t.Errorf("the server holds %d connections of refused peers", held)
	}
	g.member.Store(false)
	if _, err := dial(t, socket).List(t.Context(), &api.ListRequest{}); err != nil {
		t.Error(err)
	}
	// Each is hung up on well before the timeout for a request's header.
	for _, conn := range idle {
		if err := conn.SetReadDeadline(time.Now().Add(25 * time.Second)); err != nil {
			t.Fatal(err)
		}
		if _, err := io.ReadAll(conn); err != nil {
			t.Fatal(err)
		}
	}
}
