package enforcer

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

// layout names the directory of the pins. It changes when older pins can't be adopted.
const layout = "v1"

// discarded is that directory's name while it is being removed, so that half of it is never adopted.
const discarded = "discarded"

// pinnable is a map, a program or a link.
type pinnable interface {
	FD() int
	Close() error
}

// pinSet keeps objects both open and pinned, so that they outlive the process,
// and so that a pin that someone removes can be put back. Names are relative
// paths without dots. It is safe for concurrent use.
type pinSet struct {
	// dir is empty if nothing is to be pinned.
	dir string

	mu   sync.Mutex
	held map[string]pinnable
}

func openPins(pinDir string) (*pinSet, error) {
	p := &pinSet{held: map[string]pinnable{}}
	if pinDir == "" {
		return p, nil
	}
	var stat unix.Statfs_t
	err := unix.Statfs(pinDir, &stat)
	if errors.Is(err, unix.ENOENT) {
		err = unix.Statfs(filepath.Dir(pinDir), &stat)
	}
	if err != nil {
		return nil, fmt.Errorf("find the pin directory %s: %w", pinDir, err)
	}
	if stat.Type != unix.BPF_FS_MAGIC {
		return nil, fmt.Errorf("%s is not on a BPF file system; mount one with: mount -t bpf bpf /sys/fs/bpf", pinDir)
	}
	names, err := namesIn(pinDir)
	if err != nil {
		return nil, err
	}
	version := regexp.MustCompile(`^v[0-9]+$`)
	for _, name := range names {
		if name != layout && version.MatchString(name) {
			return nil, fmt.Errorf("the pins in %s have layout %s, and this build knows only %s; "+
				"use the build that made them, or unload with it first", pinDir, name, layout)
		}
	}
	p.dir = filepath.Join(pinDir, layout)
	return p, os.RemoveAll(filepath.Join(pinDir, discarded))
}

// namesIn lists a directory in order. One that is missing is empty.
func namesIn(dir string) ([]string, error) {
	file, err := os.Open(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	names, err := file.Readdirnames(0)
	slices.Sort(names)
	return names, errors.Join(err, file.Close())
}

func (p *pinSet) path(name string) string { return filepath.Join(p.dir, name) }

// list returns the names of what is pinned in a directory.
func (p *pinSet) list(dir string) ([]string, error) {
	if p.dir == "" {
		return nil, nil
	}
	return namesIn(p.path(dir))
}

// put pins an object, replacing in one step any that has the name. The set owns the object, even on failure.
func (p *pinSet) put(name string, object pinnable) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.pin(name, object); err != nil {
		return errors.Join(err, object.Close())
	}
	old := p.held[name]
	if p.held[name] = object; old != nil {
		return old.Close()
	}
	return nil
}

// adopt takes over an object that is pinned under name already.
func (p *pinSet) adopt(name string, object pinnable) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if old := p.held[name]; old != nil {
		_ = old.Close() // from an attempt that failed
	}
	p.held[name] = object
}

// pin makes the system call itself, as the library's Pin does nothing for an object that it thinks is pinned.
func (p *pinSet) pin(name string, object pinnable) error {
	if p.dir == "" {
		return nil
	}
	path, staging := p.path(name), p.path("staging")
	text, err := unix.BytePtrFromString(staging)
	if err == nil {
		err = errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.RemoveAll(staging))
	}
	if err == nil {
		attr := struct {
			path      *byte
			fd, flags uint32
		}{path: text, fd: uint32(object.FD())}
		if _, _, errno := unix.Syscall(unix.SYS_BPF, unix.BPF_OBJ_PIN, uintptr(unsafe.Pointer(&attr)), unsafe.Sizeof(attr)); errno != 0 {
			err = errno
		} else {
			err = os.Rename(staging, path)
		}
		runtime.KeepAlive(object)
	}
	if err != nil {
		return fmt.Errorf("pin %s: %w", path, err)
	}
	return nil
}

// drop closes and unpins an object, or all in a directory.
//
// Closing a link's last descriptor waits for the kernel to detach it, which takes
// seconds for all the hooks together. Removing its last pin doesn't wait.
func (p *pinSet) drop(name string) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	var errs []error
	for held, object := range p.held {
		if rest, ok := strings.CutPrefix(held, name); ok && (rest == "" || rest[0] == '/') {
			errs = append(errs, object.Close())
			delete(p.held, held)
		}
	}
	if p.dir != "" {
		errs = append(errs, os.RemoveAll(p.path(name)))
	}
	return errors.Join(errs...)
}

// dropAll closes and unpins everything.
func (p *pinSet) dropAll() error {
	if err := p.Close(); err != nil || p.dir == "" {
		return err
	}
	trash := filepath.Join(filepath.Dir(p.dir), discarded)
	if err := os.Rename(p.dir, trash); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return os.RemoveAll(trash)
}

// Close leaves the pins as they are.
func (p *pinSet) Close() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	var errs []error
	for _, object := range p.held {
		errs = append(errs, object.Close())
	}
	clear(p.held)
	return errors.Join(errs...)
}

// restore puts back the pins that are missing, and returns their names.
func (p *pinSet) restore() (missing []string, err error) {
	if p.dir == "" {
		return nil, nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	listed := map[string][]string{}
	for _, name := range slices.Sorted(maps.Keys(p.held)) {
		dir, base := filepath.Split(name)
		if _, ok := listed[dir]; !ok {
			listed[dir], _ = p.list(dir) // if it can't be read, pinning says why
		}
		if _, found := slices.BinarySearch(listed[dir], base); !found {
			missing = append(missing, name)
			if pinErr := p.pin(name, p.held[name]); err == nil {
				err = pinErr
			}
		}
	}
	return missing, err
}
