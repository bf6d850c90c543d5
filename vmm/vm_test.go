package vmm

import (
	"errors"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/initramfs"
)

func TestVMStreamsAndEvents(t *testing.T) {
	input := make([]byte, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(input)
	spec := Spec{Boundary: VM, Stdin: fileWith(t, input), Stdout: fileWith(t, nil), Stderr: fileWith(t, nil), Workspace: t.TempDir()}
	s := launch(t, spec, "files: {deny: [/tmp/secret]}")
	check(t, s.Start(shell(`cat; exec >&2; pwd; ls /proc/$$/fd; touch /tmp/secret
		echo kept > file; chmod 750 file; chmod u+s file; chmod g+s file; sleep 1000 & exit 3`)))
	got := result{wait(t, s), contents(t, spec.Stdout.Name()), contents(t, spec.Stderr.Name())}

	// No agent was there while it ran.
	var received, denied, generated uint64
	g := DialGuest(serial(s.spec.SensorSocket), GuestOptions{
		OnEvent: func(event *api.Event) {
			received++
			if string(event.GetFile().GetPath()) == "/tmp/secret" && event.GetVerdict().GetAction() == api.Action_ACTION_DENY {
				denied++
			}
		},
		OnCounts: func(count, _ uint64, final bool) {
			if final {
				generated = count
			}
		},
	})
	check(t, errors.Join(g.Drain(patient(t)), g.Close()))
	const stderr = "/workspace\n0\n1\n2\ntouch: /tmp/secret: Permission denied\n" +
		"chmod: file: Operation not permitted\nchmod: file: Operation not permitted\n"
	if got.Code != 3 || got.stdout != string(input) || got.stderr != stderr {
		t.Errorf("exit %+v, %d bytes of output, errors %q", got.Exit, len(got.stdout), got.stderr)
	}
	if denied != 1 || received != generated {
		t.Errorf("%d denials among %d events, of %d generated", denied, received, generated)
	}
	file := filepath.Join(spec.Workspace, "file")
	if info, err := os.Stat(file); err != nil || info.Mode() != 0o750 || contents(t, file) != "kept\n" {
		t.Errorf("the workspace's file: %v, %v", info, err)
	}
}

// The input is never read, and neither is most of the output. The guest lifts its
// own read-only flag from the workspace, which leaves the host's.
func TestVMBlockedStreamsAndReadOnlyShares(t *testing.T) {
	kernel, err := initramfs.CachedKernel("guest-6.1")
	check(t, err)
	stdout, stdoutEnd := pipe(t)
	stderr, stderrEnd := pipe(t)
	workspace := t.TempDir()
	s := launch(t, Spec{
		Boundary: VM, Kernel: kernel.Image, Rootfs: "/", Workspace: workspace, WorkspaceReadOnly: true,
		Stdin: fileWith(t, make([]byte, 16<<20)), Stdout: stdoutEnd, Stderr: stderrEnd,
	})
	g := DialGuest(serial(s.spec.SensorSocket), GuestOptions{})
	defer g.Close()
	guest, err := g.Await(patient(t))
	check(t, err)
	if info := s.Info(); info.Class != "emulated-vm" || info.Kernel != kernel.Release || guest.Kernel != kernel.Release || guest.Users[0] != "root" {
		t.Errorf("got %+v and %+v", info, guest)
	}
	// The root has the workspace's directory too. Writing there works, but only in memory.
	command := shell(`yes >&2; echo $? > "$DIR/status"
		mount -o remount,rw /workspace && ! touch new 2>/dev/null && cat "$DIR/status"; exec yes`)
	command.Env = []string{"DIR=" + workspace}
	check(t, s.Start(command))
	_, err = stderr.Read(make([]byte, 1))
	check(t, errors.Join(err, stderr.Close()))
	status := make([]byte, 5)
	if _, err := io.ReadFull(stdout, status); string(status) != "141\ny" {
		t.Errorf("after a broken pipe: %q, %v", status, err)
	}
	check(t, s.Signal(syscall.SIGTERM))
	if exit := wait(t, s); exit.Code != 143 {
		t.Errorf("got %+v", exit)
	}
	if entries, err := os.ReadDir(workspace); err != nil || len(entries) > 0 {
		t.Errorf("the VM wrote %v (%v)", entries, err)
	}
}

func TestVMDiskImage(t *testing.T) {
	busybox, _, err := initramfs.BusyBox()
	check(t, err)
	root, image := t.TempDir(), filepath.Join(t.TempDir(), "a,b.img")
	check(t, os.WriteFile(root+"/sh", []byte(contents(t, busybox)), fs.ModePerm))
	check(t, os.WriteFile(root+"/note", []byte("old\n"), 0o644))
	if output, err := exec.Command("mkfs.ext4", "-q", "-d", root, image, "16M").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	before := contents(t, image)
	got := run(t, Spec{Boundary: VM, Rootfs: image, CPUs: 2, MemoryMiB: minMemoryMiB},
		Command{Argv: []string{"/sh", "-c", "echo new >> /note; while read x; do echo $x; done < /note; test -t 1"}, Terminal: &WindowSize{}})
	if want := (result{stdout: "old\r\nnew\r\n"}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
	if contents(t, image) != before {
		t.Error("the image changed")
	}
}

func TestVMBootFailureShowsTheConsole(t *testing.T) {
	busybox, _, err := initramfs.BusyBox()
	check(t, err)
	// A program for no machine at all.
	broken := fileWith(t, []byte(contents(t, busybox)))
	_, err = broken.WriteAt([]byte{0, 0}, 18) // e_machine
	check(t, err)
	_, err = Launch(t.Context(), Spec{Boundary: VM, Guest: broken.Name(), Accelerator: Emulation, SensorSocket: socketPath(t)})
	if !errors.Is(err, ErrGuestStream) || !strings.Contains(err.Error(), "Failed to execute /init") {
		t.Errorf("got %v", err)
	}
}
