package daemon

import (
	"os/exec"
	"slices"
	"syscall"

	"github.com/palisade-sandbox/palisade/internal/lab/ocsftest"
)

// Palisade starts the program with these arguments.
func (h *Host) Palisade(args ...string) *Process {
	h.t.Helper()
	return h.Start(exec.Command(h.Binary, args...))
}

// Do runs a verb that must succeed, and returns its standard output.
func (h *Host) Do(args ...string) string {
	h.t.Helper()
	return h.Palisade(args...).Succeeds()
}

// LaunchAgent starts an agent with any further flags, and doesn't wait for it.
func (h *Host) LaunchAgent(flags ...string) *Process {
	h.t.Helper()
	h.agent = h.Palisade(slices.Concat([]string{"agent", "--state-dir", h.StateDir, "--policies", h.PolicyDir, "--config", h.ConfigFile}, flags)...)
	return h.agent
}

// StartAgent is LaunchAgent, and returns once the agent takes calls.
func (h *Host) StartAgent(flags ...string) *Process {
	h.t.Helper()
	h.LaunchAgent(flags...).Await("the agent is ready")
	return h.agent
}

// Agent returns the agent that was started last.
func (h *Host) Agent() *Process { return h.agent }

// KillAgent is kill -9, and returns once the agent has gone.
func (h *Host) KillAgent() {
	h.t.Helper()
	h.agent.Signal(syscall.SIGKILL)
	h.agent.Wait()
}

// StopAgent asks the agent to end, which it must do without an error.
func (h *Host) StopAgent() {
	h.t.Helper()
	h.agent.Signal(syscall.SIGTERM)
	h.agent.Succeeds()
}

// Events runs the events verb with these arguments, and validates its lines. No agent need be up.
func (h *Host) Events(args ...string) []ocsftest.Event {
	h.t.Helper()
	return ocsftest.Read(h.t, []byte(h.Do(slices.Concat([]string{"events", "-o", "json", "--state-dir", h.StateDir}, args)...)))
}

// AwaitEvent returns the first event with this code among Events(args...), once there is one.
func (h *Host) AwaitEvent(code string, args ...string) ocsftest.Event {
	h.t.Helper()
	var found []ocsftest.Event
	h.Until("a "+code+" event", func() bool {
		found = WithCode(h.Events(args...), code)
		return len(found) > 0
	})
	return found[0]
}

// WithCode returns those of the events that have this code.
func WithCode(events []ocsftest.Event, code string) []ocsftest.Event {
	return slices.DeleteFunc(slices.Clone(events), func(e ocsftest.Event) bool { return e.Metadata.EventCode != code })
}
