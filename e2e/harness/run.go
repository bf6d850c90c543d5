package harness

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/palisade-sandbox/palisade/internal/lab"
	"github.com/palisade-sandbox/palisade/internal/lab/ocsftest"
)

// patience bounds every wait. It only keeps a hang from lasting, and measures nothing.
const patience = 4 * time.Minute

// The boundaries.
const (
	VM      = "vm"
	Process = "process"
)

// Header starts a policy. Alone, it is one that allows no egress and restricts nothing else.
const Header = "apiVersion: palisade/v1\nname: e2e\n"

// Spec describes a run.
type Spec struct {
	// Boundary is VM or Process.
	Boundary string
	// Policy is the text of policy.yaml, by default Header.
	Policy string
	// Flags are further flags of run.
	Flags []string
	// Script is run by BusyBox's shell, unless Command is set.
	Script  string
	Command []string
	// Env is added to palisade's own environment.
	Env   []string
	Stdin io.Reader
	// NoEventsFile leaves out the --events flag, which otherwise names the result's EventsFile.
	NoEventsFile bool
	// Adjust may change the command before it starts.
	Adjust func(*exec.Cmd)
}

// Run is a palisade run that has been started.
type Run struct {
	// EventsFile is where its events go.
	EventsFile string

	rig            *Rig
	cmd            *exec.Cmd
	stdout, stderr Buffer
	// drained, if set, is closed when a terminal's output has been read to its end.
	drained chan struct{}
	exited  chan struct{}
}

// Run runs spec to its end.
func (r *Rig) Run(spec Spec) Result {
	r.t.Helper()
	return r.Start(spec).Wait()
}

// Start starts spec, in a session of its own.
func (r *Rig) Start(spec Spec) *Run {
	r.t.Helper()
	dir := Tree(r.t, map[string]string{"policy.yaml": cmp.Or(spec.Policy, Header)})
	run := &Run{rig: r, exited: make(chan struct{})}
	args := []string{"run", "--policy", filepath.Join(dir, "policy.yaml"), "--boundary", spec.Boundary}
	if !spec.NoEventsFile {
		run.EventsFile = filepath.Join(dir, "events.jsonl")
		args = append(args, "--events", run.EventsFile)
	}
	command := spec.Command
	if command == nil && spec.Boundary == VM {
		command = []string{"sh", "-c", spec.Script}
	} else if command == nil {
		command = []string{busyBoxPath(r.t), "sh", "-c", spec.Script}
	}
	group, err := os.Open(string(r.group))
	Must(r.t, err)
	defer group.Close()

	run.cmd = exec.Command(lab.Binary(r.t, "palisade"), slices.Concat(args, spec.Flags, []string{"--"}, command)...)
	run.cmd.Dir = dir
	run.cmd.Env = slices.Concat(os.Environ(), []string{"PALISADE_STATE_DIR=" + r.StateDir, "PALISADE_SOCKET=" + filepath.Join(r.StateDir, "agent.sock")}, spec.Env)
	run.cmd.Stdin, run.cmd.Stdout, run.cmd.Stderr = spec.Stdin, &run.stdout, &run.stderr
	run.cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, UseCgroupFD: true, CgroupFD: int(group.Fd())}
	// A workload that outlives a killed palisade may keep the pipes open.
	run.cmd.WaitDelay = 30 * time.Second
	if spec.Adjust != nil {
		spec.Adjust(run.cmd)
	}
	catchHangups()
	Must(r.t, r.Net.Start(run.cmd))
	go func() {
		_ = run.cmd.Wait() // the outcome is in ProcessState
		close(run.exited)
	}()
	return run
}

// catchHangups keeps tests that were started under nohup from handing an ignored SIGHUP down.
var catchHangups = sync.OnceFunc(func() {
	if signal.Ignored(syscall.SIGHUP) {
		signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP)
	}
})

// Signal signals palisade's process group, as a terminal would.
func (r *Run) Signal(signal syscall.Signal) {
	r.rig.t.Helper()
	Must(r.rig.t, syscall.Kill(-r.cmd.Process.Pid, signal))
}

// Await returns once standard output or error holds text.
func (r *Run) Await(text string) {
	r.rig.t.Helper()
	r.Until("the output "+text, func() bool {
		return strings.Contains(r.stdout.String(), text) || strings.Contains(r.stderr.String(), text)
	})
}

// Until returns once done does return true, and ends the test if the run ends first.
func (r *Run) Until(what string, done func() bool) {
	r.rig.t.Helper()
	deadline := time.After(patience)
	for !done() {
		select {
		case <-time.After(10 * time.Millisecond):
		case <-r.exited:
			if result := r.Wait(); !done() {
				r.rig.t.Fatalf("the run ended without %s\n%s", what, result)
			}
		case <-deadline:
			r.rig.t.Fatalf("still waiting for %s\nstdout: %s\nstderr: %s", what, &r.stdout, &r.stderr)
		}
	}
}

// Wait returns the run's result, with its events validated.
func (r *Run) Wait() Result {
	t := r.rig.t
	t.Helper()
	for _, done := range []chan struct{}{r.exited, r.drained} {
		if done == nil {
			continue
		}
		select {
		case <-done:
		case <-time.After(patience):
			t.Fatalf("the run did not end\nstdout: %s\nstderr: %s", &r.stdout, &r.stderr)
		}
	}
	result := Result{Code: r.cmd.ProcessState.ExitCode(), Stdout: r.stdout.String(), Stderr: r.stderr.String(), t: t}
	lines, err := os.ReadFile(r.EventsFile)
	if !errors.Is(err, fs.ErrNotExist) {
		Must(t, err)
		result.Events = ocsftest.Read(t, lines)
	}
	return result
}

// Buffer can be read while it is written.
type Buffer struct {
	mu   sync.Mutex
	data bytes.Buffer
}

func (b *Buffer) Write(data []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.data.Write(data)
}

func (b *Buffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.data.String()
}
