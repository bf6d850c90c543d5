package policies

import (
	"strings"

	"github.com/palisade-sandbox/palisade/internal/table"
	"github.com/palisade-sandbox/palisade/policies/internal/wildcard"
)

// KeepsVerdicts reports whether renaming a directory leaves it, and every path
// that could lie below it, blocked, killed and guarded as before. That is when
// a table gives both paths one class. Neither path may be the root.
//
// It tries a path for each way in which the rules can be part-way through a
// match, so it suits the small policies of tests.
func (e *Evaluator) KeepsVerdicts(from, to string) bool {
	var patterns []wildcard.Pattern
	for _, f := range e.forms {
		if f.kind != traceIgnore {
			patterns = append(patterns, f.pattern)
		}
	}
	if e.effect(from) != e.effect(to) {
		return false
	}
	seen := map[[2]string]bool{}
	for queue := []string{"/"}; len(queue) > 0; queue = queue[1:] {
		below := queue[0]
		a, nextA := wildcard.Progress(patterns, from+below)
		b, nextB := wildcard.Progress(patterns, to+below)
		if seen[[2]string{a, b}] {
			continue
		}
		seen[[2]string{a, b}] = true
		if !strings.HasSuffix(below, "/") {
			if e.effect(from+below) != e.effect(to+below) {
				return false
			}
			queue = append(queue, below+"/")
		}
		// No rule has a NUL, so it stands for every byte that none is waiting for.
		for _, c := range sortedSet(append(append(nextA, nextB...), 0)) {
			queue = append(queue, below+string([]byte{c}))
		}
	}
	return true
}

// effect is what the workload can notice of the decisions on a path.
type effect struct {
	actions [table.RecordCells]table.Action
	guarded bool
}

func (e *Evaluator) effect(path string) effect {
	var result effect
	for access := range table.Access(table.RecordCells) {
		d := e.Decide(path, access)
		if d.Blocks() {
			result.actions[access] = d.Action
		}
		result.guarded = result.guarded || d.Marks&(table.Guarded|table.GuardAudited) == table.Guarded
	}
	return result
}
