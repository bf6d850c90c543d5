package agent

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/palisade-sandbox/palisade/enforcer"
	"github.com/palisade-sandbox/palisade/internal/agent/internal/state"
	"github.com/palisade-sandbox/palisade/internal/cgroup"
	"github.com/palisade-sandbox/palisade/vmm"
)

// ExitFailure is the exit code for a failure of Palisade's own.
const ExitFailure = 125

// abandonAfter is how long a run that was cut short waits for the reader of its events.
const abandonAfter = 10 * time.Second

// Options configure a private agent.
type Options struct {
	// StateDir is shared by all runs that should clean up after one another.
	StateDir string
	// Events is the file for OCSF lines, or "-" for standard output. If it is
	// empty, denials go to standard error as text.
	Events string
}

// private is an agent that lives for one sandbox.
type private struct {
	host
	streams *console
	signals relay
	// cancel cuts the run short, with a cause.
	cancel func(error)
}

// Run launches a sandbox under an agent of its own, and returns the exit code
// once the sandbox is gone and its events are written. With an error the code is
// ExitFailure. Run takes over the process's signals and terminal meanwhile.
func Run(ctx context.Context, options Options, spec Spec) (int, error) {
	if err := CheckKeys(spec.Policy); err != nil {
		return ExitFailure, err
	}
	if os.Geteuid() != 0 {
		return ExitFailure, errors.New("run must be root, to load eBPF programs and make links and cgroups; use sudo")
	}
	streams := &console{stdin: spec.Machine.Stdin, stdout: spec.Machine.Stdout, stderr: spec.Machine.Stderr}
	if streams.inBackground() {
		nothing, err := os.Open(os.DevNull)
		if err != nil {
			return ExitFailure, err
		}
		defer func() { _ = nothing.Close() }()
		streams.stdin, spec.Machine.Stdin = nothing, nothing
	}
	// Opening a FIFO can block, so this comes before the signals are caught.
	out, err := openOutput(options.Events, spec.Machine.Workspace, streams)
	if err != nil {
		return ExitFailure, err
	}
	advise(spec, out, streams.warn)

	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	box := newOutbox(out.exporter, cancel)
	defer context.AfterFunc(ctx, func() { time.AfterFunc(abandonAfter, box.abandon) })()
	agent := &private{
		host:    host{deliver: box.send, warn: streams.warn, protected: []string{options.StateDir, spec.Machine.Guest}},
		streams: streams,
		signals: relay{cancel: cancel, warn: streams.warn},
		cancel:  cancel,
	}
	if self, err := os.Executable(); err == nil {
		agent.protected = append(agent.protected, self)
	}
	if out.path != "" {
		agent.protected = append(agent.protected, out.path)
	}
	defer agent.signals.listen()()

	code, err := agent.run(ctx, options.StateDir, spec)
	if boxErr := box.close(); !errors.Is(err, boxErr) {
		err = errors.Join(err, boxErr)
	}
	if err = errors.Join(err, out.close()); err != nil {
		return ExitFailure, err
	}
	return code, nil
}

// advise points out what is allowed but may not do what the caller expects.
func advise(spec Spec, out *output, warn func(string)) {
	for _, warning := range spec.Policy.Warnings() {
		warn("warning: " + warning)
	}
	if keys := keysAmong(spec.Policy, "match"); len(keys) > 0 {
		warn(describeKeys(keys) + " selects discovered sandboxes, and has no effect on run")
	}
	machine := spec.Machine
	if _, shared := inside(machine.Workspace, out.path); shared && out.path != "" && machine.Boundary == vmm.VM && !machine.WorkspaceReadOnly {
		warn("warning: the events file is in the workspace, where the workload can change it")
	}
}

// run gives the sandbox its place on this host, and takes it away afterwards.
func (p *private) run(ctx context.Context, stateDir string, spec Spec) (code int, err error) {
	runs, err := state.Open(filepath.Join(stateDir, "runs"))
	if err != nil {
		return 0, fmt.Errorf("open the state directory: %w; PALISADE_STATE_DIR moves it", err)
	}
	cgroups, err := cgroup.Open()
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, cgroups.Close()) }()
	sweep(runs, cgroups, p.warn)

	f, err := newFootprint(runs, cgroups)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, f.erase()) }()
	pins, err := f.entry.MountPins()
	if err != nil {
		return 0, err
	}
	if p.enforcer, err = enforcer.New(enforcer.Options{PinDir: pins}); err != nil {
		return 0, err
	}
	defer func() {
		// Enforcement comes off only when nothing is left for it to hold.
		if f.group.Kill() == nil {
			err = errors.Join(err, p.enforcer.Unload())
		} else {
			err = errors.Join(err, p.enforcer.Close())
		}
	}()
	return p.serve(ctx, spec, f)
}

// serve takes the sandbox from its launch to its last event.
func (p *private) serve(ctx context.Context, spec Spec, f footprint) (int, error) {
	if err := p.listen(p.cancel); err != nil {
		return 0, err
	}
	s, err := p.newSandbox(spec, f, p.cancel)
	if err != nil {
		return 0, errors.Join(err, p.drain())
	}
	code, err := p.execute(ctx, s)
	if cause := context.Cause(ctx); cause != nil {
		var by interruption
		if !errors.As(cause, &by) {
			err = cause
		} else if err != nil {
			code, err = 128+int(by), nil
		}
	}
	if err = errors.Join(err, s.stop(), p.drain()); err != nil {
		code = ExitFailure
	}
	return code, errors.Join(err, s.end(code))
}

func (p *private) execute(ctx context.Context, s *sandbox) (int, error) {
	if err := s.launch(ctx); err != nil {
		return 0, err
	}
	// Errors in passing a signal or a size on are dropped: wait reports a broken session.
	command := s.spec.Command
	if p.streams.window() != nil {
		restore, err := p.streams.lend(func(size vmm.WindowSize) { _ = s.session.Resize(size) })
		if err != nil {
			return 0, err
		}
		defer restore()
		command.Terminal = p.streams.window()
	}
	start := func() error {
		if err := context.Cause(ctx); err != nil {
			return err
		}
		return s.session.Start(command)
	}
	if err := p.signals.connect(start, func(number syscall.Signal) { _ = s.session.Signal(number) }); err != nil {
		return 0, err
	}
	return s.wait(ctx)
}
