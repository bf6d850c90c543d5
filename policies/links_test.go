package policies_test

import (
	"strings"
	"testing"

	"github.com/palisade-sandbox/palisade/internal/lab/policytest"
	"github.com/palisade-sandbox/palisade/internal/table"
)

func TestGrantsDontFollowPlantedLinks(t *testing.T) {
	policy := policytest.Load(t, `apiVersion: palisade/v1
files:
  read: [/lib/**]
  write: [/work/out/**]
  deny: [/work/out/usr/lib/key]
`)
	resolved := map[string]string{"/lib": "/usr/lib", "/work/out": "/", "/work/out/usr/lib/key": "/usr/lib/key"}
	links := map[string][]string{"/lib": {"/lib"}, "/work/out": {"/work/out"}, "/work/out/usr/lib/key": {"/work/out"}}
	wary, warnings := policy.DistrustLinks(links, func(link string) bool { return link == "/work/out" })
	if len(warnings) != 1 || !strings.Contains(warnings[0], `:4: "/work/out/**"`) {
		t.Errorf("want one warning, about the write rule; got %q", warnings)
	}
	compiled, err := wary.Compile(resolved)
	if err != nil {
		t.Fatal(err)
	}
	for path, blocked := range map[string]bool{"/etc/passwd": true, "/usr/lib/key": true, "/usr/lib/libc.so": false} {
		if got := compiled.Decide(path, table.Read); got.Blocks() != blocked || got != wary.Evaluator(resolved).Decide(path, table.Read) {
			t.Errorf("%s: got %+v, want blocked %v, as the evaluator has it too", path, got, blocked)
		}
	}
	if policy.Evaluator(resolved).Decide("/etc/passwd", table.Write).Blocks() {
		t.Error("the original policy changed")
	}
}
