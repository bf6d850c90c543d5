package tasktest

import (
	"errors"
	"net"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/internal/lab/actor"
	"github.com/palisade-sandbox/palisade/internal/lab/policytest"
)

func TestSocketsOutsideTheSandbox(t *testing.T) {
	dir := t.TempDir()
	for _, name := range []string{"named", "globbed", "ungranted"} {
		listener, err := net.Listen("unix", dir+"/"+name)
		must(t, err)
		defer listener.Close()
		must(t, os.Chmod(dir+"/"+name, 0o777))
	}
	logger, err := net.ListenPacket("unixgram", dir+"/log")
	must(t, err)
	defer logger.Close()
	must(t, errors.Join(os.Chmod(dir, 0o755), os.Chmod(filepath.Dir(dir), 0o755)))
	s := confine(t, policytest.Load(t, header+"files: {read: [/**], write: ["+dir+"/named, "+dir+"/glob*]}\n"))
	act := s.actor()
	connect := func(kind, uid int, name string) actor.Result {
		return act(actor.Socket(unix.AF_UNIX, kind, 0) + actor.Call(unix.SYS_SETUID, actor.N(uid)) +
			actor.AtSocket(unix.SYS_CONNECT, actor.Of(0), dir+"/"+name))
	}
	reasons := map[actor.Result]string{
		connect(unix.SOCK_STREAM, 0, "named"):        "",
		connect(unix.SOCK_STREAM, 1000, "globbed"):   "",
		connect(unix.SOCK_STREAM, 0, "globbed"):      "self_protection",
		connect(unix.SOCK_STREAM, 1000, "ungranted"): "no_rule",
		connect(unix.SOCK_DGRAM, 0, "log"):           "no_rule",
	}
	events := s.events()
	for got, reason := range reasons {
		if (got.Errno == 0) != (reason == "") {
			t.Errorf("got %v, want a denial for %q", got, reason)
		} else if reason != "" && find(t, events, "file.denied", got.PID).StatusDetail != reason {
			t.Errorf("want the reason %s: %s", reason, find(t, events, "file.denied", got.PID))
		}
	}
}

func TestDescriptorsFromOutside(t *testing.T) {
	dir := t.TempDir()
	must(t, errors.Join(os.WriteFile(dir+"/secret", nil, 0o644), os.WriteFile(dir+"/plain", nil, 0o644)))
	s := confine(t, policytest.Load(t, header+"files: {deny: ["+dir+"/secret]}\n"))
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	must(t, err)
	defer unix.Close(pair[0])
	// In a detached copy of the directory, the secret would pass for /secret.
	tree, err := unix.OpenTree(unix.AT_FDCWD, dir, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	must(t, err)
	socket, detached := os.NewFile(uintptr(pair[1]), "socket"), os.NewFile(uintptr(tree), "tree")
	defer socket.Close()
	defer detached.Close()
	act := s.actor(socket, detached)
	// The descriptor that a message brings is the first free one, 5.
	receive := func(name string) actor.Result {
		file, err := os.Open(dir + "/" + name)
		must(t, err)
		defer file.Close()
		must(t, unix.Sendmsg(pair[0], nil, unix.UnixRights(int(file.Fd())), nil, 0))
		return act(actor.Receive(actor.N(3)) + actor.Call(unix.SYS_FCNTL, actor.N(5), actor.N(unix.F_GETFD)))
	}
	plain, secret, below := receive("plain"), receive("secret"), act(actor.OpenAt(actor.N(4), "secret", 0))
	if plain.Errno != 0 || secret.Errno != syscall.EBADF || below.Errno != syscall.EACCES {
		t.Fatalf("got %v for a plain file, %v for the secret, and %v below a detached tree", plain, secret, below)
	}
	events := s.events()
	if event := find(t, events, "file.denied", secret.PID); event.File.Path != dir+"/secret" {
		t.Errorf("want the secret's path: %s", event)
	}
	if event := find(t, events, "file.denied", below.PID); event.StatusDetail != "outside_root" {
		t.Errorf("want outside_root: %s", event)
	}
}

func TestProtectedFiles(t *testing.T) {
	dir := t.TempDir()
	must(t, errors.Join(os.MkdirAll(dir+"/above/state", 0o755), os.WriteFile(dir+"/above/state/file", nil, 0o644), os.Mkdir(dir+"/view", 0o755)))
	must(t, unix.Mknod(dir+"/port", unix.S_IFCHR|0o600, int(unix.Mkdev(1, 7))))
	s := confine(t, policytest.Load(t, header))
	must(t, errors.Join(s.enforcer.Protect(dir+"/above/state"), s.enforcer.Protect(dir+"/port")))
	act := s.actor()
	file := dir + "/above/state/file"
	private := actor.Call(unix.SYS_UNSHARE, actor.N(unix.CLONE_NEWNS)) + actor.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE)
	var pids []uint32
	for name, action := range map[string]actor.Action{
		"write": actor.Write(file), "remove": actor.Unlink(file), "link": actor.Link(file, dir+"/alias"),
		"create": actor.Create(dir + "/above/state/new"), "move an ancestor": actor.Rename(dir+"/above", dir+"/elsewhere"),
		"write through a mount":   private + actor.Mount(dir+"/above/state", dir+"/view", "", unix.MS_BIND) + actor.Write(dir+"/view/file"),
		"open the device's twin":  actor.Mknod(dir+"/twin", unix.S_IFCHR, int(unix.Mkdev(1, 7))) + actor.Read(dir+"/twin"),
		"add to a BPF filesystem": actor.Mkdir("/sys/fs/bpf/new"),
	} {
		got := act(action)
		if pids = append(pids, got.PID); got.Errno != syscall.EACCES || got.Step != action.LastStep() {
			t.Errorf("%s: %v", name, got)
		}
	}
	if got := act(private + actor.Call(unix.SYS_UMOUNT2, actor.S("/sys/fs/bpf"), actor.N(0))); got.Errno != syscall.EPERM {
		t.Errorf("unmount a BPF file system: %v", got)
	}
	if got := act(actor.Read(file) + actor.Create(dir+"/above/beside")); got.Errno != 0 {
		t.Errorf("reading the file, and writing beside it: %v", got)
	}
	events := s.events()
	for _, pid := range pids {
		if event := find(t, events, "file.denied", pid); event.StatusDetail != "self_protection" {
			t.Errorf("want self_protection: %s", event)
		}
	}
}
