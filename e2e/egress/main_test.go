package egress

import (
	"testing"

	"github.com/palisade-sandbox/palisade/e2e/harness"
	"github.com/palisade-sandbox/palisade/internal/lab"
)

func TestMain(m *testing.M) {
	lab.Main(m, lab.WithBinaries("palisade", "palisade-guest", "goclient", "frames"), lab.OnlyNatively())
}

func onBothBoundaries(t *testing.T, test func(*testing.T, string)) {
	t.Parallel()
	for _, boundary := range []string{harness.Process, harness.VM} {
		t.Run(boundary, func(t *testing.T) {
			t.Parallel()
			test(t, boundary)
		})
	}
}
