package fleet

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os/exec"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/e2e/daemon"
	"github.com/palisade-sandbox/palisade/e2e/harness"
	"github.com/palisade-sandbox/palisade/internal/lab"
)

// runThrough takes it through a sandbox's life with the calls that the client repeats, and checks each by its effect.
func (b *box) runThrough() error {
	agent, ctx := b.world.Client, b.world.t.Context()
	for _, step := range []struct {
		name   string
		call   func() error
		effect func() bool
	}{
		{"attach", func() error { _, err := agent.Attach(ctx, b.Request("base")); return err }, func() bool { return b.isConfined() == nil }},
		{"update", func() error {
			_, err := agent.Update(ctx, &api.UpdateRequest{Id: b.ID, Policy: &api.PolicySource{Name: "wide"}})
			return err
		}, func() bool { return b.try(second) == nil }},
		{"isolate", func() error { _, err := agent.Isolate(ctx, b.selected()); return err }, func() bool { return b.refused(open) }},
		{"freeze", func() error { _, err := agent.Freeze(ctx, b.selected()); return err }, func() bool { return b.state() == frozen }},
		{"stop", func() error { _, err := agent.Stop(ctx, b.selected()); return err }, func() bool { return b.state() == stopped }},
	} {
		if err := step.call(); err != nil {
			return fmt.Errorf("%s: %w", step.name, err)
		} else if !step.effect() {
			return errors.New(step.name + " had no effect")
		}
	}
	return nil
}

func TestCallsThatACrashInterruptsAreFinished(t *testing.T) {
	w := start(t)
	w.WritePolicy("wide", allow(open, second))
	var over atomic.Bool
	var lives atomic.Int64
	var all sync.WaitGroup
	finish := func() { over.Store(true); all.Wait() }
	defer finish()
	for i := range 4 {
		b := &box{Sandbox: w.NewSandbox(fmt.Sprint("job-", i)), world: w}
		all.Go(func() {
			for !over.Load() {
				b.Idle()
				if err := b.runThrough(); err != nil {
					t.Errorf("%s: %v", b.ID, err)
					return
				}
				lives.Add(1)
			}
		})
	}
	random := rand.New(rand.NewPCG(1, 2))
	for range lab.Count(8, 100) {
		time.Sleep(time.Duration(random.IntN(150)) * time.Millisecond)
		w.KillAgent()
		w.StartAgent()
	}
	finish()

	equal(t, "live", w.live())
	last := map[string]*api.Event{}
	for _, event := range w.stored(&api.EventsRequest{}) {
		if instance := event.GetSandbox().GetInstance(); instance != "" {
			if before := last[instance]; event.GetSequence() != before.GetSequence()+1 || (before == nil) != (event.GetStarted() != nil) || before.GetEnded() != nil {
				t.Fatalf("%v\nfollows\n%v", event, before)
			}
			last[instance] = event
		}
	}
	for _, event := range last {
		if end := event.GetEnded(); end.GetCause() != api.EndCause_END_CAUSE_STOPPED || end.GetTotals().GetDenied() != 2 {
			t.Errorf("want the end of a sandbox that was denied twice and stopped, got %v", event)
		}
	}
	equal(t, "instances", []int{len(last)}, int(lives.Load()))
	w.hasNoFindings()
}

func TestLinksInAnotherNamespaceAreAdopted(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.WritePolicy("base", allow(open)+allowNames)
	elsewhere := w.NewSandbox("")
	startAgent := func() *daemon.Process {
		agent := elsewhere.Start(exec.Command(w.Binary, "agent", "--state-dir", w.StateDir, "--policies", w.PolicyDir, "--config", w.ConfigFile))
		agent.Await("the agent is ready")
		return agent
	}
	agent, holder := startAgent(), w.Start(exec.Command("sleep", "infinity"))
	named, found := w.newBox("named"), w.newBox("found")
	named.Attach("base", "--netns", fmt.Sprintf("/proc/%d/ns/net", holder.PID())).Succeeds()
	w.Do("attach", "--id", "found", "--policy", "base", "--cgroup", found.Cgroup)
	agent.Signal(syscall.SIGKILL)
	agent.Wait()
	named.unhook()
	startAgent()
	w.AwaitEvent("finding.tampering", "named")
	for _, b := range []*box{named, found} {
		b.reaches(open)
		harness.Must(t, b.lookUp("a.good.test"))
		b.reaches(open, third)
	}
	w.Do("unload")
	named.reaches(open, second, third)
	found.reaches(open, second, third)
}
