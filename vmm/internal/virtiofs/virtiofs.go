// Package virtiofs shares a host directory with a VM through virtiofsd.
package virtiofs

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/vmm/internal/child"
)

// Share is a directory to serve.
type Share struct {
	Dir      string
	ReadOnly bool
	// Root marks a root file system: the guest may cache it for good, and
	// doesn't see what is mounted on its /proc, /sys, /dev and /run.
	Root bool
}

// Serve starts a virtiofsd in cgroup, and returns it with a connection for the VMM.
func Serve(share Share, cgroup string) (*child.Process, *os.File, error) {
	program, err := find()
	if err != nil {
		return nil, nil, err
	}
	listener, connection, err := connect()
	if err != nil {
		return nil, nil, fmt.Errorf("make a socket for virtiofsd: %w", err)
	}
	defer func() { _ = listener.Close() }()
	cache := "auto"
	if share.Root {
		cache = "always"
	}
	process, err := child.Start(child.Spec{
		Path: program,
		Args: []string{
			"--fd=" + strconv.Itoa(child.FD(0)), "--rlimit-nofile=" + strconv.FormatUint(maxFiles(), 10),
			"-o", "source=" + stage, "-o", "cache=" + cache, "-o", "log_level=warn",
			// Without FSETID, writing to a set-ID file clears the bit.
			"-o", "modcaps=-mknod:-setfcap:-fsetid",
		},
		Files: []*os.File{listener},
		// virtiofsd forks. In a PID namespace, its child ends with it.
		Namespaces: unix.CLONE_NEWPID,
		Cgroup:     cgroup,
		Prepare: func() error {
			if err := stageShare(share); err != nil {
				return fmt.Errorf("share %s: %w", share.Dir, err)
			}
			return refuseSetID()
		},
	})
	if err != nil {
		_ = connection.Close()
		return nil, nil, err
	}
	return process, connection, nil
}

func find() (string, error) {
	for _, name := range []string{"/usr/lib/qemu/virtiofsd", "/usr/libexec/virtiofsd", "virtiofsd"} {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	return "", errors.New("sharing a directory with a VM needs virtiofsd; install qemu-system-common (Debian 12) or virtiofsd")
}

// maxFiles returns the most descriptors that virtiofsd is sure to be allowed.
// It needs one for each file that the guest has cached.
func maxFiles() uint64 {
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &limit); err != nil {
		return 0 // leaves the limit alone
	}
	return limit.Max
}

// connect returns a listening socket with one connection waiting, and that
// connection's other end. The socket has no name left for others to find.
func connect() (listener, connection *os.File, err error) {
	dir, err := os.MkdirTemp("", "palisade-")
	if err != nil {
		return nil, nil, err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	// The directory's own path may be too long for a socket address.
	handle, err := os.Open(dir)
	if err != nil {
		return nil, nil, err
	}
	defer func() { _ = handle.Close() }()
	address := &unix.SockaddrUnix{Name: fmt.Sprintf("/proc/self/fd/%d/socket", handle.Fd())}

	listener, err = socket(func(fd int) error {
		if err := unix.Bind(fd, address); err != nil {
			return err
		}
		return unix.Listen(fd, 1)
	})
	if err != nil {
		return nil, nil, err
	}
	connection, err = socket(func(fd int) error { return unix.Connect(fd, address) })
	if err != nil {
		_ = listener.Close()
		return nil, nil, err
	}
	return listener, connection, nil
}

func socket(setUp func(fd int) error) (*os.File, error) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	if err := setUp(fd); err != nil {
		_ = unix.Close(fd)
		return nil, err
	}
	return os.NewFile(uintptr(fd), "virtiofsd socket"), nil
}
