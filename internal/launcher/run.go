// Package launcher is palisade run: it builds one sandbox, has an agent put it
// under its policy, passes streams and signals through, and cleans up after it.
package launcher

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/palisade-sandbox/palisade/internal/cgroup"
	"github.com/palisade-sandbox/palisade/internal/launcher/internal/state"
	"github.com/palisade-sandbox/palisade/vmm"
)

// ExitFailure is the exit code for a failure of Palisade's own.
const ExitFailure = 125

// Options say where a run's state and events go, and which agent serves it.
type Options struct {
	// StateDir is shared by all runs that should clean up after one another.
	StateDir string
	// Events is the file for OCSF lines, or "-" for standard output. If it is
	// empty, denials go to standard error as text.
	Events string
	// Socket is where the host's agent is looked for.
	Socket string
	// ConfigFile, if any, configures the private agent that serves when there is none.
	ConfigFile string
}

// run is one sandbox's launcher.
type run struct {
	options Options
	spec    Spec
	streams *console
	out     *output
	signals relay
	// cancel cuts the run short, with a cause.
	cancel func(error)
}

// Run launches a sandbox, and returns the exit code once the sandbox is gone and
// its events are written. With an error the code is ExitFailure. Run takes over
// the process's signals and terminal meanwhile.
func Run(ctx context.Context, options Options, spec Spec) (int, error) {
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
	machine := spec.Machine
	if _, shared := inside(machine.Workspace, out.path); shared && out.path != "" && machine.Boundary == vmm.VM && !machine.WorkspaceReadOnly {
		streams.warn("warning: the events file is in the workspace, where the workload can change it")
	}

	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	r := &run{options: options, spec: spec, streams: streams, out: out, signals: relay{cancel: cancel, warn: streams.warn}, cancel: cancel}
	defer r.signals.listen()()
	code, err := r.occupy(ctx)
	if err = errors.Join(err, out.close()); err != nil {
		return ExitFailure, err
	}
	return code, nil
}

// occupy gives the sandbox its place on this host, and takes it away afterwards.
func (r *run) occupy(ctx context.Context) (code int, err error) {
	runs, err := state.Open(filepath.Join(r.options.StateDir, "runs"))
	if err != nil {
		return 0, fmt.Errorf("open the state directory: %w; PALISADE_STATE_DIR moves it", err)
	}
	cgroups, err := cgroup.Open()
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, cgroups.Close()) }()
	sweep(runs, cgroups, r.streams.warn)

	f, err := newFootprint(runs, cgroups)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, f.erase()) }()
	service, release, err := r.findAgent(ctx, f)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, release()) }()

	s := &sandbox{run: r, agent: service, footprint: f}
	code, err = s.execute(asCaller(ctx))
	if cause := context.Cause(ctx); cause != nil {
		var by interruption
		if !errors.As(cause, &by) {
			err = cause
		} else if err != nil {
			code, err = 128+int(by), nil
		}
	}
	code, err = s.finish(ctx, code, err)
	return code, errors.Join(err, s.dismantle())
}
