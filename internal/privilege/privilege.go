// Package privilege keeps capabilities from the programs that a thread starts.
package privilege

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

// Bits of prctl(PR_SET_SECUREBITS).
const (
	noRoot               = 1 << 0
	noRootLocked         = 1 << 1
	noAmbientRaise       = 1 << 6
	noAmbientRaiseLocked = 1 << 7
)

// DropOnExec makes sure that no program started from the calling thread has or
// can gain a capability, even as root or from a set-user-ID file. The thread
// keeps its own. It must be locked, and never used for anything else.
func DropOnExec() error {
	for capability := uintptr(0); ; capability++ {
		err := unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0)
		if errors.Is(err, unix.EINVAL) && capability > 0 { // past the kernel's last one
			break
		}
		if err != nil {
			return fmt.Errorf("empty the capability bounding set: %w", err)
		}
	}
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var sets [2]unix.CapUserData
	if err := unix.Capget(&header, &sets[0]); err != nil {
		return fmt.Errorf("read capabilities: %w", err)
	}
	// The ambient set is emptied along with the inheritable one.
	sets[0].Inheritable, sets[1].Inheritable = 0, 0
	if err := unix.Capset(&header, &sets[0]); err != nil {
		return fmt.Errorf("empty the inheritable capabilities: %w", err)
	}
	if err := unix.Prctl(unix.PR_SET_SECUREBITS, noRoot|noRootLocked|noAmbientRaise|noAmbientRaiseLocked, 0, 0, 0); err != nil {
		return fmt.Errorf("set securebits: %w", err)
	}
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return fmt.Errorf("set no_new_privs: %w", err)
	}
	return nil
}
