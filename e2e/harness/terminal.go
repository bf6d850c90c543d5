package harness

import (
	"io"
	"os"
	"os/exec"

	"github.com/creack/pty"
)

// StartOnTerminal starts spec with a new controlling terminal of the given size
// as all three streams, and returns the terminal's other side, to type on. What
// the terminal shows is the run's standard output.
func (r *Rig) StartOnTerminal(spec Spec, size pty.Winsize) (*Run, *os.File) {
	r.t.Helper()
	keyboard, terminal, err := pty.Open()
	Must(r.t, err)
	r.t.Cleanup(func() { Must(r.t, keyboard.Close()) })
	defer terminal.Close()
	Must(r.t, pty.Setsize(keyboard, &size))
	spec.Adjust = func(cmd *exec.Cmd) {
		cmd.Stdin, cmd.Stdout, cmd.Stderr = terminal, terminal, terminal
		cmd.SysProcAttr.Setctty = true
	}
	run := r.Start(spec)
	run.drained = make(chan struct{})
	go func() {
		_, _ = io.Copy(&run.stdout, keyboard) // ends with EIO, when the terminal's last user has gone
		close(run.drained)
	}()
	return run, keyboard
}
