package proc

import (
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Descriptor is something that a process has open.
type Descriptor struct {
	FD int
	// Target is a path as this process sees it, or text such as "socket:[7]".
	Target string
	// Type is the S_IFMT part of its mode, if Target is a path. Major and Minor are a device's.
	Type         uint16
	Major, Minor uint32
	id           fileID
}

// fileID tells files apart.
type fileID struct {
	major, minor uint32
	inode        uint64
}

// statFile doesn't wait for a network file system's server.
func statFile(dir int, name string) (s unix.Statx_t, id fileID, err error) {
	err = unix.Statx(dir, name, unix.AT_EMPTY_PATH|unix.AT_STATX_DONT_SYNC, unix.STATX_TYPE|unix.STATX_INO, &s)
	return s, fileID{s.Dev_major, s.Dev_minor, s.Ino}, err
}

// Descriptors lists what the process has open, less what it closes meanwhile.
func (v View) Descriptors() ([]Descriptor, error) {
	fds, err := numbers(v.dir + "/fd")
	if err != nil {
		return nil, err
	}
	descriptors := make([]Descriptor, 0, len(fds))
	for _, fd := range fds {
		name := v.descriptorPath(fd)
		target, err := os.Readlink(name)
		if os.IsNotExist(err) {
			continue
		} else if os.IsPermission(err) {
			return nil, err
		}
		// A path can be too long to read, and still name a device.
		d := Descriptor{FD: fd, Target: target}
		if err != nil || strings.HasPrefix(target, "/") {
			if s, id, err := statFile(unix.AT_FDCWD, name); err == nil {
				d.Type, d.Major, d.Minor, d.id = s.Mode&unix.S_IFMT, s.Rdev_major, s.Rdev_minor, id
			}
		}
		descriptors = append(descriptors, d)
	}
	return descriptors, nil
}

// Info returns one field of a descriptor's fdinfo, or "".
func (v View) Info(fd int, field string) string {
	text, _ := os.ReadFile(v.dir + "/fdinfo/" + strconv.Itoa(fd))
	for line := range strings.Lines(string(text)) {
		if value, ok := strings.CutPrefix(line, field+":"); ok {
			return strings.TrimSpace(value)
		}
	}
	return ""
}

// Writable reports whether a descriptor was opened for writing.
func (v View) Writable(fd int) bool {
	flags, err := strconv.ParseUint(v.Info(fd, "flags"), 8, 64)
	return err == nil && flags&unix.O_ACCMODE != unix.O_RDONLY
}

// TapName returns the name of the link that d is attached to, or "" if it isn't a descriptor of /dev/net/tun that is.
func (v View) TapName(d Descriptor) string {
	if d.Type != unix.S_IFCHR || d.Major != 10 || d.Minor != 200 {
		return ""
	}
	return v.Info(d.FD, "iff")
}

// TapIdentity tells a descriptor's tap from any other of its name, in another namespace or made later.
func (v View) TapIdentity(fd int, name string) (string, error) {
	tap, err := v.borrow(fd)
	if err != nil {
		return "", err
	}
	defer unix.Close(tap)
	// The process may have put anything at that number by now.
	if s, _, err := statFile(tap, ""); err != nil || s.Mode&unix.S_IFMT != unix.S_IFCHR || s.Rdev_major != 10 || s.Rdev_minor != 200 {
		return "", unix.EBADF
	}
	namespace, err := unix.IoctlRetInt(tap, unix.TUNGETDEVNETNS)
	if err != nil {
		return "", err
	}
	defer unix.Close(namespace)
	_, id, err := statFile(namespace, "")
	if err != nil {
		return "", err
	}
	var index uint32
	done := make(chan error)
	go func() {
		var err error
		index, err = linkIndex(namespace, name)
		done <- err
	}()
	err = <-done
	return fmt.Sprintf("%d in net:[%d]", index, id.inode), err
}

// linkIndex needs a goroutine of its own, whose thread ends with it if it can't come back from the namespace.
func linkIndex(namespace int, name string) (uint32, error) {
	request, err := unix.NewIfreq(name)
	if err != nil {
		return 0, err
	}
	runtime.LockOSThread()
	home, err := unix.Open("/proc/thread-self/ns/net", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	defer unix.Close(home)
	if err := unix.Setns(namespace, unix.CLONE_NEWNET); err != nil {
		return 0, err
	}
	socket, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if unix.Setns(home, unix.CLONE_NEWNET) == nil {
		runtime.UnlockOSThread()
	}
	if err != nil {
		return 0, err
	}
	defer unix.Close(socket)
	err = unix.IoctlIfreq(socket, unix.SIOCGIFINDEX, request)
	return request.Uint32(), err
}

// borrow returns a copy of one of the process's descriptors.
func (v View) borrow(fd int) (int, error) {
	pidfd, err := unix.PidfdOpen(v.PID, 0)
	if err != nil {
		return -1, goneIfMissing(err)
	}
	defer unix.Close(pidfd)
	if _, err := v.Look(); err != nil {
		return -1, err
	}
	borrowed, err := unix.PidfdGetfd(pidfd, fd, 0)
	return borrowed, os.NewSyscallError("pidfd_getfd", err)
}
