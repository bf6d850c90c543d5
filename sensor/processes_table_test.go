package sensor

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

// checkTable compares a table's books with what can really be reached from it.
func checkTable(t *testing.T, table *processTable) {
	t.Helper()
	holds, listed, bytes := map[*process]int{}, map[*process]bool{}, 0
	for _, p := range table.byPID {
		holds[p]++
	}
	for e := table.held.Front(); e != nil; e = e.Next() {
		p, _ := e.Value.(*process)
		listed[p] = true
		holds[p.parent]++
	}
	for e := table.spare.Front(); e != nil; e = e.Next() {
		p, _ := e.Value.(*process)
		listed[p] = false
	}
	for p, held := range listed {
		if p.holds != holds[p] || held != (p.holds > 0) {
			t.Fatalf("%s counts %d holds, has %d, and is held: %v", p.id, p.holds, holds[p], held)
		}
		for _, other := range []*process{p.parent, p.origin} {
			if _, ok := listed[other]; !ok && other != nil && (other.parent != nil || other.program != nil) {
				t.Fatalf("%s keeps the forgotten %s alive", p.id, other.id)
			}
		}
		if p.program != nil {
			bytes += p.program.size()
		}
	}
	if bytes != table.bytes || bytes > maxProgramBytes || len(listed) > maxProcesses ||
		len(table.byPID) > len(listed) || len(table.byExec) > len(listed) {
		t.Fatalf("%d processes (%d by pid, %d by exec) hold %d bytes, counted as %d",
			len(listed), len(table.byPID), len(table.byExec), bytes, table.bytes)
	}
}

func TestTableStaysBoundedUnderNonsense(t *testing.T) {
	for _, shape := range []struct{ ids, argument int }{{8, 10}, {300, 40_000}, {100_000, 10}} {
		random := rand.New(rand.NewPCG(1, uint64(shape.ids)))
		id := func() uint64 { return random.Uint64N(uint64(shape.ids)) }
		argument := strings.Repeat("x", shape.argument)
		r := newStreamRig()
		for i := range 15_000 {
			by := task{uint32(id()), uint32(id()), id(), random.Uint64N(2)}
			switch random.IntN(4) {
			case 0:
				r.Guest(exitEvent(by))
			case 1:
				r.Guest(taskEvent(by))
			default:
				r.Guest(execEvent(by, id(), "/x", argument))
			}
			if r.events = r.events[:0]; i%1000 == 999 {
				checkTable(t, &r.guest.processes)
			}
		}
	}
}

// TestAncestorsMatchAModel runs a kernel in miniature, with few pids. Forks
// are silent in it, so what must be exact is the series of programs.
func TestAncestorsMatchAModel(t *testing.T) {
	type modelTask struct {
		task
		programs []string // its own, then those that it descends from
	}
	for seed := range uint64(40) {
		random := rand.New(rand.NewPCG(seed, 2))
		r := newStreamRig()
		r.Guest(execEvent(task{pid: 2, parent: 1}, 1, "/p1"))
		running := []*modelTask{{task{2, 1, 1, 0}, []string{"/p1"}}}
		for step := uint64(2); step < 300; step++ {
			m := running[random.IntN(len(running))]
			switch pid, choice := 3+random.Uint32N(12), random.IntN(6); {
			case choice < 2:
				if !slices.ContainsFunc(running, func(o *modelTask) bool { return o.pid == pid }) {
					running = append(running, &modelTask{task{pid, m.pid, m.exec, step}, m.programs})
				}
				continue
			case choice == 2:
				path := fmt.Sprintf("/p%d", step)
				r.Guest(execEvent(m.task, step, path))
				m.exec, m.programs = step, append([]string{path}, m.programs...)
				continue
			case choice == 3 && m.pid != 2:
				r.Guest(exitEvent(m.task))
				running = slices.DeleteFunc(running, func(o *modelTask) bool { return o == m })
				for _, o := range running {
					if o.parent == m.pid {
						o.parent = 1 + uint32(seed%2) // init, or a subreaper
					}
				}
			default:
				r.Guest(taskEvent(m.task))
			}

			var got []string
			for p := r.last().Process; p != nil; p = p.Parent {
				got = append(got, string(p.Path))
			}
			want, cut := m.programs, len(got) > maxAncestors
			if got = slices.Compact(got); cut {
				want = want[:min(len(want), len(got))]
			}
			if !slices.Equal(got, want) {
				t.Fatalf("seed %d, step %d: %s, want the programs %v", seed, step, lineage(r.last().Process), want)
			}
		}
		checkTable(t, &r.guest.processes)
	}
}
