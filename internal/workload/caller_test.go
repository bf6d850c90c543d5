package workload

import (
	"errors"
	"net"
	"os"
	"os/exec"
	"path"
	"strings"
	"syscall"
	"testing"

	"google.golang.org/protobuf/proto"
)

func TestIdentifyFollowsThePeer(t *testing.T) {
	r := newRig(t)
	socket := path.Join(r.dir, "s")
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: socket})
	r.must(err)
	defer listener.Close()
	client := r.role("dial " + socket)
	pid := r.start("w", client)
	conn, err := listener.AcceptUnix()
	r.must(err)
	defer conn.Close()

	want := Self()
	if want.Pid != uint32(os.Getpid()) || want.User != "root" || string(want.Program) != client.Path {
		t.Errorf("this process is %v", want)
	}
	want.Pid = uint32(pid)
	if got, err := Identify(conn); err != nil || !proto.Equal(got, want) {
		t.Errorf("got %v, %v; want %v", got, err, want)
	}
	// The check for kernels without SO_PEERPIDFD.
	r.must(errors.Join(checkFirstPeer(conn, pid), checkFirstPeer(conn, pid)))
	if err := checkFirstPeer(conn, os.Getpid()); !errors.Is(err, errCallerGone) {
		t.Errorf("another process passed for the peer: %v", err)
	}

	expectGone := func(state string) {
		if _, err := Identify(conn); !errors.Is(err, errCallerGone) || !errors.Is(checkFirstPeer(conn, pid), errCallerGone) {
			t.Errorf("a peer that is %s gave %v", state, err)
		}
	}
	r.must(client.Process.Kill())
	r.await("it ends", func() bool { p, _ := readProcess(pid); return p.ended })
	expectGone("a zombie")
	_ = client.Wait() // killed
	expectGone("reaped")
}

func TestIdentifyRefusesAPeerWithoutAPID(t *testing.T) {
	r := newRig(t)
	pair, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	r.must(err)
	ours, theirs := os.NewFile(uintptr(pair[0]), ""), os.NewFile(uintptr(pair[1]), "")
	defer ours.Close()
	defer theirs.Close()
	agent := r.role("identify")
	agent.ExtraFiles, agent.SysProcAttr = []*os.File{theirs}, &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID}
	if said, err := agent.Output(); err != nil || !strings.Contains(string(said), "outside the agent's PID namespace") {
		t.Errorf("got %s, %v", said, err)
	}
}

func TestInLaunchedSandbox(t *testing.T) {
	r := newRig(t)
	for group, want := range map[string]bool{
		"palisade-0123456789ab": true, "palisade-0123456789ab/workload/x": true, "palisade-agent.service": false, "other": false,
	} {
		if got := InLaunchedSandbox(r.start(group, exec.Command("sleep", "600"))); got != want {
			t.Errorf("in %s: got %t", group, got)
		}
	}
	if !InLaunchedSandbox(1 << 30) {
		t.Error("a process that can't be found was cleared")
	}
}
