package network

import (
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/internal/network/namespace"
)

const (
	lockWait = 2 * time.Minute
	lockPoll = 5 * time.Millisecond
)

// locked calls f inside ns while no other run changes that namespace. The lock
// is on the namespace's own file, so it dies with its holder and leaves nothing.
func locked(ns *os.File, f func() error) error {
	return namespace.Do(ns, func() (err error) {
		lock, err := namespace.Current()
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, lock.Close()) }()
		for deadline := time.Now().Add(lockWait); ; time.Sleep(lockPoll) {
			err := unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB)
			switch {
			case err == nil:
				return f()
			case !errors.Is(err, unix.EWOULDBLOCK):
				return fmt.Errorf("lock the network namespace: %w", err)
			case time.Now().After(deadline):
				return fmt.Errorf("another process has kept this network namespace locked for %s: find it with lslocks", lockWait)
			}
		}
	})
}
