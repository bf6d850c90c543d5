package scenario

import (
	"bytes"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/e2e/harness"
)

// Streams checks the standard streams, the exit code, labels, the environment,
// the user and a read-only workspace.
func Streams(t *testing.T, boundary string) {
	rig := harness.New(t)
	input := make([]byte, 300_000)
	_, _ = rand.NewChaCha8([32]byte{1}).Read(input) // never fails
	workspace := harness.Tree(t, map[string]string{"given": "from the host"})
	harness.Must(t, os.Chmod(workspace, 0o777))
	run := rig.Start(harness.Spec{
		Boundary: boundary,
		Flags: []string{
			"--label", "session=s-1", "--label", "note=a,b=c", "--user", "1234:5678", "--workspace", workspace + ":ro",
			"--env", "SET=a b,c", "--env", "TAKEN", "--env", "ABSENT",
		},
		Env:   []string{"TAKEN=from outside", "PRIVATE=SECRET"},
		Stdin: bytes.NewReader(input),
		Script: `cat; exec >&2
			echo "user $(id -u):$(id -g) in $(pwd) with $(cat given)"
			echo "variables $SET|$TAKEN|${ABSENT-unset}|${PRIVATE-unset}"
			touch new; sleep 1000 & exit 42`,
	})
	result := run.Wait().Finished(42)

	if result.Stdout != string(input) {
		t.Errorf("%d bytes went in, and %d others came out", len(input), len(result.Stdout))
	}
	result.Said("user 1234:5678 in /workspace with from the host\n", "variables a b,c|from outside|unset|unset\n", "Read-only file system")
	if _, err := os.Stat(filepath.Join(workspace, "new")); err == nil {
		t.Error("a read-only workspace was changed")
	}
	for _, event := range result.Events {
		if !slices.Equal(event.Metadata.Labels, []string{"note=a,b=c", "session=s-1"}) || event.Actor.Session.UID != "s-1" {
			t.Fatalf("want the labels on every event: %s", event)
		}
	}
	if info, err := os.Stat(run.EventsFile); err != nil || info.Mode() != 0o600 {
		t.Errorf("the events file: %v, %v; want mode 0600", info, err)
	}
}

// Signals checks that each signal arrives once, and that insisting kills a workload that carries on.
func Signals(t *testing.T, boundary string) {
	run := harness.New(t).Start(harness.Spec{
		Boundary: boundary,
		Script: `for s in HUP USR1 USR2 QUIT INT TERM; do trap "echo got $s" $s; done
			echo ready; while :; do sleep 1000 & wait; done`,
	})
	run.Await("ready")
	want := "ready\n"
	for _, signal := range []syscall.Signal{syscall.SIGHUP, syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGQUIT, syscall.SIGINT, syscall.SIGTERM} {
		run.Signal(signal)
		want += "got " + strings.TrimPrefix(unix.SignalName(signal), "SIG") + "\n"
		run.Await(want)
	}
	run.Await("one more interrupt kills the sandbox")
	run.Signal(syscall.SIGINT)
	if result := run.Wait().Finished(137); result.Stdout != want {
		t.Errorf("got %q, want %q", result.Stdout, want)
	}
}

// Terminal checks typing, sizes, Ctrl-C, denials as text, and that the terminal is given back as it was.
func Terminal(t *testing.T, boundary string) {
	run, keyboard := harness.New(t).StartOnTerminal(harness.Spec{
		Boundary:     boundary,
		NoEventsFile: true,
		Script: `test -t 0 && test -t 1 && test -t 2 && echo "size $(stty size)"
			read -r line; echo "read [$line]"
			until test "$(stty size)" = "50 132"; do sleep 0.1; done
			wget -qO- http://` + Denied + `/ 2>/dev/null
			echo resized; exec sleep 1000`,
	}, pty.Winsize{Rows: 31, Cols: 101})
	const cooked = unix.ICANON | unix.ECHO | unix.ISIG
	mode := func() uint32 {
		settings, err := unix.IoctlGetTermios(int(keyboard.Fd()), unix.TCGETS)
		harness.Must(t, err)
		return settings.Lflag & cooked
	}
	press := func(keys string) {
		_, err := io.WriteString(keyboard, keys)
		harness.Must(t, err)
	}

	run.Await("size 31 101\r\n")
	if mode() != 0 {
		t.Error("the terminal is not raw while the workload has it")
	}
	press("tyq\x7fped\r")
	run.Await("read [typed]\r\n")
	harness.Must(t, pty.Setsize(keyboard, &pty.Winsize{Rows: 50, Cols: 132}))
	run.Await("resized\r\n")
	run.Await(Denied)
	press("\x03")
	result := run.Wait()
	if result.Code != 130 || strings.Count(result.Stdout, "\n") != strings.Count(result.Stdout, "\r\n") {
		t.Errorf("want code 130 and every line to end in CR LF, got %s", result)
	}
	if mode() != cooked {
		t.Error("the terminal was not restored")
	}
}
