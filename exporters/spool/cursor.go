package spool

import "time"

// Within one run of a writer, events have consecutive cursors, so a hole tells
// how many are missing. Each run starts far beyond the last, as a crash may have
// taken cursors that readers had already seen.
const (
	runJump  = 1 << 32 // no hole within a run is as wide
	runAlign = 1 << 24 // a run starts at a multiple of this
)

// runStart returns the cursor before the first event of a run. The clock keeps
// cursors growing where the disk could not record the last run, or was wiped.
func runStart(last uint64, now time.Time) uint64 {
	return (max(last, uint64(max(now.UnixNano(), 0))) + 2*runJump) &^ (runAlign - 1)
}

// between counts the events after from, up to and including to. If the two lie
// in different runs, it can count only those of the later.
func between(from, to uint64) uint64 {
	switch {
	case to <= from:
		return 0
	case to-from < runJump:
		return to - from
	}
	return to % runAlign
}
