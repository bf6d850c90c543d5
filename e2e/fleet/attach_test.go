package fleet

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"connectrpc.com/connect"

	"github.com/palisade-sandbox/palisade/e2e/daemon"
	"github.com/palisade-sandbox/palisade/e2e/harness"
)

func TestEachWayToAttach(t *testing.T) {
	w := start(t)
	file := filepath.Join(harness.Tree(t, map[string]string{
		"child.yaml":  daemon.PolicyText("child", "extends: [./parent.yaml]\n"),
		"parent.yaml": daemon.PolicyText("parent", "extends: [base]\n"),
	}), "child.yaml")
	for id, flags := range map[string]func(*box) []string{
		"pid":       func(b *box) []string { return []string{"--pid", fmt.Sprint(b.process.PID())} },
		"pid-link":  func(b *box) []string { return []string{"--pid", fmt.Sprint(b.process.PID()), "--link", b.Link} },
		"cgroup":    func(b *box) []string { return []string{"--cgroup", b.Cgroup} },
		"directory": func(b *box) []string { return []string{"--cgroup", string(b.Group), "--link", b.Link} },
		"named-network": func(b *box) []string {
			return []string{"--cgroup", b.Cgroup, "--link", b.Link, "--netns", fmt.Sprintf("/proc/%d/ns/net", w.Agent().PID())}
		},
	} {
		b := w.newBox(id)
		b.reaches(open, second, third)
		allowed, denied := b.connect(open), b.connect(second)
		args := append([]string{"attach", "--id", id, "--policy", file}, flags(b)...)
		verb := w.done(args...)
		holds(t, verb.Stdout(), "attached "+id, "egress", "enforced")
		b.reaches(open)
		allowed.goesOn()
		denied.hasEnded()
		w.Do(args...)
		w.isBy(w.only("sandbox.started", id), verb, "")
		holds(t, w.Do("inspect", id), b.Link, b.Address.String(), "child")
		holds(t, w.Do("ps"), id)
		w.Do("stop", id)
		are(stopped, b)
		w.ended(id, "stopped")
	}
}

func TestAnEmptyCgroupWaitsForItsWorkload(t *testing.T) {
	w := start(t)
	b := &box{Sandbox: w.NewSandbox("job"), world: w}
	b.Attach("base").Succeeds()
	w.KillAgent()
	w.StartAgent()
	b.reaches(open)
	// The workload is over before the agent looks.
	b.Start(exec.Command("true")).Succeeds()
	w.ended("job", "exited")
	b.isSilenced()
}

func TestRacingAttaches(t *testing.T) {
	w := start(t)
	same, contested := w.newBox("same"), w.newBox("contested")
	var all sync.WaitGroup
	var won atomic.Int32
	for i := range 16 {
		all.Go(func() {
			if _, err := w.Client.Attach(t.Context(), same.Request("base")); err != nil {
				t.Error(err)
			}
		})
		all.Go(func() {
			request := contested.Request("base")
			request.Id = fmt.Sprint("rival-", i)
			if _, err := w.Client.Attach(t.Context(), request); err == nil {
				won.Add(1)
			} else if connect.CodeOf(err) != connect.CodeFailedPrecondition {
				t.Error(err)
			}
		})
	}
	all.Wait()
	if started := daemon.WithCode(w.Events(), "sandbox.started"); won.Load() != 1 || len(started) != 2 {
		t.Errorf("%d rivals won, and these started: %s", won.Load(), started)
	}
	same.reaches(open)
	contested.reaches(open)
}

func TestRefusedAttachesChangeNothing(t *testing.T) {
	w := start(t)
	taken, free := w.attach("taken", "base"), w.newBox("free")
	onHost := w.Start(exec.Command("sleep", "infinity"))
	bad := filepath.Join(t.TempDir(), "bad.yaml")
	harness.Must(t, os.WriteFile(bad, []byte(daemon.PolicyText("bad", "egres: {}\n")), 0o644))
	for _, c := range []struct{ id, policy, flags, want string }{
		{"taken", "base", "--cgroup " + free.Cgroup, "different request"},
		{"new", "base", "--cgroup " + taken.Cgroup, "belong to sandbox taken"},
		{"new", "base", fmt.Sprint("--pid ", taken.process.PID(), " --link ", free.Link), "belong to sandbox taken"},
		{"new", "base", "--cgroup " + free.Cgroup + " --link " + taken.Link, "belong to sandbox taken"},
		{"a/b", "base", "--cgroup " + free.Cgroup, "must be 1 to 128 letters"},
		{"new", "bass", "--cgroup " + free.Cgroup, "base"},
		{"new", bad, "--cgroup " + free.Cgroup, "bad.yaml:3"},
		{"new", "base", "--cgroup " + free.Cgroup + "/missing", "missing"},
		{"new", "base", "--cgroup " + free.Cgroup + " --link nothing", "nothing"},
		{"new", "base", "--cgroup " + free.Cgroup + " --link " + free.Link + " --link " + free.Link, free.Link},
		{"new", "base", "--cgroup " + free.Cgroup + " --dns resolver.test", "resolver.test"},
		{"new", "base", "--cgroup " + free.Cgroup + " --guest " + bad, "VMM"},
		{"new", "base", "--pid 2147483647", "2147483647"},
		{"new", "base", fmt.Sprint("--pid ", w.Agent().PID()), "agent"},
		{"new", "base", fmt.Sprint("--pid ", onHost.PID()), "shares the host's network"},
	} {
		w.Palisade(append([]string{"attach", "--id", c.id, "--policy", c.policy}, strings.Fields(c.flags)...)...).Fails(c.want)
	}
	equal(t, "live", w.live(), "taken")
	w.only("sandbox.started")
	taken.reaches(open)
	free.reaches(open, second, third)
	for _, args := range [][]string{{"inspect", "new"}, {"detach", "new"}, {"update", "new", "--label", "a=b"}, {"revoke", "new", "g1"}} {
		w.Palisade(args...).Fails("new")
	}
}

func TestDetach(t *testing.T) {
	w := start(t)
	b, other := w.attach("job", "base"), w.attach("other", "base")
	kept := b.connect(open)
	w.Do("freeze", "job")
	verb := w.done("detach", "job", "--reason", "trusted")
	are(running, b)
	b.reaches(open, second, third)
	kept.goesOn()
	other.reaches(open)
	w.ended("job", "detached")
	w.isBy(w.only("sandbox.detached"), verb, "trusted")

	w.KillAgent()
	w.StartAgent()
	equal(t, "live", w.live(), "other")
	b.Attach("base").Succeeds()
	b.reaches(open)
}

func TestUnload(t *testing.T) {
	for _, up := range []bool{true, false} {
		t.Run(fmt.Sprint("agent up ", up), func(t *testing.T) {
			w := start(t)
			plain, held, over := w.attach("plain", "base"), w.attach("held", "base"), w.attach("over", "base")
			w.Do("freeze", "held")
			w.Do("isolate", "held")
			w.Do("stop", "over")
			if !up {
				w.KillAgent()
				w.Palisade("ps").Fails("no agent")
				plain.reaches(open)
			}
			verb := w.done("unload", "--reason", "leaving", "--state-dir", w.StateDir, "--config", w.ConfigFile)
			holds(t, verb.Stdout(), "detached held\ndetached plain\n")
			if up {
				w.Agent().Succeeds()
			}
			are(running, plain, held)
			for _, b := range []*box{plain, held, over} {
				b.reaches(open, second, third)
			}
			w.ended("plain", "detached")
			w.isBy(w.only("agent.unloaded"), verb, "leaving")
			if left, _ := os.ReadDir(filepath.Join(w.StateDir, "pins")); len(left) > 0 {
				t.Errorf("pins are left: %v", left)
			}

			w.StartAgent()
			equal(t, "live", w.live())
			plain.Attach("base").Succeeds()
			plain.reaches(open)
			w.hasNoFindings()
		})
	}
}

func TestASecondAgentIsRefused(t *testing.T) {
	w := start(t)
	b := w.attach("job", "base")
	w.Palisade("agent", "--state-dir", w.StateDir).Fails("another agent", w.StateDir)
	// One with a state of its own must not take the socket.
	w.Palisade("agent", "--state-dir", w.StateDir+"2").Fails(w.Socket)
	equal(t, "live", w.live(), "job")
	b.reaches(open)
	w.only("agent.started")
}
