package resolve

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// tree is an open root directory.
type tree struct {
	fd   int
	work int
}

func openTree(root string) (*tree, error) {
	fd, err := unix.Open(root, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &fs.PathError{Op: "open the root", Path: root, Err: err}
	}
	return &tree{fd: fd}, nil
}

func (t *tree) close() { _ = unix.Close(t.fd) }

// find returns an O_PATH descriptor for a clean, absolute name. It follows no
// link, so one that is swapped in meanwhile leads nowhere. The error is
// fs.ErrNotExist if the name can't be reached.
func (t *tree) find(name string) (int, error) {
	how := unix.OpenHow{Flags: unix.O_PATH | unix.O_NOFOLLOW | unix.O_CLOEXEC, Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS}
	for {
		fd, err := unix.Openat2(t.fd, "."+name, &how)
		for _, unreachable := range []error{unix.ENOTDIR, unix.ELOOP, unix.EACCES, unix.ENAMETOOLONG} {
			if errors.Is(err, unreachable) {
				return -1, fs.ErrNotExist
			}
		}
		if !errors.Is(err, unix.EINTR) {
			return fd, err
		}
	}
}

func (t *tree) lstat(name string) (stat unix.Stat_t, err error) {
	fd, err := t.find(name)
	if err != nil {
		return stat, err
	}
	defer unix.Close(fd)
	err = unix.Fstat(fd, &stat)
	return stat, err
}

// readlink returns "" for anything but a link that means the same to every process.
func (t *tree) readlink(name string) (string, error) {
	fd, err := t.find(name)
	if err != nil {
		return "", err
	}
	defer unix.Close(fd)
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil || stat.Mode&unix.S_IFMT != unix.S_IFLNK {
		return "", err
	}
	var system unix.Statfs_t
	if unix.Fstatfs(fd, &system) == nil && system.Type == unix.PROC_SUPER_MAGIC {
		return "", nil
	}
	var target [unix.PathMax]byte
	n, err := unix.Readlinkat(fd, "", target[:])
	if err != nil {
		return "", err
	}
	return string(target[:n]), nil
}

// read returns up to limit bytes of a regular file, and nothing for anything
// else: opening a device has effects, and opening a FIFO waits.
func (t *tree) read(name string, limit int64) []byte {
	resolved, _, err := t.follow(name)
	if err != nil {
		return nil
	}
	fd, err := t.find(resolved)
	if err != nil {
		return nil
	}
	defer unix.Close(fd)
	var stat unix.Stat_t
	// The kernel's own files, whose reads can wait or consume, have no size.
	if unix.Fstat(fd, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG || stat.Size == 0 {
		return nil
	}
	file, err := os.OpenFile(fmt.Sprintf("/proc/self/fd/%d", fd), os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil
	}
	defer file.Close()
	data, _ := io.ReadAll(io.LimitReader(file, min(stat.Size, limit))) // what was read is still of use
	return data
}
