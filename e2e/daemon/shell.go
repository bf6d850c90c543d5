package daemon

import (
	"fmt"
	"io"
	"os/exec"
	"strconv"
	"strings"

	"github.com/palisade-sandbox/palisade/e2e/harness"
)

// Shell is a workload that runs one command after another, as a test gives them.
type Shell struct {
	*Process
	input io.WriteCloser
	asked int
}

// Shell starts cmd, which must lead to a shell that reads its standard input, by
// Host.Start or Sandbox.Start. It returns once the shell answers.
func (h *Host) Shell(start func(*exec.Cmd) *Process, cmd *exec.Cmd) *Shell {
	h.t.Helper()
	input, err := cmd.StdinPipe()
	harness.Must(h.t, err)
	s := &Shell{Process: start(cmd), input: input}
	s.Must(":")
	return s
}

// Send gives the shell a line, and doesn't wait.
func (s *Shell) Send(line string) {
	s.host.t.Helper()
	_, err := io.WriteString(s.input, line+"\n")
	harness.Must(s.host.t, err)
}

// Try runs a command, and returns both its outputs and its status.
func (s *Shell) Try(command string) (output string, status int) {
	s.host.t.Helper()
	s.asked++
	begin, end := fmt.Sprintf("<%d>", s.asked), fmt.Sprintf("</%d>", s.asked)
	s.Send(fmt.Sprintf("echo '%s'; { %s\n} 2>&1; echo \"=$?%s\"", begin, command, end))
	s.Await(end)
	_, output, _ = strings.Cut(s.Stdout(), begin)
	output, _, _ = strings.Cut(output, end)
	last := strings.LastIndexByte(output, '=')
	status, err := strconv.Atoi(output[last+1:])
	harness.Must(s.host.t, err)
	return strings.TrimSpace(output[:last]), status
}

// Must returns the output of a command that must succeed.
func (s *Shell) Must(command string) string {
	s.host.t.Helper()
	output, status := s.Try(command)
	if status != 0 {
		s.host.t.Fatalf("%s: status %d: %s", command, status, output)
	}
	return output
}

// Denied checks that a command fails with EACCES or EPERM.
func (s *Shell) Denied(command string) {
	s.host.t.Helper()
	output, status := s.Try(command)
	if status == 0 || !strings.Contains(output, "Permission denied") && !strings.Contains(output, "Operation not permitted") {
		s.host.t.Errorf("%s: want a denial, got status %d: %s", command, status, output)
	}
}
