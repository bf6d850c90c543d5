package tasktest

import (
	"fmt"
	"syscall"

	"github.com/palisade-sandbox/palisade/internal/lab/ocsftest"
	"github.com/palisade-sandbox/palisade/internal/table"
	"github.com/palisade-sandbox/palisade/policies"
)

// model predicts, from the reference evaluator alone, what the kernel does with an operation.
type model struct {
	*policies.Evaluator
	rules []string
	// traceReads and traceChanges follow the policy's trace.files.
	traceReads, traceChanges bool
}

// verdict is a decision, with a reason if that isn't simply its rule.
type verdict struct {
	table.Decision
	reason string
}

// prediction is an operation's result and its events.
type prediction struct {
	errno  syscall.Errno
	killed bool
	events []string
}

func rank(v verdict) int {
	if v.Blocks() {
		return int(v.Action) + 2
	}
	return int(v.Action)
}

// strongest returns the first of the verdicts that do most.
func strongest(best verdict, others ...verdict) verdict {
	for _, v := range others {
		if rank(v) > rank(best) {
			best = v
		}
	}
	return best
}

func (m model) verdict(path string, access table.Access) verdict {
	return verdict{Decision: m.Decide(path, access)}
}

// add records a verdict, and reports whether the operation goes on.
func (m model) add(p *prediction, v verdict, traced bool, kind, what string) bool {
	outcome := [...]string{"allowed", "denied", "killed"}[v.Action]
	if v.Action != table.Allow && !v.Blocks() {
		outcome = "audited"
	}
	if v.reason == "" {
		v.reason = map[bool]string{true: "no_rule", false: "rule"}[v.Rule == 0]
	}
	if v.Action != table.Allow || traced && v.Marks&table.Untraced == 0 {
		p.events = append(p.events, fmt.Sprint(kind, ".", outcome, " ", what, " ", m.rules[v.Rule], " ", v.reason))
	}
	if v.Blocks() {
		p.errno, p.killed = syscall.EACCES, v.Action == table.Kill
		if p.killed {
			p.errno = 0
		} else if v.reason == "changes_rules" {
			p.errno = syscall.EXDEV
		}
	}
	return !v.Blocks()
}

// describe gives an event the form that add predicts.
func describe(e ocsftest.Event) string {
	what := e.Process.File.Path
	if e.File.Path != "" {
		what = e.Unmapped.Operation + " " + e.File.Path
	}
	if e.FileResult.Path != "" {
		what += " " + e.FileResult.Path
	}
	return fmt.Sprint(e.Metadata.EventCode, " ", what, " ", e.Unmapped.Rule, " ", e.StatusDetail)
}

func (m model) read(path string) (p prediction) {
	m.add(&p, m.verdict(path, table.Read), m.traceReads, "file", "read "+path)
	return p
}

func (m model) change(operation, path string) (p prediction) {
	v := m.verdict(path, table.Write)
	if operation == "symlink" {
		v = strongest(v, guard(v))
	}
	m.add(&p, v, m.traceChanges, "file", operation+" "+path)
	return p
}

func guard(write verdict) (v verdict) {
	if write.Marks&table.Guarded != 0 {
		v = verdict{table.Decision{Action: table.Deny}, "shadows_rule"}
	}
	if write.Marks&table.GuardAudited != 0 {
		v.Marks = table.Audited
	}
	return v
}

// crossing is what forbids moving a file of some kind, beyond the right to write both names.
func (m model) crossing(kind kind, from, to string) verdict {
	was, becomes := m.Decide(from, table.Exec), m.Decide(to, table.Exec)
	switch {
	case kind == directory && !m.KeepsVerdicts(from, to):
		return verdict{table.Decision{Action: table.Deny}, "changes_rules"}
	case kind == symlink:
		return guard(m.verdict(to, table.Write))
	case kind == regular && (was.Blocks() && !becomes.Blocks() || was.Action != table.Allow && becomes.Action == table.Allow):
		was.Action = table.Deny
		return verdict{was, "gains_access"}
	}
	return verdict{}
}

// move is a rename or a link. In an exchange, back is the kind of the file that goes the other way.
func (m model) move(operation string, kind, back kind, from, to string) (p prediction) {
	source := m.verdict(from, table.Write)
	v := strongest(m.verdict(to, table.Write), source, m.crossing(kind, from, to), m.crossing(back, to, from))
	if source.Marks&table.Untraced == 0 {
		v.Marks &^= table.Untraced
	}
	m.add(&p, v, m.traceChanges, "file", operation+" "+from+" "+to)
	return p
}

// run starts a script: it and then its interpreter are each opened, and judged as a program.
func (m model) run(script, interpreter string) (p prediction) {
	for _, path := range []string{script, interpreter} {
		read, exec := m.verdict(path, table.Read), m.verdict(path, table.Exec)
		if read.Blocks() {
			m.add(&p, strongest(exec, read), false, "exec", path)
			return p
		}
		m.add(&p, read, m.traceReads, "file", "read "+path)
		if !m.add(&p, exec, false, "exec", path) {
			return p
		}
	}
	started := m.verdict(interpreter, table.Exec)
	if started.Action != table.Allow {
		started = verdict{}
	}
	m.add(&p, started, true, "exec", interpreter)
	return p
}
