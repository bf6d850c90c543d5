// Package namespace finds network namespaces, and runs code inside them.
package namespace

import (
	"errors"
	"fmt"
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

const (
	ownPath  = "/proc/thread-self/ns/net"
	initPath = "/proc/1/ns/net"
)

// Current opens the calling thread's network namespace.
func Current() (*os.File, error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	return os.Open(ownPath)
}

// New makes a network namespace, which lasts while it is open or in use.
func New() (*os.File, error) {
	var made *os.File
	err := visit(
		func() error { return os.NewSyscallError("unshare", unix.Unshare(unix.CLONE_NEWNET)) },
		func() (err error) { made, err = Current(); return err },
	)
	if err != nil {
		return nil, fmt.Errorf("make a network namespace: %w", err)
	}
	return made, nil
}

// Do calls f inside ns, on the calling goroutine. Sockets that f opens and
// processes that it starts stay in ns; goroutines that it starts are not in ns.
func Do(ns *os.File, f func() error) error {
	return visit(func() error { return enter(ns) }, f)
}

// Cookie returns the number of the calling thread's network namespace. Unlike
// an inode number, it is not reused until the next boot.
func Cookie() (uint64, error) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, os.NewSyscallError("socket", err)
	}
	cookie, err := unix.GetsockoptUint64(fd, unix.SOL_SOCKET, unix.SO_NETNS_COOKIE)
	if err = errors.Join(err, unix.Close(fd)); err != nil {
		return 0, fmt.Errorf("read the network namespace's cookie: %w", err)
	}
	return cookie, nil
}

func visit(leave, f func() error) (err error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	home, err := Current()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, home.Close()) }()
	if err := leave(); err != nil {
		return err
	}
	defer func() {
		if back := enter(home); back != nil {
			// No other goroutine may ever run on a thread that is stranded.
			runtime.LockOSThread()
			err = errors.Join(err, back)
		}
	}()
	return f()
}

func enter(ns *os.File) error {
	err := unix.Setns(int(ns.Fd()), unix.CLONE_NEWNET)
	runtime.KeepAlive(ns)
	if err != nil {
		return fmt.Errorf("enter a network namespace: %w", err)
	}
	return nil
}
