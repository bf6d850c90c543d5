package sensor

import (
	"errors"
	"fmt"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/ringbuf"
	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/api"
)

// Record is an event as one kernel reports it, before a Stream gives it an identity.
type Record struct {
	// Sandbox is the sandbox's number in that kernel.
	Sandbox uint32
	Event   *api.Event
}

// Ring reads the records of this kernel's programs.
type Ring struct {
	reader *ringbuf.Reader
	// boot is the wall-clock time of CLOCK_BOOTTIME's zero. It is read once, so
	// that a workload that sets its kernel's clock doesn't move its events.
	boot int64
}

// NewRing prepares to read an enforcer's ring. The caller must then call Run.
func NewRing(events *ebpf.Map) (*Ring, error) {
	var uptime unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_BOOTTIME, &uptime); err != nil {
		return nil, fmt.Errorf("read the boot clock: %w", err)
	}
	boot := time.Now().UnixNano() - uptime.Nano()
	reader, err := ringbuf.NewReader(events)
	if err != nil {
		return nil, fmt.Errorf("open the event ring: %w", err)
	}
	return &Ring{reader: reader, boot: boot}, nil
}

// Run passes each record to deliver, which then owns it. After Stop it
// delivers what is already queued, releases the ring and returns nil.
func (r *Ring) Run(deliver func(Record)) (err error) {
	defer func() { err = errors.Join(err, r.reader.Close()) }()
	var raw ringbuf.Record
	for {
		if err := r.reader.ReadInto(&raw); errors.Is(err, ringbuf.ErrFlushed) {
			return nil
		} else if err != nil {
			return fmt.Errorf("read the event ring: %w", err)
		}
		record, err := decode(raw.RawSample)
		if err != nil {
			return fmt.Errorf("read the event ring: %w", err)
		}
		record.Event.TimeUnixNano += r.boot
		deliver(record)
		// The kernel interrupts a reader that has caught up, which costs the
		// workload more than the record did. A pause lets records gather.
		if raw.Remaining == 0 {
			time.Sleep(time.Millisecond)
		}
	}
}

// Stop makes Run return.
func (r *Ring) Stop() error { return r.reader.Flush() }
