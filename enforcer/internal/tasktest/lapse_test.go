package tasktest

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"

	"github.com/cilium/ebpf"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/enforcer"
	"github.com/palisade-sandbox/palisade/internal/bpf"
)

// The steps in this file are TestRestartsUpgradesAndRepairs's, whose Enforcer has one sandbox, on cgroup.

// With no Enforcer to hold it, a hook goes with its pin. Children that are born meanwhile are found, and
// those that end are forgotten, also if other processes have got their addresses.
func (p *pinned) checkMissingHooks(cgroup string) {
	t := p.t
	forker, leaver := startWorker(t, cgroup, "forks"), startWorker(t, cgroup, "forks")
	leaver.ask("f")
	must(t, p.Close())
	var removed []ebpf.ProgramID
	for _, hook := range []string{"task_alloc", "task_newtask", "task_free", "process_exit", "file_open"} {
		id, _ := p.program(hook)
		removed = append(removed, id)
		must(t, os.Remove(p.hooks(hook)[0]))
	}
	for _, id := range removed {
		eventually(t, "a hook has gone", func() bool { return !isLoaded(id) })
	}
	leaver.ask("k")
	leaver.finish()
	stranger := startWorker(t, newCgroup(t), "forks")
	stranger.ask("f")
	forker.ask("s")
	p.open()
	p.expectFault("hooks")
	s := p.Sandboxes()[0]
	expectProcesses(t, s, 9)
	if n := p.entries("tasks/maps/members"); n != 9 {
		t.Errorf("9 tasks have %d entries", n)
	}
	for _, w := range []*worker{stranger, forker} {
		w.ask("k")
		w.finish()
	}
	expectProcesses(t, s, 0)
}

// edit changes a value in the one pinned map that a pattern names.
func edit[T any](p *pinned, pattern string, key uint32, change func(*T)) {
	paths, err := filepath.Glob(p.dir + "/v1/" + pattern)
	if must(p.t, err); len(paths) != 1 {
		p.t.Fatalf("%s has the pins %v", pattern, paths)
	}
	m, err := ebpf.LoadPinnedMap(paths[0], nil)
	must(p.t, err)
	defer m.Close()
	var value T
	must(p.t, m.Lookup(key, &value))
	change(&value)
	must(p.t, m.Put(key, value))
}

// The pins are left as by a kill in the middle of that repair: all hooks are back, and a task has yet to be found.
func (p *pinned) checkInterruptedMending(cgroup string) {
	t, number := p.t, p.Sandboxes()[0].Number()
	must(t, p.Close())
	missed := startWorker(t, newCgroup(t), "forks")
	move := func(w *worker) { must(t, os.WriteFile(cgroup+"/cgroup.procs", []byte(strconv.Itoa(w.pid())), 0)) }
	move(missed)
	edit(p, "tasks/programs/*/phase", 0, func(g *bpf.TasksProgress) { g.Lapsed = 1 })
	edit(p, "tasks/maps/sandboxes", number, func(s *bpf.TasksSandbox) { s.State = uint32(bpf.TasksSandboxStateSANDBOX_RESEEDING) })
	p.open()
	p.expectFault("hooks")
	expectProcesses(t, p.Sandboxes()[0], 1)
	missed.finish()

	// The repair is over, so a task that enters joins only at its exec, and its children no sooner.
	late := startWorker(t, newCgroup(t), "forks")
	move(late)
	late.ask("s")
	if p.restart(); len(p.Repair()) != 0 {
		t.Error("the repair was made again")
	}
	expectProcesses(t, p.Sandboxes()[0], 0)
	late.ask("k")
	late.finish()
}

// The programs keep using a ring that has lost its pin, and without the ledger nothing finds it again.
func (p *pinned) checkMissingRing(cgroup, secret string) {
	t, number := p.t, p.Sandboxes()[0].Number()
	must(t, p.Close())
	must(t, errors.Join(os.Remove(p.dir+"/v1/ledger"), os.Remove(p.dir+"/v1/events"), os.Remove(p.dir+"/v1/counts")))
	p.open()
	p.expectFault("maps")
	if all := p.Sandboxes(); len(all) != 1 || all[0].Number() != number {
		t.Fatalf("adopted %d sandboxes, want the one that is still confined", len(all))
	}
	next, err := p.NewSandbox()
	if must(t, err); next.Number() <= number {
		t.Errorf("sandbox %d came after %d", next.Number(), number)
	}
	must(t, next.Remove())
	rounds, probes := startWorker(t, cgroup, "mix", newFile(t), secret, "1").finishAfterARound(p.Sandboxes()[0])
	if got := count(records(t, p.Enforcer)[number], isDenial); got != rounds+probes {
		t.Errorf("%d of %d denials arrived", got, rounds+probes)
	}
}

func (w *worker) finishAfterARound(s *enforcer.Sandbox) (rounds, probes int) {
	eventually(w.t, "the worker is counted at work", func() bool {
		counts, err := s.Counts()
		must(w.t, err)
		return counts.Generated > 2
	})
	return w.finishMix()
}

// Two sandboxes take all the threads that they can, and a third can still fork.
func (p *pinned) checkCrowding() {
	t := p.t
	var workers []*worker
	var sandboxes []*enforcer.Sandbox
	for range 3 {
		s, err := p.NewSandbox()
		must(t, err)
		cgroup := newCgroup(t)
		must(t, s.Confine(enforcer.Scope{Cgroup: cgroup}, compile(t, "")))
		workers, sandboxes = append(workers, startWorker(t, cgroup, "forks")), append(sandboxes, s)
	}
	workers[0].ask("t")
	workers[1].ask("t")
	if threads, err := os.ReadDir(fmt.Sprintf("/proc/%d/task", workers[0].pid())); err != nil || len(threads) != maxTasks/2 {
		t.Errorf("the first sandbox has %d threads, want half of %d: %v", len(threads), maxTasks, err)
	}
	if got := count(records(t, p.Enforcer)[sandboxes[1].Number()], func(event *api.Event) bool {
		return event.GetVerdict().GetReason() == api.Reason_REASON_TOO_MANY_TASKS
	}); got != 1 {
		t.Errorf("the second sandbox's refusal has %d events", got)
	}
	if children, err := strconv.Atoi(workers[2].ask("s")); err != nil || children < 4 {
		t.Errorf("the third sandbox could fork %d times: %v", children, err)
	}
	for i, w := range workers {
		w.ask("k")
		w.finish()
		must(t, sandboxes[i].Remove())
	}
}
