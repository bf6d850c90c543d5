package enforcer

import (
	"errors"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/internal/bpf"
	"github.com/palisade-sandbox/palisade/internal/table"
)

const tracerPin = "tracer"

// tracer is the program that reports system calls. It slows every process on the
// kernel, so it is attached only while some sandbox's table asks for it.
type tracer struct {
	mu       sync.Mutex
	attached bool
	users    map[uint32]bool
}

// findTraced learns from their tables which adopted sandboxes are traced.
func (t *taskPrograms) findTraced(confined []*Sandbox) error {
	t.tracer.users = map[uint32]bool{}
	for _, s := range confined {
		flags, err := t.tableFlags(s.number)
		// Without a table its members are denied all, until it is given one.
		if ignoreMissing(err) != nil {
			return err
		}
		if s.confinement.traced = flags&table.TraceSyscalls != 0; s.confinement.traced {
			t.tracer.users[s.number] = true
		}
	}
	return nil
}

func (t *taskPrograms) adoptTracer() error {
	err := t.adoptLink(t.current.pin(tracerPin))
	if t.tracer.attached = err == nil; err != nil && !errors.Is(err, unix.ENOENT) {
		return err
	}
	return t.settleTracer()
}

// takeOverTracing attaches a new generation's tracer. From then on the older ones mark each call that
// they see, so that it isn't reported twice. No call may be under way across either step.
func (t *taskPrograms) takeOverTracing(older []*generation) error {
	if err := t.settleTracer(); err != nil || !t.tracer.attached || len(older) == 0 {
		return err
	}
	errs := []error{t.waitForHooks()}
	for _, g := range older {
		g.state.Superseded = 1
		errs = append(errs, g.writePhase())
	}
	return errors.Join(append(errs, t.waitForHooks())...)
}

// trace says whether the sandbox needs the tracer. The caller holds the lock of its confinement.
func (s *Sandbox) trace(t *taskPrograms, wanted bool) error {
	if s.confinement.traced == wanted {
		return nil
	}
	t.tracer.mu.Lock()
	defer t.tracer.mu.Unlock()
	if delete(t.tracer.users, s.number); wanted {
		t.tracer.users[s.number] = true
	}
	if err := t.settleTracer(); err != nil {
		delete(t.tracer.users, s.number)
		s.confinement.traced = false
		return err
	}
	s.confinement.traced = wanted
	return nil
}

func (t *taskPrograms) settleTracer() error {
	pin := t.current.pin(tracerPin)
	if wanted := len(t.tracer.users) > 0; wanted == t.tracer.attached {
		return nil
	} else if !wanted {
		t.tracer.attached = false
		return t.pins.drop(pin)
	}
	// An unpinned link lingers for a grace period, and until then the kernel refuses its program a second one.
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(5 * time.Millisecond) {
		err := t.attach(pin, bpf.TasksProgSysEnter, t.current.tools[bpf.TasksProgSysEnter])
		if t.tracer.attached = err == nil; !errors.Is(err, unix.EEXIST) || time.Now().After(deadline) {
			return err
		}
	}
}
