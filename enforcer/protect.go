package enforcer

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/internal/bpf"
)

const (
	// protectedNote has the paths that are protected from all sandboxes, each followed by a NUL.
	protectedNote = "protected_paths"
	// maxProtected is how many paths the Enforcer may protect, and each sandbox.
	maxProtected = 256
)

type protections struct {
	mu    sync.Mutex
	paths []string
	// written is what the map has, by sandbox; 0 stands for all.
	written map[uint32]protectedFiles
	// lastSeen has what each path led to, which stays protected if it is moved away.
	lastSeen map[string]protectedFiles
}

// Protect keeps every confined task from changing a file or a directory tree, from moving the directories
// that lead to it, and from opening it if it is a character device. No policy lifts that. It may come before
// any Confine, and lasts until Unload. If another file takes the path, Repair protects that one instead;
// a symbolic link is never followed there.
//
// It also keeps confined tasks from changing the mounts of this process's mount namespace, which could
// give the path another file. A sandbox with SpareSelf is exempt from that.
func (e *Enforcer) Protect(path string) error {
	path, err := resolve(path)
	if err != nil {
		return err
	}
	p := &e.protections
	p.mu.Lock()
	defer p.mu.Unlock()
	if !slices.Contains(p.paths, path) {
		paths, err := addPath(p.paths, path)
		if err != nil {
			return err
		}
		if err := e.setNote(protectedNote, []byte(strings.Join(paths, "\x00")+"\x00")); err != nil {
			return err
		}
		p.paths = paths
	}
	if t := e.tasks.Load(); t != nil {
		return p.refresh(t)
	}
	return nil
}

// Protect is the Enforcer's Protect for this sandbox's tasks alone. It covers the
// file that has the path when the sandbox is confined, or now, until Remove.
func (s *Sandbox) Protect(path string) error {
	path, err := resolve(path)
	if err != nil {
		return err
	}
	c := &s.confinement
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.removed {
		return s.errRemoved()
	}
	if !slices.Contains(c.protected, path) {
		paths, err := addPath(c.protected, path)
		if err != nil {
			return err
		}
		c.protected = paths
	}
	if t := s.enforcer.tasks.Load(); t != nil {
		return s.writeProtections(t)
	}
	return nil
}

func resolve(path string) (string, error) {
	path, err := filepath.Abs(path)
	if err == nil {
		path, err = filepath.EvalSymlinks(path)
	}
	if err != nil {
		return "", fmt.Errorf("protect a file: %w", err)
	}
	if path == "/" {
		return "", errors.New("the root directory can't be protected; use a policy's files section")
	}
	return path, nil
}

// addPath makes room, if it must, by forgetting the paths that lead nowhere.
func addPath(paths []string, path string) ([]string, error) {
	if paths = slices.Clone(paths); len(paths) >= maxProtected {
		paths = slices.DeleteFunc(paths, func(path string) bool {
			fd, err := openResolved(path)
			if err == nil {
				_ = unix.Close(fd)
			}
			return isGone(err)
		})
	}
	if len(paths) >= maxProtected {
		return nil, fmt.Errorf("protect %s: the limit is %d paths", path, maxProtected)
	}
	return append(paths, path), nil
}

// openResolved follows no symbolic link: one that was put there since must not lead the protection elsewhere.
func openResolved(path string) (int, error) {
	return unix.Openat2(unix.AT_FDCWD, path, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
}

// isGone reports whether an error says that a path leads to no file any more.
func isGone(err error) bool {
	causes := []error{unix.ENOENT, unix.ENOTDIR, unix.ELOOP, unix.ENAMETOOLONG, unix.EACCES, unix.ESTALE, unix.ENOTCONN}
	return slices.ContainsFunc(causes, func(cause error) bool { return errors.Is(err, cause) })
}

func (e *Enforcer) adoptProtections() error {
	list, err := e.note(protectedNote)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	e.protections.paths = strings.FieldsFunc(string(list), func(r rune) bool { return r == 0 })
	return err
}

// startProtecting brings the programs' map up to date, and only then lets sandboxes use them.
func (e *Enforcer) startProtecting(t *taskPrograms) error {
	p := &e.protections
	p.mu.Lock()
	defer p.mu.Unlock()
	p.written = map[uint32]protectedFiles{}
	var file bpf.TasksProtectedFile
	var kind uint32
	entries := t.maps[bpf.TasksMapProtected].Iterate()
	for entries.Next(&file, &kind) {
		p.of(uint32(file.Sandbox))[file] = kind
	}
	if err := errors.Join(entries.Err(), p.refresh(t)); err != nil {
		return err
	}
	e.tasks.Store(t)
	return nil
}

// refreshProtections follows the paths that have been given other files.
func (e *Enforcer) refreshProtections() []Fault {
	e.protections.mu.Lock()
	defer e.protections.mu.Unlock()
	if t := e.tasks.Load(); t != nil {
		if err := e.protections.refresh(t); err != nil {
			return []Fault{{What: "a protected file could not be checked", Err: err}}
		}
	}
	return nil
}

func (s *Sandbox) writeProtections(t *taskPrograms) error {
	want := protectedFiles{}
	for _, path := range s.confinement.protected {
		files, err := t.identify(path, s.number)
		if err != nil && !isGone(err) {
			return err
		}
		want.add(files)
	}
	p := &s.enforcer.protections
	p.mu.Lock()
	defer p.mu.Unlock()
	want.add(p.of(s.number))
	return p.write(t, s.number, want)
}

func (s *Sandbox) dropProtections(t *taskPrograms) error {
	p := &s.enforcer.protections
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.write(t, s.number, nil); err != nil {
		return err
	}
	delete(p.written, s.number)
	return nil
}
