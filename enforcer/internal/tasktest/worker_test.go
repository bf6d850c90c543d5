package tasktest

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/enforcer"
	"github.com/palisade-sandbox/palisade/internal/lab"
	"github.com/palisade-sandbox/palisade/internal/lab/policytest"
	"github.com/palisade-sandbox/palisade/internal/table"
	"github.com/palisade-sandbox/palisade/sensor"
)

// worker is a running testdata/worker.c.
type worker struct {
	t      *testing.T
	cmd    *exec.Cmd
	input  io.WriteCloser
	output *bufio.Reader
}

func newCgroup(t *testing.T) string {
	dir, err := os.MkdirTemp("/sys/fs/cgroup", "test")
	must(t, err)
	return dir
}

func startWorker(t *testing.T, cgroup string, args ...string) *worker {
	t.Helper()
	dir, err := os.Open(cgroup)
	must(t, err)
	defer dir.Close()
	w := &worker{t: t, cmd: exec.Command(lab.Binary(t, "worker"), args...)}
	w.cmd.Dir, w.cmd.Stderr = "/", os.Stderr
	w.cmd.SysProcAttr = &syscall.SysProcAttr{UseCgroupFD: true, CgroupFD: int(dir.Fd())}
	w.input, err = w.cmd.StdinPipe()
	must(t, err)
	output, err := w.cmd.StdoutPipe()
	must(t, err)
	must(t, w.cmd.Start())
	t.Cleanup(func() { _ = w.input.Close() }) // if the test has failed
	if w.output = bufio.NewReader(output); w.ask("") != "ready" {
		t.Fatal("the worker did not start")
	}
	return w
}

func (w *worker) pid() int { return w.cmd.Process.Pid }

func (w *worker) ask(letter string) string {
	w.t.Helper()
	_, err := io.WriteString(w.input, letter)
	must(w.t, err)
	line, err := w.output.ReadString('\n')
	must(w.t, err)
	return strings.TrimSpace(line)
}

// finish ends the worker's input, and returns the rest of its output.
func (w *worker) finish() string {
	w.t.Helper()
	must(w.t, w.input.Close())
	rest, err := io.ReadAll(w.output)
	must(w.t, err)
	must(w.t, w.cmd.Wait())
	return string(rest)
}

// finishMix fails unless every action had the right result. It returns the rounds, and the programs started in them.
func (w *worker) finishMix() (rounds, probes int) {
	w.t.Helper()
	var wrong int
	_, err := fmt.Sscan(w.finish(), &rounds, &wrong)
	if must(w.t, err); wrong != 0 || rounds == 0 {
		w.t.Errorf("%d actions had the wrong result in %d rounds", wrong, rounds)
	}
	return rounds, (rounds + 15) / 16
}

func compile(t *testing.T, policy string) table.Table {
	t.Helper()
	compiled, err := policytest.Load(t, header+policy).Compile(nil)
	must(t, err)
	return compiled
}

func denying(t *testing.T, path string) table.Table { return compile(t, "files: {deny: ["+path+"]}\n") }

func newFile(t *testing.T) string {
	path := t.TempDir() + "/file"
	must(t, os.WriteFile(path, nil, 0o644))
	return path
}

// newSandbox adds one to the shared Enforcer.
func newSandbox(t *testing.T) (*enforcer.Enforcer, *enforcer.Sandbox) {
	t.Helper()
	e, err := kernel()
	must(t, err)
	s, err := e.NewSandbox()
	must(t, err)
	t.Cleanup(func() { must(t, s.Remove()) })
	return e, s
}

// records empties the ring, and returns what it had by sandbox.
func records(t *testing.T, e *enforcer.Enforcer) map[uint32][]*api.Event {
	t.Helper()
	ring, err := sensor.NewRing(e.Events())
	must(t, err)
	must(t, ring.Stop())
	all := map[uint32][]*api.Event{}
	must(t, ring.Run(func(record sensor.Record) { all[record.Sandbox] = append(all[record.Sandbox], record.Event) }, nil))
	return all
}

func count(events []*api.Event, match func(*api.Event) bool) (n int) {
	for _, event := range events {
		if match(event) {
			n++
		}
	}
	return n
}

func isDenial(event *api.Event) bool { return event.GetVerdict().GetAction() == api.Action_ACTION_DENY }

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(5 * time.Minute); !holds(); time.Sleep(100 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("it never came about that %s", what)
		}
	}
}

func expectError(t *testing.T, err error, words string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), words) {
		t.Errorf("got %v, want an error that says %q", err, words)
	}
}

func expectProcesses(t *testing.T, s *enforcer.Sandbox, want int) {
	t.Helper()
	usage, err := s.Usage()
	must(t, err)
	members, err := s.Members()
	if must(t, err); int(usage.Processes) != want || len(members) != want {
		t.Errorf("the sandbox counts %d processes and lists %v, want %d", usage.Processes, members, want)
	}
}
