// Package automaton compiles path rules into the automaton of a table.Table.
//
// The rules go into one trie with loops for wildcards. Sets of its nodes become
// the states of a deterministic automaton, which is minimised, divided into
// rename classes, and packed.
package automaton

import (
	"iter"
	"slices"

	"github.com/palisade-sandbox/palisade/internal/table"
	"github.com/palisade-sandbox/palisade/policies/internal/glob"
)

// The limits on a compilation's time and memory.
const (
	maxStates = 1_000_000
	maxWork   = 60_000_000 // nodes and moves visited
	maxMoves  = 8_000_000
	maxCells  = 1 << 24
)

// Effect is what a rule does to one kind of access.
type Effect uint8

// The effects, weakest first. Zero is none.
const (
	Grant Effect = iota + 1
	// Withhold denies, but a Deny is reported before it.
	Withhold
	Deny
	Kill
)

// Rule is a glob, and what holds for the paths that it matches.
type Rule struct {
	Glob    glob.Glob
	Index   uint32
	Effects [table.RecordCells]Effect
	// Audited applies to the rule's denials. The others set the marks of those names.
	Audited, Untraced, Named bool
}

// Denies reports whether r denies some access.
func (r Rule) Denies() bool { return slices.Max(r.Effects[:]) > Grant }

// Defaults holds the decisions on paths that no rule matches.
type Defaults struct {
	// Files applies to a path without a grant to read or write it. Running a
	// program takes reading it.
	Files table.Decision
	// Exec applies to a program without a grant to run it.
	Exec table.Decision
}

// LimitError says that the rules need too large an automaton.
type LimitError struct {
	// Rule is the index of the rule that is most to blame.
	Rule  uint32
	limit string
}

func (e *LimitError) Error() string { return "more than the limit of " + e.limit }

// Compile returns a table with the automaton, and with the header cells that
// follow from it: CellStart, CellUnresolved and the Judges flags.
func Compile(rules iter.Seq[Rule], defaults Defaults) (table.Table, error) {
	t, err := newTrie(rules)
	if err != nil {
		return nil, err
	}
	s := newSubsets(t)
	full, records, err := s.determinise(defaults)
	if err != nil {
		return nil, err
	}
	blamed := s.blame()
	minimal := full.minimised()
	packed, ok := pack(minimal, records, renameClasses(minimal, records))
	if !ok {
		return nil, &LimitError{blamed, "128 MiB for their table"}
	}
	summarise(packed, minimal, records)
	return packed, nil
}

// summarise notes in the header which accesses are denied anywhere.
func summarise(t table.Table, d *dfa, records []record) {
	judges := [...]table.Flags{table.Read: table.JudgesFiles, table.Write: table.JudgesFiles, table.Exec: table.JudgesExec}
	for _, output := range d.outputs {
		for access, decision := range records[output] {
			place := table.CellUnresolved + uint32(access)
			if decision.Action != table.Allow && !t.Decision(place).Blocks() {
				t[place] = table.Decision{Action: table.Deny, Marks: decision.Marks & table.Audited}.Cell()
				t[table.CellFlags] |= uint64(judges[access])
			}
		}
	}
}
