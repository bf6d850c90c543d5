package bench

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/cilium/ebpf"

	"github.com/palisade-sandbox/palisade/internal/lab"
)

const (
	allowedFile = "/run/w/a/b/c/file.txt"
	deniedFile  = "/run/w/a/b/secret.txt"

	exitDenied = 3 // as in repeat.c
)

func TestMain(m *testing.M) {
	lab.Main(m, lab.CountInstructions(), lab.WithKernels("6.12"), lab.WithBinaries("repeat", "palisade", "guestsensor"))
}

// A workload is one of repeat.c's operations.
type workload struct {
	operation string
	// count is enough for deferred kernel work to average out.
	count int
	// events is how many each operation makes in a sandbox.
	events int
}

var (
	opens    = workload{"open", 50_000, 0}
	writes   = workload{"write", 20_000, 1}
	execs    = workload{"exec", 1000, 2}
	getppids = workload{"getppid", 200_000, 0}
)

// total includes the warm-up.
func (w workload) total() int { return w.count + w.count/50 }

// in runs the workload in a cgroup, and returns the instructions of one operation.
func (w workload) in(t testing.TB, cgroup string) float64 {
	t.Helper()
	path := allowedFile
	if w.operation == execs.operation {
		path = lab.Binary(t, "repeat")
	}
	out, err := start(t, cgroup, w.command(t, path))
	must(t, err)
	return number(t, out)
}

func (w workload) command(t testing.TB, path string) *exec.Cmd {
	t.Helper()
	return exec.Command(lab.Binary(t, "repeat"), strconv.Itoa(w.count), w.operation, path)
}

// start runs cmd in a cgroup to its end, and returns what it printed.
func start(t testing.TB, cgroup string, cmd *exec.Cmd) (string, error) {
	t.Helper()
	dir, err := os.Open(cgroup)
	must(t, err)
	defer dir.Close()
	cmd.SysProcAttr = &syscall.SysProcAttr{UseCgroupFD: true, CgroupFD: int(dir.Fd())}
	out, err := cmd.CombinedOutput()
	if err != nil {
		err = errors.Join(err, errors.New(string(out)))
	}
	return string(out), err
}

func mustBeDenied(t testing.TB, cgroup string) {
	t.Helper()
	_, err := start(t, cgroup, opens.command(t, deniedFile))
	if exit, ok := errors.AsType[*exec.ExitError](err); !ok || exit.ExitCode() != exitDenied {
		t.Fatalf("open %s: got %v, want a denial", deniedFile, err)
	}
}

// filesPolicy is an allowlist of that many rules. The padding lies along
// allowedFile's path, so that no matcher can dismiss it by the first name.
func filesPolicy(rules int) string {
	var p strings.Builder
	fmt.Fprintf(&p, "files:\n  read: [/lab/**]\n  write: [/run/w/**]\n  deny:\n    - %s*\n", deniedFile)
	for i := range rules - 3 {
		fmt.Fprintf(&p, "    - %s/**\n", padding(i))
	}
	return p.String()
}

func padding(i int) string { return fmt.Sprint("/run/w/a/b/c/file", i) }

// prepare makes the files, and waits for the kernel to be bare again.
func prepare(t testing.TB) {
	t.Helper()
	until(t, "earlier programs to go", func() bool {
		_, err := ebpf.MapGetNextID(0)
		return err != nil
	})
	// A random layout changes the cost of a process's forks by thousands of instructions.
	must(t, os.WriteFile("/proc/sys/kernel/randomize_va_space", []byte("0"), 0))
	must(t, os.MkdirAll(filepath.Dir(allowedFile), 0o755))
	for _, file := range []string{allowedFile, deniedFile} {
		must(t, os.WriteFile(file, nil, 0o644))
	}
}

func newCgroup(t testing.TB) string {
	t.Helper()
	dir, err := os.MkdirTemp("/sys/fs/cgroup", "bench")
	must(t, err)
	return dir
}

// number returns the one that text starts with.
func number(t testing.TB, text string) (n float64) {
	t.Helper()
	_, err := fmt.Sscan(text, &n)
	must(t, err)
	return n
}

// measure runs a benchmark whose figures are its own metrics.
func measure(b *testing.B, name string, f func(*testing.B)) {
	b.Run(name, func(b *testing.B) {
		f(b)
		b.ReportMetric(0, "ns/op") // hides it
	})
}

func until(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(10 * time.Minute); !done(); time.Sleep(200 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("still waiting for %s", what)
		}
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
