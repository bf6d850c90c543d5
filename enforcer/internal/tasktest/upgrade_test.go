package tasktest

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/enforcer"
	"github.com/palisade-sandbox/palisade/internal/bpf"
	"github.com/palisade-sandbox/palisade/internal/lab"
	"github.com/palisade-sandbox/palisade/internal/lab/actor"
	"github.com/palisade-sandbox/palisade/internal/lab/policytest"
	"github.com/palisade-sandbox/palisade/internal/table"
)

const upgraderVariable = "PALISADE_TEST_UPGRADE"

// upgrade is the whole of a process that a test kills.
func upgrade(pins string) {
	bpf.Variant = "interrupted"
	_, err := enforcer.New(enforcer.Options{PinDir: pins})
	fmt.Println("the upgrade was not interrupted:", err)
	os.Exit(1)
}

// hooks returns the pins of one hook.
func (p *pinned) hooks(name string) []string {
	paths, err := filepath.Glob(p.dir + "/v1/tasks/programs/*/hook_" + name)
	must(p.t, err)
	return paths
}

// program identifies the one program that is pinned on a hook, and its instructions.
func (p *pinned) program(hook string) (ebpf.ProgramID, string) {
	t, paths := p.t, p.hooks(hook)
	t.Helper()
	if len(paths) != 1 {
		t.Fatalf("the hook has the pins %v", paths)
	}
	attached, err := link.LoadPinnedLink(paths[0], nil)
	must(t, err)
	defer attached.Close()
	about, err := attached.Info()
	must(t, err)
	program, err := ebpf.NewProgramFromID(about.Program)
	must(t, err)
	defer program.Close()
	info, err := program.Info()
	must(t, err)
	return about.Program, info.Tag
}

func isLoaded(id ebpf.ProgramID) bool {
	program, err := ebpf.NewProgramFromID(id)
	return err == nil && program.Close() == nil
}

// One test has all the steps, as each load takes seconds under emulation.
func TestRestartsUpgradesAndRepairs(t *testing.T) {
	defer func() { bpf.Variant = "" }()
	allowed, secret, guarded, cgroup := newFile(t), newFile(t), newFile(t), newCgroup(t)
	p := newPinned(t)
	must(t, p.Protect(guarded))
	p.restart()
	s, err := p.NewSandbox()
	must(t, err)
	must(t, s.Protect(secret))
	must(t, s.Confine(enforcer.Scope{Cgroup: cgroup}, compile(t, "files: {deny: ["+secret+"]}\ntrace: {files: changes, syscalls: [umask]}\n")))
	owned := p.ownDevice(s)
	// A busier workload makes loading several times slower under emulation.
	w := startWorker(t, cgroup, "mix", allowed, secret, "25")
	first, firstTag := p.program("file_open")

	p.restart()
	if id, _ := p.program("file_open"); id != first || p.Upgraded() || len(p.Repair()) != 0 {
		t.Error("a restart of the same build did more than adopt")
	}
	must(t, os.RemoveAll(p.dir+"/v1/tasks"))
	p.expectFault("missing")
	must(t, p.Close())

	// An upgrade runs out of descriptors while it loads.
	bpf.Variant = "other"
	open, err := os.ReadDir("/proc/self/fd")
	must(t, err)
	var limit syscall.Rlimit
	must(t, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit))
	must(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: uint64(len(open) + 30), Max: limit.Max}))
	_, err = enforcer.New(enforcer.Options{PinDir: p.dir})
	must(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit))
	expectError(t, err, "load the LSM programs")
	if id, _ := p.program("file_open"); id != first {
		t.Error("a failed upgrade changed the programs")
	}

	// Another is killed while it attaches.
	upgrader := exec.Command("/proc/self/exe")
	upgrader.Env, upgrader.Stdout = append(os.Environ(), upgraderVariable+"="+p.dir), os.Stdout
	must(t, upgrader.Start())
	t.Cleanup(func() { _ = upgrader.Process.Kill() }) // if the test has failed
	eventually(t, "the upgrade has begun to attach", func() bool { return len(p.hooks("file_open")) == 2 })
	_ = upgrader.Process.Kill() // on a loaded machine it may have finished
	t.Log("the upgrader:", upgrader.Wait())

	// The next finds the members although their pin has gone, and takes an empty directory for no missing hook.
	must(t, os.Mkdir(p.dir+"/v1/tasks/programs/2000000000-0", 0o700))
	must(t, os.Remove(p.dir+"/v1/tasks/maps/members"))
	p.open()
	p.expectFault("members")
	_, secondTag := p.program("file_open")
	if !p.Upgraded() || secondTag == firstTag {
		t.Errorf("upgraded: %v, from %s to %s", p.Upgraded(), firstTag, secondTag)
	}
	eventually(t, "the first programs have gone", func() bool { return !isLoaded(first) })

	rounds, probes := w.finishMix()
	s = p.Sandboxes()[0]
	expectProcesses(t, s, 0)
	events := records(t, p.Enforcer)[s.Number()]
	got := []int{
		count(events, isDenial), count(events, func(e *api.Event) bool { return e.GetFile() != nil && !isDenial(e) }),
		count(events, func(e *api.Event) bool { return e.GetExec() != nil }), len(events),
	}
	// The rest are a system call for each round, and an exit for each exec.
	if want := []int{rounds + probes, rounds, probes + 1, 3*rounds + 3*probes + 2}; !slices.Equal(got, want) {
		t.Errorf("denials, writes, execs and all records number %v, want %v", got, want)
	}

	p.checkDevice(s, cgroup, owned)
	p.checkMissingHooks(cgroup)
	p.checkInterruptedMending(cgroup)
	p.checkMissingRing(cgroup, secret)
	p.checkCrowding()
	s = p.Sandboxes()[0]

	dir, err := os.Open(cgroup)
	must(t, err)
	defer dir.Close()
	inside := &sandbox{t: t, cgroup: dir}
	if err := inside.command(lab.Binary(t, "worker"), "probe", secret).Run(); err != nil {
		t.Errorf("after the repair: %v", err)
	}
	t.Run("protection", func(t *testing.T) {
		inside.t = t
		if got := inside.actor()(actor.Write(guarded)); got.Errno != syscall.EACCES {
			t.Errorf("a file that was protected before all this: %v", got)
		}
	})

	// A tracer that was pinned lingers, and must not be in the way of the next.
	for _, policy := range []string{"", "trace: {syscalls: [umask]}\n"} {
		must(t, s.SetTable(compile(t, policy)))
	}
	must(t, errors.Join(s.SetProcessLimit(table.ProcessLimit{Max: 1}), s.Remove()))
	for _, name := range []string{"counts", "tasks/maps/members", "tasks/maps/sandboxes", "tasks/maps/scopes", "tasks/maps/limits"} {
		if n := p.entries(name); n != 0 {
			t.Errorf("%s still has %d entries", name, n)
		}
	}
	if n := p.entries("tasks/maps/devices"); n != 1 {
		t.Errorf("the devices have %d entries, want the one node", n)
	}
	if got, want := p.entries("tasks/maps/protected"), strings.Count(guarded, "/")+1; got != want {
		t.Errorf("%d files are protected, want %d: the mount namespace, and those on the way to %s", got, want, guarded)
	}
}

func (p *pinned) entries(name string) (n int) {
	m, err := ebpf.LoadPinnedMap(p.dir+"/v1/"+name, nil)
	must(p.t, err)
	defer m.Close()
	var key, value []byte
	entries := m.Iterate()
	for entries.Next(&key, &value) {
		n++
	}
	must(p.t, entries.Err())
	return n
}

func TestProtectionFollowsItsPathAndItsSandbox(t *testing.T) {
	shared, own := newFile(t), newFile(t)
	one, other := confine(t, policytest.Load(t, header)), confine(t, policytest.Load(t, header))
	must(t, errors.Join(one.enforcer.Protect(shared), one.enforcer.Protect(shared), one.kernel.Protect(own)))
	inOne, inOther := one.actor(), other.actor()
	if mine, theirs := inOne(actor.Write(own)), inOther(actor.Write(own)); mine.Errno != syscall.EACCES || theirs.Errno != 0 {
		t.Errorf("got %v in the sandbox that the file is protected from, and %v in another", mine, theirs)
	}
	must(t, errors.Join(os.Rename(shared, shared+"-old"), os.WriteFile(shared, nil, 0o644)))
	if faults := one.enforcer.Repair(); len(faults) != 0 {
		t.Errorf("faults: %+v", faults)
	}
	if present, former := inOther(actor.Write(shared)), inOther(actor.Write(shared+"-old")); present.Errno != syscall.EACCES || former.Errno != 0 {
		t.Errorf("got %v for the file that has the path, and %v for the one that had it", present, former)
	}
}
