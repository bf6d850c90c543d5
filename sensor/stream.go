// Package sensor turns what the kernels report into attributed events: a Ring
// reads one kernel's records, and a Stream joins those of one sandbox.
package sensor

import (
	"crypto/rand"
	"encoding/hex"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/palisade-sandbox/palisade/api"
)

// maxGuestLag is how far in the past a guest may date an event.
const maxGuestLag = int64(time.Minute)

// Stream joins what the host and a guest report about one sandbox into one
// series of attributed events. It is safe for concurrent use.
type Stream struct {
	id      *api.Sandbox
	rules   []string
	deliver func(*api.Event)
	now     func() int64

	mu          sync.Mutex // guards what follows, and is held across deliver
	host, guest source
	users       map[uint32]string
	guestOffset int64
	guestSynced bool
	totals      *api.Totals
	ended       bool
}

// source is what a Stream keeps for each kernel.
type source struct {
	kind      api.Source
	prefix    string // starts the identifiers of events and processes
	sequence  uint64
	lastTime  int64
	ledger    ledger
	processes processTable
}

// NewStream returns the stream of the sandbox id. rules maps a verdict's rule
// index to its text.
//
// deliver is called for one event at a time, in order, and must not call the
// stream. It may keep an event but not change it, as events share memory.
func NewStream(id *api.Sandbox, rules []string, deliver func(*api.Event)) *Stream {
	// Sandbox IDs can be reused, so identifiers start with a random number.
	var random [12]byte
	_, _ = rand.Read(random[:]) // never fails
	prefix := hex.EncodeToString(random[:])

	s := &Stream{
		id:      proto.CloneOf(id),
		rules:   slices.Clone(rules),
		deliver: deliver,
		now:     func() int64 { return time.Now().UnixNano() },
		host:    source{kind: api.Source_SOURCE_HOST, prefix: prefix + "-h"},
		guest:   source{kind: api.Source_SOURCE_GUEST, prefix: prefix + "-g"},
		totals:  &api.Totals{},
	}
	s.guest.lastTime = s.now()
	return s
}

// SetUsers gives the names of the sandbox's users, by uid. Past 4,096 users
// those with the highest uids get no name, nor does one of over 64 bytes.
func (s *Stream) SetUsers(names map[uint32]string) {
	users := make(map[uint32]string, min(len(names), maxUsers))
	for _, uid := range slices.Sorted(maps.Keys(names)) {
		if len(users) == maxUsers {
			break
		}
		if name, cut := boundedString(names[uid]); !cut {
			users[uid] = name
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.users = users
}

// SyncGuestClock records that the guest's wall clock reads guestUnixNano now.
// Until it is called, a guest's events are dated by their arrival.
func (s *Stream) SyncGuestClock(guestUnixNano int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.guestOffset, s.guestSynced = s.now()-guestUnixNano, true
}

// Host takes over an event from the host's ring, or a Started or Finding that
// the caller made. An event without a time gets the present one.
func (s *Stream) Host(event *api.Event) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if event.GetStarted() == nil && event.GetFinding() == nil {
		s.host.ledger.received++
	}
	s.emit(&s.host, event)
}

// Guest takes over an event from a guest, and believes only what a guest's
// kernel can know. An event that no honest guest would send is discarded: the
// first gives a finding, and all count as lost.
func (s *Stream) Guest(untrusted *api.Event) {
	event, err := sanitize(untrusted)

	s.mu.Lock()
	defer s.mu.Unlock()
	s.guest.ledger.received++
	if err != nil {
		s.reject(err)
		return
	}
	if s.guestSynced {
		// The sum may wrap; emit pulls any value back to the present.
		event.TimeUnixNano = max(untrusted.GetTimeUnixNano()+s.guestOffset, s.now()-maxGuestLag)
	}
	s.emit(&s.guest, event)
}

// End reports loss that is still unreported, sends the last event and returns
// its totals. After that the stream delivers nothing, so drain the sources and
// make the final calls to Account first.
func (s *Stream) End(exitCode int) *api.Totals {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.reportLoss(&s.guest)
	s.emit(&s.host, &api.Event{Body: &api.Event_Ended{Ended: &api.Ended{ExitCode: new(int32(exitCode)), Totals: s.totals}}})
	s.ended = true
	s.host.processes, s.guest.processes = processTable{}, processTable{}
	return proto.CloneOf(s.totals)
}

// emit attributes an event and delivers it.
func (s *Stream) emit(from *source, event *api.Event) {
	if s.ended {
		return
	}
	from.sequence++
	var text [64]byte
	event.Uid = string(strconv.AppendUint(append(text[:0], from.prefix...), from.sequence, 10))
	event.Sandbox, event.Source, event.Sequence = s.id, from.kind, from.sequence

	// The present wins over order, or a clock set back would freeze all times.
	now := s.now()
	if event.TimeUnixNano == 0 {
		event.TimeUnixNano = now
	}
	event.TimeUnixNano = min(max(event.TimeUnixNano, from.lastTime), now)
	from.lastTime = event.TimeUnixNano

	if verdict := event.Verdict; verdict != nil {
		verdict.Rule = s.rule(verdict.RuleIndex)
	}
	if event.Process != nil {
		from.processes.attribute(event, from.prefix, s.users)
	}
	tally(s.totals, event)
	s.deliver(event)
}

func (s *Stream) rule(index uint32) string {
	switch {
	case uint64(index) < uint64(len(s.rules)):
		return s.rules[index]
	case index == 0:
		return "default"
	default:
		return "unknown"
	}
}
