package enforcer

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/palisade-sandbox/palisade/internal/bpf"
)

// A sandbox's states in the task programs.
const (
	checking  = uint32(bpf.TasksSandboxStateSANDBOX_CHECKING)
	seeding   = uint32(bpf.TasksSandboxStateSANDBOX_SEEDING)
	reseeding = uint32(bpf.TasksSandboxStateSANDBOX_RESEEDING)
	active    = uint32(bpf.TasksSandboxStateSANDBOX_ACTIVE)
	leaving   = uint32(bpf.TasksSandboxStateSANDBOX_LEAVING)
)

// maxPasses is far more than seeding or dismissing takes, which is two or three.
const maxPasses = 100

func (t *taskPrograms) setState(sandbox, state uint32, spareSelf bool) error {
	request := bpf.TasksSandboxRequest{Sandbox: sandbox, State: state}
	if spareSelf {
		request.SpareCaller = 1
	}
	if err := run(t.current, bpf.TasksProgSetState, &request); err != nil {
		return fmt.Errorf("change the state of sandbox %d: %w", sandbox, err)
	}
	return nil
}

// takeIn claims a scope, and makes members of its tasks. With check, a first pass changes no task.
func (t *taskPrograms) takeIn(number uint32, scope Scope, key uint64, check bool) (err error) {
	if check {
		if err := t.setState(number, checking, scope.SpareSelf); err != nil {
			return err
		}
	}
	if err := t.claim(scope, key, number); err != nil {
		return err
	}
	if !isCgroupKey(key) {
		defer func() { err = errors.Join(err, t.disclaim(key, number)) }()
	}
	if check && (scope.RootPID != 0 || !scope.isEmpty()) {
		if err := t.check(number, scope); err != nil {
			return err
		}
	}
	if err := t.setState(number, seeding, false); err != nil {
		return err
	}
	if !scope.isEmpty() {
		seeded, err := t.seed(number)
		if err != nil {
			return err
		}
		if seeded == 0 && scope.PID != 0 {
			return fmt.Errorf("there is no process %d that could be confined", scope.PID)
		}
	}
	return t.setState(number, active, false)
}

// check finds the sandbox's root, and any task that can't join.
func (t *taskPrograms) check(number uint32, scope Scope) (err error) {
	root := cmp.Or(scope.RootPID, scope.PID)
	if root != 0 {
		key := scopeKey(bpf.TasksScopeKindSCOPE_ROOT, uint64(root))
		if err := t.claim(scope, key, number); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, t.disclaim(key, number)) }()
	}
	sandbox, err := t.pass(number)
	if err == nil && root != 0 && sandbox.RootDentry == 0 {
		return fmt.Errorf("there is no live process %d, or it is a kernel thread", root)
	}
	return err
}

// seed makes passes until one adds nothing, and returns how many tasks have ever been added.
func (t *taskPrograms) seed(number uint32) (uint64, error) {
	before, err := t.sandbox(number)
	if err != nil {
		return 0, err
	}
	for range maxPasses {
		after, err := t.pass(number)
		if err != nil || after.Seeded == before.Seeded {
			return after.Seeded, err
		}
		before = after
	}
	return 0, fmt.Errorf("tasks still appear outside the sandbox after %d passes; freeze the workload, and try again", maxPasses)
}

// pass has the programs look at every task, and returns the sandbox as it is then.
func (t *taskPrograms) pass(number uint32) (bpf.TasksSandbox, error) {
	if _, err := t.seeding.do(func() (struct{}, error) {
		_, err := t.iterate(bpf.TasksProgSeed, everyProcess)
		return struct{}{}, err
	}); err != nil {
		return bpf.TasksSandbox{}, err
	}
	sandbox, err := t.sandbox(number)
	switch bpf.TasksObstacle(sandbox.Obstacle) {
	case bpf.TasksObstacleOBSTACLE_NONE:
	case bpf.TasksObstacleOBSTACLE_OTHER_SANDBOX:
		err = fmt.Errorf("process %d belongs to another sandbox", sandbox.ObstaclePid)
	case bpf.TasksObstacleOBSTACLE_SELF:
		err = fmt.Errorf("the sandbox would take in Palisade's own process, %d", sandbox.ObstaclePid)
	case bpf.TasksObstacleOBSTACLE_INIT:
		err = errors.New("the sandbox would take in PID 1")
	case bpf.TasksObstacleOBSTACLE_NO_ROOM:
		err = fmt.Errorf("there is no room for process %d: a sandbox may have %d tasks, and all together twice that",
			sandbox.ObstaclePid, sandbox.MaxTasks)
	}
	return sandbox, err
}

// dismiss removes the members of a sandbox that is leaving. When it returns, no hook is judging one.
func (t *taskPrograms) dismiss(number uint32) error {
	for round := range maxPasses {
		if sandbox, err := t.sandbox(number); err != nil || sandbox.Tasks <= 0 {
			return err
		}
		if round > 0 {
			if err := t.waitForHooks(); err != nil {
				return err
			}
		}
		if err := run(t.current, bpf.TasksProgDismiss, &bpf.TasksSandboxRequest{Sandbox: number}); err != nil {
			return err
		}
	}
	return fmt.Errorf("it still has members after %d passes", maxPasses)
}
