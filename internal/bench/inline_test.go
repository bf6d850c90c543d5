package bench

import (
	"errors"
	"fmt"
	"math"
	"testing"

	"github.com/palisade-sandbox/palisade/e2e/daemon"
	"github.com/palisade-sandbox/palisade/enforcer"
	"github.com/palisade-sandbox/palisade/internal/lab/policytest"
	"github.com/palisade-sandbox/palisade/sensor"
)

// A scenario is one row of results.
type scenario struct {
	workload
	rules int
	// neighbours are other sandboxes, which are idle.
	neighbours int
	// outside has the workload share the kernel but not the sandbox.
	outside bool
}

func (s scenario) String() string {
	if s.outside {
		return s.operation + "/outside"
	}
	return fmt.Sprintf("%s/rules=%d,sandboxes=%d", s.operation, s.rules, s.neighbours+1)
}

// BenchmarkInline measures what each sensor adds to an operation, in one boot. It
// must be the boot's last benchmark, as the kernel's audit can't be turned off again.
func BenchmarkInline(b *testing.B) {
	prepare(b)
	workloads, bare := []workload{opens, writes, execs, getppids}, map[string]float64{}
	for _, w := range workloads {
		measure(b, "bare/"+w.operation, func(b *testing.B) {
			bare[w.operation] = w.in(b, newCgroup(b))
			b.ReportMetric(bare[w.operation], "instructions/op")
		})
	}
	report := func(b *testing.B, name string, w workload, run func(*testing.B) float64) {
		measure(b, name, func(b *testing.B) { b.ReportMetric(run(b)-bare[w.operation], "added-instructions/op") })
	}
	b.Run("floor", func(b *testing.B) {
		attachEmptyPrograms(b)
		for _, w := range workloads {
			report(b, w.operation, w, func(b *testing.B) float64 { return w.in(b, newCgroup(b)) })
		}
	})
	b.Run("palisade", func(b *testing.B) {
		e := newEnforcer(b)
		for _, s := range []scenario{
			{workload: opens, rules: 10}, {workload: opens, rules: 10_000}, {workload: opens, rules: 10, outside: true},
			{workload: writes, rules: 10}, {workload: execs, rules: 10}, {workload: getppids, rules: 10},
			{workload: opens, rules: 10, neighbours: 499},
		} {
			report(b, s.String(), s.workload, func(b *testing.B) float64 { return s.under(b, e) })
		}
	})
	b.Run("auditd", func(b *testing.B) {
		a := startAuditd(b)
		for _, s := range []scenario{
			{workload: opens, rules: 10}, {workload: workload{"open", 2000, 0}, rules: 1000},
			{workload: workload{"write", 2000, 1}, rules: 10}, {workload: execs, rules: 10}, {workload: getppids, rules: 10},
		} {
			report(b, fmt.Sprintf("%s/rules=%d", s.operation, s.rules), s.workload, func(b *testing.B) float64 { return a.watch(b, s) })
		}
	})
}

// Instruction counts repeat from run to run, so unlike times they can be tested.
func TestOpenCost(t *testing.T) {
	const budget, spread = 3500, 250
	prepare(t)
	bare := opens.in(t, newCgroup(t))
	e := newEnforcer(t)
	few, many := scenario{workload: opens, rules: 10}.under(t, e)-bare, scenario{workload: opens, rules: 1000}.under(t, e)-bare
	t.Logf("bare %.0f, added by 10 rules %.0f, by 1,000 rules %.0f", bare, few, many)
	if few <= 0 || few > budget {
		t.Errorf("10 rules add %.0f instructions to an open, want at most %d", few, budget)
	}
	if math.Abs(many-few) > spread {
		t.Errorf("1,000 rules add %.0f instructions, but 10 add %.0f", many, few)
	}
}

// newEnforcer has a reader on its ring, since waking that is part of an event's cost.
func newEnforcer(t testing.TB) *enforcer.Enforcer {
	t.Helper()
	e, err := enforcer.New(enforcer.Options{})
	must(t, err)
	ring, err := sensor.NewRing(e.Events())
	must(t, err)
	ended := make(chan error)
	go func() { ended <- ring.Run(func(sensor.Record) {}, nil) }()
	t.Cleanup(func() { must(t, errors.Join(ring.Stop(), <-ended, e.Unload())) })
	return e
}

// under returns the instructions of the operation with a new sandbox.
func (s scenario) under(t testing.TB, e *enforcer.Enforcer) float64 {
	t.Helper()
	table, err := policytest.Load(t, daemon.PolicyText("bench", filesPolicy(s.rules))).Compile(nil)
	must(t, err)
	confine := func(cgroup string) *enforcer.Sandbox {
		sandbox, err := e.NewSandbox()
		must(t, err)
		must(t, sandbox.Confine(enforcer.Scope{Cgroup: cgroup}, table))
		return sandbox
	}
	inside := newCgroup(t)
	sandbox := confine(inside)
	for range s.neighbours {
		confine(newCgroup(t))
	}
	measured, events := inside, uint64(s.events*s.total()+2) // with the workload's own exec and exit
	if s.outside {
		measured, events = newCgroup(t), 0
	}
	instructions := s.in(t, measured)

	// The figure means nothing unless each event was made, and the policy in force.
	counts, err := sandbox.Counts()
	must(t, err)
	if counts.Generated != events || counts.Dropped != 0 {
		t.Fatalf("%d events with %d dropped, want %d", counts.Generated, counts.Dropped, events)
	}
	mustBeDenied(t, inside)
	return instructions
}
