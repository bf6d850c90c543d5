package control_test

import (
	"errors"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/control"
	"github.com/palisade-sandbox/palisade/internal/control/controltest"
)

func listen(socket, group string) (*control.Server, error) {
	return control.Listen(control.ServerOptions{Socket: socket, Group: group, Admit: func(*net.UnixConn) (*api.Caller, error) { return nil, nil }})
}

func TestSocketModes(t *testing.T) {
	defer unix.Umask(unix.Umask(0))
	for group, want := range map[string]struct {
		mode fs.FileMode
		gid  uint32
	}{"": {0o600, 0}, "root": {0o660, 0}, "4242": {0o660, 4242}} {
		socket := filepath.Join(filepath.Dir(controltest.Socket(t)), "made", "agent.sock")
		server, err := listen(socket, group)
		if err != nil {
			t.Fatal(err)
		}
		var info syscall.Stat_t
		if err := syscall.Lstat(socket, &info); err != nil || fs.FileMode(info.Mode).Perm() != want.mode || info.Gid != want.gid {
			t.Errorf("group %q gives mode %o and gid %d, %v", group, info.Mode, info.Gid, err)
		}
		if err := server.Close(); err != nil {
			t.Error(err)
		}
	}
}

func TestListenTakesOverOnlyAStaleSocket(t *testing.T) {
	socket := controltest.Socket(t)
	refused := func(socket, group, want string) {
		t.Helper()
		if _, err := listen(socket, group); err == nil || !strings.Contains(err.Error(), want) {
			t.Fatalf("got %v, want %q", err, want)
		}
	}
	refused(socket, "no-such-group", "socketGroup")
	refused(socket+strings.Repeat("x", 100), "", "107 bytes")
	refused("@palisade-test", "", "abstract")
	if err := os.WriteFile(socket+".txt", nil, 0o600); err != nil {
		t.Fatal(err)
	}
	refused(socket+".txt", "", "not a socket")

	other, err := net.ListenUnix("unix", &net.UnixAddr{Name: socket})
	if err != nil {
		t.Fatal(err)
	}
	refused(socket, "", "another agent")
	other.SetUnlinkOnClose(false)
	other.Close()
	if _, err := control.Dial(t.Context(), socket); !errors.Is(err, control.ErrNoAgent) {
		t.Errorf("a stale socket gives %v", err)
	}

	stop := controltest.Serve(t, control.ServerOptions{Socket: socket}, controltest.New(t))
	refused(socket, "", "another agent")
	if _, err := dial(t, socket).List(t.Context(), &api.ListRequest{}); err != nil {
		t.Error(err)
	}
	stop()
	if _, err := control.Dial(t.Context(), socket); !errors.Is(err, control.ErrNoAgent) {
		t.Errorf("a removed socket gives %v", err)
	}
}

// asNobody runs f on a thread that has given up root, and that ends with it.
func asNobody(t *testing.T, f func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread()
		if _, _, errno := unix.RawSyscall(unix.SYS_SETRESUID, 65534, 65534, 65534); errno != 0 {
			t.Error(errno)
			return
		}
		f()
	}()
	<-done
}

func TestDialTellsOtherFailuresFromAnAbsentAgent(t *testing.T) {
	socket, _ := serve(t, controltest.New(t))
	if err := os.Chmod(filepath.Dir(socket), 0o777); err != nil {
		t.Fatal(err)
	}
	fails := func(socket, want string) {
		if _, err := control.Dial(t.Context(), socket); err == nil || errors.Is(err, control.ErrNoAgent) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	asNobody(t, func() {
		fails(socket, "socketGroup")
		if stranger, err := net.Listen("unix", socket+"2"); err == nil {
			t.Cleanup(func() { stranger.Close() })
		}
	})
	fails(socket+"2", "not root")
	fails(socket+strings.Repeat("x", 100), "107 bytes")
}
