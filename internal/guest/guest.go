// Package guest is a sandbox's init. It sets the sandbox up as the host asks,
// starts the workload, and reports on it. In a VM it also runs the monitor,
// which puts policies in force in the guest's kernel.
package guest

import (
	"errors"
	"fmt"
	"io"
	"math"
	"os"

	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/internal/wire"
)

// Run acts as init until the host closes the control stream. Its end is that of
// every process in the sandbox.
func Run(args []string, console io.Writer) error {
	mode := ""
	if len(args) > 0 {
		mode = args[len(args)-1] // the kernel passes first any words that it doesn't know
	}
	if os.Getpid() != 1 || mode != wire.ModeVM && mode != wire.ModeProcess {
		return errors.New("this is the init of a sandbox; use palisade run, or under another init: palisade-guest serve|wait|exec")
	}
	if err := ignoreSignals(); err != nil {
		return err
	}
	if mode == wire.ModeProcess {
		return runProcess()
	}
	// If init exited, the kernel's panic would bury the reason.
	if err := runVM(); err != nil {
		_, _ = fmt.Fprintln(console, "palisade-guest:", err)
		_ = unix.IoctlSetInt(1, unix.TCSBRK, 1) // drains the console
	}
	return unix.Reboot(unix.LINUX_REBOOT_CMD_RESTART)
}

func runVM() error {
	ports, err := boot(append(wire.PortNames[:], wire.SensorPort))
	if err != nil {
		return err
	}
	return newSession([wire.Streams]*os.File(ports), ports[wire.Streams]).serve()
}

func runProcess() error {
	if err := unix.CloseRange(wire.FirstStreamFD, math.MaxUint32, unix.CLOSE_RANGE_CLOEXEC); err != nil {
		return fmt.Errorf("keep descriptors from the workload: %w", err)
	}
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil {
		return fmt.Errorf("forbid tracing of init: %w", err)
	}
	var streams [wire.Streams]*os.File
	for i := range streams {
		streams[i] = os.NewFile(uintptr(wire.FirstStreamFD+i), wire.PortNames[i])
	}
	return newSession(streams, nil).serve()
}
