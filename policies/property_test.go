package policies_test

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/palisade-sandbox/palisade/internal/lab/policytest"
	"github.com/palisade-sandbox/palisade/internal/table"
	"github.com/palisade-sandbox/palisade/policies"
)

// trial is a random policy of one or two files, with some of its prefixes resolved elsewhere.
type trial struct {
	policytest.Generator
	files    []string
	policy   *policies.Policy
	resolved map[string]string
	table    table.Table
}

func newTrial(t *testing.T, seed uint64) trial {
	t.Helper()
	r := rand.New(rand.NewPCG(seed, 1))
	c := trial{Generator: policytest.Generator{Rand: r, Root: []string{"", "/r"}[r.IntN(2)], Names: []string{"a", "b", "ab", "a.b", ".a"}}}
	for range 1 + r.IntN(2) {
		c.files = append(c.files, c.Policy())
	}
	c.policy, c.resolved = policytest.Load(t, c.files...), map[string]string{}
	for _, prefix := range c.policy.Prefixes() {
		if r.IntN(6) == 0 {
			c.resolved[prefix] = []string{c.Path(), c.Path(), "/", c.Root + "/*", c.Root + "/**/\xff"}[r.IntN(5)]
		}
	}
	c.table = mustCompile(t, c.policy, c.resolved)
	return c
}

func (c trial) fatalf(t *testing.T, format string, args ...any) {
	t.Helper()
	t.Errorf(format, args...)
	t.Fatalf("resolved: %q\n%s", c.resolved, strings.Join(c.files, "---\n"))
}

func (c trial) paths(n int) []string {
	paths := []string{"/", "/r", "/other", c.Root + "/*", c.Root + "/**/\xff"}
	for range n {
		paths = append(paths, c.Path())
	}
	return paths
}

func mustCompile(t testing.TB, p *policies.Policy, resolved map[string]string) table.Table {
	t.Helper()
	compiled, err := p.Compile(resolved)
	if err != nil {
		t.Fatal(err)
	}
	return compiled
}

func TestTableEqualsEvaluator(t *testing.T) {
	seen := map[table.Decision]bool{}
	for seed := range uint64(400) {
		c := newTrial(t, seed)
		reference := c.policy.Evaluator(c.resolved)
		for _, path := range c.paths(100) {
			for access := range table.Access(table.RecordCells) {
				got, want := c.table.Decide(path, access), reference.Decide(path, access)
				if got != want {
					c.fatalf(t, "seed %d: access %d to %q is %+v, want %+v", seed, access, path, got, want)
				}
				unresolved := c.table.Decision(table.CellUnresolved + uint32(access))
				if got.Blocks() && !unresolved.Blocks() || got.Action != table.Allow && unresolved.Action == table.Allow {
					c.fatalf(t, "seed %d: access %d to %q is %+v, but %+v if unresolved", seed, access, path, got, unresolved)
				}
				seen[table.Decision{Action: got.Action, Marks: got.Marks}] = true
			}
		}
		for operation := range table.Operation(len(table.OperationNames)) {
			if got, want := c.table.Decision(table.CellOperations+uint32(operation)), reference.Operation(operation); got != want {
				c.fatalf(t, "seed %d: operation %d is %+v, want %+v", seed, operation, got, want)
			}
		}
	}
	if len(seen) < 20 {
		t.Errorf("the policies gave only %d combinations of action and marks", len(seen))
	}
}

func TestCompileIsDeterministic(t *testing.T) {
	for seed := range uint64(50) {
		c, again := newTrial(t, seed), newTrial(t, seed)
		again.table[table.CellTag] = c.table[table.CellTag] // Their files lie in different directories.
		if !slices.Equal(c.table, again.table) {
			c.fatalf(t, "seed %d gave two tables", seed)
		}
	}
}

// shuffleRules reorders the entries of each list.
func shuffleRules(r *rand.Rand, file string) string {
	lines := strings.SplitAfter(file, "\n")
	for start := 0; start < len(lines); start++ {
		end := start
		for strings.HasPrefix(lines[end], "    - ") {
			end++
		}
		r.Shuffle(end-start, func(i, j int) { lines[start+i], lines[start+j] = lines[start+j], lines[start+i] })
		start = end
	}
	return strings.Join(lines, "")
}

func TestOrderNeverMatters(t *testing.T) {
	for seed := range uint64(150) {
		c := newTrial(t, seed)
		var files []string
		for _, file := range c.files {
			files = append(files, shuffleRules(c.Rand, file))
		}
		shuffled := policytest.Load(t, files...)
		if shuffled.Version() != c.policy.Version() {
			c.fatalf(t, "seed %d: the version depends on the order", seed)
		}
		other := mustCompile(t, shuffled, c.resolved)
		for _, path := range c.paths(200) {
			for access := range table.Access(table.RecordCells) {
				if a, b := c.table.Decide(path, access), other.Decide(path, access); a.Action != b.Action || a.Marks != b.Marks {
					c.fatalf(t, "seed %d: access %d to %q is %+v, or %+v in another order", seed, access, path, a, b)
				}
			}
		}
	}
}

func TestRenameWithinAClassChangesNoVerdict(t *testing.T) {
	renames := 0
	for seed := range uint64(150) {
		c := newTrial(t, seed)
		for range 40 {
			from, to := c.Path(), c.Path()
			if c.table.Outcome(from).Class != c.table.Outcome(to).Class {
				continue
			}
			renames++
			for i, below := 0, ""; i < 50; i, below = i+1, c.Suffix() {
				for access := range table.Access(table.RecordCells) {
					a, b := c.table.Decide(from+below, access), c.table.Decide(to+below, access)
					if a.Blocks() != b.Blocks() || a.Blocks() && a.Action != b.Action {
						c.fatalf(t, "seed %d: %s and %s share a class, but access %d to %q below is %+v and %+v", seed, from, to, access, below, a, b)
					}
				}
			}
		}
	}
	if renames < 1000 {
		t.Errorf("only %d renames were tried", renames)
	}
}

func TestClassesAreExactlyTheHarmlessRenames(t *testing.T) {
	counts := map[bool]int{}
	for seed := range uint64(80) {
		c := newTrial(t, seed)
		reference := c.policy.Evaluator(c.resolved)
		for range 5 {
			from, to := c.Path(), c.Path()
			same := c.table.Outcome(from).Class == c.table.Outcome(to).Class
			if want := reference.KeepsVerdicts(from, to); same != want {
				c.fatalf(t, "seed %d: %s and %s share a class: %t, want %t", seed, from, to, same, want)
			}
			counts[same]++
		}
	}
	if counts[true] < 50 || counts[false] < 50 {
		t.Errorf("the renames were too one-sided: %v", counts)
	}
}
