package enforcer

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/internal/bpf"
)

// Protect keeps every confined task from changing a file or a directory tree,
// from moving the directories that lead to it, and from opening it if it is a
// character device. No policy lifts that. It must follow a Confine.
func (e *Enforcer) Protect(path string) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.tasks == nil {
		return fmt.Errorf("protect %s: no sandbox is confined", path)
	}
	path, err := filepath.Abs(path)
	if err == nil {
		path, err = filepath.EvalSymlinks(path)
	}
	if err != nil {
		return fmt.Errorf("protect a file: %w", err)
	}
	for kind := bpf.EventsProtectionKindPROTECT_TREE; path != "/"; kind = bpf.EventsProtectionKindPROTECT_NAME {
		if err := e.protect(path, kind); err != nil {
			return fmt.Errorf("protect %s: %w", path, err)
		}
		path = filepath.Dir(path)
	}
	return nil
}

func (e *Enforcer) protect(path string, kind bpf.EventsProtectionKind) error {
	file, err := os.OpenFile(path, unix.O_PATH, 0)
	if err != nil {
		return err
	}
	// The programs know the file by its inode's address, which lasts while it is open.
	e.keep(file)
	request := bpf.EventsProtectRequest{Fd: uint32(file.Fd()), Kind: uint32(kind)}
	errno, err := e.tasks.collection.Programs[bpf.TasksProgProtect].Run(&ebpf.RunOptions{Context: request})
	if errno != 0 {
		return errors.Join(err, unix.Errno(errno))
	}
	return err
}
