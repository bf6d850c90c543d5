package enforcer

import (
	"cmp"
	"errors"
	"fmt"
	"sync"

	"github.com/cilium/ebpf"

	"github.com/palisade-sandbox/palisade/internal/bpf"
	"github.com/palisade-sandbox/palisade/internal/table"
)

// confinement is a sandbox's share of the task programs' state.
type confinement struct {
	mu      sync.Mutex
	removed bool
	traced  bool
	// limit and protected wait here for Confine, as the programs may not be loaded yet.
	limit     *table.ProcessLimit
	protected []string
}

// Confine puts a compiled policy in force for the tasks of a scope, and returns once all that exist are members.
// A member's descendants belong from birth, whichever cgroup they move to.
//
// It fails, and confines nothing, if the scope has another sandbox's task, this process or PID 1. Called again
// with the same scope, it replaces the policy, and finishes whatever an interrupted call left undone.
func (s *Sandbox) Confine(scope Scope, policy table.Table) error {
	key, err := scope.key()
	if err = cmp.Or(err, checkTable(policy)); err != nil {
		return err
	}
	c := &s.confinement
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.removed {
		return s.errRemoved()
	}
	t, err := s.enforcer.loadTasks()
	if err != nil {
		return err
	}
	switch was, err := t.sandbox(s.number); {
	case errors.Is(err, ebpf.ErrKeyNotExist):
	case err != nil:
		return err
	case was.State == checking || was.State == leaving:
		if err := s.unconfine(t); err != nil {
			return err
		}
	case was.Scope != key || (was.Vmm != 0) != scope.VMM:
		return fmt.Errorf("sandbox %d is confined already, with another scope", s.number)
	default:
		if err := s.setTable(t, policy); err != nil || was.State == active {
			return err
		}
		return t.takeIn(s.number, scope, key, false)
	}
	if err := s.confine(t, scope, key, policy); err != nil {
		return errors.Join(err, s.unconfine(t))
	}
	return nil
}

// confine installs all that a member needs before any task can join.
func (s *Sandbox) confine(t *taskPrograms, scope Scope, key uint64, policy table.Table) error {
	if err := errors.Join(s.setTable(t, policy), s.writeLimit(t), s.writeProtections(t)); err != nil {
		return err
	}
	// No sandbox may take more than half of the room for tasks.
	sandbox := bpf.TasksSandbox{Scope: key, State: checking, MaxTasks: t.maps[bpf.TasksMapMembers].MaxEntries() / 2}
	if cmp.Or(scope.RootPID, scope.PID) != 0 {
		sandbox.RootGiven = 1
	}
	if scope.VMM {
		sandbox.Vmm = 1
	}
	if err := t.maps[bpf.TasksMapSandboxes].Update(s.number, sandbox, ebpf.UpdateNoExist); err != nil {
		return fmt.Errorf("register sandbox %d: %w", s.number, err)
	}
	return t.takeIn(s.number, scope, key, true)
}

// Unconfine lets the sandbox's tasks go. They can then join another.
func (s *Sandbox) Unconfine() error {
	s.confinement.mu.Lock()
	defer s.confinement.mu.Unlock()
	if t := s.enforcer.tasks.Load(); t != nil && !s.confinement.removed {
		return s.unconfine(t)
	}
	return nil
}

// unconfine removes whatever there is of a confinement. The table goes last, so that no member is without one.
func (s *Sandbox) unconfine(t *taskPrograms) error {
	sandbox, err := t.sandbox(s.number)
	if err == nil {
		err = cmp.Or(t.setState(s.number, leaving, false), t.disclaim(sandbox.Scope, s.number))
		if err == nil {
			err = t.dismiss(s.number)
		}
		if err == nil {
			err = t.maps[bpf.TasksMapSandboxes].Delete(s.number)
		}
	}
	// Deleting from a map of maps waits for a grace period, which a sandbox that has no table needn't.
	if err = ignoreMissing(err); err == nil {
		if _, err = t.tableFlags(s.number); err == nil {
			err = t.maps[bpf.TasksMapTables].Delete(s.number % tableSlots)
		}
	}
	if err := ignoreMissing(err); err != nil {
		return fmt.Errorf("unconfine sandbox %d: %w", s.number, err)
	}
	return s.trace(t, false)
}

// removeConfinement leaves nothing of the sandbox in the task programs' maps.
func (s *Sandbox) removeConfinement() error {
	c := &s.confinement
	c.mu.Lock()
	defer c.mu.Unlock()
	if t := s.enforcer.tasks.Load(); t != nil && !c.removed {
		if err := s.unconfine(t); err != nil {
			return err
		}
		if err := errors.Join(ignoreMissing(t.maps[bpf.TasksMapLimits].Delete(s.number)), s.dropProtections(t), s.dropDevices(t)); err != nil {
			return err
		}
	}
	c.removed = true
	return nil
}

func (s *Sandbox) errRemoved() error { return fmt.Errorf("sandbox %d has been removed", s.number) }

// confined returns the programs and the sandbox as they know it. The programs are nil if it is not confined.
func (s *Sandbox) confined() (*taskPrograms, bpf.TasksSandbox, error) {
	t := s.enforcer.tasks.Load()
	if t == nil {
		return nil, bpf.TasksSandbox{}, nil
	}
	sandbox, err := t.sandbox(s.number)
	if err != nil {
		return nil, bpf.TasksSandbox{}, ignoreMissing(err)
	}
	return t, sandbox, nil
}

func (t *taskPrograms) sandbox(number uint32) (sandbox bpf.TasksSandbox, err error) {
	if err := t.maps[bpf.TasksMapSandboxes].Lookup(number, &sandbox); err != nil {
		return sandbox, fmt.Errorf("read the state of sandbox %d: %w", number, err)
	}
	return sandbox, nil
}

// SetProcessLimit caps the sandbox's processes from its next fork on. It may come before Confine.
func (s *Sandbox) SetProcessLimit(limit table.ProcessLimit) error {
	c := &s.confinement
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.removed {
		return s.errRemoved()
	}
	c.limit = &limit
	if t := s.enforcer.tasks.Load(); t != nil {
		return s.writeLimit(t)
	}
	return nil
}

func (s *Sandbox) writeLimit(t *taskPrograms) error {
	limit := s.confinement.limit
	if limit == nil {
		return nil
	}
	value := bpf.TasksProcessLimit{Max: limit.Max, Raised: limit.Raised, RaisedUntil: uint64(limit.RaisedUntil)}
	if limit.Audited {
		value.Audited = 1
	}
	if err := t.maps[bpf.TasksMapLimits].Put(s.number, value); err != nil {
		return fmt.Errorf("limit the processes of sandbox %d: %w", s.number, err)
	}
	return nil
}
