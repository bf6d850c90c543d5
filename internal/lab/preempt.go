package lab

import (
	"os"
	"regexp"
	"testing"
)

const preemptFile = "/sys/kernel/debug/sched/preempt"

// Preempt sets the lab kernel's preemption model ("none", "voluntary" or
// "full") until the test ends. The setting is the whole host's, so the test
// should not be parallel.
func Preempt(t testing.TB, model string) {
	t.Helper()
	if !Inside() {
		t.Fatal("lab.Preempt would change this machine's own kernel")
	}
	set := func(model string) {
		if err := os.WriteFile(preemptFile, []byte(model), 0); err != nil {
			t.Fatalf("set preemption to %q: %v", model, err)
		}
	}
	previous := preemption(t)
	set(model)
	t.Cleanup(func() { set(previous) })
}

func preemption(t testing.TB) string {
	t.Helper()
	models, err := os.ReadFile(preemptFile)
	current := regexp.MustCompile(`\((\w+)\)`).FindSubmatch(models)
	if current == nil {
		t.Fatalf("read the preemption model: got %q, %v", models, err)
	}
	return string(current[1])
}
