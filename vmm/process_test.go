package vmm

import (
	"bufio"
	"io"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"
	"golang.org/x/term"
)

func TestProcess(t *testing.T) {
	const none = "0000000000000000\n"
	for name, test := range map[string]struct {
		command Command
		want    result
	}{
		"exit code":       {shell("echo out; echo err >&2; exit 7"), result{Exit{Code: 7}, "out\n", "err\n"}},
		"signal":          {shell("kill -9 $$"), result{Exit: Exit{Code: 137, Signal: syscall.SIGKILL}}},
		"not found":       {Command{Argv: []string{"no\x1bsuch"}}, result{Exit: Exit{Code: 127, Message: `can't run no\x1bsuch: command not found`}}},
		"not executable":  {Command{Argv: []string{"/etc/passwd"}}, result{Exit: Exit{Code: 126, Message: "can't run /etc/passwd: permission denied"}}},
		"environment":     {Command{Argv: []string{"env"}, Env: []string{"A=1", "PATH=/usr/bin", "A=2"}, User: "4242"}, result{stdout: "HOME=/\nPATH=/usr/bin\nA=2\n"}},
		"user":            {Command{Argv: []string{"sh", "-c", "id -u; id -G"}, User: "4242:43"}, result{stdout: "4242\n43\n"}},
		"descriptors":     {shell("ls /proc/$$/fd; true"), result{stdout: "0\n1\n2\n"}},
		"no capabilities": {shell("grep -E '^(Cap|NoNewPrivs)' /proc/self/status | cut -f2"), result{stdout: strings.Repeat(none, 5) + "1\n"}},
		"init stays":      {shell("for s in 1 2 3 6 9 11 15 19; do kill -$s 1; done; echo alive"), result{stdout: "alive\n"}},
		"the rest ends":   {shell("setsid sleep 1000 & sleep 1000 &"), result{}},
		"own settings":    {shell("hostname; test -w /proc/sys/kernel/domainname; echo $?; ls /dev/pts"), result{stdout: "sandbox\n1\nptmx\n"}},
	} {
		t.Run(name, func(t *testing.T) {
			if got := run(t, Spec{Boundary: Process}, test.command); got != test.want {
				t.Errorf("got %+v, want %+v", got, test.want)
			}
		})
	}
}

func TestProcessWorkspace(t *testing.T) {
	dir := t.TempDir()
	_, before := os.Lstat("/workspace")
	spec := Spec{Boundary: Process, Workspace: dir, Resolvers: []netip.Addr{netip.MustParseAddr("192.0.2.53")}}
	got := run(t, spec, shell("pwd; cat /etc/resolv.conf; echo one > file"))
	if want := (result{stdout: "/workspace\nnameserver 192.0.2.53\n"}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
	spec.WorkspaceReadOnly = true
	got = run(t, spec, shell("echo two > file; echo three > "+dir+"/file"))
	if file := contents(t, dir+"/file"); file != "one\n" || strings.Count(got.stderr, "Read-only") != 2 {
		t.Errorf("the file holds %q after %+v", file, got)
	}
	if _, after := os.Lstat("/workspace"); (before == nil) != (after == nil) {
		t.Error("the host's /workspace changed")
	}
}

func TestProcessEndsWithItsControlStream(t *testing.T) {
	r, w := pipe(t)
	s := launch(t, Spec{Boundary: Process, Stdout: w})
	check(t, s.Start(shell("echo; exec sleep 1000")))
	_, err := r.Read(make([]byte, 1))
	check(t, err)
	closeFiles(s.streams[0], s.stdio.files[1], w)
	if rest, err := io.ReadAll(r); err != nil || len(rest) > 0 { // ends when the workload does
		t.Errorf("got %q, %v", rest, err)
	}
}

func TestTerminalIsTheSandboxesOwn(t *testing.T) {
	master, slave, err := pty.Open()
	check(t, err)
	defer closeFiles(master, slave)
	_, err = term.MakeRaw(int(slave.Fd()))
	check(t, err)
	var callers unix.Stat_t
	check(t, unix.Fstat(int(slave.Fd()), &callers))

	s := launch(t, Spec{Boundary: Process, Stdin: slave, Stdout: slave, Stderr: slave})
	command := shell(`trap 'stty size' WINCH; test $(stat -Lc %d /dev/stderr) != $CALLERS; echo $? $(stty size) >&2; while :; do sleep 0.1; done`)
	command.Env, command.Terminal = []string{"CALLERS=" + strconv.FormatUint(callers.Dev, 10)}, &WindowSize{Rows: 11, Columns: 22}
	check(t, s.Start(command))
	lines := bufio.NewReader(master)
	expect := func(want string) {
		if got, err := lines.ReadString('\n'); got != want {
			t.Fatalf("got %q, %v; want %q", got, err, want)
		}
	}
	expect("0 11 22\r\n")
	check(t, s.Resize(WindowSize{Rows: 33, Columns: 44}))
	expect("33 44\r\n")
	_, err = master.WriteString("\x03")
	check(t, err)
	if exit := wait(t, s); exit.Code != 130 {
		t.Errorf("after Ctrl-C: %+v", exit)
	}
}
