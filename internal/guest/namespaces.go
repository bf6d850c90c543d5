package guest

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/api"
)

// scratch is a mount point that every host has, and that gets covered anyway.
// Using it, init creates nothing in the host's file system.
const scratch = "/proc"

// prepareNamespaces arranges the mounts of a sandbox that shares the host's file system.
func prepareNamespaces(setup *api.HostMessage_Setup) error {
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("make mounts private: %w", err)
	}
	if len(setup.Resolvers) > 0 {
		if err := coverFile(resolvConfPath, resolvConf(setup.Resolvers)); err != nil {
			return err
		}
	}
	if setup.Workspace != nil {
		if err := addWorkspace(string(setup.Workspace.Path), setup.Workspace.ReadOnly); err != nil {
			return err
		}
	}
	if err := mountAll(procMount); err != nil {
		return err
	}
	// Root needs no capability to write these.
	for _, name := range []string{"/proc/sys", "/proc/sysrq-trigger", "/proc/irq", "/proc/bus"} {
		if err := bind(name, name, true); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	// A new instance hides the host's terminals.
	if _, err := os.Stat(ptsMount.target); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return mountAll(ptsMount)
}

// coverFile shows content in place of an existing file.
func coverFile(name, content string) error {
	if err := mountAll(mount{"scratch", scratch, "tmpfs", dataOnly, "size=64k"}); err != nil {
		return err
	}
	file := filepath.Join(scratch, filepath.Base(name))
	if err := errors.Join(os.WriteFile(file, []byte(content), 0o644), os.Chmod(file, 0o644)); err != nil {
		return err
	}
	if err := bind(file, name, true); err != nil {
		return err
	}
	return unix.Unmount(scratch, unix.MNT_DETACH)
}

// addWorkspace shows dir at /workspace, and goes there.
func addWorkspace(dir string, readOnly bool) error {
	dir, err := filepath.EvalSymlinks(dir)
	if err != nil {
		return err
	}
	if readOnly { // under its own name too
		if err := bind(dir, dir, true); err != nil {
			return err
		}
	}
	workspace, err := copyTree(dir, readOnly)
	if err != nil {
		return err
	}
	if info, err := os.Lstat(workspacePath); err != nil || !info.IsDir() {
		if err := mirrorRoot(); err != nil {
			return fmt.Errorf("make room for %s: %w", workspacePath, err)
		}
	}
	if err := workspace.attach(workspacePath); err != nil {
		return err
	}
	return os.Chdir(workspacePath)
}

// mirrorRoot switches to a read-only root that has the host's top-level entries
// mounted on it, and an empty /workspace.
func mirrorRoot() error {
	entries, err := os.ReadDir("/")
	if err != nil {
		return err
	}
	if err := mountAll(mount{"root", scratch, "tmpfs", 0, "mode=755"}); err != nil {
		return err
	}
	for _, entry := range entries {
		if name := "/" + entry.Name(); name != scratch && name != workspacePath {
			if err := mirror(name, entry.Type()); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
	}
	if err := errors.Join(os.Mkdir(scratch+procMount.target, 0o755), os.Mkdir(scratch+workspacePath, 0o755)); err != nil {
		return err
	}
	if err := unix.Mount("", scratch, "", unix.MS_REMOUNT|unix.MS_RDONLY, ""); err != nil {
		return fmt.Errorf("make the root read-only: %w", err)
	}
	return switchRoot(scratch)
}

func mirror(name string, kind fs.FileMode) (err error) {
	switch kind {
	case fs.ModeSymlink:
		target, err := os.Readlink(name)
		if err != nil {
			return err
		}
		return os.Symlink(target, scratch+name)
	case fs.ModeDir:
		err = os.Mkdir(scratch+name, 0o755)
	default:
		err = os.WriteFile(scratch+name, nil, 0o644)
	}
	if err != nil {
		return err
	}
	return bind(name, scratch+name, false)
}
