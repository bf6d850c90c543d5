package fleet

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/palisade-sandbox/palisade/e2e/harness"
)

// actions maps each verb to the state that it leaves, which also names its event.
var actions = map[string]string{"stop": stopped, "freeze": frozen, "isolate": isolated}

func TestActionsReachThoseThatMatchAndNoOthers(t *testing.T) {
	for action, state := range actions {
		t.Run(action, func(t *testing.T) {
			w := start(t)
			a, b := w.attach("a", "base", "tenant=x", "tier=1"), w.attach("b", "base", "tenant=x", "tier=1", "more=y")
			named := w.attach("named", "base", "tenant=x", "tier=2")
			others := []*box{w.attach("prefix", "base", "tenant=xx", "tier=1"), w.attach("named-too", "base")}
			cut, spared := a.connect(open), others[0].connect(open)
			selector := []string{"--label", "tenant=x", "--label", "tier=1"}

			holds(t, w.Do(append([]string{action, "--dry-run", "--hold"}, selector...)...), " a\n", " b\n")
			holds(t, w.done(action, "--label", "tenant=nobody").Stderr(), "no live sandbox")
			w.Palisade(action).Fails("--label")
			are(running, a, b)
			equal(t, "holds", w.list().GetHolds())

			verb := w.done(append([]string{action, "--reason", "incident 7"}, selector...)...)
			are(state, a, b)
			are(running, append(others, named)...)
			spared.goesOn()
			w.isBy(w.only("sandbox."+state, "a"), verb, "incident 7")
			w.Do(action, "named", "unknown")
			are(state, named)

			w.KillAgent()
			are(state, a, b, named)
			w.StartAgent()
			are(state, a, b, named)
			are(running, others...)
			if state == stopped {
				w.ended("a", "stopped")
				a.isSilenced()
				return
			}
			holds(t, w.Do("ps", "a"), state)
			verb = w.done(append([]string{"release", "--reason", "all clear"}, selector...)...)
			are(running, a, b)
			are(state, named)
			w.isBy(w.only("sandbox.released", "a"), verb, "all clear")
			if state == isolated {
				cut.hasEnded()
			} else {
				cut.goesOn()
			}
			w.Do("stop", "named")
			are(stopped, named)
			w.hasNoFindings()
		})
	}
}

func TestHolds(t *testing.T) {
	for action, state := range actions {
		t.Run(action, func(t *testing.T) {
			w := start(t)
			present, relabelled := w.attach("present", "base", "tenant=x"), w.attach("relabelled", "base", "tenant=y")
			verb := w.done(action, "--label", "tenant=x", "--hold", "--reason", "incident 7")
			w.isBy(w.only("hold.placed"), verb, "incident 7")
			are(state, present)
			arrive := func(id string) *box {
				b := w.newBox(id)
				if attach := b.Attach("base", "--label", "tenant=x"); state == stopped {
					attach.Fails("incident 7")
				} else {
					attach.Succeeds()
				}
				are(state, b)
				w.isBy(w.only("sandbox."+state, id), verb, "incident 7")
				return b
			}
			late := arrive("late")

			w.KillAgent()
			w.StartAgent()
			holds(t, w.Do("ps"), "tenant=x", "incident 7")
			later := arrive("later")
			are(running, relabelled)
			w.Do("update", "relabelled", "--label", "tenant=x")
			are(state, relabelled)

			if state != stopped {
				// One that is released by name stays so, though the hold stands.
				w.Do("release", "late")
				w.KillAgent()
				w.StartAgent()
				are(running, late)
				are(state, later)
			}
			holds(t, w.Do("release", "--label", "tenant=x", "--dry-run"), "tenant=x")
			arrive("last")
			verb = w.done("release", "--label", "tenant=x", "--reason", "all clear")
			w.isBy(w.only("hold.lifted"), verb, "all clear")
			if state != stopped {
				are(running, present, later, relabelled)
			}
			w.KillAgent()
			w.StartAgent()
			are(running, w.attach("afterwards", "base", "tenant=x"))
			w.hasNoFindings()
		})
	}
}

func TestAHoldOnAnIDOutlastsThePins(t *testing.T) {
	w := start(t)
	w.Do("stop", "banned", "--hold")
	w.Do("unload")
	w.Agent().Succeeds()
	w.StartAgent()
	b := w.newBox("banned")
	b.Attach("base").Fails("hold on banned")
	are(stopped, b)
	are(running, w.attach("banned-too", "base"))
}

func TestAStopMeetsAWorkloadThatHasNotStarted(t *testing.T) {
	w := start(t)
	s := w.NewSandbox("job")
	s.Attach("base").Succeeds()
	w.Do("stop", "job")
	holds(t, w.Do("ps"), "stopped")
	// A shell waits to be moved into the cgroup, and then for its line.
	command := exec.Command("sh", "-c", "read -r _; echo ran")
	line, err := command.StdinPipe()
	harness.Must(t, err)
	workload := w.Start(command)
	harness.Must(t, s.Group.Add(workload.PID()))
	line.Close()
	if code := workload.Wait(); code != -1 || strings.Contains(workload.Stdout(), "ran") {
		t.Errorf("exit code %d from %s", code, workload)
	}
	w.ended("job", "stopped")
}
