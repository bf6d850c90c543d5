package agent

import (
	"context"
	"errors"
	"fmt"
	"net"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/workload"
)

var errInSandbox = errors.New("a process inside a sandbox may not use the agent")

// admit says who is at the other end of a connection, unless they may not call.
func (a *Agent) admit(conn *net.UnixConn) (*api.Caller, error) {
	// Followers still read the last events while the agent shuts down.
	a.calls.RLock()
	defer a.calls.RUnlock()
	caller, err := workload.Identify(conn)
	if err != nil {
		return nil, err
	}
	pid := int(caller.GetPid())
	var member bool
	if !errors.Is(context.Cause(a.life), errUnloaded) {
		if member, err = a.enforcer.IsMember(pid); err != nil {
			return nil, fmt.Errorf("find out whether the caller is in a sandbox: %w", err)
		}
	}
	var untracked []*workload.Workload
	for _, s := range a.sandboxes.all() {
		if r := s.now(); !r.onHost() || !r.Attached {
			untracked = append(untracked, s.workload)
		}
	}
	if member || workload.InLaunchedSandbox(pid) || workload.InAny(pid, untracked) {
		return nil, errInSandbox
	}
	// A process that has ended since would have been found in no sandbox.
	return workload.Identify(conn)
}
