package main

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/control"
	"github.com/palisade-sandbox/palisade/internal/control/controltest"
)

// fakeAgent serves an agent that gives every call the same answer, at PALISADE_SOCKET.
func fakeAgent(t *testing.T, response proto.Message, err error) (agent *controltest.Agent, stop func()) {
	t.Helper()
	agent, socket := controltest.New(t), controltest.Socket(t)
	agent.Answer = func(context.Context, controltest.Call) (proto.Message, error) { return response, err }
	t.Setenv("PALISADE_SOCKET", socket)
	return agent, controltest.Serve(t, control.ServerOptions{Socket: socket}, agent)
}

func wantIn(t *testing.T, text string, wants ...string) {
	t.Helper()
	if strings.ContainsAny(text, "\x1b\r\u202e") {
		t.Errorf("a terminal would act on %q", text)
	}
	for _, want := range wants {
		if !strings.Contains(strings.Join(strings.Fields(text), " "), want) {
			t.Errorf("%q isn't in:\n%s", want, text)
		}
	}
}

func TestVerbsSendWhatTheyAreGiven(t *testing.T) {
	dir := t.TempDir()
	t.Chdir(dir)
	if err := errors.Join(os.WriteFile("p.yaml", []byte("apiVersion: palisade/v1\n"), 0o600), os.MkdirAll("group/cgroup.procs", 0o700)); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct{ line, method, request string }{
		{"attach --id a --policy web --pid 7 --label k=v,w --dns 192.0.2.53 --accept-weaker-boundary --link x --link y", "Attach",
			`{"id":"a","policy":{"name":"web"},"pid":7,"labels":{"k":"v,w"},"dns":["192.0.2.53"],"acceptWeakerBoundary":true,"links":[{"name":"x"},{"name":"y"}]}`},
		{"attach --id a --policy web --cgroup jobs/a --netns ns --guest g.sock --wait 5s --link tap0 --mac 02:00:00:00:00:01 --address 10.0.0.2 --gateway 10.0.0.1", "Attach",
			`{"id":"a","policy":{"name":"web"},"cgroup":"jobs/a","netns":"DIR/ns","guest":"DIR/g.sock","wait":"5s",
			"links":[{"name":"tap0","mac":"02:00:00:00:00:01","addresses":["10.0.0.2"],"gateways":["10.0.0.1"]}]}`},
		{"attach --id a --policy p.yaml --cgroup group", "Attach",
			`{"id":"a","policy":{"files":[{"path":"p.yaml","content":"YXBpVmVyc2lvbjogcGFsaXNhZGUvdjEK"}]},"cgroup":"DIR/group"}`},
		{"update a --policy web --label k=v --remove-label old --reason why", "Update", `{"id":"a","policy":{"name":"web"},"labels":{"k":"v"},"removeLabels":["old"],"reason":"why"}`},
		{"update a --label k=", "Update", `{"id":"a","labels":{"k":""}}`},
		{"detach a --reason why", "Detach", `{"id":"a","reason":"why"}`},
		{"unload --state-dir . --reason why", "Unload", `{"reason":"why"}`},
		{"ps --label k=v", "List", `{"selector":{"labels":{"k":"v"}}}`},
		{"inspect a", "Inspect", `{"id":"a"}`},
		{"stop a b --reason why", "Stop", `{"selector":{"ids":["a","b"]},"reason":"why"}`},
		{"freeze --label k=v --label l=w --hold", "Freeze", `{"selector":{"labels":{"k":"v","l":"w"}},"hold":true}`},
		{"isolate a --dry-run", "Isolate", `{"selector":{"ids":["a"]},"dryRun":true}`},
		{"release --label k=v", "Release", `{"selector":{"labels":{"k":"v"}}}`},
		{"grant a --host *.a.test --port 443 --port 80,8000-8100 --private --for 1m --reason why", "Grant",
			`{"id":"a","duration":"60s","grant":{"host":"*.a.test","ports":["443","80","8000-8100"],"private":true,"reason":"why"}}`},
		{"grant a --cidr 192.0.2.0/24 --protocol icmp --for 1s --reason why", "Grant", `{"id":"a","duration":"1s","grant":{"cidr":"192.0.2.0/24","protocol":"icmp","reason":"why"}}`},
		{"grant a --limit processes=9 --for 1s --reason why", "Grant", `{"id":"a","duration":"1s","grant":{"limit":"processes=9","reason":"why"}}`},
		{"revoke a g1", "Revoke", `{"id":"a","grant":"g1"}`},
	} {
		agent, stop := fakeAgent(t, nil, nil)
		for _, format := range []string{"text", "json"} {
			if code, stdout, stderr := palisade(t, strings.Fields(c.line+" -o "+format)...); code != 0 || format == "json" && !json.Valid([]byte(stdout)) {
				t.Fatalf("%s exits %d with %q and %q", c.line, code, stdout, stderr)
			}
		}
		call := agent.Calls()[0]
		want := call.Request.ProtoReflect().New().Interface()
		if err := protojson.Unmarshal([]byte(strings.ReplaceAll(c.request, "DIR", dir)), want); err != nil || call.Method != c.method || !proto.Equal(call.Request, want) {
			t.Errorf("%s sends %s %v; %v", c.line, call.Method, call.Request, err)
		}
		stop()
	}
}

func TestMistakesReachNoAgent(t *testing.T) {
	agent, _ := fakeAgent(t, nil, nil)
	const attach, grant = "attach --id a --policy p ", "grant a --for 1m --reason r "
	for line, want := range map[string]string{
		"attach --policy p --pid 1": "--id", "attach --id a --pid 1": "--policy", "attach --id a --policy absent.yaml --pid 7": "absent.yaml",
		attach: "either", attach + "--pid 7 --cgroup c": "either", attach + "--pid 0": "number", attach + "--pid 7 --pid 8": "only once",
		attach + "--pid 7 --guest=": "empty", attach + "--pid 7 --link=": "empty", attach + "--pid 7 --address 10.0.0.2": "one --link",
		attach + "--pid 7 --wait -1s": "negative", attach + "--pid 7 --label k": "KEY=VALUE", attach + "--pid 7 extra": "unexpected",
		"update a": "nothing to change", "update --policy p": "ID is missing", "update a --remove-label k=v": "takes a key",
		"detach": "ID is missing", "detach a b": "unexpected", "unload a --state-dir .": "unexpected", "revoke a": "GRANT is missing",
		"stop": "give an ID", "stop --hold": "give an ID", "stop a --label k=v": "not both", "stop k=v": "put --label", "stop --label=": "KEY=VALUE",
		"freeze --label k=v --label k=w": "twice", "release a --hold": "unknown flag", "ps -o yaml": "text or json",
		grant: "one of", grant + "--host h --cidr c --port 1": "one of", grant + "--host h": "--port", grant + "--limit k=1 --port 1": "don't go with",
		grant + "--host h --host i --port 1": "only once", "grant a --host h --port 1 --reason r": "--for", "grant a --host h --port 1 --for 1m": "--reason",
		"stop a --reason \xff": "isn't UTF-8", "grant a --reason \xff": "isn't UTF-8",
		"events --state-dir . --since soon": "duration", "events --state-dir . --summary --follow": "doesn't go with",
	} {
		if code, stdout, stderr := palisade(t, strings.Fields(line)...); code != 1 || stdout != "" || !strings.Contains(stderr, want) {
			t.Errorf("%s exits %d with %q and %q", line, code, stdout, stderr)
		}
	}
	if code, _, _ := palisade(t, "stop", ""); code != 1 || len(agent.Calls()) > 0 {
		t.Errorf("exit %d, and the agent got %v", code, agent.Calls())
	}
}

func TestFailuresAreSaidPlainly(t *testing.T) {
	_, stop := fakeAgent(t, nil, connect.NewError(connect.CodeNotFound, errors.New("first\x1b[2J\nsecond")))
	if code, _, stderr := palisade(t, "inspect", "a"); code != 1 || stderr != "palisade: first\\x1b[2J\nsecond\n" {
		t.Errorf("exit %d with %q", code, stderr)
	}
	stop()
	if code, _, stderr := palisade(t, "stop", "a"); code != 1 || !strings.Contains(stderr, "no agent is running at "+os.Getenv("PALISADE_SOCKET")) {
		t.Errorf("exit %d with %q", code, stderr)
	}
}

func TestVerbsDescribeTheAnswer(t *testing.T) {
	grant := &api.Grant{Id: "g1", Host: "a.test", Ports: []string{"443"}, Reason: "why\r", Expires: timestamppb.Now()}
	hold := &api.Hold{Action: api.ChangeKind_CHANGE_KIND_FREEZE, Selector: &api.Selector{Labels: map[string]string{"k": "v"}}, Reason: "\x1b[2J", Since: timestamppb.Now()}
	status := &api.SandboxStatus{
		Sandbox: &api.Sandbox{Id: "a", PolicyName: "web", PolicyVersion: "v2", Labels: map[string]string{"k": "\u202ev"}},
		Manifest: &api.Manifest{Boundary: "process", Controls: []*api.Control{
			{Name: "egress", State: api.ControlState_CONTROL_STATE_UNAVAILABLE, Reason: "it has no link"},
			{Name: "ingress", State: api.ControlState_CONTROL_STATE_UNAVAILABLE, Reason: "it has no link"},
		}},
		Started: timestamppb.Now(), Frozen: true, Isolated: true, GuestPolicyVersion: "v1", Grants: []*api.Grant{grant}, Totals: &api.Totals{Denied: 41},
		Budgets: []*api.Budget{{Name: "duration", Limit: uint64(time.Hour), Used: uint64(time.Hour), Breached: true}},
	}
	for _, c := range []struct {
		line     string
		response proto.Message
		stderr   string
		stdout   []string
	}{
		{"attach --id a --policy web --pid 7", &api.AttachResponse{Sandbox: status, Warnings: []string{"mind\x1b"}}, `warning: mind\x1b`,
			[]string{"attached a: policy web, version v2", "egress unavailable: it has no link ingress unavailable: see egress"}},
		{"ps", &api.ListResponse{Sandboxes: []*api.SandboxStatus{status}, Holds: []*api.Hold{hold}}, "",
			[]string{"a web process frozen,isolated,breached,stale", `41 k=\u202ev`, "freeze k=v"}},
		{"ps -o json", nil, "", []string{`"sandboxes": []`}},
		{"inspect a", &api.InspectResponse{Sandbox: status}, "",
			[]string{"duration: 1h0m0s of 1h0m0s, breached", "g1: a.test tcp 443 until", "still enforces version v1", "41 denied"}},
		{"stop a b", &api.ActResponse{Ids: []string{"a"}}, "no live sandbox has the ID b", []string{"stopped a"}},
		{"stop --label k=v --hold", nil, "no live sandbox matches k=v", []string{"holding the stop on k=v"}},
		{"isolate a --dry-run", &api.ActResponse{Ids: []string{"a"}}, "", []string{"would isolate a"}},
		{"release --label k=v", &api.ActResponse{Lifted: []*api.Hold{hold}}, "", []string{"lifted the freeze hold on k=v"}},
		{"grant a --host a.test --port 443 --for 1m --reason r", &api.GrantResponse{Grant: grant, Warnings: []string{"denied anyway"}}, "denied anyway", []string{"granted g1"}},
		{"unload --state-dir " + t.TempDir(), &api.UnloadResponse{Ids: []string{"a"}}, "", []string{"detached a unloaded"}},
	} {
		_, stop := fakeAgent(t, c.response, nil)
		code, stdout, stderr := palisade(t, strings.Fields(c.line)...)
		if code != 0 || c.stderr == "" && stderr != "" {
			t.Errorf("%s exits %d with %q", c.line, code, stderr)
		}
		t.Log(stdout)
		wantIn(t, stdout, c.stdout...)
		wantIn(t, stderr, c.stderr)
		stop()
	}
}
