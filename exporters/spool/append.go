package spool

import (
	"errors"
	"slices"
	"syscall"

	"github.com/palisade-sandbox/palisade/api"
)

const (
	// Append writes the queue out when it holds this much.
	flushBytes = 256 << 10
	// While writing fails, the queue may grow to this.
	backlogBytes = 16 << 20
)

// Append adds an event, and does not keep it. It may wait for the disk, but never
// for a reader. It does nothing on a spool that is closed or read-only.
func (s *Spool) Append(event *api.Event) {
	e := entry{kind: kindOf(event), count: 1}
	var err error
	e.data, err = marshalEvent(event)

	s.mu.Lock()
	if s.closed || s.readOnly {
		s.mu.Unlock()
		return
	}
	if sandbox := event.GetSandbox(); sandbox != nil {
		var identityErr error
		if e.who, identityErr = s.identify(sandbox); identityErr != nil {
			err = identityErr
		} else if e.owner = e.who.owner; event.GetEnded() != nil {
			s.forget(e.owner)
		}
	}
	if err != nil {
		s.lose(e.who, 1, causeEncoding+": "+err.Error())
		s.mu.Unlock()
		return
	}
	s.end++
	e.cursor = s.end
	s.queue = append(s.queue, e)
	s.queued += e.weight()
	full := s.queued > backlogBytes || s.queued > flushBytes && s.failure == nil
	s.mu.Unlock()

	if full {
		s.writing.Lock()
		defer s.writing.Unlock()
		// The next Flush meets the same error, if it lasts.
		_ = s.flush()
	}
}

// shed brings the backlog well under its limit. It needs s.writing and s.mu.
func (s *Spool) shed() {
	if s.queued <= backlogBytes {
		return
	}
	cause := causeUnwritable
	if errno, ok := errors.AsType[syscall.Errno](s.failure); ok {
		cause += ": " + errno.Error()
	}
	const target = backlogBytes - backlogBytes/8
	for s.queued > target {
		// The newest event stays, as it tells the files where the gap ends.
		held := usage{}
		for i := range len(s.queue) - 1 {
			held[s.queue[i].account()] += s.queue[i].weight()
		}
		victim := held.victims(backlogBytes)
		s.queue = slices.DeleteFunc(s.queue, func(e entry) bool {
			if s.queued <= target || e.cursor == s.end || !victim(e.account()) {
				return false
			}
			s.queued -= e.weight()
			s.lose(e.who, 1, cause)
			return true
		})
	}
}
