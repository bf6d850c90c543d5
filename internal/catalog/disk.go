package catalog

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/internal/strictyaml"
)

// The limits of a directory.
const (
	maxFiles = 4096
	maxBytes = 64 << 20
)

var errBusy = errors.New("a process has it open for writing; it is read once that is closed")

// content is a file, or why it couldn't be read.
type content struct {
	data  []byte
	err   error
	stamp stamp
}

// stamp changes when a file is replaced or written.
type stamp struct {
	device, inode uint64
	changed       unix.Timespec
}

// listing is the policy files of a directory, or why it couldn't be read.
type listing struct {
	files []string
	err   error
}

func readDir(dir string) listing {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return listing{err: fmt.Errorf("can't read the policy directory: %w", err)}
	}
	var files []string
	for _, entry := range entries {
		if strictyaml.IsListed(entry.Name()) && !entry.IsDir() {
			files = append(files, filepath.Join(dir, entry.Name()))
		}
	}
	if len(files) > maxFiles {
		return listing{err: fmt.Errorf("the policy directory %q has more than the limit of %d policy files; remove some", dir, maxFiles)}
	}
	return listing{files: files}
}

func readFile(path string) content {
	irregular := content{err: errors.New("it isn't a regular file")}
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return irregular // Opening a device can have effects.
	}
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	if err != nil {
		return content{err: err}
	}
	in := os.NewFile(uintptr(fd), path)
	defer in.Close()
	var status unix.Stat_t
	if err := unix.Fstat(fd, &status); err != nil || status.Mode&unix.S_IFMT != unix.S_IFREG {
		return irregular
	}
	if hasWriter(fd) {
		return content{err: errBusy}
	}
	data, err := io.ReadAll(io.LimitReader(in, strictyaml.MaxBytes+1))
	return content{data, err, stamp{status.Dev, status.Ino, status.Ctim}}
}

// hasWriter reports whether a file is open for writing, where the kernel can tell.
// The first half of a policy is often valid, and lacks the denials of the second.
func hasWriter(fd int) bool {
	// A network file system refuses leases for reasons of its own.
	local := []int64{unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.TMPFS_MAGIC, unix.RAMFS_MAGIC, unix.OVERLAYFS_SUPER_MAGIC}
	var system unix.Statfs_t
	if unix.Fstatfs(fd, &system) != nil || !slices.Contains(local, system.Type) {
		return false
	}
	_, err := unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_RDLCK)
	if err == nil {
		_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_UNLCK) // Closing the file ends the lease too.
	}
	return errors.Is(err, unix.EAGAIN)
}
