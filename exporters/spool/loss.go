package spool

import (
	"cmp"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/palisade-sandbox/palisade/api"
)

// Past this many, losses are counted without their sandbox.
const maxLosses = 4096

const (
	causeDamage     = "a spool file was damaged"
	causeUnwritable = "the spool could not be written"
	causeEncoding   = "the event could not be stored"
	causeEarlier    = "the spool could not store them before it was last closed"
)

// Loss counts events that could not be written, or were found damaged.
type Loss struct {
	// Sandbox is nil if it is unknown, or the events had none.
	Sandbox *api.Sandbox
	Events  uint64
	Cause   string
}

type lossKey struct {
	owner owner
	cause string
}

// Losses returns what was lost since the last call. Events that were evicted for
// size or age are no loss. While writing fails it returns nothing, as a report
// could not be stored.
func (s *Spool) Losses() []Loss {
	s.writing.Lock()
	defer s.writing.Unlock()
	var losses []Loss
	s.mu.Lock()
	if s.failure == nil {
		for _, loss := range s.losses {
			losses = append(losses, *loss)
		}
		clear(s.losses)
	}
	s.mu.Unlock()
	if len(losses) > 0 {
		s.saveMark()
	}
	slices.SortFunc(losses, func(a, b Loss) int {
		return cmp.Or(cmp.Compare(a.Sandbox.GetId(), b.Sandbox.GetId()), cmp.Compare(a.Cause, b.Cause))
	})
	return losses
}

// Lapse counts the events after a cursor that the last writer could not store
// before it ended, and returns the cursor of the last. No reader is told of those.
func (s *Spool) Lapse(after uint64) (events, last uint64) {
	return between(max(after, s.lapse.written), s.lapse.end), s.lapse.end
}

// lose needs s.mu. who is nil, or from identify.
func (s *Spool) lose(who *identity, events uint64, cause string) {
	if events == 0 {
		return
	}
	key := lossKey{cause: cause}
	if who != nil && (len(s.losses) < maxLosses || s.losses[lossKey{who.owner, cause}] != nil) {
		key.owner = who.owner
	}
	loss := s.losses[key]
	if loss == nil {
		loss = &Loss{Cause: cause}
		if key.owner != agentOwner {
			loss.Sandbox = proto.CloneOf(who.sandbox)
		}
		s.losses[key] = loss
	}
	loss.Events += events
}
