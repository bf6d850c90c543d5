package sensor

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/api"
)

// batchShare is how many batches a full ring is read in. A batch keeps its
// room until it is committed.
const batchShare = 16

// gatherPause is short enough for the smallest ring, a guest's, to outlast a flood.
const gatherPause = 4 * time.Millisecond

// Record is an event as one kernel reports it, before a Stream gives it an identity.
type Record struct {
	// Sandbox is the sandbox's number in that kernel.
	Sandbox uint32
	// Number counts the sandbox's records from 1, dropped ones too. Records can be slightly out of that order.
	Number uint64
	Event  *api.Event
	// echo is the identifier of an ICMP echo, which its event doesn't show.
	echo uint16
}

// Ring reads the records of this kernel's programs. A record stays in the
// kernel until it is committed, so a reader that dies leaves it to the next.
// One map must have only one Ring running at a time.
type Ring struct {
	// boot is the wall-clock time of CLOCK_BOOTTIME's zero.
	boot        int64
	followClock atomic.Bool
	stopping    atomic.Bool

	mu     sync.Mutex    // guards what follows, which only Run changes
	memory *ringMemory   // nil once Run has returned
	freed  chan struct{} // closed and replaced whenever Sync has reason to look again
}

// NewRing prepares to read an enforcer's ring, from the first record that no
// reader has committed. The caller must then call Run, once.
func NewRing(events *ebpf.Map) (*Ring, error) {
	boot, err := bootTime()
	if err != nil {
		return nil, err
	}
	memory, err := mapRing(events)
	if err != nil {
		return nil, fmt.Errorf("open the event ring: %w", err)
	}
	return &Ring{boot: boot, memory: memory, freed: make(chan struct{})}, nil
}

// FollowClock dates events by the wall clock as it is when they are read, as
// suits a host. Without it the clock is read once, so that a workload that sets
// its own kernel's clock doesn't move its events.
func (r *Ring) FollowClock() { r.followClock.Store(true) }

func bootTime() (int64, error) {
	var uptime unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_BOOTTIME, &uptime); err != nil {
		return 0, fmt.Errorf("read the boot clock: %w", err)
	}
	return time.Now().UnixNano() - uptime.Nano(), nil
}

// Run reads the ring in batches. It passes each record to deliver, which then
// owns it, calls commit unless that is nil, and only then frees the batch. An
// event's Offset is its place in the ring: never 0, higher than any before it,
// and the same for every reader.
//
// A record that can't be decoded is passed over, or it would stop every later
// reader too. Stream's accounting finds it missing.
//
// After Stop, Run delivers what is already queued, releases the ring and returns nil.
func (r *Ring) Run(deliver func(Record), commit func()) (err error) {
	m := r.memory
	if m == nil {
		return errRingClosed
	}
	defer func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.memory = nil
		close(r.freed)
		err = errors.Join(err, m.close())
	}()
	for !r.stopping.Load() {
		if err := m.wait(); err != nil {
			return fmt.Errorf("wait for the event ring: %w", err)
		}
		r.readTo(m.produced(), deliver, commit)
		// The kernel interrupts a reader that has caught up, which costs the
		// workload more than the record did. A pause lets records gather.
		if m.produced()-m.consumed() < m.size/batchShare {
			time.Sleep(gatherPause)
		}
	}
	r.readTo(m.produced(), deliver, commit)
	return nil
}

// readTo delivers, commits and frees every record before the position end.
func (r *Ring) readTo(end uint64, deliver func(Record), commit func()) {
	m := r.memory
	for start := m.consumed(); start < end; start = m.consumed() {
		if r.followClock.Load() {
			if boot, err := bootTime(); err == nil {
				r.boot = boot
			}
		}
		position, delivered := start, false
		for position < min(end, start+m.size/batchShare) {
			raw, next, ready := m.record(position)
			if !ready {
				break
			}
			position = next
			if record, err := decode(raw); err == nil {
				record.Event.TimeUnixNano += r.boot
				record.Event.Offset = position
				deliver(record)
				delivered = true
			}
		}
		if position == start {
			time.Sleep(time.Millisecond) // a program is still writing the record
			continue
		}
		if delivered && commit != nil {
			commit()
		}
		r.mu.Lock()
		m.free(position)
		close(r.freed)
		r.freed = make(chan struct{})
		r.mu.Unlock()
	}
}

var errRingClosed = errors.New("the event ring is no longer being read")

// Sync returns once every record that was in the ring at the call has been
// delivered and committed. It fails if ctx ends or Run returns first. Any
// number of goroutines may call it, but deliver and commit must not.
func (r *Ring) Sync(ctx context.Context) error {
	r.mu.Lock()
	if r.memory == nil {
		r.mu.Unlock()
		return errRingClosed
	}
	end := r.memory.produced()
	for m := r.memory; m.lastFreed < end; r.mu.Lock() {
		freed, closed := r.freed, r.memory == nil
		r.mu.Unlock()
		if closed {
			return errRingClosed
		}
		select {
		case <-freed:
		case <-ctx.Done():
			return fmt.Errorf("wait for the event ring: %w", context.Cause(ctx))
		}
	}
	r.mu.Unlock()
	return nil
}

// Stop makes Run return. It doesn't wait for that, and may come before Run or after it.
func (r *Ring) Stop() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.stopping.Swap(true) || r.memory == nil {
		return nil
	}
	return r.memory.interrupt()
}
