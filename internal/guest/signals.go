package guest

import (
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"
)

// ignoreSignals takes away the Go runtime's handlers, most of which would end
// the program. The kernel discards signals for which an init has no handler,
// and unlike ignored ones, they have their usual effect on the workload.
func ignoreSignals() error {
	const lastSignal, maskBytes = 64, 8
	var defaultAction [4]uint64 // a struct sigaction of zeros
	for signal := unix.Signal(1); signal <= lastSignal; signal++ {
		// The runtime preempts goroutines with SIGURG, and puts up with stray ones.
		if signal == unix.SIGKILL || signal == unix.SIGSTOP || signal == unix.SIGURG {
			continue
		}
		_, _, errno := unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(signal), uintptr(unsafe.Pointer(&defaultAction)), 0, maskBytes, 0, 0)
		if errno != 0 {
			return fmt.Errorf("reset signal %d: %w", signal, errno)
		}
	}
	return nil
}
