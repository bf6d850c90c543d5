package vmm

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/palisade-sandbox/palisade/internal/table"
	"github.com/palisade-sandbox/palisade/policies"
)

// buildGuest builds palisade-guest when a test first needs it.
var buildGuest func() (string, error)

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "palisade-vmm-")
	if err != nil {
		panic(err)
	}
	defer func() { _ = os.RemoveAll(dir) }()
	buildGuest = sync.OnceValues(func() (string, error) {
		build := exec.Command("go", "build", "-ldflags=-s", "-o", dir, "../cmd/palisade-guest")
		build.Env = append(os.Environ(), "CGO_ENABLED=0")
		if output, err := build.CombinedOutput(); err != nil {
			return "", fmt.Errorf("%w: %s", err, output)
		}
		return filepath.Join(dir, "palisade-guest"), nil
	})
	m.Run()
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// socketPath returns a path that is too long for a socket's address.
func socketPath(t testing.TB) string {
	dir := filepath.Join(t.TempDir(), strings.Repeat("d", 120))
	check(t, os.Mkdir(dir, 0o700))
	return filepath.Join(dir, "sensor.sock")
}

func boot(t *testing.T, spec Spec) *Session {
	t.Helper()
	var err error
	spec.Guest, err = buildGuest()
	check(t, err)
	spec.Accelerator, spec.SensorSocket = Emulation, socketPath(t)
	s, err := Launch(t.Context(), spec)
	check(t, err)
	t.Cleanup(func() { check(t, s.Close()) })
	return s
}

// launch returns a sandbox that is ready to start. A VM's policy has these
// sections, and no agent stays connected to it.
func launch(t *testing.T, spec Spec, sections ...string) *Session {
	t.Helper()
	s := boot(t, spec)
	if spec.Boundary == VM {
		g := DialGuest(serial(s.spec.SensorSocket), GuestOptions{})
		defer g.Close()
		check(t, g.Enforce(patient(t), compile(t, g, sections...), table.ProcessLimit{}))
	}
	return s
}

func compile(t *testing.T, g *Guest, sections ...string) table.Table {
	t.Helper()
	file := filepath.Join(t.TempDir(), "policy.yaml")
	check(t, os.WriteFile(file, []byte("apiVersion: palisade/v1\nname: test\n"+strings.Join(sections, "\n")), 0o600))
	policy, err := policies.Load(file)
	check(t, err)
	resolution, err := g.Resolve(patient(t), policy.Prefixes())
	check(t, err)
	compiled, err := policy.Compile(resolution.Paths)
	check(t, err)
	return compiled
}

// patient returns a context that ends only if something hangs.
func patient(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	t.Cleanup(cancel)
	return ctx
}

func wait(t *testing.T, s *Session) Exit {
	t.Helper()
	exit, err := s.Wait(patient(t))
	check(t, err)
	return exit
}

type result struct {
	Exit
	stdout, stderr string
}

// run runs a command to its end.
func run(t *testing.T, spec Spec, command Command, sections ...string) result {
	t.Helper()
	spec.Stdout, spec.Stderr = fileWith(t, nil), fileWith(t, nil)
	s := launch(t, spec, sections...)
	check(t, s.Start(command))
	return result{wait(t, s), contents(t, spec.Stdout.Name()), contents(t, spec.Stderr.Name())}
}

func shell(script string) Command { return Command{Argv: []string{"sh", "-c", script}} }

func fileWith(t *testing.T, data []byte) *os.File {
	t.Helper()
	name := filepath.Join(t.TempDir(), "stream")
	check(t, os.WriteFile(name, data, 0o600))
	file, err := os.OpenFile(name, os.O_RDWR, 0)
	check(t, err)
	t.Cleanup(func() { closeFiles(file) })
	return file
}

func pipe(t *testing.T) (r, w *os.File) {
	t.Helper()
	r, w, err := os.Pipe()
	check(t, err)
	t.Cleanup(func() { closeFiles(r, w) })
	return r, w
}

func contents(t *testing.T, name string) string {
	t.Helper()
	data, err := os.ReadFile(name)
	check(t, err)
	return string(data)
}
