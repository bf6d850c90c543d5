package tasktest

import (
	"errors"
	"os"
	"strconv"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/enforcer"
	"github.com/palisade-sandbox/palisade/internal/lab/actor"
	"github.com/palisade-sandbox/palisade/internal/lab/policytest"
)

func TestConfineTakesInWhatExists(t *testing.T) {
	secret := newFile(t)
	policy := denying(t, secret)
	// With the programs loaded, Confine is over while the family still forks.
	confine(t, policytest.Load(t, header))
	for _, kind := range []string{"cgroup", "process"} {
		t.Run(kind, func(t *testing.T) {
			e, s := newSandbox(t)
			cgroup := newCgroup(t)
			must(t, os.MkdirAll(cgroup+"/a/b", 0o755))
			bystander := startWorker(t, newCgroup(t), "forks")
			w := startWorker(t, cgroup+"/a/b", "family", secret)
			must(t, s.Confine(map[string]enforcer.Scope{"cgroup": {Cgroup: cgroup}, "process": {PID: w.pid()}}[kind], policy))
			for pid, want := range map[int]bool{w.pid(): true, bystander.pid(): false, os.Getpid(): false} {
				if got, err := e.IsMember(pid); got != want || err != nil {
					t.Errorf("IsMember(%d) = %v, %v", pid, got, err)
				}
			}
			bystander.finish()
			results := w.finish()
			denied := strings.Count(results, "denied")
			if denied < 4 || strings.Contains(results, "opened") {
				t.Errorf("the tasks say %q", results)
			}
			expectProcesses(t, s, 0)

			events, runs := records(t, e)[s.Number()], map[uint64]bool{}
			for _, event := range events {
				process, parent := event.GetProcess(), w.pid()
				if int(process.GetPid()) == w.pid() {
					runs[process.GetExecId()], parent = true, os.Getpid()
				}
				if int(process.GetParentPid()) != parent || process.GetExecId() == 0 {
					t.Errorf("want the parent %d and an exec ID: %v", parent, event)
				}
			}
			if got := count(events, isDenial); got != denied || len(runs) != 1 {
				t.Errorf("%d records for %d denials, and the threads of one process have the exec IDs %v", got, denied, runs)
			}
		})
	}
}

func TestConfineRefusesWithoutEffect(t *testing.T) {
	policy, outer := compile(t, ""), newCgroup(t)
	must(t, os.MkdirAll(outer+"/taken/inner", 0o755))
	e, owner := newSandbox(t)
	must(t, owner.Confine(enforcer.Scope{Cgroup: outer + "/taken"}, policy))
	mixed := newCgroup(t)
	free, member := startWorker(t, mixed, "forks"), startWorker(t, outer+"/taken", "forks")
	must(t, os.WriteFile(mixed+"/cgroup.procs", []byte(strconv.Itoa(member.pid())), 0))
	const noProcess = 1<<22 + 1

	_, s := newSandbox(t)
	for scope, words := range map[enforcer.Scope]string{
		{}:                               "either",
		{Cgroup: mixed, PID: free.pid()}: "either",
		{PID: -1}:                        "no process can have",
		{Cgroup: "/proc"}:                "not a cgroup",
		{Cgroup: outer}:                  "another sandbox",
		{Cgroup: outer + "/taken"}:       "another sandbox",
		{Cgroup: outer + "/taken/inner"}: "another sandbox",
		{Cgroup: mixed}:                  "another sandbox",
		{PID: member.pid()}:              "another sandbox",
		{PID: 1}:                         "",
		{PID: 2}:                         "kernel thread",
		{PID: noProcess}:                 "no live process",
		{Cgroup: newCgroup(t), RootPID: noProcess}: "no live process",
	} {
		expectError(t, s.Confine(scope, policy), words)
	}
	expectError(t, s.Confine(enforcer.Scope{PID: free.pid()}, nil), "not a compiled policy")
	expectError(t, s.SetTable(policy), "not confined")
	if got, err := e.IsMember(free.pid()); got || err != nil {
		t.Errorf("a refused scope took in a process: %v, %v", got, err)
	}
	expectProcesses(t, owner, 1)

	// Once let go, the member can join another, and its owner's cgroup is free.
	must(t, owner.Unconfine())
	expectProcesses(t, owner, 0)
	expectError(t, s.Confine(enforcer.Scope{PID: os.Getpid()}, policy), "own process")
	must(t, errors.Join(s.Confine(enforcer.Scope{Cgroup: mixed}, policy), s.Confine(enforcer.Scope{Cgroup: mixed}, policy)))
	expectError(t, s.Confine(enforcer.Scope{Cgroup: outer}, policy), "another scope")
	must(t, owner.Confine(enforcer.Scope{Cgroup: outer}, policy))
	expectProcesses(t, s, 2)
	must(t, owner.Remove())
	expectError(t, owner.Confine(enforcer.Scope{Cgroup: outer}, policy), "removed")
	free.finish()
	member.finish()
}

func TestSandboxesConfinedAtOnceKeepTheirOwn(t *testing.T) {
	policy := compile(t, "")
	workers := map[*enforcer.Sandbox]*worker{}
	scopes := map[*enforcer.Sandbox]enforcer.Scope{}
	for i := range 16 {
		_, s := newSandbox(t)
		cgroup := newCgroup(t)
		workers[s] = startWorker(t, cgroup, "forks")
		scopes[s] = []enforcer.Scope{{Cgroup: cgroup}, {PID: workers[s].pid()}}[i%2]
	}
	var running sync.WaitGroup
	for s, w := range workers {
		running.Go(func() {
			err := s.Confine(scopes[s], policy)
			members, listErr := s.Members()
			if err := errors.Join(err, listErr, s.Remove()); err != nil || len(members) != 1 || members[0] != w.pid() {
				t.Errorf("the sandbox of process %d had %v: %v", w.pid(), members, err)
			}
		})
	}
	running.Wait()
	for _, w := range workers {
		w.finish()
	}
}

func TestUnconfineFailsNoAction(t *testing.T) {
	file, cgroup := newFile(t), newCgroup(t)
	// The mode bits mean nothing to root, but a setting that has no reader refuses it by itself.
	w := startWorker(t, cgroup, "mix", file, "/proc/sys/vm/drop_caches", "1")
	policy := denying(t, "/nowhere")
	for range 10 {
		_, s := newSandbox(t)
		must(t, errors.Join(s.Confine(enforcer.Scope{Cgroup: cgroup}, policy), s.Remove()))
	}
	w.finishMix()
}

func TestRootComesFromRootPID(t *testing.T) {
	root := t.TempDir()
	must(t, errors.Join(os.WriteFile(root+"/secret", nil, 0o644), os.WriteFile(root+"/plain", nil, 0o644)))
	s := confine(t, policytest.Load(t, header))
	act := s.actor()
	act(actor.Read(root))
	must(t, s.kernel.Unconfine())

	jailed := startWorker(t, newCgroup(t), "jail", root)
	must(t, s.kernel.Confine(enforcer.Scope{Cgroup: s.cgroup.Name(), RootPID: jailed.pid()}, denying(t, "/secret")))
	if secret, plain := act(actor.Read(root+"/secret")), act(actor.Read(root+"/plain")); secret.Errno == 0 || plain.Errno != 0 {
		t.Errorf("got %v for the secret, and %v beside it", secret, plain)
	}
	jailed.finish()
}

func TestSocketOlderThanItsSandbox(t *testing.T) {
	socket, cgroup := t.TempDir()+"/socket", newCgroup(t)
	server := startWorker(t, cgroup, "listen", socket)
	e, s := newSandbox(t)
	must(t, s.Confine(enforcer.Scope{Cgroup: cgroup}, compile(t, "")))
	dir, err := os.Open(cgroup)
	must(t, err)
	defer dir.Close()
	connect := actor.Socket(unix.AF_UNIX, unix.SOCK_STREAM, 0) + actor.AtSocket(unix.SYS_CONNECT, actor.Of(0), socket)
	own, other := (&sandbox{t: t, cgroup: dir}).actor()(connect), confine(t, policytest.Load(t, header)).actor()(connect)
	if own.Errno != 0 || other.Errno != unix.EACCES {
		t.Errorf("got %v from its own sandbox, and %v from another", own, other)
	}

	// What it has connected may outlive a process, so it stays a member until it is reaped.
	must(t, errors.Join(server.input.Close(), unix.Waitid(unix.P_PID, server.pid(), nil, unix.WEXITED|unix.WNOWAIT, nil)))
	if member, err := e.IsMember(server.pid()); !member || err != nil {
		t.Errorf("IsMember of a zombie = %v, %v", member, err)
	}
	expectProcesses(t, s, 1)
	must(t, server.cmd.Wait())
}
