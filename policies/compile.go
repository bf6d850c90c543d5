package policies

import (
	"errors"
	"fmt"
	"slices"

	"github.com/palisade-sandbox/palisade/internal/syscalls"
	"github.com/palisade-sandbox/palisade/internal/table"
	"github.com/palisade-sandbox/palisade/policies/internal/automaton"
	"github.com/palisade-sandbox/palisade/policies/internal/glob"
)

// Compile builds the table for the files, exec, syscalls and trace sections.
// The same policy and resolutions always give the same table.
//
// resolved maps some of Prefixes to the paths they lead to in the sandbox's
// root; a rule then covers both forms. It may come from a hostile guest: its
// paths are literal, and Compile refuses malformed ones.
func (p *Policy) Compile(resolved map[string]string) (table.Table, error) {
	if err := p.checkResolved(resolved); err != nil {
		return nil, err
	}
	defaults := automaton.Defaults{Files: p.defaultDecision("files"), Exec: p.defaultDecision("exec")}
	t, err := automaton.Compile(func(yield func(automaton.Rule) bool) {
		for _, r := range p.paths {
			if !yield(r.compiled(r.glob)) {
				return
			}
			prefix, rest := r.glob.Split()
			if target, ok := resolved[prefix]; ok && !r.asWritten && target != prefix && !yield(r.compiled(append(glob.Literal(target), rest...))) {
				return
			}
		}
	}, defaults)
	if limit := new(automaton.LimitError); errors.As(err, &limit) {
		r := p.paths[slices.IndexFunc(p.paths, func(r pathRule) bool { return r.index == limit.Rule })]
		return nil, fmt.Errorf("%s: with %.120q the path rules need %w; use fewer rules, above all those with ** before the end or with many *",
			p.rules[r.index], r.text, err)
	} else if err != nil {
		return nil, err
	}
	t[table.CellVersion] = table.Version
	t[table.CellTag] = uint64(p.tag)
	t[table.CellMemoryExec] = defaults.Exec.Cell()
	t[table.CellFixedMounts] = p.fixedMounts().Cell()
	p.compileOperations(t)
	if err := p.compileTrace(t); err != nil {
		return nil, err
	}
	return t, nil
}

// compiled says what r does to the paths that g matches.
func (r pathRule) compiled(g glob.Glob) automaton.Rule {
	rule := automaton.Rule{Glob: g, Index: r.index, Audited: r.audited}
	switch r.kind {
	case filesRead:
		rule.Effects[table.Read] = automaton.Grant
	case filesWrite:
		rule.Effects[table.Read], rule.Effects[table.Write] = automaton.Grant, automaton.Grant
		rule.Named = g.IsLiteral()
	case filesReadOnly:
		rule.Effects[table.Write] = automaton.Withhold
	case filesDeny:
		rule.Effects = [...]automaton.Effect{automaton.Deny, automaton.Deny, automaton.Deny}
	case filesKill:
		rule.Effects = [...]automaton.Effect{automaton.Kill, automaton.Kill, automaton.Kill}
	case execAllow:
		rule.Effects[table.Read], rule.Effects[table.Exec] = automaton.Grant, automaton.Grant
	case execDeny:
		rule.Effects[table.Exec] = automaton.Deny
	case execKill:
		rule.Effects[table.Exec] = automaton.Kill
	case traceIgnore:
		rule.Untraced = true
	}
	return rule
}

// defaultDecision is a section's decision on what none of its rules match.
func (p *Policy) defaultDecision(section string) table.Decision {
	if s := p.sections[section]; s.Allowlist {
		return refusal(table.Deny, s.Audited, 0)
	}
	return table.Decision{}
}

// fixedMounts denies changes to mounts if they could move a path from under its rule.
func (p *Policy) fixedMounts() table.Decision {
	files, exec := p.sections["files"], p.sections["exec"]
	if !files.Present && !exec.Present {
		return table.Decision{}
	}
	enforced := files.Present && !files.Audited || exec.Present && !exec.Audited ||
		slices.ContainsFunc(p.paths, func(r pathRule) bool { return !r.audited && r.compiled(nil).Denies() })
	return refusal(table.Deny, !enforced, 0)
}

func (p *Policy) compileOperations(t table.Table) {
	strength := func(d table.Decision) int {
		if d.Blocks() {
			return int(table.Kill + d.Action)
		}
		return int(d.Action)
	}
	for _, r := range p.operations {
		place := table.CellOperations + uint32(r.operation)
		if d := refusal(r.action, r.audited, r.index); strength(d) > strength(t.Decision(place)) {
			t[place] = d.Cell()
		}
	}
}

func (p *Policy) compileTrace(t table.Table) error {
	const bitmapCells = table.CellTracedCompat - table.CellTraced
	switch p.settings.TraceFiles {
	case "changes":
		t[table.CellFlags] |= uint64(table.TraceChanges)
	case "all":
		t[table.CellFlags] |= uint64(table.TraceChanges | table.TraceReads)
	}
	for _, name := range p.settings.TraceSyscalls {
		t[table.CellFlags] |= uint64(table.TraceSyscalls)
		if name == "all" {
			for i := range 2 * bitmapCells {
				t[table.CellTraced+i] = ^uint64(0)
			}
			continue
		}
		native, compat, _ := syscalls.Lookup(string(name))
		for i, numbers := range [][]uint32{native, compat} {
			for _, n := range numbers {
				if n/64 >= bitmapCells {
					return fmt.Errorf("%s: %s has the number %d, which can't be traced; remove it", p.whereKey("trace.syscalls"), name, n)
				}
				t[table.CellTraced+i*bitmapCells+int(n/64)] |= 1 << (n % 64)
			}
		}
	}
	return nil
}

func refusal(action table.Action, audited bool, rule uint32) table.Decision {
	d := table.Decision{Action: action, Rule: rule}
	if audited {
		d.Marks = table.Audited
	}
	return d
}
