package tasktest

import (
	"errors"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/internal/lab"
	"github.com/palisade-sandbox/palisade/internal/lab/actor"
	"github.com/palisade-sandbox/palisade/internal/lab/ocsftest"
	"github.com/palisade-sandbox/palisade/internal/lab/policytest"
)

const header = "apiVersion: palisade/v1\n"

func find(t *testing.T, events []ocsftest.Event, code string, pid uint32) ocsftest.Event {
	t.Helper()
	for _, event := range events {
		if event.Metadata.EventCode == code && (event.Process.PID == pid || event.Process.PID == 0 && event.Actor.Process.PID == pid) {
			return event
		}
	}
	t.Fatalf("process %d has no %s event", pid, code)
	return ocsftest.Event{}
}

func TestProcessEventsAreExact(t *testing.T) {
	program, dir := lab.Binary(t, "actor"), t.TempDir()
	s := confine(t, policytest.Load(t, header+"exec: {deny: [/usr/bin/true]}\n"))
	act := s.actor()
	odd := []string{"", "two words", "line\nbreak", "", "-é"}
	long, tooLong := strings.Repeat("x", 40_000), strings.Repeat("y", 100_000)
	asUser := actor.Chdir(dir) + actor.Call(unix.SYS_SETUID, actor.N(1234))
	results := []actor.Result{
		act(asUser + actor.Exec(program, odd...)), act(actor.Exec(program, long, "last")),
		act(actor.Exec(program, tooLong)), act(asUser + actor.Exec("/usr/bin/true", odd...)),
		act(actor.Call(unix.SYS_GETPID) + actor.Call(unix.SYS_KILL, actor.Of(0), actor.N(int(unix.SIGTERM)))),
	}
	events := s.events()
	started := events[0]

	for i, want := range map[int]struct{ code, path string }{0: {"exec.allowed", program}, 3: {"exec.denied", "/usr/bin/true"}} {
		event := find(t, events, want.code, results[i].PID)
		if process := event.Process; !slices.Equal(event.Unmapped.Argv, append([]string{want.path, "nop"}, odd...)) ||
			process.File.Path != want.path || process.WorkingDirectory != dir || process.User.UID != "1234" || event.Metadata.IsTruncated ||
			!slices.ContainsFunc(process.Ancestry, func(p ocsftest.Process) bool { return p.UID == started.Process.UID }) {
			t.Errorf("wrong arguments, path, directory, user or ancestors: %s", event)
		}
	}
	if event := find(t, events, "exec.allowed", results[1].PID); !slices.Equal(event.Unmapped.Argv, []string{program, "nop", long, "last"}) {
		t.Errorf("long arguments changed: %.500s", event)
	}
	if event := find(t, events, "exec.allowed", results[2].PID); !event.Metadata.IsTruncated || len(event.Unmapped.Argv[2]) < 60_000 {
		t.Errorf("want arguments cut at the limit, and flagged: %.500s", event)
	}
	if event := find(t, events, "process.exited", results[0].PID); event.ExitCode != actor.Ran {
		t.Errorf("want the exit code %d: %s", actor.Ran, event)
	}
	if event := find(t, events, "process.exited", results[4].PID); event.Unmapped.Signal != int(unix.SIGTERM) {
		t.Errorf("want SIGTERM: %s", event)
	}
}

func TestOnlyMembersAreTouched(t *testing.T) {
	secret := t.TempDir() + "/secret"
	must(t, os.WriteFile(secret, nil, 0o644))
	strict := confine(t, policytest.Load(t, header+"files: {deny: ["+secret+"]}\n"))
	lenient := confine(t, policytest.Load(t, header))
	inStrict, inLenient := strict.actor(), lenient.actor()
	parent := int(inStrict(actor.Call(unix.SYS_GETPPID)).Value)

	if got := inLenient(actor.Read(secret)); got.Errno != 0 {
		t.Errorf("another sandbox's rule applied: %v", got)
	}
	if got := inLenient(actor.Call(unix.SYS_KILL, actor.N(parent), actor.N(int(unix.SIGKILL)))); got.Errno != syscall.EPERM {
		t.Errorf("one sandbox signalled another: %v", got)
	}
	before, err := strict.kernel.Counts()
	must(t, err)
	must(t, exec.Command("cat", secret).Run())
	if after, err := strict.kernel.Counts(); err != nil || after != before {
		t.Errorf("a process outside made records: %+v, then %+v (%v)", before, after, err)
	}

	// Membership isn't shed with the cgroup.
	must(t, os.WriteFile("/sys/fs/cgroup/cgroup.procs", []byte(strconv.Itoa(parent)), 0))
	got := inStrict(actor.Read(secret))
	if got.Errno != syscall.EACCES {
		t.Errorf("after a move to another cgroup: %v", got)
	}
	find(t, strict.events(), "file.denied", got.PID)
}

func TestOneShotSandboxesNeverRunTheirEntryPoint(t *testing.T) {
	program := lab.Binary(t, "actor")
	policy := policytest.Load(t, header+"exec: {deny: ["+program+"]}\n")
	for range 200 {
		s := confine(t, policy)
		if err := s.command(program, "nop").Run(); !errors.Is(err, syscall.EACCES) {
			t.Fatalf("sandbox %d: got %v, want the program refused", s.kernel.Number(), err)
		}
		// These are the records that carry this sandbox's number, and the kernel made no others for it.
		events := s.events()
		if len(events) != 2 || events[0].Metadata.EventCode != "exec.denied" || events[0].Process.File.Path != program {
			t.Fatalf("sandbox %d: want the refusal and an exit, got %s", s.kernel.Number(), events)
		}
	}
}
