package vmm

import (
	"context"
	"errors"
	"fmt"
	"path"
	"regexp"
	"strings"
	"time"

	"github.com/palisade-sandbox/palisade/vmm/internal/adapter"
	"github.com/palisade-sandbox/palisade/vmm/internal/cloudhypervisor"
	"github.com/palisade-sandbox/palisade/vmm/internal/firecracker"
	"github.com/palisade-sandbox/palisade/vmm/internal/proc"
	"github.com/palisade-sandbox/palisade/vmm/internal/qemuctl"
)

// Kind is a VMM that has an adapter.
type Kind string

// The kinds of VMM.
const (
	Firecracker     Kind = "firecracker"
	CloudHypervisor Kind = "cloud-hypervisor"
	QEMU            Kind = "qemu"
)

// State is how far a VM has come.
type State = adapter.State

// The states of a VM.
const (
	// Unconfigured has no VM yet, or is still setting itself up, so that confining it now could break it.
	Unconfigured = adapter.Unconfigured
	// Created could boot. Its launcher may yet add devices to it.
	Created = adapter.Created
	Running = adapter.Running
	Paused  = adapter.Paused
)

var (
	// ErrGone says that a Machine's process has ended.
	ErrGone = proc.ErrGone
	// ErrNoAPI says that a VMM has no API socket, or that another client has it.
	ErrNoAPI = adapter.ErrNoAPI
	// ErrNotVMM says that a process runs no VMM that has an adapter.
	ErrNotVMM = errors.New("it isn't Firecracker, Cloud Hypervisor or QEMU")

	errNoAnswer = fmt.Errorf("the VMM doesn't answer: %w", context.DeadlineExceeded)
)

// A caller's context can only shorten these. Booting reads the kernel, and may fill the guest's memory.
const (
	askTime    = 10 * time.Second
	changeTime = 2 * time.Minute
)

// vmmProgram matches the names under which the VMMs are installed and released.
var vmmProgram = regexp.MustCompile(`^(?:(firecracker|cloud-hypervisor)(?:-static)?(?:-x86_64|-aarch64)?(?:[-_.]v?\d.*)?|(qemu)-(?:kvm|system-.+))$`)

// KindOf tells by its program which VMM a process is. It returns "" for any other process.
func KindOf(pid int) Kind {
	dir, name := path.Split(proc.Program(pid))
	if match := vmmProgram.FindStringSubmatch(strings.TrimPrefix(name, "memfd:")); match != nil {
		return Kind(match[1] + match[2])
	}
	// The jailer's copy is at the top of a mount namespace.
	if dir == "/" && firecracker.FromJailer(argsOf(pid)) {
		return Firecracker
	}
	return ""
}

func argsOf(pid int) (args []string) {
	if p, err := proc.Find(pid); err == nil {
		if v, err := p.Look(); err == nil {
			args, _ = v.Args()
		}
	}
	return args
}

// Machine is a VMM process that another program started. It holds no resource
// between calls. Its methods are safe for concurrent use, and return ErrGone
// once the process has ended, even if another has its PID.
type Machine struct {
	kind    Kind
	process proc.Process

	turn    chan struct{} // holds a token while adapter is in use
	adapter adapter.Adapter
}

// Open returns the VMM that has this PID. The error may be ErrGone or ErrNotVMM.
func Open(pid int) (*Machine, error) {
	// The arguments are read after the program, so that they aren't those from before an exec.
	process, err := proc.Find(pid)
	m := &Machine{kind: KindOf(pid), process: process}
	if err == nil {
		err = m.adapt()
	}
	if err != nil {
		return nil, fmt.Errorf("process %d: %w", pid, err)
	}
	return m, nil
}

// Reopen returns a VMM that Open returned before, whatever has become of its program's
// name and its arguments. If it has ended, so has the Machine. A PID of 0 gives such a one.
func Reopen(pid int, kind Kind) *Machine {
	process, _ := proc.Find(pid) // no process then matches it
	m := &Machine{kind: kind, process: process}
	_ = m.adapt() // it then has no API
	return m
}

func (m *Machine) adapt() error {
	var args []string
	err := m.look(func(v proc.View) (err error) {
		if m.kind == "" {
			return ErrNotVMM
		}
		args, err = v.Args()
		return err
	})
	m.turn = make(chan struct{}, 1)
	switch m.kind {
	case Firecracker:
		m.adapter = firecracker.New(args)
	case CloudHypervisor:
		m.adapter = cloudhypervisor.New(args)
	case QEMU:
		m.adapter = qemuctl.New(args)
	}
	return err
}

// Ended reports whether its process has.
func (m *Machine) Ended() bool { return m.process.Ended() }

// Kind says which VMM it is.
func (m *Machine) Kind() Kind { return m.kind }

// PID returns the process's ID.
func (m *Machine) PID() int { return m.process.PID }

// look calls do, and makes sure that what it saw was this process.
func (m *Machine) look(do func(proc.View) error) error {
	v, err := m.process.Look()
	if err != nil {
		return err
	}
	err = do(v)
	if _, later := m.process.Look(); later != nil {
		return later
	}
	return err
}

// ask is look, with the adapter to itself and a limit on the time.
func (m *Machine) ask(ctx context.Context, what string, limit time.Duration, do func(context.Context, proc.View) error) (err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, limit, errNoAnswer)
	defer cancel()
	select {
	case m.turn <- struct{}{}:
		err = m.look(func(v proc.View) error { return do(ctx, v) })
		<-m.turn
	case <-ctx.Done():
		err = context.Cause(ctx)
	}
	if err != nil {
		return fmt.Errorf("%s %s process %d: %w", what, m.kind, m.PID(), err)
	}
	return nil
}

// State asks the VMM or, if it has no API, looks at its threads. A process that
// a signal has stopped, or whose cgroup is frozen, is Paused.
func (m *Machine) State(ctx context.Context) (state State, err error) {
	err = m.ask(ctx, "get the state of", askTime, func(ctx context.Context, v proc.View) (err error) {
		if v.Halted() {
			state = Paused
		} else if state, err = m.adapter.State(ctx, v); errors.Is(err, ErrNoAPI) {
			state, err = m.adapter.ObservedState(v), nil
		}
		return err
	})
	return state, err
}

// Pause has the VMM stop the VM's processors, if they run. The error may be ErrNoAPI.
func (m *Machine) Pause(ctx context.Context) error {
	return m.ask(ctx, "pause", askTime, func(ctx context.Context, v proc.View) error {
		if v.Halted() {
			return nil
		}
		return m.change(ctx, v, func(s State) bool { return s != Running })
	})
}

// Resume has the VMM run a VM that is Paused or Created. It doesn't thaw or continue the process. The error may be ErrNoAPI.
func (m *Machine) Resume(ctx context.Context) error {
	return m.ask(ctx, "resume", changeTime, func(ctx context.Context, v proc.View) error {
		if v.Halted() {
			return errors.New("it is stopped or frozen; continue or thaw it first")
		}
		return m.change(ctx, v, func(s State) bool { return s == Running })
	})
}

// change pauses or resumes the VM, unless its state is good already.
func (m *Machine) change(ctx context.Context, v proc.View, good func(State) bool) error {
	state, err := m.adapter.State(ctx, v)
	switch {
	case err != nil || good(state):
		return err
	case state == Unconfigured:
		return errors.New("it has no VM yet; configure one, or load a snapshot, first")
	}
	if err = m.adapter.Change(ctx, v, state); err != nil {
		// Its launcher may have done the same meanwhile.
		if state, again := m.adapter.State(ctx, v); again == nil && good(state) {
			return nil
		}
	}
	return err
}
