package guest

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

const (
	cgroupRoot    = "/sys/fs/cgroup"
	workspacePath = "/workspace"
	dataOnly      = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC
)

type mount struct {
	source, target, kind string
	flags                uintptr
	options              string
}

var (
	devMount  = mount{"dev", "/dev", "devtmpfs", unix.MS_NOSUID, "mode=755"}
	sysMount  = mount{"sys", "/sys", "sysfs", dataOnly, ""}
	procMount = mount{"proc", "/proc", "proc", dataOnly, ""}
	ptsMount  = mount{"devpts", "/dev/pts", "devpts", unix.MS_NOSUID | unix.MS_NOEXEC, "newinstance,mode=620,ptmxmode=666"}
)

// mountAll mounts in order, making any mount point that is missing.
func mountAll(mounts ...mount) error {
	for _, m := range mounts {
		if err := os.MkdirAll(m.target, 0o755); err != nil {
			return err
		}
		if err := unix.Mount(m.source, m.target, m.kind, m.flags, m.options); errors.Is(err, unix.ENODEV) {
			return fmt.Errorf("mount %s: the kernel lacks %s", m.target, m.kind)
		} else if err != nil {
			return fmt.Errorf("mount %s (%s) on %s: %w", m.source, m.kind, m.target, err)
		}
	}
	return nil
}

// switchRoot makes the mount at dir the root. pivot_root can't leave an initramfs.
func switchRoot(dir string) error {
	err := unix.Chdir(dir)
	if err == nil {
		err = unix.Mount(".", "/", "", unix.MS_MOVE, "")
	}
	if err == nil {
		err = unix.Chroot(".")
	}
	if err != nil {
		return fmt.Errorf("switch to the new root: %w", err)
	}
	return nil
}

// tree is a copy of a file or directory with the mounts below it, not yet attached anywhere.
type tree int

func copyTree(source string, readOnly bool) (tree, error) {
	fd, err := unix.OpenTree(unix.AT_FDCWD, source, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE|unix.AT_NO_AUTOMOUNT)
	if err != nil {
		return -1, fmt.Errorf("bind %s: %w", source, err)
	}
	if readOnly {
		if err := unix.MountSetattr(fd, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}); err != nil {
			_ = unix.Close(fd)
			return -1, fmt.Errorf("make %s read-only: %w", source, err)
		}
	}
	return tree(fd), nil
}

// attach mounts the tree on target, even if that is a symbolic link, and uses the tree up.
func (t tree) attach(target string) error {
	defer func() { _ = unix.Close(int(t)) }()
	if err := unix.MoveMount(int(t), "", unix.AT_FDCWD, target, unix.MOVE_MOUNT_F_EMPTY_PATH); err != nil {
		return fmt.Errorf("mount over %s: %w", target, err)
	}
	return nil
}

func bind(source, target string, readOnly bool) error {
	copied, err := copyTree(source, readOnly)
	if err != nil {
		return err
	}
	return copied.attach(target)
}
