// Package child runs helper processes that can't outlive their parent.
package child

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Spec describes a process. It gets no environment, and a session of its own,
// so that a terminal's signals don't reach it.
type Spec struct {
	Path string
	Args []string
	// Files become descriptors 3 and up; a nil one is closed.
	Files []*os.File
	// Namespaces holds CLONE_NEW flags.
	Namespaces uintptr
	// Cgroup is a cgroup v2 directory to start in, or empty.
	Cgroup string
	// Prepare runs first, on a thread that does nothing else afterwards. The
	// process inherits that thread's namespaces, capabilities and filters.
	Prepare func() error
}

// Process is a started process.
type Process struct {
	name   string
	cmd    *exec.Cmd
	output tail
	done   chan struct{}
}

// Start starts a process, keeping the end of what it prints.
func Start(spec Spec) (*Process, error) {
	p := &Process{name: filepath.Base(spec.Path), cmd: exec.Command(spec.Path, spec.Args...), done: make(chan struct{})}
	p.cmd.Env = []string{}
	p.cmd.ExtraFiles = spec.Files
	p.cmd.Stdout, p.cmd.Stderr = &p.output, &p.output
	p.cmd.WaitDelay = time.Second
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL, Cloneflags: spec.Namespaces}
	if spec.Cgroup != "" {
		cgroup, err := os.Open(spec.Cgroup)
		if err != nil {
			return nil, fmt.Errorf("open the cgroup for %s: %w", p.name, err)
		}
		defer func() { _ = cgroup.Close() }()
		p.cmd.SysProcAttr.UseCgroupFD, p.cmd.SysProcAttr.CgroupFD = true, int(cgroup.Fd())
	}
	started := make(chan error, 1)
	// Pdeathsig fires when the forking thread ends, so that thread stays to wait.
	go onDisposableThread(func() {
		defer close(p.done)
		var err error
		if spec.Prepare != nil {
			err = spec.Prepare()
		}
		if err == nil {
			err = p.cmd.Start()
		}
		started <- err
		if err == nil {
			_ = p.cmd.Wait() // Report has the status
		}
	})
	if err := <-started; err != nil {
		return nil, fmt.Errorf("start %s: %w", p.name, err)
	}
	return p, nil
}

// onDisposableThread runs f on a thread that ends with it. That can't be the
// main thread, which never ends and which /proc/self describes.
func onDisposableThread(f func()) {
	runtime.LockOSThread()
	if unix.Gettid() != unix.Getpid() {
		f()
		return
	}
	defer runtime.UnlockOSThread()
	moved := make(chan struct{})
	go onDisposableThread(func() {
		close(moved)
		f()
	})
	<-moved
}

// PID identifies the process in the caller's PID namespace.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Done is closed when the process has ended.
func (p *Process) Done() <-chan struct{} { return p.done }

// Stop kills the process and waits for it.
func (p *Process) Stop() {
	_ = p.cmd.Process.Kill() // fails only if it has ended
	<-p.done
}

// Output returns the end of what the process printed, and how much there was in all.
func (p *Process) Output() (last string, total int) { return p.output.get() }

// Report describes for a person how the process ended, if it has, and what it
// printed last. Each line of the result starts with a newline.
func (p *Process) Report() string {
	var report string
	select {
	case <-p.done:
		report = fmt.Sprintf("\n%s ended: %s", p.name, p.cmd.ProcessState)
	default:
	}
	last, _ := p.Output()
	if lines := quoteLines(last); lines != "" {
		report += fmt.Sprintf("\n%s printed:%s", p.name, lines)
	}
	return report
}

// FDPath names, for the process, the file at this index of Spec.Files.
func FDPath(index int) string { return fmt.Sprintf("/proc/self/fd/%d", FD(index)) }

// FD returns the descriptor that the file at this index of Spec.Files becomes.
func FD(index int) int { return 3 + index }
