package proc

import (
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/internal/resolve"
)

// Root is a process's root directory. No symbolic link leads out of it.
type Root struct {
	view View
	fd   int
	// prefix is how the root starts the paths that /proc shows, and cwd is the process's directory within it.
	prefix, cwd string
}

// OpenRoot opens the process's root. The caller closes it.
func (v View) OpenRoot() (*Root, error) {
	prefix, rootErr := os.Readlink(v.dir + "/root")
	cwd, cwdErr := os.Readlink(v.dir + "/cwd")
	if err := errors.Join(rootErr, cwdErr); err != nil {
		return nil, err
	}
	fd, err := unix.Open(v.dir+"/root", unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("open its root: %w", err)
	}
	prefix = strings.TrimSuffix(prefix, "/")
	return &Root{v, fd, prefix, path.Join("/", strings.TrimPrefix(cwd, prefix))}, nil
}

// Close releases the root.
func (r *Root) Close() { _ = unix.Close(r.fd) }

// absolute doesn't clean, as ".." after a symbolic link isn't a matter of text.
func (r *Root) absolute(name string) string {
	if path.IsAbs(name) {
		return name
	}
	return r.cwd + "/" + name
}

func (r *Root) find(name string) (int, error) {
	how := unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT | unix.RESOLVE_NO_MAGICLINKS}
	for tries := 0; ; tries++ {
		// A rename anywhere on the host makes a lookup with ".." ask to be repeated.
		fd, err := unix.Openat2(r.fd, r.absolute(name), &how)
		if tries == 16 || !errors.Is(err, unix.EAGAIN) && !errors.Is(err, unix.EINTR) {
			return fd, err
		}
	}
}

// stat returns a type of 0 for what doesn't exist.
func (r *Root) stat(name string) (fileType uint16, id fileID) {
	fd, err := r.find(name)
	if err != nil {
		return 0, fileID{}
	}
	defer unix.Close(fd)
	s, id, _ := statFile(fd, "")
	return s.Mode & unix.S_IFMT, id
}

// IsDir reports whether name leads to a directory.
func (r *Root) IsDir(name string) bool {
	fileType, _ := r.stat(name)
	return fileType == unix.S_IFDIR
}

// ReadFile reads a regular file of bounded size. It opens nothing else, as a pipe could block and a device could act.
func (r *Root) ReadFile(name string) ([]byte, error) {
	fd, err := r.find(name)
	if err != nil {
		return nil, fmt.Errorf("open %q: %w", name, err)
	}
	defer unix.Close(fd)
	if s, _, err := statFile(fd, ""); err != nil || s.Mode&unix.S_IFMT != unix.S_IFREG {
		return nil, fmt.Errorf("%q is not a regular file", name)
	}
	file, err := os.OpenFile(ownPath(fd), os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	return readAll(file)
}

// Resolve returns names as absolute paths without symbolic links, in order. They need not exist.
func (r *Root) Resolve(names []string) ([]string, error) {
	paths := make([]string, len(names))
	for i, name := range names {
		paths[i] = r.absolute(name)
	}
	resolution, err := resolve.In(ownPath(r.fd), paths)
	for i, name := range paths {
		paths[i] = resolution.Paths[name]
	}
	return paths, err
}

// PathOf returns the path of an open file, or "" if it has none in the root.
func (r *Root) PathOf(d Descriptor) string {
	name := strings.TrimPrefix(d.Target, r.prefix)
	if fileType, id := r.stat(name); !path.IsAbs(name) || fileType == 0 || id != d.id {
		return ""
	}
	return name
}

// Locate returns the path that leads to a listener now: in the root, or else,
// for one that was passed in, in this process's. It is "" if there is none.
func (r *Root) Locate(s Socket) (name string, inRoot bool) {
	file, err := r.view.boundFile(s)
	if err != nil {
		return "", false
	}
	defer unix.Close(file)
	target, _ := os.Readlink(ownPath(file))
	_, id, _ := statFile(file, "")
	if name := r.PathOf(Descriptor{Target: target, id: id}); name != "" {
		return name, true
	}
	if _, outside, err := statFile(unix.AT_FDCWD, target); err == nil && outside == id {
		return target, false
	}
	return "", false
}

// Bare reports whether the root is a jail, as opposed to the host's or a container's file system.
func (r *Root) Bare() bool {
	return !slices.ContainsFunc([]string{"/bin", "/etc", "/home", "/proc", "/usr"}, r.IsDir)
}
