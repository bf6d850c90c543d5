package tasktest

import (
	"encoding/binary"
	"errors"
	"os"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/enforcer"
	"github.com/palisade-sandbox/palisade/internal/lab/actor"
	"github.com/palisade-sandbox/palisade/internal/lab/policytest"
)

func TestMountsOfTheAgentsNamespace(t *testing.T) {
	// The mount is shared, as under systemd, so what a copy of the namespace does to it would show here.
	dir := t.TempDir()
	state, inner := dir+"/state", dir+"/inner"
	must(t, errors.Join(unix.Mount("test", dir, "tmpfs", 0, ""), unix.Mount("", dir, "", unix.MS_SHARED, "")))
	defer func() { must(t, unix.Unmount(dir, unix.MNT_DETACH)) }()
	must(t, errors.Join(os.Mkdir(state, 0o755), os.Mkdir(inner, 0o755), unix.Mount("test", inner, "tmpfs", 0, "")))
	must(t, errors.Join(os.WriteFile(state+"/file", nil, 0o644), os.WriteFile(inner+"/file", nil, 0o644)))
	s := confine(t, policytest.Load(t, header))
	must(t, s.enforcer.Protect(state))
	act := s.actor()
	cover, copied := actor.Mount("test", state, "tmpfs", 0), actor.Call(unix.SYS_UNSHARE, actor.N(unix.CLONE_NEWNS))
	detach := func(path string) actor.Action {
		return actor.Call(unix.SYS_UMOUNT2, actor.S(path), actor.N(unix.MNT_DETACH))
	}
	move := actor.Call(unix.SYS_OPEN_TREE, actor.Here, actor.S(inner), actor.N(unix.OPEN_TREE_CLONE)) +
		actor.Call(unix.SYS_MOVE_MOUNT, actor.Of(0), actor.S(""), actor.Here, actor.S(state), actor.N(unix.MOVE_MOUNT_F_EMPTY_PATH))
	var pids []uint32
	for name, action := range map[string]actor.Action{
		"cover": cover, "detach": detach(dir), "move": move, "remount": actor.Mount("", dir, "", unix.MS_REMOUNT|unix.MS_RDONLY),
		"set attributes":    actor.Call(unix.SYS_MOUNT_SETATTR, actor.Here, actor.S(dir), actor.N(0), actor.Zeros(32), actor.N(32)),
		"cover from a copy": copied + cover, "detach from a copy": copied + detach(inner),
	} {
		got := act(action)
		if pids = append(pids, got.PID); got.Errno != syscall.EPERM || got.Step != action.LastStep() {
			t.Errorf("%s: %v", name, got)
		}
	}
	if got := act(copied + actor.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE) + cover + detach(inner)); got.Errno != 0 {
		t.Errorf("in a private namespace: %v", got)
	}
	must(t, errors.Join(unix.Access(state+"/file", 0), unix.Access(inner+"/file", 0)))
	events := s.events()
	for _, pid := range pids {
		if event := find(t, events, "syscall.denied", pid); event.StatusDetail != "self_protection" {
			t.Errorf("want self_protection: %s", event)
		}
	}

	_, guest := newSandbox(t)
	cgroup, err := os.Open(newCgroup(t))
	must(t, err)
	defer cgroup.Close()
	must(t, guest.Confine(enforcer.Scope{Cgroup: cgroup.Name(), SpareSelf: true}, compile(t, "")))
	if got := (&sandbox{t: t, cgroup: cgroup}).actor()(cover + detach(state)); got.Errno != 0 {
		t.Errorf("as in a guest: %v", got)
	}
}

func TestForkIntoAnotherCgroup(t *testing.T) {
	other := newCgroup(t)
	s := confine(t, policytest.Load(t, header))
	// These are clone3's arguments. The descriptor that the actor opens is the first free one, 3.
	arguments, err := binary.Append(nil, binary.NativeEndian, [11]uint64{0: unix.CLONE_INTO_CGROUP, 4: uint64(unix.SIGCHLD), 10: 3})
	must(t, err)
	action := actor.Open(other, unix.O_PATH) + actor.Call(unix.SYS_CLONE3, actor.S(string(arguments)), actor.N(len(arguments)))
	got := s.actor()(action)
	if got.Errno != syscall.EPERM || got.Step != action.LastStep() {
		t.Fatalf("got %v, want the fork refused", got)
	}
	if event := find(t, s.events(), "syscall.denied", got.PID); event.StatusDetail != "self_protection" {
		t.Errorf("want self_protection: %s", event)
	}
}

func TestLinksOnAStaleProtectedPath(t *testing.T) {
	dir, elsewhere := t.TempDir(), t.TempDir()
	s := confine(t, policytest.Load(t, header))
	must(t, os.WriteFile(elsewhere+"/events", nil, 0o644))
	for _, name := range []string{"/loop", "/away"} {
		must(t, errors.Join(os.Mkdir(dir+name, 0o755), os.WriteFile(dir+name+"/events", nil, 0o644)))
		must(t, errors.Join(s.enforcer.Protect(dir+name+"/events"), os.Rename(dir+name, dir+name+"-old")))
	}
	act := s.actor()
	if got := act(actor.Symlink("loop", dir+"/loop") + actor.Symlink(elsewhere, dir+"/away")); got.Errno != 0 {
		t.Fatal(got)
	}
	if faults := s.enforcer.Repair(); len(faults) != 0 {
		t.Errorf("faults: %+v", faults)
	}
	if target, former := act(actor.Write(elsewhere+"/events")), act(actor.Write(dir+"/away-old/events")); target.Errno != 0 || former.Errno != syscall.EACCES {
		t.Errorf("got %v for the link's target, and %v for the file that had the path", target, former)
	}
}
