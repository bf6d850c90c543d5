package actor

import "golang.org/x/sys/unix"

// Here is the working directory, as a directory descriptor.
var Here = N(unix.AT_FDCWD)

// Open opens a file, with mode 0755 if it creates one.
func Open(path string, flags int) Action { return OpenAt(Here, path, flags) }

// OpenAt is Open from a directory descriptor.
func OpenAt(dir Arg, path string, flags int) Action {
	return Call(unix.SYS_OPENAT, dir, S(path), N(flags), N(0o755))
}

// Read opens a file for reading.
func Read(path string) Action { return Open(path, unix.O_RDONLY) }

// Write opens a file for writing.
func Write(path string) Action { return Open(path, unix.O_WRONLY) }

// Create makes an empty file.
func Create(path string) Action { return Open(path, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL) }

// Mkdir makes a directory.
func Mkdir(path string) Action { return Call(unix.SYS_MKDIRAT, Here, S(path), N(0o755)) }

// Mknod makes a node.
func Mknod(path string, kind, device int) Action {
	return Call(unix.SYS_MKNODAT, Here, S(path), N(kind|0o600), N(device))
}

// Chdir changes the working directory.
func Chdir(path string) Action { return Call(unix.SYS_CHDIR, S(path)) }

// Unlink removes a file.
func Unlink(path string) Action { return Call(unix.SYS_UNLINKAT, Here, S(path), N(0)) }

// Rmdir removes a directory.
func Rmdir(path string) Action { return Call(unix.SYS_UNLINKAT, Here, S(path), N(unix.AT_REMOVEDIR)) }

// Symlink makes a symbolic link at path.
func Symlink(target, path string) Action { return Call(unix.SYS_SYMLINKAT, S(target), Here, S(path)) }

// Link makes a hard link.
func Link(from, to string) Action { return Call(unix.SYS_LINKAT, Here, S(from), Here, S(to), N(0)) }

// Rename renames a file.
func Rename(from, to string) Action {
	return Call(unix.SYS_RENAMEAT2, Here, S(from), Here, S(to), N(0))
}

// Exchange swaps two files.
func Exchange(a, b string) Action {
	return Call(unix.SYS_RENAMEAT2, Here, S(a), Here, S(b), N(unix.RENAME_EXCHANGE))
}

// Truncate sets a file's size.
func Truncate(path string, size int) Action { return Call(unix.SYS_TRUNCATE, S(path), N(size)) }

// Chmod sets a file's mode.
func Chmod(path string, mode int) Action { return Call(unix.SYS_FCHMODAT, Here, S(path), N(mode)) }

// Chown gives a file to a user.
func Chown(path string, uid int) Action {
	return Call(unix.SYS_FCHOWNAT, Here, S(path), N(uid), N(-1), N(0))
}

// Touch sets a file's times to the present.
func Touch(path string) Action { return Call(unix.SYS_UTIMENSAT, Here, S(path), N(0), N(0)) }

// SetXattr sets an extended attribute.
func SetXattr(path, name, value string) Action {
	return Call(unix.SYS_SETXATTR, S(path), S(name), S(value), N(len(value)), N(0))
}

// Exec runs a program with the argument "nop", and any others.
func Exec(path string, args ...string) Action {
	return Call(unix.SYS_EXECVE, S(path), Argv(append([]string{path, "nop"}, args...)...), N(0))
}

// ExecDescriptor runs an open program with the argument "nop".
func ExecDescriptor(fd Arg) Action {
	return Call(unix.SYS_EXECVEAT, fd, S(""), Argv("program", "nop"), N(0), N(unix.AT_EMPTY_PATH))
}

// Mount mounts a file system.
func Mount(source, target, kind string, flags int) Action {
	return Call(unix.SYS_MOUNT, S(source), S(target), S(kind), N(flags), N(0))
}

// Socket makes a socket.
func Socket(family, kind, protocol int) Action {
	return Call(unix.SYS_SOCKET, N(family), N(kind), N(protocol))
}

// AtSocket calls bind or connect with a Unix socket's path.
func AtSocket(call int, fd Arg, path string) Action {
	return Call(call, fd, S("\x01\x00"+path), N(2+len(path)+1))
}
