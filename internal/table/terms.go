package table

import (
	"time"

	"golang.org/x/sys/unix"
)

// Instant is a reading of a kernel's CLOCK_BOOTTIME, in nanoseconds. Zero means never.
type Instant uint64

// Now reads this kernel's clock.
func Now() Instant {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) // every supported kernel has it
	return Instant(now.Nano())
}

// Add returns the instant d after i.
func (i Instant) Add(d time.Duration) Instant { return i + Instant(d) }

// Sub returns how long after earlier i is.
func (i Instant) Sub(earlier Instant) time.Duration { return time.Duration(i - earlier) }

// MaxTerms is how many Terms a sandbox can have ahead of it.
const MaxTerms = 17

// Terms are what holds on a sandbox's links for a time. The kernel moves from
// one to the next by itself, so a grant expires with no process running.
type Terms struct {
	// Until is when the next Terms take over. It is zero in the last.
	Until  Instant
	Policy Network
	// MaxBytes is how many IP bytes the sandbox may send in all; 0 means no limit.
	MaxBytes uint64
	// Metered has its bytes counted even without a limit.
	Metered bool
	// Deadline is when its links stop carrying anything.
	Deadline Instant
}

// ProcessLimit caps how many processes a sandbox has at once. Threads don't count.
type ProcessLimit struct {
	// Max is 0 for no limit.
	Max uint32
	// Raised replaces Max until RaisedUntil.
	Raised      uint32
	RaisedUntil Instant
	// Audited reports a fork past the limit, and lets it go ahead.
	Audited bool
}
