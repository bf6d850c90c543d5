package main

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/api/client"
	"github.com/palisade-sandbox/palisade/internal/control"
	"github.com/palisade-sandbox/palisade/internal/control/controltest"
)

func TestTheJobRunsOnlyOnceItIsAttached(t *testing.T) {
	for _, refusal := range []error{nil, errors.New("no such policy")} {
		mark := filepath.Join(t.TempDir(), "ran")
		ran := func() bool { _, err := os.Stat(mark); return err == nil }
		agent, socket := controltest.New(t), controltest.Socket(t)
		sandbox := &api.Sandbox{Id: "job", Instance: "i"}
		agent.Answer = func(_ context.Context, call controltest.Call) (proto.Message, error) {
			if call.Method == "Attach" {
				if ran() {
					t.Error("the job ran before it was attached")
				}
				return &api.AttachResponse{Sandbox: &api.SandboxStatus{Sandbox: sandbox}}, refusal
			}
			if finish, ok := call.Request.(*api.FinishRequest); !ok || finish.ExitCode != 3 || finish.Instance != "i" {
				t.Errorf("the agent got %v", call)
			}
			agent.Store(t, &api.Event{
				Sandbox: sandbox, Verdict: &api.Verdict{Action: api.Action_ACTION_DENY},
				Body: &api.Event_File{File: &api.File{Path: []byte("/etc/shadow")}},
			}, &api.Event{Sandbox: sandbox, Body: &api.Event_Ended{Ended: &api.Ended{}}})
			return nil, nil
		}
		controltest.Serve(t, control.ServerOptions{Socket: socket}, agent)
		var log strings.Builder
		code, err := runJob(t.Context(), client.New(socket), "../jail.yaml", []string{"sh", "-c", `: >"$0"; exit 3`, mark}, &log)
		if refusal != nil && (err == nil || ran()) {
			t.Errorf("a refused job gives %v, and ran: %t", err, ran())
		}
		if refusal == nil && (err != nil || code != 3 || !ran() || !strings.Contains(log.String(), "/etc/shadow")) {
			t.Errorf("exit %d, %v, with %q", code, err, log.String())
		}
	}
}
