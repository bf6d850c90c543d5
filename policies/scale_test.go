package policies_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/palisade-sandbox/palisade/internal/lab/policytest"
	"github.com/palisade-sandbox/palisade/internal/table"
)

// largePolicy has n rules in one shape, and a few that match in every directory.
// It also returns a path that each of the n is about.
func largePolicy(n int, shape string) (text string, paths []string) {
	r := rand.New(rand.NewPCG(1, 2))
	var lists [4]strings.Builder
	for i := range n {
		path := fmt.Sprintf("/%s/project%d/%x", []string{"srv", "opt/apps", "var/lib", "workspace"}[r.IntN(4)], r.IntN(200), r.Uint32())
		suffix := map[string]string{"files": "", "trees": "/**", "mixed": []string{"", "", "/**", "/*.conf"}[r.IntN(4)]}[shape]
		lists[i%4].WriteString("    - " + path + suffix + "\n")
		paths = append(paths, path)
	}
	return "apiVersion: palisade/v1\nfiles:\n  read:\n    - /usr/**\n" + lists[0].String() + "  write:\n    - /tmp/**\n" + lists[1].String() +
		"  readOnly:\n" + lists[2].String() + "  deny:\n    - '**/*.pem'\n    - '**/*.key'\n" + lists[3].String() +
		"trace: {ignore: ['**/node_modules/**']}\n", paths
}

func TestTenThousandRules(t *testing.T) {
	text, paths := largePolicy(10_000, "mixed")
	p := policytest.Load(t, text)
	compiled, reference := mustCompile(t, p, nil), p.Evaluator(nil)
	if size := 8 * len(compiled); size > 8<<20 {
		t.Errorf("the table takes %d bytes", size)
	}
	suffixes := []string{"", "x", "/a.conf", "/a.pem", "/node_modules/b/c", "/node_modules/c.key", "/d/e.conf"}
	for i := 0; i < len(paths); i += 67 {
		path := paths[i] + suffixes[i%len(suffixes)]
		for access := range table.Access(table.RecordCells) {
			if got, want := compiled.Decide(path, access), reference.Decide(path, access); got != want {
				t.Errorf("access %d to %s is %+v, want %+v", access, path, got, want)
			}
		}
	}
}

func BenchmarkCompile(b *testing.B) {
	for _, shape := range []string{"files", "mixed", "trees"} {
		for _, n := range []int{1000, 10_000} {
			b.Run(fmt.Sprintf("%s/%d", shape, n), func(b *testing.B) {
				text, _ := largePolicy(n, shape)
				p := policytest.Load(b, text)
				var compiled table.Table
				for b.Loop() {
					compiled = mustCompile(b, p, nil)
				}
				b.ReportMetric(float64(8*len(compiled))/(1<<20), "MiB")
			})
		}
	}
}

func BenchmarkLoad(b *testing.B) {
	text, _ := largePolicy(10_000, "mixed")
	for b.Loop() {
		policytest.Load(b, text)
	}
}
