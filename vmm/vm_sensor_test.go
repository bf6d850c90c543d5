package vmm

import (
	"bufio"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/cgroup"
	"github.com/palisade-sandbox/palisade/internal/table"
	"github.com/palisade-sandbox/palisade/internal/wire"
)

// agents is a series of agents that share one store of events.
type agents struct {
	witness
	socket string
	*Guest
}

// next replaces the agent by one that has what the last one committed.
func (a *agents) next(t *testing.T) {
	if a.Guest != nil {
		check(t, a.Close())
	}
	options := a.witness.options()
	options.After = a.lastOffset()
	a.Guest = dialGuest(t, a.socket, options)
}

func (a *agents) lastOffset() uint64 {
	if len(a.committed) == 0 {
		return 0
	}
	return a.committed[len(a.committed)-1].Offset
}

// crash has one agent die with a batch uncommitted, and another in the middle
// of a message in each direction. There must be an event to send.
func (a *agents) crash(t *testing.T) {
	check(t, a.Close())
	committing := make(chan struct{})
	doomed := dialGuest(t, a.socket, GuestOptions{After: a.lastOffset(), Commit: func() { close(committing); <-t.Context().Done() }})
	select {
	case <-committing:
	case <-patient(t).Done():
		t.Fatal("no event came")
	}
	doomed.cancel()

	socket, err := dial(t.Context(), serial(a.socket), nil)
	check(t, err)
	open := &api.AgentMessage_Open{Version: wire.SensorVersion, After: a.lastOffset()}
	stream, err := wire.AppendDelimited(nil, &api.AgentMessage{Body: &api.AgentMessage_Open_{Open: open}}, wire.MaxAgentMessage)
	check(t, err)
	part := &api.AgentMessage_Enforce{Cells: fakeTable(1, 5000), Processes: new(api.AgentMessage_Processes)}
	stream, err = wire.AppendDelimited(stream, &api.AgentMessage{Body: &api.AgentMessage_Enforce_{Enforce: part}}, wire.MaxAgentMessage)
	check(t, err)
	_, err = socket.Write(stream[:len(stream)/2])
	check(t, err)
	_, err = io.ReadFull(socket, make([]byte, 10))
	check(t, errors.Join(err, socket.Close()))
	a.next(t)
}

func ownCgroup(t *testing.T) cgroup.Group {
	hierarchy, err := cgroup.Open()
	check(t, err)
	own, err := hierarchy.Group(hierarchy.Own())
	check(t, err)
	group := own.Child("vmm-test-" + rand.Text())
	check(t, group.Create())
	t.Cleanup(func() { check(t, errors.Join(group.Kill(), group.Remove(), hierarchy.Close())) })
	return group
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for ctx := patient(t); !holds(); time.Sleep(10 * time.Millisecond) {
		if ctx.Err() != nil {
			t.Fatalf("it never came to pass that %s", what)
		}
	}
}

func TestVMOutlivesItsAgents(t *testing.T) {
	stdinEnd, stdin := pipe(t)
	stdout, stdoutEnd := pipe(t)
	group := ownCgroup(t)
	s := boot(t, Spec{Boundary: VM, Stdin: stdinEnd, Stdout: stdoutEnd, Cgroup: string(group)})
	if program, err := os.Readlink(fmt.Sprintf("/proc/%d/exe", s.PID())); !strings.Contains(program, "qemu") {
		t.Errorf("the PID is that of %q (%v)", program, err)
	}
	lines := bufio.NewReader(stdout)
	send := func(script string) {
		_, err := fmt.Fprintln(stdin, script)
		check(t, err)
	}
	expect := func(script, want string) {
		t.Helper()
		send(script)
		check(t, stdout.SetReadDeadline(time.Now().Add(3*time.Minute)))
		if got, err := lines.ReadString('\n'); got != want+"\n" {
			t.Fatalf("%s: got %q, %v; want %q", script, got, err, want)
		}
	}
	const probe = `for f in a b; do true >/tmp/$f && printf $f; done; echo`
	wantError(t, s.Start(shell("exec sh")), "isn't enforcing")

	a := &agents{socket: s.spec.SensorSocket}
	a.next(t)
	denyA, denyB := compile(t, a.Guest, "files: {deny: [/tmp/a, '/tmp/n*']}"), compile(t, a.Guest, "files: {deny: [/tmp/b, '/tmp/n*']}")
	enforce := func(compiled table.Table, limit table.ProcessLimit) { check(t, a.Enforce(patient(t), compiled, limit)) }
	enforce(denyA, table.ProcessLimit{})
	check(t, s.Start(shell("exec sh")))
	expect(probe, "b")
	enforce(denyB, table.ProcessLimit{})
	expect(probe, "a")

	// Agents come and go, and swap tables, amid numbered denials.
	const rounds, each = 4, 500
	for round := range rounds {
		check(t, a.Close())
		send(fmt.Sprintf(`i=%d; while [ $i -lt %d ]; do true >/tmp/n$i; i=$((i+1)); done`, round*each, (round+1)*each))
		a.crash(t)
		enforce(denyA, table.ProcessLimit{})
		enforce(denyB, table.ProcessLimit{})
		expect(probe, "a")
	}

	// While it is frozen, one agent gives up on a swap and another takes over.
	check(t, group.SetFrozen(true))
	eventually(t, "it froze", s.frozen)
	brief, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	if err := a.Enforce(brief, denyB, table.ProcessLimit{}); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("a frozen VM gave %v", err)
	}
	a.next(t)
	time.Sleep(firstHelloWait + time.Second)
	check(t, group.SetFrozen(false))
	enforce(denyA, table.ProcessLimit{Max: 2, Raised: 3, RaisedUntil: table.Now().Add(time.Hour)})
	expect(probe, "b")

	// A shell that can't fork exits, so each attempt has one of its own.
	const forkTwice = `sh -c '(exit 0); exit 0'; echo $?`
	expect(forkTwice, "0")
	enforce(denyA, table.ProcessLimit{Max: 2})
	expect(forkTwice, "2")
	expect(`sleep 1000 & echo started`, "started")
	eventually(t, "it had two processes", func() bool { return a.Processes() == 2 })

	send("exit 4")
	if exit := wait(t, s); exit.Code != 4 {
		t.Errorf("got %+v", exit)
	}
	check(t, errors.Join(a.Drain(patient(t)), a.Close(), s.Close()))
	if _, err := os.Lstat(a.socket); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("the socket is left: %v", err)
	}
	checkStore(t, &a.witness, rounds*each, denyA.Tag(), denyB.Tag())
}

func checkStore(t *testing.T, w *witness, denials int, tagA, tagB uint32) {
	numbered, refusedForks := 0, 0
	for _, event := range w.committed {
		switch path, verdict := string(event.GetFile().GetPath()), event.GetVerdict(); {
		case verdict.GetReason() == api.Reason_REASON_PROCESS_LIMIT:
			refusedForks++
		case verdict.GetAction() != api.Action_ACTION_DENY:
		case path == fmt.Sprintf("/tmp/n%d", numbered):
			numbered++
		case path == "/tmp/a" && verdict.PolicyTag == tagA, path == "/tmp/b" && verdict.PolicyTag == tagB:
		default:
			t.Fatalf("after %d numbered denials: %v", numbered, event)
		}
	}
	if numbered != denials || refusedForks != 1 || uint64(len(w.committed)) != w.generated || w.dropped != 0 {
		t.Errorf("%d numbered denials and %d refused forks, in %d events of %d, with %d dropped", numbered, refusedForks, len(w.committed), w.generated, w.dropped)
	}
	if last := w.hellos[len(w.hellos)-1]; len(w.faults) > 0 || w.hellos[0].Tag != 0 || last.Tag != tagB {
		t.Errorf("faults %v; the tag was %d at first and %d at last", w.faults, w.hellos[0].Tag, last.Tag)
	}
}
