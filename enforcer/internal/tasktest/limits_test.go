package tasktest

import (
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/enforcer"
	"github.com/palisade-sandbox/palisade/internal/lab"
	"github.com/palisade-sandbox/palisade/internal/lab/policytest"
	"github.com/palisade-sandbox/palisade/internal/table"
)

func TestProcessLimit(t *testing.T) {
	const attempts = 32
	e, s := newSandbox(t)
	cgroup := newCgroup(t)
	must(t, s.SetProcessLimit(table.ProcessLimit{Max: 10}))
	must(t, s.Confine(enforcer.Scope{Cgroup: cgroup}, compile(t, "")))
	w := startWorker(t, cgroup, "forks")
	race := func(name string, want, reports int, audited bool) {
		t.Helper()
		if got := w.ask("f"); got != strconv.Itoa(want-1) {
			t.Errorf("%s: %s children, want %d processes in all", name, got, want)
		}
		expectProcesses(t, s, want)
		w.ask("k")
		expectProcesses(t, s, 1)
		if got := count(records(t, e)[s.Number()], func(event *api.Event) bool {
			return event.GetVerdict().GetReason() == api.Reason_REASON_PROCESS_LIMIT && event.GetVerdict().GetAudited() == audited
		}); got != reports {
			t.Errorf("%s: %d reports, want %d", name, got, reports)
		}
	}
	race("set before Confine", 10, attempts-9, false)
	w.ask("x")
	race("after a thread's exec", 10, attempts-9, false)
	must(t, s.SetProcessLimit(table.ProcessLimit{Max: 3, Raised: 20, RaisedUntil: table.Now().Add(time.Hour)}))
	race("raised", 20, attempts-19, false)
	must(t, s.SetProcessLimit(table.ProcessLimit{Max: 3, Raised: 20, RaisedUntil: table.Now()}))
	race("the raise has expired", 3, attempts-2, false)
	must(t, s.SetProcessLimit(table.ProcessLimit{Max: 3, Audited: true}))
	race("audited", attempts+1, attempts-2, true)

	// The kernel fails these forks after the hook has counted them.
	must(t, s.SetProcessLimit(table.ProcessLimit{}))
	must(t, os.WriteFile("/sys/fs/cgroup/cgroup.subtree_control", []byte("+pids"), 0))
	must(t, os.WriteFile(cgroup+"/pids.max", []byte("6"), 0))
	children, err := strconv.Atoi(w.ask("s"))
	if must(t, err); children >= 8 {
		t.Fatal("no fork failed")
	}
	expectProcesses(t, s, children+1)
	w.ask("k")
	w.finish()
	expectProcesses(t, s, 0)
}

func TestRecordsNameTheTableThatDecided(t *testing.T) {
	allowed, secret, cgroup := newFile(t), newFile(t), newCgroup(t)
	// The rule has another index in each.
	var tables []table.Table
	rules := map[uint32]uint32{}
	for _, others := range []string{"", "    - /a\n    - /b\n"} {
		policy := policytest.Load(t, header+"files:\n  deny:\n"+others+"    - "+secret+"\n")
		compiled, err := policy.Compile(nil)
		must(t, err)
		tables, rules[policy.Tag()] = append(tables, compiled), uint32(len(policy.Rules())-1)
	}
	e, s := newSandbox(t)
	must(t, s.Confine(enforcer.Scope{Cgroup: cgroup}, tables[0]))
	w := startWorker(t, cgroup, "mix", allowed, secret, "1")
	for i := range 100 {
		must(t, s.SetTable(tables[i%2]))
	}
	rounds, probes := w.finishMix()
	seen := map[uint32]bool{}
	events := records(t, e)[s.Number()]
	for _, event := range events {
		if verdict := event.GetVerdict(); isDenial(event) {
			if seen[verdict.GetPolicyTag()] = true; verdict.GetRuleIndex() != rules[verdict.GetPolicyTag()] {
				t.Fatalf("the rules by tag are %v: %v", rules, event)
			}
		}
	}
	if got := count(events, isDenial); got != rounds+probes || len(seen) != 2 {
		t.Errorf("%d records for %d denials, with the tags %v", got, rounds+probes, seen)
	}
}

func TestFloodCostsNoOtherSandboxADenial(t *testing.T) {
	// A long path fills the ring quickly.
	dir := t.TempDir() + strings.Repeat("/"+strings.Repeat("x", 250), 15)
	must(t, os.MkdirAll(dir, 0o755))
	policy := policytest.Load(t, header+"files: {deny: ['/**/xxx*']}\n")
	flooder, victim := confine(t, policy), confine(t, policy)
	records(t, victim.enforcer)
	probe := func(s *sandbox, times int) enforcer.Counts {
		must(t, s.command(lab.Binary(t, "worker"), "probe", dir, strconv.Itoa(times)).Run())
		counts, err := s.kernel.Counts()
		must(t, err)
		return counts
	}
	if counts := probe(flooder, 500); counts.Dropped != 0 {
		t.Errorf("with room in the ring: %+v", counts)
	}
	if counts := probe(flooder, 700); counts.Dropped == 0 {
		t.Fatalf("the flood was too small: %+v", counts)
	}
	probe(victim, 30)
	if got := count(records(t, victim.enforcer)[victim.kernel.Number()], isDenial); got != 30 {
		t.Errorf("%d of 30 denials arrived", got)
	}
	before, err := flooder.kernel.Counts()
	if must(t, err); probe(flooder, 30).Dropped != before.Dropped {
		t.Error("the flooder lost records after the ring had been emptied")
	}
}
