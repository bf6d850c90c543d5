package network

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/internal/network/namespace"
)

// deviceKind tells the character devices that carry frames from the rest.
type deviceKind int

const (
	otherDevice deviceKind = iota
	tun
	macvtap
	vhostNet
)

// holder is a process whose descriptors are examined. It is never a later one with its PID.
type holder struct {
	pid, pidfd int
	namespace  *os.File
	// macvtaps has the major numbers of those drivers, which the kernel chooses as they load.
	macvtaps map[uint32]bool
}

func openHolder(pid int) (*holder, error) {
	pidfd, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return nil, os.NewSyscallError("pidfd_open", err)
	}
	h := &holder{pid: pid, pidfd: pidfd, macvtaps: map[uint32]bool{}}
	if h.namespace, err = namespace.Open(h.path("ns/net")); err != nil {
		_ = unix.Close(pidfd)
		return nil, ended(err)
	}
	drivers, err := os.ReadFile("/proc/devices")
	if err != nil {
		h.close()
		return nil, err
	}
	for line := range strings.Lines(string(drivers)) {
		number, name, _ := strings.Cut(strings.TrimSpace(line), " ")
		if major, err := strconv.ParseUint(number, 10, 32); err == nil && (name == "macvtap" || name == "ipvtap") {
			h.macvtaps[uint32(major)] = true
		}
	}
	return h, nil
}

// ended translates the failure to find a process in /proc.
func ended(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return unix.ESRCH
	}
	return err
}

func (h *holder) path(name string) string { return fmt.Sprintf("/proc/%d/%s", h.pid, name) }

func (h *holder) close() {
	_, _ = h.namespace.Close(), unix.Close(h.pidfd) // only opened
}

// kindAt goes by numbers, as a jail has nodes of its own. It doesn't wait for a file server.
func (h *holder) kindAt(dir int, name string) deviceKind {
	const misc, tunMinor, vhostNetMinor = 10, 200, 238
	var stat unix.Statx_t
	switch err := unix.Statx(dir, name, unix.AT_EMPTY_PATH|unix.AT_STATX_DONT_SYNC, unix.STATX_TYPE, &stat); {
	case err != nil || stat.Mode&unix.S_IFMT != unix.S_IFCHR:
	case stat.Rdev_major == misc && stat.Rdev_minor == tunMinor:
		return tun
	case stat.Rdev_major == misc && stat.Rdev_minor == vhostNetMinor:
		return vhostNet
	case h.macvtaps[stat.Rdev_major]:
		return macvtap
	}
	return otherDevice
}

// eachDevice lends visit a copy of each descriptor that carries frames.
func (h *holder) eachDevice(visit func(kind deviceKind, fd int) error) error {
	dir, err := os.Open(h.path("fd"))
	if err != nil {
		return ended(err)
	}
	defer dir.Close()
	const batch = 1024
	for {
		names, err := dir.Readdirnames(batch)
		if errors.Is(err, io.EOF) {
			// If it still lives, then what was read in /proc was its own.
			return unix.PidfdSendSignal(h.pidfd, 0, nil, 0)
		} else if err != nil {
			return ended(err)
		}
		for _, name := range names {
			if number, err := strconv.Atoi(name); err == nil && h.kindAt(int(dir.Fd()), name) != otherDevice {
				if err := h.lend(number, visit); err != nil {
					return err
				}
			}
		}
	}
}

func (h *holder) lend(number int, visit func(deviceKind, int) error) error {
	fd, err := unix.PidfdGetfd(h.pidfd, number, 0)
	if errors.Is(err, unix.EBADF) {
		return nil
	} else if err != nil {
		return fmt.Errorf("copy its descriptor %d (that takes CAP_SYS_PTRACE, and kernel.yama.ptrace_scope below 3): %w", number, err)
	}
	defer func() { _ = unix.Close(fd) }()
	// The number may stand for another file by now.
	if kind := h.kindAt(fd, ""); kind != otherDevice {
		return visit(kind, fd)
	}
	return nil
}

// attachedTo returns the name of a descriptor's link, which is empty if it has none.
func attachedTo(fd int) (string, error) {
	var request unix.Ifreq
	if err := unix.IoctlIfreq(fd, unix.TUNGETIFF, &request); errors.Is(err, unix.EBADFD) || errors.Is(err, unix.ENOLINK) {
		return "", nil
	} else if err != nil {
		return "", os.NewSyscallError("TUNGETIFF", err)
	}
	return request.Name(), nil
}

// namespaceOfTap returns nil if the tap has just been deleted. The file is named for where to look first after a restart.
func (h *holder) namespaceOfTap(fd int) (*os.File, error) {
	ns, err := unix.IoctlRetInt(fd, unix.TUNGETDEVNETNS)
	if errors.Is(err, unix.EBADFD) {
		return nil, nil
	} else if err != nil {
		return nil, os.NewSyscallError("TUNGETDEVNETNS", err)
	}
	return os.NewFile(uintptr(ns), h.namespace.Name()), nil
}
