package proc

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// siocUnixFile is the ioctl SIOCUNIXFILE, which opens the file that a socket is bound to.
const siocUnixFile = 0x89e0

// Socket is a Unix socket of the process that has a path: a listener, or a connection that one accepted.
type Socket struct {
	FD int
	// Name is the path as it was given to bind, perhaps by another process or in another root.
	Name      string
	Listening bool
	// ID is different for each socket.
	ID string
}

// Sockets lists the process's sockets that have a path.
func (v View) Sockets() ([]Socket, error) {
	descriptors, err := v.Descriptors()
	if err != nil {
		return nil, err
	}
	var sockets []Socket
	for _, d := range descriptors {
		if !strings.HasPrefix(d.Target, "socket:") {
			continue
		}
		// Borrowing a socket moves it to the borrower's traffic class, so those of the network are left alone.
		var protocol [32]byte
		if n, err := unix.Getxattr(v.descriptorPath(d.FD), "system.sockprotoname", protocol[:]); err != nil || !strings.HasPrefix(string(protocol[:n]), "UNIX") {
			continue
		}
		fd, err := v.borrow(d.FD)
		if errors.Is(err, unix.EBADF) {
			continue
		} else if err != nil {
			return nil, fmt.Errorf("look at its sockets, which takes CAP_SYS_PTRACE: %w", err)
		}
		if name, listening := describeSocket(fd); name != "" {
			sockets = append(sockets, Socket{d.FD, name, listening, d.Target})
		}
		_ = unix.Close(fd)
	}
	return sockets, nil
}

func describeSocket(fd int) (name string, listening bool) {
	address, _ := unix.Getsockname(fd)
	bound, ok := address.(*unix.SockaddrUnix)
	if !ok || strings.HasPrefix(bound.Name, "@") {
		return "", false
	}
	accepts, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_ACCEPTCONN)
	return bound.Name, accepts == 1
}

// boundFile returns an O_PATH descriptor of the file that a listener is bound to.
func (v View) boundFile(s Socket) (int, error) {
	fd, err := v.borrow(s.FD)
	if err != nil {
		return -1, err
	}
	defer unix.Close(fd)
	if name, listening := describeSocket(fd); name != s.Name || !listening {
		return -1, fmt.Errorf("it no longer listens at %q", s.Name)
	}
	file, err := unix.IoctlRetInt(fd, siocUnixFile)
	if err != nil {
		return -1, fmt.Errorf("find the socket %q, which takes CAP_NET_ADMIN: %w", s.Name, err)
	}
	return file, nil
}

// ListensAt reports whether one of the process's own listeners is bound to this file.
func (v View) ListensAt(file *os.File) (bool, error) {
	sockets, err := v.Sockets()
	if err != nil {
		return false, err
	}
	_, wanted, err := statFile(int(file.Fd()), "")
	return err == nil && slices.ContainsFunc(sockets, func(s Socket) bool {
		bound, err := v.boundFile(s)
		if err != nil {
			return false
		}
		defer unix.Close(bound)
		_, id, err := statFile(bound, "")
		return err == nil && id == wanted
	}), err
}

// Dial connects to a listener. The kernel gives the way from the process's own
// descriptor, and no path is looked up: so it works in any jail, and nothing
// that is put at the socket's path can lead it to another server.
func (v View) Dial(ctx context.Context, s Socket) (*net.UnixConn, error) {
	file, err := v.boundFile(s)
	if err != nil {
		return nil, err
	}
	defer unix.Close(file)
	connection, err := new(net.Dialer).DialUnix(ctx, "unix", nil, &net.UnixAddr{Net: "unix", Name: ownPath(file)})
	if cause, ok := errors.AsType[*os.SyscallError](err); ok {
		return nil, fmt.Errorf("connect to %q: %w", s.Name, cause.Err)
	}
	return connection, err
}

func ownPath(fd int) string { return fmt.Sprintf("/proc/self/fd/%d", fd) }
