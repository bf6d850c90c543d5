package workload

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/palisade-sandbox/palisade/internal/cgroup"
)

// swarm keeps a fixed number of short-lived orphans going, each of which starts the next.
const swarm = `echo 'echo >>inside; sleep 0.01; sh hop &' >hop; for i in 1 2 3 4 5 6; do sh hop & done; exec sleep 600`

// shapes start a workload under the cgroup "w" that writes to "inside".
var shapes = map[string]func(*rig) *Workload{
	"nested cgroups": func(r *rig) *Workload {
		r.shell("w/a/b", beating("inside"))
		r.shell("w/c", swarm)
		return r.byCgroup("w")
	},
	"members that left the cgroup": func(r *rig) *Workload {
		r.shell("w/home", beating("inside"))
		r.shell("w/elsewhere", swarm)
		w := r.byCgroup("w/home")
		w.SetMembers(r.group("w").Processes)
		return w
	},
	"a process tree": func(r *rig) *Workload {
		return r.byPID(r.shell("w", "(("+beating("inside")+") & wait) & setsid sh -c '"+beating("inside")+"' & wait"))
	},
	"a session's orphans": func(r *rig) *Workload {
		cmd := exec.Command("sh", "-c", "(("+beating("inside")+") &); exec sleep 600")
		cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
		return r.byPID(r.start("w", cmd))
	},
	"a PID namespace": func(r *rig) *Workload {
		cmd := exec.Command("sh", "-c", swarm)
		cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID}
		return r.byPID(r.start("w", cmd))
	},
	"a process's orphaned members": func(r *rig) *Workload {
		w := r.byPID(r.shell("w", swarm))
		w.SetMembers(r.group("w").Processes)
		return w
	},
	"a threaded cgroup": func(r *rig) *Workload {
		r.must(os.WriteFile(string(r.group("w/threads"))+"/cgroup.type", []byte("threaded"), 0))
		return r.byPID(r.shell("w/threads", beating("inside")))
	},
}

func forEachShape(t *testing.T, test func(*rig, *Workload)) {
	for name, start := range shapes {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.shell("bystander", beating("bystander"))
			w := start(r)
			r.awaitBeats("inside")
			test(r, w)
		})
	}
}

func TestFreezeHoldsUntilTheNextAgentThaws(t *testing.T) {
	forEachShape(t, func(r *rig, w *Workload) {
		r.must(w.Freeze(r.Context()))
		r.expectStill()
		r.must(w.Freeze(r.Context()))
		r.must(w.Close())
		for _, pid := range r.processes("w") {
			_ = syscall.Kill(pid, syscall.SIGCONT) // frozen, so its number is not reused
		}
		r.expectStill()

		w = r.restart(w.Record())
		if !r.alive(w) {
			r.Error("a frozen workload isn't alive")
		}
		r.must(errors.Join(w.Thaw(), w.Thaw()))
		r.awaitBeats("inside")
		r.expectNoPens()
	})
}

func TestKillLeavesNothing(t *testing.T) {
	for name, frozen := range map[string]bool{"running": false, "frozen": true} {
		t.Run(name, func(t *testing.T) {
			forEachShape(t, func(r *rig, w *Workload) {
				if frozen {
					r.must(w.Freeze(r.Context()))
					w = r.restart(w.Record())
				}
				r.must(w.Kill(r.Context()))
				if left := r.processes("w"); len(left) > 0 || r.alive(w) || w.Leader() != 0 {
					r.Errorf("left: %v, alive: %t, leader: %d", left, r.alive(w), w.Leader())
				}
				r.expectStill()
				r.expectNoPens()
				r.must(errors.Join(w.Kill(r.Context()), w.Freeze(r.Context()), w.Thaw()))
			})
		})
	}
}

func TestAProcessKeepsItsCgroupAndSparesItsNeighbours(t *testing.T) {
	r := newRig(t)
	r.shell("shared", beating("bystander"))
	pid := r.shell("shared", beating("inside"))
	w, home := r.byPID(pid), path.Join(r.path, "shared")
	r.must(w.Freeze(t.Context()))
	r.expectStill()
	if now, err := cgroup.PathOf(pid); path.Dir(now) != home || !InAny(pid, []*Workload{w}) {
		t.Errorf("frozen in %s (%v), outside the limits of %s", now, err, home)
	}
	r.must(w.Thaw())
	if now, err := cgroup.PathOf(pid); now != home {
		t.Errorf("thawed in %s (%v), want %s", now, err, home)
	}
	r.must(w.Kill(t.Context()))
	r.expectStill()
}

func TestAProcessLivesWhileAnyThreadDoes(t *testing.T) {
	r := newRig(t)
	pid := r.start("w", r.role("headless"))
	r.await("the first thread exits", func() bool { p, _ := readProcess(pid); return p.headless })
	w := r.byPID(pid)
	r.must(w.Freeze(t.Context()))
	if pens := w.pens.all(); !r.alive(w) || len(pens) != 1 {
		t.Fatalf("alive: %t, pens: %v", r.alive(w), pens)
	}
	if state, err := w.pens.all()[0].State(); !state.Frozen || !state.Populated {
		t.Errorf("the pen is %+v (%v)", state, err)
	}
	r.must(w.Thaw())
	r.expectNoPens()

	r.must(r.group("moved").Add(pid))
	r.must(r.byCgroup("moved").Kill(t.Context()))
	r.await("it ends", func() bool { return !r.alive(w) })
}

func TestKillDoesWhatItCanAndFreezeSaysWhatItCannot(t *testing.T) {
	r := newRig(t)
	w := r.byPID(r.shell("w", "sleep 600 & wait"))
	r.awaitCount("w", 2)
	r.must(os.WriteFile(string(r.group("w"))+"/cgroup.max.descendants", []byte("0"), 0))
	if err := w.Freeze(t.Context()); err == nil || !strings.Contains(err.Error(), "create cgroup") {
		t.Errorf("with no room for a pen, Freeze gave %v", err)
	}
	broken := errors.New("broken")
	w.SetMembers(func() ([]int, error) { return nil, broken })
	if err := w.Kill(t.Context()); !errors.Is(err, broken) {
		t.Errorf("with no list of members, Kill gave %v", err)
	}
	r.awaitCount("w", 0)
}

func TestANumberThatIsListedOnlyOnceIsSpared(t *testing.T) {
	r := newRig(t)
	stale := []int{r.shell("bystander", beating("bystander"))}
	r.shell("w", beating("inside"))
	w := r.byCgroup("w")
	// As if a member had ended just after it was listed, and the bystander had taken its number.
	w.SetMembers(func() (pids []int, _ error) { pids, stale = stale, nil; return pids, nil })
	r.must(w.Kill(t.Context()))
	r.expectStill()
}

func TestACancelledActionSaysSo(t *testing.T) {
	r := newRig(t)
	w := r.byPID(r.shell("w", "exec sleep 600"))
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if err := w.Freeze(ctx); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestCloseRemovesThePenOfAProcessThatDied(t *testing.T) {
	r := newRig(t)
	pid := r.shell("w", "exec sleep 600")
	w := r.byPID(pid)
	r.must(w.Freeze(t.Context()))
	r.must(syscall.Kill(pid, syscall.SIGKILL))
	r.await("it ends", func() bool { return !slices.Contains(r.processes("w"), pid) && !r.alive(w) })
	r.must(r.restart(w.Record()).Close())
	r.expectNoPens()
}
