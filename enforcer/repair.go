package enforcer

import (
	"fmt"
	"sync"
	"time"
)

// Fault is an attachment that was found missing, or no longer first on its link.
type Fault struct {
	// Sandbox is the number of the sandbox whose link it was on, or 0 if it served them all.
	Sandbox uint32
	// What says in words what was found.
	What string
	// Window is the longest that it can have been so: the time since it was last seen in order.
	// It is 0 if it never was by this Enforcer.
	Window time.Duration
	// Err is why it could not be put right; nil if it was.
	Err error
}

type repairs struct {
	mu sync.Mutex
	// found has the faults that were put right on the way, and wait to be reported.
	found []Fault
	// inOrder is when the pins were last complete.
	inOrder time.Time
}

// noteFault has the next Repair report a fault.
func (e *Enforcer) noteFault(fault Fault) {
	e.repairs.mu.Lock()
	defer e.repairs.mu.Unlock()
	e.repairs.found = append(e.repairs.found, fault)
}

// Repair puts back the pins and attachments that are missing, and reports them, with those that
// New put back. It is cheap when all is well, and meant to be called every few seconds.
func (e *Enforcer) Repair() []Fault {
	faults := append(e.repairPins(), e.refreshProtections()...)
	faults = append(faults, e.refreshDelegates()...)
	return append(faults, e.repairLinks()...)
}

func (e *Enforcer) repairPins() []Fault {
	r := &e.repairs
	r.mu.Lock()
	defer r.mu.Unlock()
	faults, start := r.found, time.Now()
	r.found = nil
	missing, err := e.pins.restore()
	if len(missing) > 0 {
		fault := Fault{What: "the pin " + missing[0] + " was missing", Err: err}
		if len(missing) > 1 {
			fault.What = fmt.Sprintf("the pin %s and %d more were missing", missing[0], len(missing)-1)
		}
		if !r.inOrder.IsZero() {
			fault.Window = time.Since(r.inOrder)
		}
		faults = append(faults, fault)
	}
	if err == nil {
		r.inOrder = start
	}
	return faults
}
