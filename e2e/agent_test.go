package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/e2e/daemon"
	"github.com/palisade-sandbox/palisade/e2e/harness"
	"github.com/palisade-sandbox/palisade/internal/lab/ocsftest"
	"github.com/palisade-sandbox/palisade/internal/lab/siem"
	"github.com/palisade-sandbox/palisade/internal/testbed"
)

func TestVMUnderTheHostsAgent(t *testing.T) {
	t.Parallel()
	h := daemon.New(t)
	server, err := h.Net.Serve(testbed.ServerA+":80", "hello")
	harness.Must(t, err)
	defer server.Close()
	const rest = "egress: {allow: [{cidr: " + testbed.ServerA + "/32, ports: [80]}]}\nlimits: {processes: 6}\nonBreach: alert\n"
	h.WritePolicy("job", "files: {deny: [/tmp/sealed-*]}\n"+rest)
	h.StartAgent()
	file := filepath.Join(t.TempDir(), "events.jsonl")
	sh := h.Shell(h.Start, exec.Command(h.Binary, "run", "--policy", "job", "--label", "team=blue", "--events", file, "--", "sh"))

	list, err := h.Client.List(t.Context(), &api.ListRequest{})
	harness.Must(t, err)
	if len(list.GetSandboxes()) != 1 {
		t.Fatalf("want one sandbox, got %v", list)
	}
	id := list.GetSandboxes()[0].GetSandbox().GetId()
	if table := h.Do("ps"); !strings.Contains(table, id) || !strings.Contains(table, "job") {
		t.Errorf("ps lacks %s or its policy:\n%s", id, table)
	}

	sh.Must("echo x > /tmp/notes")
	h.Do("update", id, "--policy", h.WritePolicy("stricter", "files: {deny: [/tmp/notes, /tmp/sealed-*]}\n"+rest))
	sh.Denied("cat /tmp/notes")

	// The agent dies while the guest's events flow, and more come while it is away.
	sh.Must(`n=0; seal() { for i in $(seq $1); do n=$((n + 1)); ! true 2> /dev/null > /tmp/sealed-$n || return; done; }`)
	for range 3 {
		before := sh.Must("echo $n")
		sh.Send("seal 5; echo sealing-" + before + ".; seal 95")
		sh.Await("sealing-" + before + ".")
		h.KillAgent()
		sh.Must("seal 20")
		sh.Denied("cat /tmp/notes")
		sh.Must("wget -qO- http://" + testbed.ServerA)
		h.StartAgent()
	}

	nested := func(depth int) string {
		return strings.Repeat("( ", depth) + ":" + strings.Repeat("; exit $? )", depth)
	}
	sh.Must(nested(5))
	if _, status := sh.Try(nested(6)); status == 0 {
		t.Error("the guest ran seven processes")
	}
	h.AwaitEvent("finding.breach", id)

	// A frozen guest takes an update when it is released.
	h.Do("freeze", id)
	sh.Send("echo thawed-$n")
	h.Do("update", id, "--policy", "job")
	h.KillAgent()
	h.StartAgent()
	if strings.Contains(sh.Stdout(), "thawed") {
		t.Error("the frozen guest ran")
	}
	h.Do("release", id)
	sh.Await("thawed-360")
	sh.Must("cat /tmp/notes")

	h.Do("stop", "--label", "team=blue", "--reason", "enough")
	code := sh.Wait()
	if code != 137 || !strings.Contains(sh.Stderr(), "enough") {
		t.Errorf("want 137 and the reason, got %d from %s", code, sh)
	}
	lines, err := os.ReadFile(file)
	harness.Must(t, err)
	events := ocsftest.Read(t, lines)
	if stored := h.Events(id); !slices.EqualFunc(events, stored, func(a, b ocsftest.Event) bool { return a.Line == b.Line }) {
		t.Errorf("the run's %d events are not the agent's %d", len(events), len(stored))
	}
	checkSealed(t, events, 360)
}

// checkSealed checks that a stopped run's events are whole, and have each of its denials once and in order.
func checkSealed(t *testing.T, events []ocsftest.Event, count int) {
	t.Helper()
	sequences, sealed := map[string]uint64{}, 0
	for _, event := range events {
		sequences[event.Unmapped.Source]++
		if event.Metadata.Sequence != sequences[event.Unmapped.Source] {
			t.Fatalf("out of sequence: %s", event)
		}
		if code := event.Metadata.EventCode; slices.Contains([]string{"finding.loss", "finding.guest_stream", "finding.degraded", "finding.policy_rejected"}, code) {
			t.Errorf("unexpected: %s", event)
		}
		if strings.HasPrefix(event.File.Path, "/tmp/sealed-") {
			sealed++
			if event.File.Path != fmt.Sprint("/tmp/sealed-", sealed) || !strings.HasSuffix(event.Unmapped.Rule, "stricter.yaml:3") || event.Actor.Process.CmdLine != "sh" {
				t.Fatalf("want denial %d, with its rule and process: %s", sealed, event)
			}
		}
	}
	if end := events[len(events)-1]; sealed != count || end.Unmapped.Cause != "stopped" || end.Unmapped.ExitCode != 137 {
		t.Errorf("%d of %d denials came before %s", sealed, count, end)
	}
}

// The workload exits while no agent runs. The run waits for the next, and loses nothing.
func TestRunOutlastsTheHostsAgent(t *testing.T) {
	t.Parallel()
	h := daemon.New(t)
	h.StartAgent()
	file := filepath.Join(t.TempDir(), "events.jsonl")
	sh := h.Shell(h.Start, exec.Command(h.Binary, "run", "--policy", h.WritePolicy("closed", ""), "--boundary", "process", "--events", file, "--", "busybox", "sh"))
	h.KillAgent()
	sh.Send("wget -qO- http://" + testbed.ServerA + "; echo leaving; exit 3")
	sh.Await("leaving")
	h.StartAgent()
	if code := sh.Wait(); code != 3 {
		t.Fatalf("exit code %d from %s", code, sh)
	}
	lines, err := os.ReadFile(file)
	harness.Must(t, err)
	events := ocsftest.Read(t, lines)
	if len(daemon.WithCode(events, "connection.denied")) != 1 || events[len(events)-1].Unmapped.ExitCode != 3 {
		t.Errorf("want the denial and the exit code: %s", events)
	}
}

func TestPrivateAgentTakesLimitsAndConfiguration(t *testing.T) {
	t.Parallel()
	rig := harness.New(t)
	config := harness.Tree(t, map[string]string{"good.yaml": "dns: [" + testbed.ServerB + "]\n", "bad.yaml": "\ndsn: []\n"})
	rig.Run(harness.Spec{Boundary: harness.Process, Flags: []string{"--config", config + "/bad.yaml"}, Script: "echo ran"}).Refused("bad.yaml:2", "dns")

	result := rig.Run(harness.Spec{
		Boundary: harness.Process,
		Policy:   harness.Header + "limits: {denials: 2}\n",
		Flags:    []string{"--config", config + "/good.yaml"},
		Script:   "cat /etc/resolv.conf; wget http://" + testbed.ServerA + ":81; wget http://" + testbed.ServerA + ":82; sleep 600",
	}).Finished(137)
	result.Printed("nameserver " + testbed.ServerB)
	result.Said("limits.denials")
	breach := result.Event("finding.breach", "")
	if siem.Detects(t, "limit-breached", breach); breach.Unmapped.Limit != "denials" {
		t.Errorf("want a breach of denials: %s", breach)
	}

	result = rig.Run(harness.Spec{Boundary: harness.Process, Policy: harness.Header + "limits: {duration: 1s}\n", Script: "sleep 600"}).Finished(137)
	result.Said("limits.duration")
}
