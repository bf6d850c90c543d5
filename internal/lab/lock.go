package lab

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

// lockMachine waits until fewer lab hosts run than the machine has CPUs.
// Closing the file gives the place up.
func lockMachine() (*os.File, error) {
	for {
		for place := range runtime.NumCPU() {
			// The names are the same for every user and checkout: the CPUs are shared.
			f, err := tryLock(fmt.Sprintf("/tmp/palisade-lab-%d.lock", place))
			if !errors.Is(err, unix.EWOULDBLOCK) {
				return f, err
			}
		}
		time.Sleep(200 * time.Millisecond)
	}
}

func tryLock(path string) (*os.File, error) {
	// O_CREAT is refused on another user's file in a sticky directory.
	f, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		f, err = os.OpenFile(path, os.O_RDONLY|os.O_CREATE, 0o644)
	}
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		return nil, errors.Join(fmt.Errorf("lock %s: %w", path, err), f.Close())
	}
	return f, nil
}
