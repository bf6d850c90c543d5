package control_test

import (
	"context"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"os/exec"
	"reflect"
	"strings"
	"sync"
	"testing"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/api/apiconnect"
	"github.com/palisade-sandbox/palisade/internal/control"
	"github.com/palisade-sandbox/palisade/internal/control/controltest"
)

func dial(t *testing.T, socket string) control.Service {
	t.Helper()
	service, err := control.Dial(t.Context(), socket)
	if err != nil {
		t.Fatal(err)
	}
	return service
}

// serve starts a fake agent that admits everyone.
func serve(t *testing.T, agent *controltest.Agent) (socket string, stop func()) {
	t.Helper()
	socket = controltest.Socket(t)
	return socket, controltest.Serve(t, control.ServerOptions{Socket: socket}, agent)
}

// protocolClients returns a client of each protocol. Each keeps its connection, and never retries.
func protocolClients(t *testing.T, socket string) map[string]apiconnect.AgentClient {
	clients := map[string]apiconnect.AgentClient{}
	for name, option := range map[string]connect.ClientOption{
		"connect": connect.WithClientOptions(), "json": connect.WithProtoJSON(), "grpc": connect.WithGRPC(), "grpc-web": connect.WithGRPCWeb(),
	} {
		transport := &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) { return net.Dial("unix", socket) }}
		if name == "grpc" {
			transport.Protocols = new(http.Protocols)
			transport.Protocols.SetUnencryptedHTTP2(true)
		}
		t.Cleanup(transport.CloseIdleConnections)
		clients[name] = apiconnect.NewAgentClient(&http.Client{Transport: transport}, "http://agent.test", option)
	}
	return clients
}

// callEach makes every call of the API with an empty request, and returns the errors by method.
func callEach(t *testing.T, service control.Service) map[string]error {
	results := map[string]error{}
	methods := api.File_api_control_proto.Services().Get(0).Methods()
	for i := range methods.Len() {
		name := string(methods.Get(i).Name())
		method := reflect.ValueOf(service).MethodByName(name)
		args := []reflect.Value{reflect.ValueOf(t.Context()), reflect.New(method.Type().In(1).Elem())}
		if name == "Events" {
			args = append(args, reflect.ValueOf(func(*api.EventsResponse) error { return nil }))
		}
		returned := method.Call(args)
		results[name], _ = returned[len(returned)-1].Interface().(error)
	}
	return results
}

func TestEachCallReachesItsMethodWithItsCaller(t *testing.T) {
	agent := controltest.New(t)
	socket, _ := serve(t, agent)
	results := callEach(t, dial(t, socket))
	for _, call := range agent.Calls() {
		if err, made := results[call.Method]; !made || err != nil || call.Caller.GetUser() != "tester" {
			t.Errorf("%s by %v: made %t, %v", call.Method, call.Caller, made, err)
		}
		delete(results, call.Method)
	}
	if len(results) > 0 {
		t.Errorf("these never arrived: %v", results)
	}
}

func TestEveryProtocolWorks(t *testing.T) {
	agent := controltest.New(t)
	agent.Answer = func(_ context.Context, call controltest.Call) (proto.Message, error) {
		if call.Method == "Inspect" {
			return nil, connect.NewError(connect.CodeNotFound, errors.New("no such sandbox"))
		}
		return &api.ActResponse{Ids: []string{"a"}}, nil
	}
	agent.Store(t, event("a", 1))
	socket, _ := serve(t, agent)
	for name, client := range protocolClients(t, socket) {
		if response, err := client.Stop(t.Context(), &api.ActRequest{}); err != nil || len(response.Ids) != 1 {
			t.Errorf("%s: Stop gives %v, %v", name, response, err)
		}
		if _, err := client.Inspect(t.Context(), &api.InspectRequest{}); connect.CodeOf(err) != connect.CodeNotFound {
			t.Errorf("%s: Inspect gives %v", name, err)
		}
		stream, err := client.Events(t.Context(), &api.EventsRequest{})
		if err != nil || !stream.Receive() || len(stream.Msg().Events) != 1 || stream.Receive() || stream.Err() != nil {
			t.Fatalf("%s: Events gives %v, %v", name, err, stream.Err())
		}
		stream.Close()
	}
}

func TestCurlWorksAndMisspeltFieldsAreRefused(t *testing.T) {
	agent := controltest.New(t)
	socket, _ := serve(t, agent)
	for _, c := range []struct{ contentType, body, want string }{
		{"application/json", `{"selector": {"ids": ["a"]}, "dryRun": true}`, "{}200"},
		{"application/json", `{"selector": {"ids": ["a"]}, "dryrun": true}`, `dryrun\""}400`},
		{"application/json; charset=utf-8", `{"selector": {"label": {"a": "b"}}}`, `label\""}400`},
		{"application/json", `{"selector": `, "400"},
	} {
		out, err := exec.Command("curl", "-sS", "--noproxy", "*", "--unix-socket", socket, "-w", "%{http_code}", "-H", "Content-Type: "+c.contentType,
			"-d", c.body, "http://agent.test/palisade.v1.Agent/Stop").CombinedOutput()
		if err != nil || !strings.HasSuffix(string(out), c.want) {
			t.Errorf("%s gives %s, %v", c.body, out, err)
		}
	}
	later := &api.AttachRequest{Links: []*api.LinkSpec{{}}}
	later.Links[0].ProtoReflect().SetUnknown(protowire.AppendVarint(protowire.AppendTag(nil, 99, protowire.VarintType), 1))
	if _, err := dial(t, socket).Attach(t.Context(), later); connect.CodeOf(err) != connect.CodeInvalidArgument || !strings.Contains(err.Error(), "LinkSpec") {
		t.Errorf("a field of a later version gives %v", err)
	}
	if calls := agent.Calls(); len(calls) != 1 {
		t.Errorf("the agent got %v", calls)
	}
}

func TestRequestsAreBounded(t *testing.T) {
	agent := controltest.New(t)
	socket, _ := serve(t, agent)
	service := dial(t, socket)
	for size, fits := range map[int]bool{16 << 20: true, 33 << 20: false} {
		_, err := service.Attach(t.Context(), &api.AttachRequest{Policy: &api.PolicySource{Yaml: strings.Repeat("#", size)}})
		if fits != (err == nil) || !fits && connect.CodeOf(err) != connect.CodeResourceExhausted {
			t.Errorf("%d bytes give %v", size, err)
		}
	}
	if _, err := protocolClients(t, socket)["connect"].Stop(t.Context(), &api.ActRequest{Reason: strings.Repeat("#", 33<<20)}); err == nil {
		t.Error("the server takes what the client wouldn't send")
	}
	if n := len(agent.Calls()); n != 1 {
		t.Errorf("the agent got %d calls", n)
	}
}

func TestAPanicFailsOneCall(t *testing.T) {
	log.SetOutput(io.Discard)
	defer log.SetOutput(os.Stderr)
	agent := controltest.New(t)
	agent.Answer = func(context.Context, controltest.Call) (proto.Message, error) { panic("broken") }
	socket, _ := serve(t, agent)
	if _, err := dial(t, socket).List(t.Context(), &api.ListRequest{}); connect.CodeOf(err) != connect.CodeInternal || len(agent.Calls()) != 1 {
		t.Errorf("got %v after %d calls", err, len(agent.Calls()))
	}
}

func TestFiveHundredCallsAtOnce(t *testing.T) {
	const callers = 500
	var arrived, done sync.WaitGroup
	arrived.Add(callers)
	agent := controltest.New(t)
	agent.Answer = func(context.Context, controltest.Call) (proto.Message, error) {
		arrived.Done()
		arrived.Wait()
		return nil, nil
	}
	socket, _ := serve(t, agent)
	service := dial(t, socket)
	for range callers {
		done.Go(func() {
			if _, err := service.Attach(t.Context(), &api.AttachRequest{}); err != nil {
				t.Error(err)
			}
		})
	}
	done.Wait()
}

func TestACallInFlightOutlastsTheSocket(t *testing.T) {
	agent, socket := controltest.New(t), controltest.Socket(t)
	var stop func()
	ready := make(chan struct{})
	agent.Answer = func(ctx context.Context, _ controltest.Call) (proto.Message, error) {
		<-ready
		go stop()
		await(t, "the socket's removal", func() bool { _, err := os.Lstat(socket); return err != nil })
		return &api.UnloadResponse{Ids: []string{"a"}}, ctx.Err()
	}
	stop = controltest.Serve(t, control.ServerOptions{Socket: socket}, agent)
	close(ready)
	if response, err := dial(t, socket).Unload(t.Context(), &api.UnloadRequest{}); err != nil || len(response.Ids) != 1 {
		t.Errorf("Unload gives %v, %v", response, err)
	}
}
