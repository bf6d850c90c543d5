// Package qemuctl is the adapter for a QEMU that another program started.
package qemuctl

import (
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/vmm/internal/adapter"
	"github.com/palisade-sandbox/palisade/vmm/internal/proc"
)

const (
	// mainLoopDescriptors is the fewest that QEMU's main loop polls. The waits before it poll fewer.
	mainLoopDescriptors = 4
	// machineThreads are the main one, RCU's and a processor's. The processes that QEMU forks have fewer.
	machineThreads = 3
	maxConfigFiles = 8
)

// VMM is one QEMU process.
type VMM struct {
	flags flags
	// filesRead is set once flags includes the files of -readconfig, and setUp once the main loop has been seen.
	filesRead, setUp bool
	// clients are the connections that had the monitors when none was free.
	clients []string
}

// New returns the adapter for a process with these arguments.
func New(args []string) *VMM { return &VMM{flags: parseFlags(args)} }

func (q *VMM) allFlags(v proc.View) flags {
	files := q.flags.all("readconfig")
	if q.filesRead || len(files) == 0 {
		return q.flags
	}
	root, err := v.OpenRoot()
	if err != nil {
		return q.flags
	}
	defer root.Close()
	all := slices.Clone(q.flags)
	q.filesRead = len(files) <= maxConfigFiles
	for _, file := range files[:min(len(files), maxConfigFiles)] {
		text, err := root.ReadFile(file.value)
		all, q.filesRead = append(all, parseConfigFile(string(text))...), q.filesRead && err == nil
	}
	if q.filesRead {
		q.flags = all
	}
	return all
}

// isSetUp reports whether QEMU has reached its main loop. Until then it runs scripts, loads modules and binds sockets.
func (q *VMM) isSetUp(v proc.View) bool {
	if q.setUp || len(v.Threads()) < machineThreads {
		return q.setUp
	}
	for range 5 {
		if call, descriptors, ok := v.First().Waiting(); ok && call == unix.SYS_PPOLL {
			q.setUp = descriptors >= mainLoopDescriptors
			return q.setUp
		}
		time.Sleep(2 * time.Millisecond)
	}
	// A main loop can be too busy to be caught waiting.
	return v.Age() > adapter.SetUpTime
}

// State counts a QEMU as unconfigured while it has no machine, or waits for a migration or a snapshot.
func (q *VMM) State(ctx context.Context, v proc.View) (state adapter.State, err error) {
	f := q.allFlags(v)
	// Managers start these to ask what QEMU can do.
	if f.option("machine", "type") == "none" {
		return adapter.Unconfigured, nil
	}
	err = q.converse(ctx, v, f, func(s *session) error {
		status, err := query[struct {
			Running bool
			Status  string
		}](s, "query-status", "{}")
		switch {
		case err != nil, status.Status == "inmigrate":
		case status.Running:
			state = adapter.Running
		case status.Status == "":
			err = errors.New("the VMM reports no state")
		case status.Status != "prelaunch":
			state = adapter.Paused
		case f.has("preconfig"):
			// This is refused until the machine is made.
			if _, err = s.execute("query-cpus-fast", "{}"); errors.Is(err, errRefused) {
				return nil
			}
			fallthrough
		default:
			state = adapter.Created
		}
		return err
	})
	return state, err
}

// Change starts or stops the VM's processors.
func (q *VMM) Change(ctx context.Context, v proc.View, from adapter.State) error {
	command := "cont"
	if from == adapter.Running {
		command = "stop"
	}
	return q.converse(ctx, v, q.allFlags(v), func(s *session) error {
		_, err := s.execute(command, "{}")
		return err
	})
}

// ObservedState can tell a paused VM from an idle one only if the kernel runs its processors and interrupts.
func (q *VMM) ObservedState(v proc.View) adapter.State {
	f := q.allFlags(v)
	irqchip := []string{f.option("machine", "kernel-irqchip"), f.option("machine", "kernel_irqchip"), f.option("accel", "kernel-irqchip")}
	switch {
	case !q.isSetUp(v):
		return adapter.Unconfigured
	case !slices.Contains(irqchip, "off") && v.Parked():
		return adapter.Paused
	}
	return adapter.Running
}

// Config takes the network cards from the monitor, and the rest from the command line.
func (q *VMM) Config(ctx context.Context, v proc.View, root *proc.Root) (adapter.Config, error) {
	f := q.allFlags(v)
	config := f.describe()
	err := q.converse(ctx, v, f, func(s *session) error {
		listing, err := query[string](s, "human-monitor-command", `{"command-line":"info network"}`)
		addLiveNetwork(&config, listing)
		return err
	})
	if errors.Is(err, errRefused) { // it can be built without that command
		return q.StartingConfig(v, root), nil
	}
	q.noteUnread(&config)
	return config, err
}

// StartingConfig reads the command line.
func (q *VMM) StartingConfig(v proc.View, _ *proc.Root) adapter.Config {
	f := q.allFlags(v)
	config := f.describe()
	f.addNetwork(&config)
	q.noteUnread(&config)
	if f.has("qmp", "qmp-pretty", "mon", "monitor") {
		config.Unasked()
	}
	return config
}

func (q *VMM) noteUnread(config *adapter.Config) {
	if !q.filesRead && q.flags.has("readconfig") {
		config.Uncover("the devices in a file of -readconfig that can't be read", "")
	}
}
