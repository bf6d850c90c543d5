package nettest

import (
	"flag"
	"fmt"
	"io"
	"os"
	"testing"
	"time"

	"github.com/palisade-sandbox/palisade/internal/lab"
)

func TestMain(m *testing.M) {
	if dir := os.Getenv(loaderVariable); dir != "" {
		fmt.Fprintln(os.Stderr, runLoader(dir))
		os.Exit(1)
	}
	if text := os.Getenv(churnerVariable); text != "" {
		fmt.Fprintln(os.Stderr, runChurner(text))
		os.Exit(1)
	}
	if lab.Inside() {
		// A -skip on the command line is parsed later, and replaces this.
		if err := flag.Set("test.skip", nativeOnly); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
	}
	lab.Main(m, lab.AlsoNatively())
}

// nativeOnly matches the tests that ask nothing of a kernel that the others don't.
const nativeOnly = "^(Fuzz.*|Test(TenThousand.*|LayoutsAgree|GuardLinkRefusesBadInput|NewHostAddressBecomesPrivate|" +
	"NewPolicyEndsOnlyTheFlowsThatItDenies|NothingConnectsIn|AuditReportsAndPasses|HostAndNeighboursArePrivate|" +
	"BadTermsChangeNothing|ByteLimitIsExactUnderRaces|KilledLoadersLeaveNoGap|ManyLinksAtOnce|ReusedNameInheritsNothing|" +
	"FloodCostsNoOtherSandbox|SwapsFailNothing|" +
	"TapsComeAndGo|GivenAddressesAreNeverReplaced|PinningKeepsToItsRanges|PinnedAddressesOutliveTheAgent|UnloadTakesTheProgramsOff|ConcurrentLinksLeaveNothing|FailedLinkLeavesNothing))$"

// patience only bounds a test that is failing.
const patience = 30 * time.Second

// sized gives the bulk of a test to this machine's kernel, and a sample to the emulated ones.
func sized(natively, inLab int) int {
	if lab.Inside() {
		return inLab
	}
	return natively
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func closeLater(t testing.TB, c io.Closer) { t.Cleanup(func() { _ = c.Close() }) }

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// as is a type assertion that fails the test.
func as[T any](t testing.TB, value any) T {
	t.Helper()
	typed, ok := value.(T)
	if !ok {
		t.Fatalf("got a %T, want a %T", value, typed)
	}
	return typed
}
