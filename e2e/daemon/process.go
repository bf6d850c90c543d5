package daemon

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"github.com/palisade-sandbox/palisade/e2e/harness"
	"github.com/palisade-sandbox/palisade/internal/cgroup"
)

// Process is a program that a test started.
type Process struct {
	host           *Host
	cmd            *exec.Cmd
	stdout, stderr harness.Buffer
	exited         chan struct{}
}

// start starts cmd in a cgroup, and in the namespace that within enters. The
// process collects the outputs that cmd leaves unset.
func (h *Host) start(cmd *exec.Cmd, group cgroup.Group, within func(func() error) error) (*Process, error) {
	dir, err := os.Open(string(group))
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	p := &Process{host: h, cmd: cmd, exited: make(chan struct{})}
	if cmd.Stdout == nil {
		cmd.Stdout = &p.stdout
	}
	if cmd.Stderr == nil {
		cmd.Stderr = &p.stderr
	}
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Setsid, cmd.SysProcAttr.UseCgroupFD, cmd.SysProcAttr.CgroupFD = true, true, int(dir.Fd())
	cmd.Env = append(cmd.Environ(), "PALISADE_SOCKET="+h.Socket, "PALISADE_STATE_DIR="+h.StateDir)
	// Children that outlive it may keep the pipes open.
	cmd.WaitDelay = 10 * time.Second
	if err := within(cmd.Start); err != nil {
		return nil, err
	}
	go func() {
		_ = cmd.Wait() // the outcome is in ProcessState
		close(p.exited)
	}()
	return p, nil
}

// Start starts cmd beside the agent, in no sandbox.
func (h *Host) Start(cmd *exec.Cmd) *Process {
	h.t.Helper()
	p, err := h.start(cmd, h.group.Child(ownGroup), h.Net.Do)
	harness.Must(h.t, err)
	return p
}

// PID returns the process's number.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Stdout returns what it has printed so far.
func (p *Process) Stdout() string { return p.stdout.String() }

// Stderr is the same for standard error.
func (p *Process) Stderr() string { return p.stderr.String() }

// String shows enough of it to understand a failure.
func (p *Process) String() string {
	return fmt.Sprintf("%q\nstdout: %.3000s\nstderr: %.3000s", p.cmd.Args, p.Stdout(), p.Stderr())
}

// Signal sends it a signal.
func (p *Process) Signal(signal syscall.Signal) {
	p.host.t.Helper()
	harness.Must(p.host.t, p.cmd.Process.Signal(signal))
}

// Exited reports whether it has ended, and been waited for.
func (p *Process) Exited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// Wait returns its exit code, which is -1 if a signal ended it.
func (p *Process) Wait() int {
	p.host.t.Helper()
	select {
	case <-p.exited:
	case <-time.After(Patience):
		p.host.t.Fatalf("still waiting for the end of %s", p)
	}
	return p.cmd.ProcessState.ExitCode()
}

// Await returns once either output holds text, and ends the test if the process ends first.
func (p *Process) Await(text string) {
	p.host.t.Helper()
	p.host.Until(fmt.Sprintf("%q from %q", text, p.cmd.Args), func() bool {
		p.host.t.Helper()
		exited := p.Exited()
		found := strings.Contains(p.Stdout(), text) || strings.Contains(p.Stderr(), text)
		if exited && !found {
			p.host.t.Fatalf("no %q before the end of %s", text, p)
		}
		return found
	})
}

// Succeeds waits for exit code 0, and returns the standard output.
func (p *Process) Succeeds() string {
	p.host.t.Helper()
	if code := p.Wait(); code != 0 {
		p.host.t.Fatalf("exit code %d from %s", code, p)
	}
	return p.Stdout()
}

// Fails waits for an exit code above 0, and checks that standard error holds each of the phrases.
func (p *Process) Fails(phrases ...string) {
	p.host.t.Helper()
	if code := p.Wait(); code <= 0 {
		p.host.t.Errorf("want a failure, got exit code %d from %s", code, p)
		return
	}
	for _, phrase := range phrases {
		if !strings.Contains(p.Stderr(), phrase) {
			p.host.t.Errorf("no %q from %s", phrase, p)
		}
	}
}
