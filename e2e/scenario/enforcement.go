// Package scenario holds the end-to-end tests that must pass on more than one
// kind of host or boundary. Each checks much in one sandbox, as booting is slow.
package scenario

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/palisade-sandbox/palisade/e2e/harness"
	"github.com/palisade-sandbox/palisade/internal/testbed"
)

// The servers of every scenario. Egress allows only the first.
const (
	Allowed   = testbed.ServerA + ":80"
	WrongPort = testbed.ServerA + ":81"
	Denied    = testbed.ServerB + ":80"
)

// Egress is a policy that needs no BPF LSM.
const Egress = harness.Header + `egress:
  allow:
    - {cidr: ` + testbed.ServerA + `/32, ports: [80]}
`

const strict = Egress + `files:
  read: [/bin/**, /usr/**, /etc/**, /proc/**]
  write: [/workspace/open/**, /dev/null]
  readOnly: [/workspace/open/frozen/**]
  deny:
    - "**/*.pem"
    - /workspace/open/alias/**
  kill: [/workspace/open/canary]
exec:
  allow: [/bin/**, /usr/**, /workspace/tools/**]
  deny: [/workspace/tools/banned/**]
  kill: [/workspace/tools/fatal/**]
syscalls:
  deny: [userns]
trace:
  syscalls: [uname]
`

// step is a shell command, with the outcome and the event that it must have.
type step struct {
	command, outcome string
	code, target     string
	// rule is text on the line of the policy that decides, or "default".
	rule string
}

func egressSteps() []step {
	return []step{
		{`test "$(wget -qO- http://` + Allowed + `/)" = allowed`, "ok", "connection.opened", Allowed, "cidr:"},
		{"wget -qO- http://" + WrongPort + "/", "failed", "connection.denied", WrongPort, ""},
		{"wget -qO- http://" + Denied + "/", "failed", "connection.denied", Denied, "default"},
	}
}

func kernelSteps() []step {
	return []step{
		{`test "$(cat open/notes)" = notes`, "ok", "", "", ""},
		{"echo made > open/new", "ok", "file.allowed", "/workspace/open/new", "write:"},
		{"cat unlisted", "failed", "file.denied", "/workspace/unlisted", "default"},
		{"cat open/key.pem", "failed", "file.denied", "/workspace/open/key.pem", "*.pem"},
		{"cat open/hidden/file", "failed", "file.denied", "/workspace/open/hidden/file", "alias"},
		{"echo changed > open/frozen/file", "failed", "file.denied", "/workspace/open/frozen/file", "readOnly:"},
		{"cat open/canary", "killed", "file.killed", "/workspace/open/canary", "canary"},
		{"tools/true", "ok", "exec.allowed", "/workspace/tools/true", "/workspace/tools/**"},
		{"open/true", "failed", "exec.denied", "/workspace/open/true", "default"},
		{"tools/banned/true", "failed", "exec.denied", "/workspace/tools/banned/true", "banned"},
		{"tools/fatal/true", "killed", "exec.killed", "/workspace/tools/fatal/true", "fatal"},
		{"unshare -U true", "failed", "syscall.denied", "userns", "userns"},
		{"uname -r", "ok", "syscall.traced", "uname", ""},
	}
}

// EgressOnly checks the link's rules under a policy that has no others.
func EgressOnly(t *testing.T, spec harness.Spec) harness.Result {
	spec.Policy = Egress
	return perform(t, spec, egressSteps())
}

// Enforcement checks every kind of rule by its effect and its event.
func Enforcement(t *testing.T, boundary string, flags ...string) harness.Result {
	busyBox := harness.BusyBox(t)
	workspace := harness.Tree(t, map[string]string{
		"unlisted": "SECRET", "open/key.pem": "SECRET", "open/hidden/file": "SECRET", "open/canary": "SECRET",
		"open/notes": "notes", "open/frozen/file": "frozen", "open/true": busyBox,
		"tools/true": busyBox, "tools/banned/true": busyBox, "tools/fatal/true": busyBox,
	})
	harness.Must(t, os.Symlink("hidden", filepath.Join(workspace, "open/alias")))
	spec := harness.Spec{Boundary: boundary, Policy: strict, Flags: append([]string{"--workspace", workspace}, flags...)}
	result := perform(t, spec, slices.Concat(egressSteps(), kernelSteps()))

	if strings.Contains(result.Stdout, "SECRET") {
		t.Errorf("a denied file was read: %s", result)
	}
	wantFile(t, filepath.Join(workspace, "open/new"), "made\n")
	wantFile(t, filepath.Join(workspace, "open/frozen/file"), "frozen")
	result.Event("process.exited", "/workspace/tools/true")
	kernel := kernelOf(boundary)
	result.Controls(kernel, "enforced", "files", "exec", "syscalls", "trace", "self-protection")
	if denial := result.Event("file.denied", "/workspace/unlisted"); denial.Unmapped.Source != kernel || denial.ActionID != 2 || denial.Actor.Process.PID == 0 {
		t.Errorf("want a denial by the %s, with its actor: %s", kernel, denial)
	}
	if totals := result.Event("sandbox.ended", "").Unmapped.Totals; totals.Killed != 2 || totals.Findings != 0 {
		t.Errorf("totals %+v, want two kills and no finding", totals)
	}
	return result
}

func perform(t *testing.T, spec harness.Spec, steps []step) harness.Result {
	rig := harness.New(t)
	allowed, wrongPort, denied := rig.Serve(Allowed, "allowed"), rig.Serve(WrongPort, "SECRET"), rig.Serve(Denied, "SECRET")
	for i, step := range steps {
		spec.Script += fmt.Sprintf("(%s); case $? in 0) s=ok;; 137) s=killed;; *) s=failed;; esac; echo step %d $s\n", step.command, i)
	}
	result := rig.Run(spec).Finished(0)

	for i, step := range steps {
		result.Printed(fmt.Sprintf("step %d %s", i, step.outcome))
		if step.code == "" {
			continue
		}
		event := result.Event(step.code, step.target)
		if want := ruleAt(spec.Policy, step.rule); !strings.HasSuffix(event.Unmapped.Rule, want) {
			t.Errorf("%s: decided by %q, want %q", step.command, event.Unmapped.Rule, want)
		}
	}
	if a, w, d := allowed.Connections(), wrongPort.Connections(), denied.Connections(); a != 1 || w != 0 || d != 0 {
		t.Errorf("the servers saw %d allowed, %d wrong-port and %d denied connections; want 1, 0 and 0", a, w, d)
	}
	if closed := result.Event("connection.closed", Allowed); closed.Traffic.BytesIn == 0 || closed.Unmapped.Source != "host" {
		t.Errorf("want the host's count of the reply: %s", closed)
	}
	result.Controls("host", "enforced", "egress", "ingress", "anti-spoofing")
	return result
}

// ruleAt returns how events name the line of policy that holds text.
func ruleAt(policy, text string) string {
	if text == "" || text == "default" {
		return text
	}
	before, _, _ := strings.Cut(policy, text)
	return fmt.Sprintf("policy.yaml:%d", 1+strings.Count(before, "\n"))
}

// kernelOf names the kernel that runs a workload.
func kernelOf(boundary string) string {
	if boundary == harness.VM {
		return "guest"
	}
	return "host"
}

func wantFile(t *testing.T, name, want string) {
	t.Helper()
	if got, err := os.ReadFile(name); err != nil || string(got) != want {
		t.Errorf("%s holds %q (%v), want %q", name, got, err, want)
	}
}
