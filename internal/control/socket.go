package control

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

// lockSocket keeps two agents that start together from both finding a socket
// stale. The file stays, as removing it would let two lock different files.
func lockSocket(socket string) (*os.File, error) {
	if limit := len(unix.RawSockaddrUnix{}.Path) - 1; socket == "" || len(socket) > limit {
		return nil, fmt.Errorf("a socket's path must have 1 to %d bytes; change PALISADE_SOCKET", limit)
	}
	if socket[0] == '@' {
		return nil, errors.New("an abstract socket has no permissions; set PALISADE_SOCKET to a path")
	}
	if err := os.MkdirAll(filepath.Dir(socket), 0o755); err != nil {
		return nil, err
	}
	lock, err := os.OpenFile(socket+".lock", os.O_RDWR|os.O_CREATE|unix.O_NOFOLLOW, 0o600)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		lock.Close()
		if errors.Is(err, unix.EWOULDBLOCK) {
			return nil, errSocketTaken
		}
		return nil, fmt.Errorf("lock %s: %w", lock.Name(), err)
	}
	return lock, nil
}

var errSocketTaken = errors.New("another agent is listening there; stop it, or set PALISADE_SOCKET")

// removeStale clears a socket that nothing listens on, and nothing else.
func removeStale(socket string) error {
	info, err := os.Lstat(socket)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case info.Mode().Type() != fs.ModeSocket:
		return errors.New("it exists and is not a socket; move it, or set PALISADE_SOCKET")
	}
	conn, err := net.Dial("unix", socket)
	switch {
	case err == nil:
		conn.Close()
		return errSocketTaken
	case errors.Is(err, unix.ECONNREFUSED):
		return os.Remove(socket)
	}
	return err
}

// bindSocket makes a socket that at no moment is open to more than its owner and group.
func bindSocket(socket, group string) (*net.UnixListener, error) {
	gid, err := groupID(group)
	if err != nil {
		return nil, err
	}
	if err := removeStale(socket); err != nil {
		return nil, err
	}
	// The file gets the mode that the descriptor has at bind.
	config := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) error {
		var refused error
		err := raw.Control(func(fd uintptr) { refused = unix.Fchmod(int(fd), 0o600) })
		return errors.Join(err, refused)
	}}
	listener, err := config.Listen(context.Background(), "unix", socket)
	if err != nil {
		return nil, err
	}
	if group != "" {
		if err = os.Lchown(socket, -1, gid); err == nil {
			err = os.Chmod(socket, 0o660)
		}
	}
	if err != nil {
		listener.Close()
		return nil, err
	}
	return listener.(*net.UnixListener), nil //nolint:errcheck // as it always is for this network
}

// groupID takes a group's name or number, or nothing.
func groupID(group string) (int, error) {
	if group == "" {
		return -1, nil
	}
	if gid, err := strconv.ParseUint(group, 10, 31); err == nil {
		return int(gid), nil
	}
	found, err := user.LookupGroup(group)
	if err != nil {
		return 0, fmt.Errorf("socketGroup: %w; create the group, or give its number", err)
	}
	return strconv.Atoi(found.Gid)
}
