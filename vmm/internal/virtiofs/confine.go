package virtiofs

import (
	"errors"
	"fmt"
	"path/filepath"
	"unsafe"

	"golang.org/x/sys/unix"
)

// stage is where virtiofsd finds the share, in its own mount namespace. Every
// host has this directory, and virtiofsd has no use for what is in it.
const stage = "/sys"

// stageShare moves the calling thread to a mount namespace with the share at
// stage. There the host's kernel, not the guest's, keeps it read-only.
func stageShare(share Share) error {
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return fmt.Errorf("make a mount namespace: %w", err)
	}
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("make mounts private: %w", err)
	}
	if err := unix.Mount(share.Dir, stage, "", unix.MS_BIND|unix.MS_REC, ""); err != nil {
		return fmt.Errorf("bind: %w", err)
	}
	attributes := unix.MountAttr{Attr_set: unix.MOUNT_ATTR_NODEV | unix.MOUNT_ATTR_NOSUID}
	if share.ReadOnly {
		attributes.Attr_set |= unix.MOUNT_ATTR_RDONLY
	}
	if err := unix.MountSetattr(unix.AT_FDCWD, stage, unix.AT_RECURSIVE, &attributes); err != nil {
		return fmt.Errorf("set mount flags: %w", err)
	}
	if !share.Root {
		return nil
	}
	for _, name := range []string{"proc", "sys", "dev", "run"} {
		var err error
		for err == nil { // mounts may be stacked
			err = unix.Unmount(filepath.Join(stage, name), unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW)
		}
		if !errors.Is(err, unix.EINVAL) && !errors.Is(err, unix.ENOENT) {
			return fmt.Errorf("hide /%s: %w", name, err)
		}
	}
	return nil
}

// refuseSetID keeps the calling thread's children from giving a file the
// set-user-ID or set-group-ID bit, with which a guest could hand the host's
// users a root program. virtiofsd has no such option. These are the calls with
// which it sets modes; its own filter refuses other architectures' calls.
func refuseSetID() error {
	const (
		load      = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS
		ifEqual   = unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K
		ifAnyBit  = unix.BPF_JMP | unix.BPF_JSET | unix.BPF_K
		verdict   = unix.BPF_RET | unix.BPF_K
		number    = 0  // offsets in struct seccomp_data
		arguments = 16 // little-endian, so an argument starts with its low half
	)
	var filter []unix.SockFilter
	for _, call := range []struct{ number, modeArgument uint32 }{
		{unix.SYS_FCHMOD, 1}, {unix.SYS_FCHMODAT, 2}, {unix.SYS_FCHMODAT2, 2}, {unix.SYS_MKNODAT, 2}, {unix.SYS_OPENAT, 3},
	} {
		filter = append(filter,
			unix.SockFilter{Code: load, K: number},
			unix.SockFilter{Code: ifEqual, K: call.number, Jf: 3},
			unix.SockFilter{Code: load, K: arguments + 8*call.modeArgument},
			unix.SockFilter{Code: ifAnyBit, K: unix.S_ISUID | unix.S_ISGID, Jf: 1},
			unix.SockFilter{Code: verdict, K: unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)},
		)
	}
	filter = append(filter, unix.SockFilter{Code: verdict, K: unix.SECCOMP_RET_ALLOW})
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(&program))); errno != 0 {
		return fmt.Errorf("install a seccomp filter: %w", errno)
	}
	return nil
}
