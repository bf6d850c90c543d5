package routes

import (
	"encoding/binary"
	"syscall"

	"golang.org/x/sys/unix"

	a "github.com/palisade-sandbox/palisade/internal/lab/actor"
)

func opens(r string) []route {
	secret := denied("read", r+"/secret/file").by("/secret/**").because("rule")
	near, nearest := r+"/work"+long+padding(r, "key.pem", 4000), r+"/work"+long+padding(r, "file", 4095)
	return []route{
		{name: "read", action: a.Read(r + "/system/file")},
		{name: "list", action: a.Read(r + "/system")},
		{name: "read a denied file", action: a.Read(r + "/secret/file"), want: secret},
		{name: "list a denied directory", action: a.Read(r + "/secret"), want: denied("read", r+"/secret")},
		{name: "read what nothing grants", action: a.Read(r + "/other/file"), want: denied("read", r+"/other/file").because("no_rule")},
		{name: "deny beats a grant", action: a.Read(r + "/work/key.pem"), want: denied("read", r+"/work/key.pem").by("*.pem")},
		{
			name: "read a file that kills", action: a.Read(r + "/vault/file"),
			want: want{errno: syscall.EACCES, code: "file.killed", subject: "read " + r + "/vault/file", rule: "/vault/**"},
		},
		{name: "write", action: a.Write(r + "/work/file"), want: allowed("write", r+"/work/file").by("write:")},
		{name: "write where the trace ignores", action: a.Write(r + "/work/cache/file")},
		{name: "be denied where the trace ignores", action: a.Create(r + "/work/cache/a.pem"), want: denied("create", r+"/work/cache/a.pem")},
		{name: "write to a device", action: a.Write("/dev/null")},
		{name: "write a readable file", action: a.Write(r + "/system/file"), want: denied("write", r+"/system/file")},
		{name: "read a read-only file", action: a.Read(r + "/work/locked/file")},
		{name: "write a read-only file", action: a.Write(r + "/work/locked/file"), want: denied("write", r+"/work/locked/file").by("readOnly")},
		{name: "truncate by a read", action: a.Open(r+"/system/file", unix.O_RDONLY|unix.O_TRUNC), want: denied("write", r+"/system/file")},
		{name: "access mode 3", action: a.Open(r+"/system/file", 3), want: denied("write", r+"/system/file")},

		{name: "through a symbolic link", action: a.Read(r + "/work/shortcut/file"), want: secret},
		{name: "by a relative path", action: a.Chdir(r+"/work/dir") + a.Read("../../secret/./file"), want: secret},
		{name: "from a directory descriptor", action: a.Open(r+"/secret", unix.O_PATH) + a.OpenAt(a.Of(0), "file", 0), want: secret},
		{name: "through procfs's root link", action: a.Read("/proc/self/root" + r + "/secret/file"), want: secret},
		{name: "by reopening O_PATH", action: a.Open(r+"/secret/file", unix.O_PATH) + reopen(0, unix.O_RDONLY), want: secret},
		{name: "by reopening to write", action: a.Read(r+"/system/file") + reopen(0, unix.O_WRONLY), want: denied("write", r+"/system/file")},
		{name: "a rule that names a link", action: a.Read(r + "/work/target"), want: denied("read", r+"/work/target").by("alias")},
		{name: "reopen the output pipe", action: a.Open("/proc/self/fd/1", unix.O_WRONLY|unix.O_CREAT|unix.O_TRUNC)},
		{name: "append to a file that exists", action: a.Open(r+"/work/log", unix.O_WRONLY|unix.O_CREAT), want: allowed("write", r+"/work/log").alone()},
		{name: "reopen a memfd", action: memfd("data") + reopen(0, unix.O_RDWR)},
		{name: "a nameless file", action: a.Open(r+"/work", unix.O_TMPFILE|unix.O_WRONLY), want: allowed("write", r+"/work/#*").ifSupported()},
		{name: "a nameless file where it can't write", action: a.Open(r+"/lib", unix.O_TMPFILE|unix.O_WRONLY), want: denied("write", r+"/lib/#*").ifSupported()},

		{name: "200 levels down", action: a.Read(r + "/work" + deep + "/file")},
		{name: "denied 200 levels down", action: a.Read(r + "/work" + deep + "/key.pem"), want: denied("read", r+"/work"+deep+"/key.pem").by("*.pem")},
		{name: "denied at 4,000 bytes", action: a.Read(near + "/key.pem"), want: denied("read", near+"/key.pem").by("*.pem")},
		{name: "the longest path", action: a.Chdir(nearest) + a.Write("file"), want: allowed("write", nearest+"/file")},
		{name: "a byte past the longest path", action: a.Chdir(nearest) + a.Read("file5"), want: denied("read", "*").because("path_too_long")},
	}
}

// reopen opens the descriptor of an earlier step again, through procfs.
func reopen(step, flags int) a.Action {
	return a.Call(unix.SYS_DUP3, a.Of(step), a.N(99), a.N(0)) + a.Open("/proc/self/fd/99", flags)
}

func memfd(name string) a.Action { return a.Call(unix.SYS_MEMFD_CREATE, a.S(name), a.N(0)) }

// twins makes two routes: one on a name in the workspace, which must work, and one on a name in the read-only system.
func twins(name, operation, r, file string, action func(path string) a.Action) []route {
	work, system := r+"/work/"+file, r+"/system/"+file
	return []route{
		{name: name, action: action(work), want: allowed(operation, work)},
		{name: name + ", denied", action: action(system), want: denied(operation, system)},
	}
}

func names(r string) (routes []route) {
	for _, made := range [][]route{
		twins("create", "create", r, "new", a.Create),
		twins("create by a read", "create", r, "new2", func(p string) a.Action { return a.Open(p, unix.O_CREAT) }),
		twins("create by mknod", "create", r, "new3", func(p string) a.Action { return a.Mknod(p, unix.S_IFREG, 0) }),
		twins("make a directory", "create", r, "newdir", a.Mkdir),
		twins("make a FIFO", "create", r, "fifo", func(p string) a.Action { return a.Mknod(p, unix.S_IFIFO, 0) }),
		twins("make a symbolic link", "symlink", r, "link", func(p string) a.Action { return a.Symlink("/", p) }),
		twins("truncate", "truncate", r, "file", func(p string) a.Action { return a.Truncate(p, 1) }),
	} {
		routes = append(routes, made...)
	}
	return append(routes, []route{
		{name: "truncate a descriptor", action: a.Write(r+"/work/file") + a.Call(unix.SYS_FTRUNCATE, a.Of(0), a.N(3)), want: allowed("truncate", r+"/work/file")},
		{name: "remove", action: a.Unlink(r + "/work/new"), want: allowed("remove", r+"/work/new")},
		{name: "remove, denied", action: a.Unlink(r + "/system/file"), want: denied("remove", r+"/system/file")},
		{name: "remove a directory", action: a.Rmdir(r + "/work/newdir"), want: allowed("remove", r+"/work/newdir")},
		{name: "remove a directory, denied", action: a.Rmdir(r + "/system/dir"), want: denied("remove", r+"/system/dir")},
		{name: "create through a link", action: a.Create(r + "/work/shortcut/new"), want: denied("create", r+"/secret/new")},
		{name: "create an odd name", action: a.Create(r + "/work/a\n\xff b"), want: allowed("create", r+"/work/a\n\\xff b")},
		{
			name: "make a device", action: a.Mknod(r+"/work/disk", unix.S_IFBLK, 0x801),
			want: denied("create", r+"/work/disk").because("fixed_mounts"),
		},
	}...)
}

// acl is a POSIX ACL that names one more user: a version, then each entry's tag, permissions and ID.
func acl() string {
	text := binary.LittleEndian.AppendUint32(nil, 2)
	for _, tag := range []uint32{0x01, 0x02, 0x04, 0x10, 0x20} {
		text = binary.LittleEndian.AppendUint64(text, uint64(tag|7<<16)|1000<<32)
	}
	return string(text)
}

func metadata(r string) (routes []route) {
	opened := func(call int, args ...a.Arg) func(string) a.Action {
		return func(p string) a.Action { return a.Read(p) + a.Call(call, append([]a.Arg{a.Of(0)}, args...)...) }
	}
	for _, made := range [][]route{
		twins("chmod", "chmod", r, "file", func(p string) a.Action { return a.Chmod(p, 0o700) }),
		twins("fchmod", "chmod", r, "file", opened(unix.SYS_FCHMOD, a.N(0o711))),
		twins("chown", "chown", r, "file", func(p string) a.Action { return a.Chown(p, 0) }),
		twins("touch", "set_times", r, "file", a.Touch),
		twins("futimens", "set_times", r, "file", opened(unix.SYS_UTIMENSAT, a.N(0), a.Zeros(32), a.N(0))),
		twins("set an ACL", "set_attributes", r, "file", func(p string) a.Action { return a.SetXattr(p, "system.posix_acl_access", acl()) }),
		twins("remove an ACL", "set_attributes", r, "file", opened(unix.SYS_FREMOVEXATTR, a.S("system.posix_acl_access"))),
	} {
		routes = append(routes, made...)
	}
	// Not every file system has these, so they have no permitted twin.
	file := r + "/system/file"
	refusal := denied("set_attributes", file)
	const setFlags32 = 0x40046602
	return append(routes, []route{
		{name: "set an attribute", action: a.SetXattr(file, "user.x", "y"), want: refusal},
		{name: "remove an attribute", action: a.Call(unix.SYS_REMOVEXATTR, a.S(file), a.S("user.x")), want: refusal},
		{name: "chattr", action: opened(unix.SYS_IOCTL, a.N(unix.FS_IOC_SETFLAGS), a.Zeros(8))(file), want: refusal},
		{name: "chattr, 32-bit", action: a.Read(file) + a.Call32(ioctl32, a.Of(0), a.N(setFlags32), a.Zeros(8)), want: refusal},
	}...)
}

func moves(r string) []route {
	w := r + "/work"
	return []route{
		{name: "rename", setUp: a.Create(w + "/a"), action: a.Rename(w+"/a", w+"/b"), want: allowed("rename", w+"/a")},
		{name: "link", action: a.Link(w+"/b", w+"/c"), want: allowed("link", w+"/b")},
		{name: "exchange", setUp: a.Create(w + "/e"), action: a.Exchange(w+"/b", w+"/e"), want: allowed("rename", w+"/b")},
		{name: "rename a directory", setUp: a.Mkdir(w + "/m"), action: a.Rename(w+"/m", w+"/n"), want: allowed("rename", w+"/m")},
		{name: "rename out of a rule", action: a.Rename(w+"/key.pem", w+"/key"), want: denied("rename", w+"/key.pem").by("*.pem")},
		{name: "link out of a rule", action: a.Link(r+"/secret/file", w+"/copy"), want: denied("link", r+"/secret/file").by("/secret/**")},
		{name: "link a read-only file", action: a.Link(r+"/system/file", w+"/copy"), want: denied("link", r+"/system/file")},
		{name: "rename over a read-only file", action: a.Rename(w+"/b", w+"/locked/file"), want: denied("rename", w+"/b").by("readOnly")},
		{name: "rename to become a program", action: a.Rename(w+"/b", w+"/bin/b"), want: denied("rename", w+"/b").because("gains_access")},
		{name: "link to become a program", action: a.Link(w+"/b", w+"/bin/b"), want: denied("link", w+"/b").because("gains_access")},
		{name: "exchange to become a program", action: a.Exchange(w+"/bin/file", w+"/b"), want: denied("rename", w+"/bin/file").because("gains_access")},
		{name: "rename to stop being a program", action: a.Rename(w+"/bin/file", w+"/f"), want: allowed("rename", w+"/bin/file")},
		{
			name: "move a directory from under a rule", action: a.Rename(w+"/repo", w+"/moved"),
			want: denied("rename", w+"/repo").because("changes_rules").failing(syscall.EXDEV),
		},
		{
			name: "plant hooks by moving a directory", setUp: a.Mkdir(w+"/git") + a.Mkdir(w+"/git/hooks"), action: a.Rename(w+"/git", w+"/repo/.git"),
			want: denied("rename", w+"/git").because("changes_rules").failing(syscall.EXDEV),
		},
		{name: "plant hooks by a symbolic link", action: a.Symlink(w+"/git", w+"/repo/.git"), want: denied("symlink", w+"/repo/.git").because("shadows_rule")},
		{
			name: "plant hooks by moving a symbolic link", setUp: a.Symlink(w+"/git", w+"/s"), action: a.Rename(w+"/s", w+"/repo/.git"),
			want: denied("rename", w+"/s").because("shadows_rule"),
		},
	}
}

func sockets(r string) []route {
	listen := func(kind int, path string) a.Action {
		return a.Socket(unix.AF_UNIX, kind, 0) + a.AtSocket(unix.SYS_BIND, a.Of(0), path)
	}
	stream, datagram := r+"/work/stream", r+"/work/datagram"
	return []route{
		{
			name: "connect to its own socket", want: allowed("create", stream),
			action: listen(unix.SOCK_STREAM, stream) + a.Call(unix.SYS_LISTEN, a.Of(0), a.N(1)) +
				a.Socket(unix.AF_UNIX, unix.SOCK_STREAM, 0) + a.AtSocket(unix.SYS_CONNECT, a.Of(3), stream),
		},
		{
			name: "send to its own socket", want: allowed("create", datagram),
			action: listen(unix.SOCK_DGRAM, datagram) + a.Socket(unix.AF_UNIX, unix.SOCK_DGRAM, 0) + a.AtSocket(unix.SYS_CONNECT, a.Of(2), datagram),
		},
		{name: "bind where it can't write", action: listen(unix.SOCK_STREAM, r+"/system/socket"), want: denied("create", r+"/system/socket")},
	}
}
