package statedir

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// PinsName is where a state directory has its BPF file system.
const PinsName = "pins"

// MountPins makes dir a directory on a BPF file system, by mounting one there unless it is on one already.
func MountPins(dir string) error {
	if err := Make(dir); err != nil {
		return err
	}
	var stat unix.Statfs_t
	if err := unix.Statfs(dir, &stat); err != nil {
		return &fs.PathError{Op: "statfs", Path: dir, Err: err}
	}
	if stat.Type == unix.BPF_FS_MAGIC {
		return nil
	}
	if err := unix.Mount("palisade", dir, "bpf", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, "mode=0700"); err != nil {
		return &fs.PathError{Op: "mount bpffs on", Path: dir, Err: err}
	}
	return nil
}

// RemovePins empties dir, if it exists, and unmounts it.
func RemovePins(dir string) error {
	pins, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	// Unmounting alone would leave the pins alive in mount namespaces that copied the mount.
	for _, pin := range pins {
		// EPERM: the kernel's own debugging files, which can't be removed.
		if err := os.RemoveAll(filepath.Join(dir, pin.Name())); err != nil && !errors.Is(err, unix.EPERM) {
			return err
		}
	}
	// EINVAL: never mounted, or only in its owner's mount namespace.
	if err := unix.Unmount(dir, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW); err != nil && !errors.Is(err, unix.EINVAL) {
		return &fs.PathError{Op: "unmount", Path: dir, Err: err}
	}
	return nil
}
