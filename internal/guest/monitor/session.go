package monitor

import (
	"fmt"
	"slices"
	"time"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/table"
)

// Session is the series of events that one sandbox gets from one boot. A VM that
// is restored from a snapshot goes on with the kernel's ring and counts, so a
// session says which part of them is its own.
type Session struct {
	// ID is the nonce of the Open that began it. A guest's own random numbers repeat in each clone.
	ID       uint64 `json:"id"`
	Instance string `json:"instance"`
	// Generated and Dropped are the kernel's counts of what is not its own.
	Generated uint64 `json:"generated"`
	Dropped   uint64 `json:"dropped"`
	// Since is set until its first event is found: the first that is not older. Generated is an upper bound till then.
	Since table.Instant `json:"since,omitempty"`
}

// number returns an event's number in the session, or 0 if it has none.
func (s Session) number(event *api.Event) uint64 {
	return event.Sequence - min(event.Sequence, s.Generated)
}

// count turns the kernel's counts into the session's.
func (s Session) count(generated, dropped uint64) (uint64, uint64) {
	return generated - min(generated, s.Generated), dropped - min(dropped, s.Dropped)
}

// resume goes on with the session that a host opens, or starts another. The caller holds mu.
func (m *Monitor) resume(open *api.AgentMessage_Open) {
	counts := new(api.SensorMessage_Status)
	if m.options.LSM == nil {
		_ = m.options.Kernel.Status(counts) // the Status that follows Hello reports a failure
	}
	generated, _ := m.session.count(counts.Generated, counts.Dropped)
	next := Session{ID: max(open.Nonce, 1), Instance: open.Instance, Generated: counts.Generated, Dropped: counts.Dropped}
	switch was := m.session; {
	case was.ID == 0:
		next.Generated, next.Dropped = 0, 0
	case open.Instance != was.Instance:
		// Nothing tells a guest when it was restored. That was after the last host
		// spoke, and what came before the new sandbox is not its own in any case.
		next.Since = max(m.heard, table.Now().Add(-time.Duration(max(open.AgeNanos, 0)))) + 1
	case open.Session == was.ID && open.LastNumber > generated:
		// The host has seen this guest's future, so the VM has gone back to a snapshot.
		next.Since = m.heard + 1
	default:
		next = was
	}
	if next != m.session {
		m.save(next)
		m.pending = m.own(m.pending)
	}
	after := open.After
	if open.Session != 0 && open.Session != m.session.ID {
		after = 0
	}
	m.heard = table.Now()
	m.release(after)
}

// own returns those of a batch that belong to the session. The caller holds mu.
func (m *Monitor) own(batch []*api.Event) []*api.Event {
	for m.session.Since != 0 && len(batch) > 0 {
		session, event := m.session, batch[0]
		switch number := event.Sequence; {
		case number <= session.Generated && event.TimeUnixNano < m.boot.UnixNano()+int64(session.Since):
			m.lastFreed, batch = max(m.lastFreed, number), batch[1:]
		case number == 0:
			return batch
		default:
			session.Since, session.Generated = 0, min(session.Generated, max(number-1, m.lastFreed))
			m.save(session)
		}
	}
	if m.session.Generated == 0 {
		return batch
	}
	// A stream may still be reading the batch's array.
	return slices.DeleteFunc(slices.Clone(batch), func(event *api.Event) bool {
		return event.Sequence != 0 && event.Sequence <= m.session.Generated
	})
}

func (m *Monitor) save(session Session) {
	if m.session = session; m.options.Save != nil {
		if err := m.options.Save(session); err != nil {
			m.mishap = fmt.Errorf("keep the numbering of events for a restart: %w", err)
		}
	}
}
