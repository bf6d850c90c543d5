package automaton

import "github.com/palisade-sandbox/palisade/internal/table"

// rank orders rules: enforced before audited, then by effect, then the lower
// index. Zero is no rule.
type rank uint32

const (
	indexBits         = 28
	indexMask         = 1<<indexBits - 1
	rankEnforced rank = 1 << 31
	// moot stands for a grant that can no longer be the one reported.
	moot = ^rank(0)
)

func (r rank) index() uint32 { return uint32(^r & indexMask) }

func (r rank) effect() Effect { return Effect(r &^ rankEnforced >> indexBits) }

// flags are what the marks are derived from.
type flags uint32

const (
	untraced flags = 1 << iota
	named
	guarded
	guardEnforced
)

// claim sums up a set of rules that match one path.
type claim struct {
	denial, grant [table.RecordCells]rank
	flags         flags
}

func claimOf(r Rule) claim {
	var c claim
	for access, effect := range r.Effects {
		ranked := rank(effect)<<indexBits | rank(^r.Index&indexMask)
		switch {
		case effect == Grant:
			c.grant[access] = ranked
		case effect > Grant && r.Audited:
			c.denial[access] = ranked
		case effect > Grant:
			c.denial[access] = ranked | rankEnforced
		}
	}
	if r.Untraced {
		c.flags |= untraced
	}
	if r.Named {
		c.flags |= named
	}
	return c
}

// join adds the rules of other. What a denial has made irrelevant is raised to
// its highest value, so that further rules of that kind change nothing. This
// relies on a denial of Read being one of Write and Exec too.
func (c claim) join(other claim) claim {
	c.flags |= other.flags
	for a := range table.RecordCells {
		c.denial[a] = max(c.denial[a], other.denial[a])
		c.grant[a] = max(c.grant[a], other.grant[a])
		if c.denial[a] >= rankEnforced || c.denial[a] != 0 && c.grant[a] != 0 {
			c.grant[a] = moot
		}
	}
	if c.denial[table.Read] != 0 {
		c.flags |= untraced
	}
	if c.denial[table.Write] >= rankEnforced {
		c.flags |= named
	}
	return c
}

// record holds a path's decisions, by Access.
type record [table.RecordCells]table.Decision

func (c claim) decide(defaults Defaults) record {
	ungranted := func(access table.Access, fallback table.Decision) table.Decision {
		if c.grant[access] != 0 {
			return table.Decision{Rule: c.grant[access].index()}
		}
		return fallback
	}
	read := ungranted(table.Read, defaults.Files)
	exec := ungranted(table.Exec, defaults.Exec)
	if defaults.Files.Action != table.Allow && (defaults.Exec.Action == table.Allow || read.Blocks()) {
		exec = read
	}
	r := record{read, ungranted(table.Write, defaults.Files), exec}
	for access, denial := range c.denial {
		if denial == 0 || denial < rankEnforced && r[access].Blocks() {
			continue
		}
		r[access] = table.Decision{Action: table.Deny, Rule: denial.index()}
		if denial.effect() == Kill {
			r[access].Action = table.Kill
		}
		if denial < rankEnforced {
			r[access].Marks = table.Audited
		}
	}
	c.mark(&r)
	return r
}

func (c claim) mark(r *record) {
	for access := range r[:table.Exec] {
		if c.flags&untraced != 0 && r[access].Action == table.Allow {
			r[access].Marks |= table.Untraced
		}
	}
	write := &r[table.Write]
	if c.flags&named != 0 && !write.Blocks() {
		write.Marks |= table.Named
	}
	if c.flags&guardEnforced != 0 {
		write.Marks |= table.Guarded
	} else if c.flags&guarded != 0 {
		write.Marks |= table.Guarded | table.GuardAudited
	}
}

// interner numbers values in the order in which it first sees them.
type interner[T comparable] struct {
	values  []T
	numbers map[T]int32
}

func (in *interner[T]) number(value T) int32 {
	n, ok := in.numbers[value]
	if !ok {
		if in.numbers == nil {
			in.numbers = map[T]int32{}
		}
		n = int32(len(in.values))
		in.values, in.numbers[value] = append(in.values, value), n
	}
	return n
}
