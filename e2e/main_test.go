package e2e

import (
	"testing"

	"github.com/palisade-sandbox/palisade/e2e/harness"
	"github.com/palisade-sandbox/palisade/e2e/scenario"
	"github.com/palisade-sandbox/palisade/internal/lab"
)

func TestMain(m *testing.M) {
	lab.Main(m, harness.Binaries(), lab.WithBinaries("greeter", "actor"), lab.OnlyNatively())
}

func onBothBoundaries(t *testing.T, test func(*testing.T, string)) {
	t.Parallel()
	for _, boundary := range []string{harness.VM, harness.Process} {
		t.Run(boundary, func(t *testing.T) {
			t.Parallel()
			test(t, boundary)
		})
	}
}

func TestStreams(t *testing.T)   { onBothBoundaries(t, scenario.Streams) }
func TestSignals(t *testing.T)   { onBothBoundaries(t, scenario.Signals) }
func TestTerminal(t *testing.T)  { onBothBoundaries(t, scenario.Terminal) }
func TestInterrupt(t *testing.T) { onBothBoundaries(t, scenario.Interrupt) }
func TestCrash(t *testing.T)     { onBothBoundaries(t, scenario.Crash) }

func TestEightAtOnce(t *testing.T) {
	const vm, process = harness.VM, harness.Process
	scenario.Crowd(t, vm, process, vm, process, process, vm, process, vm)
}
