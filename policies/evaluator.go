package policies

import (
	"slices"
	"strings"

	"github.com/palisade-sandbox/palisade/internal/table"
	"github.com/palisade-sandbox/palisade/policies/internal/wildcard"
)

// Evaluator decides as a compiled table does, but by trying each rule in turn.
// It is the reference for the compiler and the kernel, and shares no matching
// or ranking code with them. It is safe for concurrent use.
type Evaluator struct {
	policy *Policy
	forms  []form // in the order of their rules
}

// form is a path rule as it was written, or as it was resolved.
type form struct {
	pathRule
	pattern wildcard.Pattern
}

// Evaluator returns the reference for Compile(resolved).
func (p *Policy) Evaluator(resolved map[string]string) *Evaluator {
	e := &Evaluator{policy: p}
	for _, r := range p.paths {
		written := wildcard.New(r.text)
		e.forms = append(e.forms, form{r, written})
		if moved, ok := written.Resolve(resolved); ok && !r.asWritten {
			e.forms = append(e.forms, form{r, moved})
		}
	}
	return e
}

// Decide returns the decision on one access to a clean, absolute path.
func (e *Evaluator) Decide(path string, access table.Access) table.Decision {
	names := strings.FieldsFunc(path, func(r rune) bool { return r == '/' })
	var matching []form
	for _, f := range e.forms {
		if f.pattern.Matches(names) {
			matching = append(matching, f)
		}
	}
	d := e.verdict(matching, access)
	if d.Action == table.Allow && access != table.Exec && first(matching, false, traceIgnore) != 0 {
		d.Marks |= table.Untraced
	}
	if access != table.Write {
		return d
	}
	if !d.Blocks() && slices.ContainsFunc(matching, func(f form) bool { return f.kind == filesWrite && f.pattern.IsLiteral() }) {
		d.Marks |= table.Named
	}
	return table.Decision{Action: d.Action, Marks: d.Marks | e.guard(names), Rule: d.Rule}
}

// verdict decides an access to a path that exactly these rules match.
func (e *Evaluator) verdict(matching []form, access table.Access) table.Decision {
	files, exec := e.policy.sections["files"], e.policy.sections["exec"]
	kills, denials := []pathKind{filesKill}, []pathKind{filesDeny}
	grant := first(matching, false, filesRead, filesWrite, execAllow)
	var readOnly []pathKind
	var unmet []SectionState // allowlists that don't have the path
	if access == table.Write {
		grant, readOnly = first(matching, false, filesWrite), []pathKind{filesReadOnly}
	}
	if files.Allowlist && grant == 0 {
		unmet = append(unmet, files)
	}
	if access == table.Exec {
		kills, denials = append(kills, execKill), append(denials, execDeny)
		if exec.Allowlist {
			if grant = first(matching, false, execAllow); grant == 0 {
				unmet = append(unmet, exec)
			}
		} else if !files.Allowlist {
			grant = 0
		}
	}
	for _, marks := range []table.Marks{0, table.Audited} {
		audited := marks == table.Audited
		if rule := first(matching, audited, kills...); rule != 0 {
			return table.Decision{Action: table.Kill, Marks: marks, Rule: rule}
		}
		for _, kinds := range [][]pathKind{denials, readOnly} {
			if rule := first(matching, audited, kinds...); rule != 0 {
				return table.Decision{Action: table.Deny, Marks: marks, Rule: rule}
			}
		}
		if slices.ContainsFunc(unmet, func(s SectionState) bool { return s.Audited == audited }) {
			return table.Decision{Action: table.Deny, Marks: marks}
		}
	}
	return table.Decision{Action: table.Allow, Rule: grant}
}

// first returns the index of the first rule of that mode and one of those kinds, or 0.
func first(forms []form, audited bool, kinds ...pathKind) uint32 {
	for _, f := range forms {
		if f.audited == audited && slices.Contains(kinds, f.kind) {
			return f.index
		}
	}
	return 0
}

// guard returns the marks of a path that a denying rule's paths lie below.
func (e *Evaluator) guard(names []string) table.Marks {
	var marks table.Marks
	for _, f := range e.forms {
		if slices.Contains([]pathKind{filesReadOnly, filesDeny, filesKill, execDeny, execKill}, f.kind) && f.pattern.LiesBelow(names) {
			if !f.audited {
				return table.Guarded
			}
			marks = table.Guarded | table.GuardAudited
		}
	}
	return marks
}

// Operation returns the decision on an operation of the syscalls section.
func (e *Evaluator) Operation(operation table.Operation) table.Decision {
	for _, marks := range []table.Marks{0, table.Audited} {
		for _, action := range []table.Action{table.Kill, table.Deny} {
			for _, r := range e.policy.operations {
				if r.operation == operation && r.action == action && r.audited == (marks == table.Audited) {
					return table.Decision{Action: action, Marks: marks, Rule: r.index}
				}
			}
		}
	}
	return table.Decision{}
}
