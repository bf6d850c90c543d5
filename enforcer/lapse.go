package enforcer

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/internal/bpf"
)

// mend puts the members right after hooks were missing. If it fails or is cut short, the next New does it again.
func (t *taskPrograms) mend(confined []*Sandbox) error {
	// All stale members go first, as another sandbox's task may have the address of one.
	var errs []error
	var steps []func() error
	for _, s := range confined {
		errs = append(errs, t.recount(s.number))
		steps = append(steps, func() error { return t.reseed(s.number) })
	}
	if err := errors.Join(append(errs, together(steps...))...); err != nil {
		return err
	}
	t.current.state.Lapsed = 0
	return t.current.writePhase()
}

// recount forgets the tasks that ended unseen. For a sandbox that never holds still, the last count stands.
func (t *taskPrograms) recount(number uint32) error {
	for range maxPasses {
		err := run(t.current, bpf.TasksProgRecount, &bpf.TasksSandboxRequest{Sandbox: number})
		if err == nil {
			break
		} else if !errors.Is(err, unix.EAGAIN) {
			return fmt.Errorf("count the processes of sandbox %d: %w", number, err)
		}
	}
	return nil
}

// reseed takes in the tasks that were born unseen. A Confine that was cut short is left for the next to finish.
func (t *taskPrograms) reseed(number uint32) error {
	if sandbox, err := t.sandbox(number); err != nil || sandbox.State != active && sandbox.State != reseeding {
		return err
	}
	if err := t.setState(number, reseeding, false); err != nil {
		return err
	}
	_, err := t.seed(number)
	return errors.Join(err, t.setState(number, active, false))
}
