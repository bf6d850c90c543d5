package fleet

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/palisade-sandbox/palisade/e2e/daemon"
	"github.com/palisade-sandbox/palisade/e2e/harness"
	"github.com/palisade-sandbox/palisade/internal/lab"
	"github.com/palisade-sandbox/palisade/internal/testbed"
)

func (w *world) curl(method, body string) *exec.Cmd {
	return exec.Command("curl", "-q", "-sS", "--noproxy", "*", "--unix-socket", w.Socket, "-H", "Content-Type: application/json",
		"-d", body, "http://palisade.test/palisade.v1.Agent/"+method)
}

func TestCurl(t *testing.T) {
	w := start(t)
	b := w.newBox("job")
	call := func(method, body string) string {
		return strings.ReplaceAll(w.Start(w.curl(method, body)).Succeeds(), `": `, `":`)
	}
	holds(t, call("Attach", fmt.Sprintf(`{"id": "job", "policy": {"yaml": %q}, "cgroup": %q, "labels": {"tenant": "x"}}`,
		daemon.PolicyText("inline", allow(open)), b.Cgroup)), `"policyName":"inline"`)
	b.reaches(open)
	holds(t, call("List", `{}`), `"id":"job"`)
	holds(t, call("Inspect", `{"id": "nobody"}`), "not_found")
	holds(t, call("Stop", `{"selector": {"ids": ["job"]}, "dryrun": true}`), "invalid_argument")
	holds(t, call("Stop", `{}`), "invalid_argument")
	are(running, b)
	holds(t, call("Freeze", `{"selector": {"labels": {"tenant": "x"}}, "reason": "by hand"}`), `["job"]`)
	are(frozen, b)
	if event := w.only("sandbox.frozen"); filepath.Base(event.Actor.Process.File.Path) != "curl" {
		t.Errorf("the wrong caller in %s", event)
	}
}

func TestAProcessInASandboxIsRefused(t *testing.T) {
	w := start(t)
	b, other := w.attach("job", "base"), w.attach("other", "base")
	const refusal = "inside a sandbox"
	refused := func() {
		for _, args := range [][]string{
			{"ps"}, {"events"}, {"detach", "job"}, {"stop", "other"}, {"unload", "--state-dir", w.StateDir},
			{"grant", "job", "--cidr", server + "/32", "--port", "7002", "--for", "1h", "--reason", "please"},
		} {
			b.Start(exec.Command(w.Binary, args...)).Fails(refusal)
		}
		holds(t, b.Start(w.curl("Detach", `{"id": "job"}`)).Succeeds(), "permission_denied")
	}
	refused()
	w.KillAgent()
	w.StartAgent()
	refused()

	// A child of an attached process is refused too, as is one that connected before it was attached.
	shell := exec.Command("sh", "-c", `read -r _; "$0" ps; exit $?`, w.Binary)
	line, err := shell.StdinPipe()
	harness.Must(t, err)
	parent, follower := w.NewSandbox("parent").Start(shell), w.NewSandbox("follower").Start(exec.Command(w.Binary, "events", "--follow"))
	follower.Await("job")
	w.Do("attach", "--id", "parent", "--policy", "base", "--pid", fmt.Sprint(parent.PID()))
	w.Do("attach", "--id", "follower", "--policy", "base", "--pid", fmt.Sprint(follower.PID()))
	line.Close()
	parent.Fails(refusal)
	follower.Fails(refusal)

	b.reaches(open)
	are(running, other)
	w.Do("detach", "job")
	holds(t, b.Start(exec.Command(w.Binary, "ps")).Succeeds(), "other")
}

func TestTheExampleOrchestrator(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.WritePolicy("plain", "")
	w.WritePolicy("brief", "limits: {duration: 100ms}\n")
	w.StartAgent()
	run := func(args ...string) *daemon.Process {
		return w.Start(exec.Command(lab.Binary(t, "orchestrator"), args...))
	}
	job := run("plain", "sh", "-c", "echo hello; exit 7")
	if code := job.Wait(); code != 7 || job.Stdout() != "hello\n" {
		t.Errorf("exit code %d from %s", code, job)
	}
	if end := w.only("sandbox.ended"); end.Unmapped.Cause != "exited" {
		t.Errorf("the wrong end: %s", end)
	}
	if job := run("brief", "sleep", "infinity"); job.Wait() != 137 {
		t.Errorf("want exit code 137 from %s", job)
	}
	job = run("missing", "echo", "hello")
	job.Fails("missing")
	equal(t, "output", []string{job.Stdout()}, "")
	equal(t, "live", w.live())
}

func TestTheSocketGroup(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	harness.Must(t, os.WriteFile(w.ConfigFile, []byte("dns: ["+testbed.ServerA+"]\nsocketGroup: \"4242\"\n"), 0o644))
	w.StartAgent()
	b := w.attach("job", "base")
	freezeAs := func(group uint32) *daemon.Process {
		command := exec.Command(w.Binary, "freeze", "job")
		command.Dir, command.SysProcAttr = "/", &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 4000, Gid: group}}
		return w.Start(command)
	}
	freezeAs(4243).Fails("socketGroup")
	are(running, b)
	freezeAs(4242).Succeeds()
	are(frozen, b)
	if event := w.only("sandbox.frozen"); event.Actor.Process.User.UID != "4000" {
		t.Errorf("the wrong caller in %s", event)
	}
}
