package bench

import (
	"fmt"
	"math"
	"strings"
	"testing"
)

var (
	fewRules  = scenario{name: "rules=10", policy: filesPolicy(10)}
	manyRules = scenario{name: "rules=1000", policy: filesPolicy(1000)}
	bystander = scenario{name: "outside", policy: filesPolicy(1000), outside: true}
)

// filesPolicy is an allowlist of that many rules. The padding lies along
// allowedFile's path, so that no matcher can dismiss it by the first name.
func filesPolicy(rules int) string {
	var p strings.Builder
	p.WriteString("apiVersion: palisade/v1\nname: bench\nfiles:\n  read: [/lab/**, /run/w/**]\n  deny:\n")
	fmt.Fprintf(&p, "    - %s\n", deniedFile)
	for i := range rules - 3 {
		fmt.Fprintf(&p, "    - /run/w/a/b/c/file%d/**\n", i)
	}
	return p.String()
}

// BenchmarkOpen measures an allowed open and close, which makes no event.
func BenchmarkOpen(b *testing.B) {
	newRig(b, "open").benchmark(b, fewRules, manyRules, bystander)
}

// Instruction counts repeat from run to run, so unlike times they can be tested.
func TestOpenCost(t *testing.T) {
	const budget = 5000
	r := newRig(t, "open")
	few, many := r.added(t, fewRules, repetitions), r.added(t, manyRules, repetitions)
	t.Logf("bare %.0f, added by 10 rules %.0f, by 1,000 rules %.0f", r.bare, few, many)
	if few <= 0 || few > budget {
		t.Errorf("10 rules add %.0f instructions to an open, want at most %d", few, budget)
	}
	if math.Abs(many-few) > 0.03*r.bare {
		t.Errorf("1,000 rules add %.0f instructions, but 10 add %.0f", many, few)
	}
}
