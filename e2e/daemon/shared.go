package daemon

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path"
	"testing"

	"github.com/palisade-sandbox/palisade/e2e/harness"
)

// Subtest lends the host and its agent to a subtest of t, which must not be parallel. Tests share
// a host where loading the programs for each would take too long.
func (h *Host) Subtest(t *testing.T, name string, test func(*testing.T, *Host)) {
	t.Run(name, func(sub *testing.T) {
		h.t = sub
		sub.Cleanup(func() { h.t = t })
		if h.agent.Exited() { // an earlier subtest failed
			h.StartAgent()
		}
		test(sub, h)
	})
}

// NewCgroup makes a sandbox that has no link: its processes share the agent's network.
func (h *Host) NewCgroup(id string) *Sandbox {
	h.t.Helper()
	name := fmt.Sprint("box", h.sandboxes.Add(1))
	s := &Sandbox{ID: id, Group: h.group.Child(name), Cgroup: path.Join(h.groupPath, name), host: h}
	h.t.Cleanup(func() { _ = s.namespace.Close() }) // Destroy may have
	harness.Must(h.t, errors.Join(s.Group.Create(), h.Net.Do(func() (err error) {
		s.namespace, err = os.Open("/proc/thread-self/ns/net")
		return err
	})))
	return s
}

// TryStart is Start for a program that may be refused.
func (s *Sandbox) TryStart(cmd *exec.Cmd) (*Process, error) { return s.host.start(cmd, s.Group, s.Do) }
