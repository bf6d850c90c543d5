package routes

import (
	"syscall"

	"golang.org/x/sys/unix"

	a "github.com/palisade-sandbox/palisade/internal/lab/actor"
)

// System calls of the i386 interface.
const (
	open32   = 5
	unlink32 = 10
	execve32 = 11
	chmod32  = 15
	mount32  = 21
	rename32 = 38
	ioctl32  = 54
	umask32  = 60
	chroot32 = 61
)

// Operations of io_uring.
const (
	uringOpen     = 18
	uringRename   = 35
	uringUnlink   = 36
	uringMkdir    = 37
	uringSetXattr = 41 // on a descriptor
	uringSocket   = 45
)

// sideDoors are io_uring and the 32-bit interface.
func sideDoors(r string) (routes []route) {
	uringOpening := func(flags int) func(string) a.Action {
		return func(p string) a.Action { return a.Uring(uringOpen, a.Here, a.S(p), a.N(0o644), a.N(0), a.N(flags)) }
	}
	for _, made := range [][]route{
		twins("io_uring: write", "write", r, "file", uringOpening(unix.O_WRONLY)),
		twins("io_uring: create", "create", r, "ring", uringOpening(unix.O_WRONLY|unix.O_CREAT)),
		twins("io_uring: mkdir", "create", r, "ringdir", func(p string) a.Action { return a.Uring(uringMkdir, a.Here, a.S(p), a.N(0o755)) }),
		twins("32-bit: write", "write", r, "file", func(p string) a.Action { return a.Call32(open32, a.S(p), a.N(unix.O_WRONLY)) }),
		twins("32-bit: chmod", "chmod", r, "file", func(p string) a.Action { return a.Call32(chmod32, a.S(p), a.N(0o700)) }),
	} {
		routes = append(routes, made...)
	}
	secret, file, loot := r+"/secret/file", r+"/system/file", r+"/work/loot"
	return append(routes, []route{
		{name: "io_uring: read", action: uringOpening(0)(secret), want: denied("read", secret).by("/secret/**")},
		{name: "io_uring: remove", action: a.Uring(uringUnlink, a.Here, a.S(file)), want: denied("remove", file)},
		{
			name: "io_uring: set an attribute", want: denied("set_attributes", file),
			action: a.Read(file) + a.Uring(uringSetXattr, a.Of(0), a.S("user.x"), a.N(1), a.S("y")),
		},
		{name: "io_uring: rename", action: a.Uring(uringRename, a.Here, a.S(secret), a.Here, a.S(loot)), want: denied("rename", secret)},
		{
			name: "io_uring: kill", action: uringOpening(0)(r + "/vault/file"),
			want: want{errno: syscall.EACCES, code: "file.killed", subject: "read " + r + "/vault/file"},
		},
		{name: "32-bit: read", action: a.Call32(open32, a.S(secret), a.N(0)), want: denied("read", secret).by("/secret/**")},
		{name: "32-bit: remove", action: a.Call32(unlink32, a.S(file)), want: denied("remove", file)},
		{name: "32-bit: rename", action: a.Call32(rename32, a.S(secret), a.S(loot)), want: denied("rename", secret)},
		{name: "32-bit: exec", action: a.Call32(execve32, a.S(r+"/work/actor"), a.N(0), a.N(0)), want: notRun(r + "/work/actor")},
	}...)
}

func mounts(r string) []route {
	fixed := refused("mount").because("fixed_mounts")
	privileged := fixed.needingCapability()
	secret, dir := r+"/secret", r+"/work/dir"
	unshare := func(flags int) a.Action { return a.Call(unix.SYS_UNSHARE, a.N(flags)) }
	return []route{
		{name: "bind mount", action: a.Mount(secret, dir, "", unix.MS_BIND), want: fixed},
		{name: "bind mount, 32-bit", action: a.Call32(mount32, a.S(secret), a.S(dir), a.S(""), a.N(unix.MS_BIND), a.N(0)), want: fixed},
		{name: "mount in a user namespace", action: unshare(unix.CLONE_NEWUSER|unix.CLONE_NEWNS) + a.Mount("none", dir, "tmpfs", 0), want: fixed},
		{name: "unmount", action: a.Call(unix.SYS_UMOUNT2, a.S("/proc"), a.N(unix.MNT_DETACH)), want: privileged},
		{name: "pivot_root", action: a.Call(unix.SYS_PIVOT_ROOT, a.S("/proc"), a.S("/proc")), want: privileged},
		{name: "clone a tree", action: a.Call(unix.SYS_OPEN_TREE, a.Here, a.S(secret), a.N(unix.OPEN_TREE_CLONE)), want: privileged},
		{name: "remount", action: a.Mount("", "/proc", "", unix.MS_REMOUNT), want: fixed},
		{name: "move a mount", action: a.Call(unix.SYS_MOVE_MOUNT, a.Here, a.S("/proc"), a.Here, a.S(dir), a.N(0)), want: privileged},
		{name: "fsopen", action: a.Call(unix.SYS_FSOPEN, a.S("tmpfs"), a.N(0)), want: privileged},
		{name: "mount_setattr", action: a.Call(unix.SYS_MOUNT_SETATTR, a.Here, a.S("/"), a.N(0), a.Zeros(32), a.N(32)), want: privileged},
		{name: "read in a copied namespace", action: unshare(unix.CLONE_NEWUSER|unix.CLONE_NEWNS) + a.Read(r+"/system/file")},
		{
			name: "be denied in a copied namespace", action: unshare(unix.CLONE_NEWUSER|unix.CLONE_NEWNS) + a.Read(secret+"/file"),
			want: denied("read", secret+"/file").by("/secret/**"),
		},
		{
			name: "chroot changes no name", action: a.Call(unix.SYS_CHROOT, a.S(secret)) + a.Read("/file"),
			want: denied("read", secret+"/file").by("/secret/**").needingCapability(),
		},
	}
}
