package namespace

import (
	"errors"
	"fmt"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Open opens the network namespace at a path. Whatever else is there, such as a device or a FIFO, is not opened.
func Open(path string) (*os.File, error) {
	handle, err := unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &os.PathError{Op: "open network namespace", Path: path, Err: err}
	}
	defer func() { _ = unix.Close(handle) }()
	var fs unix.Statfs_t
	if unix.Fstatfs(handle, &fs) == nil && fs.Type == unix.NSFS_MAGIC {
		fd, err := unix.Open(fmt.Sprintf("/proc/self/fd/%d", handle), unix.O_RDONLY|unix.O_CLOEXEC, 0)
		if err != nil {
			return nil, &os.PathError{Op: "open network namespace", Path: path, Err: err}
		}
		if kind, _ := unix.IoctlRetInt(fd, unix.NS_GET_NSTYPE); kind == unix.CLONE_NEWNET {
			return os.NewFile(uintptr(fd), path), nil
		}
		_ = unix.Close(fd)
	}
	return nil, fmt.Errorf("%s is not a network namespace; give a path such as /run/netns/NAME or /proc/PID/ns/net", path)
}

// Inode returns a number that no other namespace has for as long as ns exists; 0 if ns isn't open.
func Inode(ns *os.File) uint64 {
	var stat unix.Stat_t
	if unix.Fstat(int(ns.Fd()), &stat) != nil {
		return 0
	}
	return stat.Ino
}

// Same reports whether two files are open, and are the same namespace.
func Same(a, b *os.File) bool {
	inode := Inode(a)
	return inode != 0 && inode == Inode(b)
}

// Copy opens ns again, under the same name.
func Copy(ns *os.File) (*os.File, error) {
	fd, err := unix.FcntlInt(ns.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("hold a network namespace: %w", err)
	}
	return os.NewFile(uintptr(fd), ns.Name()), nil
}

// Search opens the first network namespace that match accepts, or returns nil. It
// tries the hinted paths, the caller's own and init's, then every one that is
// mounted, has a task in it or is open in a process. If inode isn't 0, only
// namespaces with that inode are tried. It fails if it couldn't look everywhere.
func Search(inode uint64, hints []string, match func(*os.File) bool) (*os.File, error) {
	if _, err := os.ReadDir("/proc/self/ns"); err != nil {
		return nil, fmt.Errorf("look for a network namespace: %w", err)
	}
	var failure error
	tried := map[uint64]bool{}
	for path, listed := range paths(hints) {
		if tried[listed] || listed != 0 && inode != 0 && listed != inode {
			continue
		}
		ns, err := Open(path)
		if errors.Is(err, unix.EMFILE) || errors.Is(err, unix.ENFILE) || errors.Is(err, unix.ENOMEM) {
			failure = err
		}
		if err != nil {
			continue
		}
		found := Inode(ns)
		if !tried[found] && (inode == 0 || found == inode) && match(ns) {
			return ns, nil
		}
		tried[found] = true
		_ = ns.Close() // only opened
	}
	return nil, failure
}

// paths yields paths that may be network namespaces, cheapest first, each with its inode if that is known.
func paths(hints []string) iter.Seq2[string, uint64] {
	return func(yield func(string, uint64) bool) {
		for _, path := range slices.Concat(hints, []string{ownPath, initPath}) {
			if !yield(path, 0) {
				return
			}
		}
		offer := func(path, name string) bool {
			digits, ok := strings.CutPrefix(strings.TrimSuffix(name, "]"), "net:[")
			inode, err := strconv.ParseUint(digits, 10, 64)
			return !ok || err != nil || yield(path, inode)
		}
		mounts, _ := os.ReadFile("/proc/self/mountinfo") // the other ways remain
		unescape := strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)
		for line := range strings.Lines(string(mounts)) {
			if fields := strings.Fields(line); len(fields) > 4 && !offer(unescape.Replace(fields[4]), fields[3]) {
				return
			}
		}
		for _, pattern := range []string{"/proc/[0-9]*/ns/net", "/proc/[0-9]*/task/*/ns/net", "/proc/[0-9]*/fd/*"} {
			links, _ := filepath.Glob(pattern) // fails only for a bad pattern
			for _, path := range links {
				if name, _ := os.Readlink(path); !offer(path, name) {
					return
				}
			}
		}
	}
}

// IsHost reports whether ns is the caller's network namespace, or init's.
func IsHost(ns *os.File) bool {
	its, err := ns.Stat()
	return err == nil && slices.ContainsFunc([]string{ownPath, initPath}, func(path string) bool {
		hosts, err := os.Stat(path)
		// If this process is init, its first thread may be visiting any namespace.
		return err == nil && os.SameFile(its, hosts) && (path == ownPath || os.Getpid() != 1)
	})
}
