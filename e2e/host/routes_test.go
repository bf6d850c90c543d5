package host

import (
	"testing"

	"github.com/palisade-sandbox/palisade/e2e/harness"
	"github.com/palisade-sandbox/palisade/e2e/scenario"
	"github.com/palisade-sandbox/palisade/internal/lab"
)

func TestJail(t *testing.T) { t.Parallel(); scenario.Routes(t, harness.Process).Jail(t) }

func TestUnderFullPreemption(t *testing.T) {
	lab.Preempt(t, "full")
	t.Run("jail", scenario.Routes(t, harness.Process).Jail)
	t.Run("syscalls", scenario.Routes(t, harness.Process).Syscalls)
	t.Run("storm", scenario.Routes(t, harness.Process).Storm)
	t.Run("self-protection", scenario.Routes(t, harness.Process).SelfProtection)
}
