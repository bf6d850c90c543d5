package lab

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// lockPath is the same for every user and checkout: the CPUs are shared.
const lockPath = "/tmp/palisade-lab.lock"

// lockMachine waits until no other lab host runs. Closing the file unlocks.
func lockMachine() (*os.File, error) {
	// O_CREAT is refused on another user's file in a sticky directory.
	f, err := os.Open(lockPath)
	if errors.Is(err, fs.ErrNotExist) {
		f, err = os.OpenFile(lockPath, os.O_RDONLY|os.O_CREATE, 0o644)
	}
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(f.Fd()), unix.LOCK_EX); err != nil {
		return nil, errors.Join(fmt.Errorf("lock %s: %w", lockPath, err), f.Close())
	}
	return f, nil
}
