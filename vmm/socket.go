package vmm

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/internal/table"
	"github.com/palisade-sandbox/palisade/vmm/internal/proc"
)

// A socket's address holds 107 bytes, so both ends name it through a descriptor.
const maxSocketName = 80

// listen makes a socket that only this user can connect to.
func listen(path string) (*os.File, error) {
	name := filepath.Base(path)
	if len(name) > maxSocketName {
		return nil, fmt.Errorf("the last part of the path may take %d bytes", maxSocketName)
	}
	dir, err := os.OpenFile(filepath.Dir(path), unix.O_PATH|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	defer closeFiles(dir)
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	socket := os.NewFile(uintptr(fd), path)
	// The file is born with the socket's mode.
	if err = socket.Chmod(0o600); err == nil {
		err = unix.Bind(fd, &unix.SockaddrUnix{Name: fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), name)})
	}
	if err == nil {
		err = unix.Listen(fd, 1)
	}
	if err != nil {
		closeFiles(socket)
		return nil, err
	}
	return socket, nil
}

// locateSocket looks a path up inside the root of a process, or for 0 inside this one's.
func locateSocket(rootPID int, path string) (*os.File, error) {
	if rootPID == 0 {
		return os.OpenFile(path, unix.O_PATH, 0)
	}
	root, err := os.OpenFile(fmt.Sprintf("/proc/%d/root", rootPID), unix.O_PATH|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	defer closeFiles(root)
	how := &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT | unix.RESOLVE_NO_MAGICLINKS}
	fd, err := unix.Openat2(int(root.Fd()), path, how)
	if err != nil {
		return nil, fmt.Errorf("open %q in the root of process %d: %w", path, rootPID, err)
	}
	return os.NewFile(uintptr(fd), path), nil
}

// dial connects to a channel's socket. With an owner, it connects to none but that VMM's own.
func dial(ctx context.Context, channel table.GuestChannel, owner *Machine) (net.Conn, error) {
	file, err := locateSocket(channel.RootPID, channel.Path)
	if err != nil {
		return nil, err
	}
	defer closeFiles(file)
	if owner != nil {
		err := owner.look(func(v proc.View) error {
			own, err := v.ListensAt(file)
			if err == nil && !own {
				err = fmt.Errorf("its VMM doesn't listen at %q", channel.Path)
			}
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	connection, err := new(net.Dialer).DialContext(ctx, "unix", fmt.Sprintf("/proc/self/fd/%d", file.Fd()))
	if cause, ok := errors.AsType[*os.SyscallError](err); ok {
		return nil, &os.PathError{Op: "connect to", Path: channel.Path, Err: cause.Err}
	}
	return connection, err
}

// nobodyListens reports whether dial's error means that there is no VMM, and not a busy one.
func nobodyListens(err error) bool {
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ECONNREFUSED)
}
