package bench

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/palisade-sandbox/palisade/enforcer"
	"github.com/palisade-sandbox/palisade/internal/lab"
	"github.com/palisade-sandbox/palisade/internal/lab/policytest"
)

const (
	allowedFile = "/run/w/a/b/c/file.txt"
	deniedFile  = "/run/w/a/b/secret.txt"

	repetitions = 50000 // enough for deferred kernel work to average out
	exitDenied  = 3     // as in repeat.c
)

func TestMain(m *testing.M) {
	lab.Main(m, lab.CountInstructions(), lab.WithKernels("6.12"), lab.WithBinaries("repeat"))
}

// A rig measures one of repeat.c's operations, applied to allowedFile.
type rig struct {
	operation string
	bare      float64 // its instructions before any program was loaded
	enforcer  *enforcer.Enforcer
}

// A scenario is one row of results.
type scenario struct {
	name    string
	policy  string // must deny deniedFile
	outside bool   // measure a process that shares the kernel but not the sandbox
}

func newRig(t testing.TB, operation string) *rig {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(allowedFile), 0o755))
	for _, file := range []string{allowedFile, deniedFile} {
		must(t, os.WriteFile(file, nil, 0o644))
	}
	r := &rig{operation: operation}
	var err error
	r.bare, err = r.repeat(t, newCgroup(t), repetitions, allowedFile)
	must(t, err)
	r.enforcer, err = enforcer.New(enforcer.Options{})
	must(t, err)
	t.Cleanup(func() { must(t, r.enforcer.Unload()) })
	return r
}

func (r *rig) benchmark(b *testing.B, scenarios ...scenario) {
	for _, s := range scenarios {
		b.Run(s.name, func(b *testing.B) {
			added := r.added(b, s, b.N)
			b.ReportMetric(0, "ns/op") // Hides it.
			b.ReportMetric(r.bare, "bare-instructions/op")
			b.ReportMetric(added, "added-instructions/op")
		})
	}
}

// added returns the instructions that a new sandbox adds to the operation.
func (r *rig) added(t testing.TB, s scenario, count int) float64 {
	t.Helper()
	table, err := policytest.Load(t, s.policy).Compile(nil)
	must(t, err)
	sandbox, err := r.enforcer.NewSandbox()
	must(t, err)
	inside := newCgroup(t)
	must(t, sandbox.Confine(enforcer.Scope{Cgroup: inside}, table))

	measured := inside
	if s.outside {
		measured = newCgroup(t)
	}
	confined, err := r.repeat(t, measured, count, allowedFile)
	must(t, err)

	// The figure means nothing unless the loop was silent and the policy in force.
	counts, err := sandbox.Counts()
	must(t, err)
	if counts.Generated > 2 {
		t.Fatalf("%d events, want only the workload's exec and exit", counts.Generated)
	}
	_, err = r.repeat(t, inside, 1, deniedFile)
	if exit, ok := errors.AsType[*exec.ExitError](err); !ok || exit.ExitCode() != exitDenied {
		t.Fatalf("%s %s: got %v, want a denial", r.operation, deniedFile, err)
	}
	return confined - r.bare
}

// repeat runs the workload in a cgroup and returns what one operation took.
func (r *rig) repeat(t testing.TB, cgroup string, count int, path string) (float64, error) {
	t.Helper()
	dir, err := os.Open(cgroup)
	must(t, err)
	defer dir.Close()
	cmd := exec.Command(lab.Binary(t, "repeat"), strconv.Itoa(count), r.operation, path)
	cmd.SysProcAttr = &syscall.SysProcAttr{UseCgroupFD: true, CgroupFD: int(dir.Fd())}
	out, err := cmd.CombinedOutput()
	if err != nil {
		return 0, errors.Join(err, errors.New(string(out)))
	}
	return strconv.ParseFloat(strings.TrimSpace(string(out)), 64)
}

func newCgroup(t testing.TB) string {
	t.Helper()
	dir, err := os.MkdirTemp("/sys/fs/cgroup", "bench")
	must(t, err)
	return dir
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
