// Package sensor turns what the kernels report into attributed events: a Ring
// reads one kernel's records, and a Stream joins those of one sandbox.
package sensor

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/palisade-sandbox/palisade/api"
)

// Stream joins what the host and a guest report about one sandbox into one
// series of attributed events. It is safe for concurrent use.
type Stream struct {
	deliver func(*api.Event)
	now     func() int64

	mu          sync.Mutex   // guards what follows, and is held across deliver
	id          *api.Sandbox // replaced, never changed; nil in an agent's stream
	policies    []*policy    // least recently used first
	host, guest source
	users       map[uint32]string
	guestClock  guestClock
	check       crossCheck
	guestSeries guestSeries
	totals      *api.Totals
	// notices counts the events that no kernel made.
	notices        uint64
	started, ended bool
}

// source is what a Stream keeps for each kernel.
type source struct {
	kind api.Source
	// eventPrefix starts uids. It is drawn anew for each Stream, a restored one
	// too, as a crash can make a sandbox use a sequence number twice.
	eventPrefix string
	// processPrefix starts the identifiers of processes, which outlast a restart.
	processPrefix string

	sequence, offset uint64
	// actions and lost are as in api.Tally. Unlike the ledger, they outlast a guest's session.
	actions, lost uint64
	lastTime      int64
	ledger        ledger
	processes     processTable
}

// NewStream returns the stream of the sandbox id. No other sandbox, on any
// host, may have had both its ID and its instance, unless that is empty.
//
// deliver is called for one event at a time, in order, and must not call the
// stream. It may keep an event but not change it, as events share memory.
func NewStream(id *api.Sandbox, deliver func(*api.Event)) *Stream {
	var random [12]byte
	_, _ = rand.Read(random[:]) // never fails
	events := hex.EncodeToString(random[:])
	processes := events
	if id.GetInstance() != "" {
		sum := sha256.Sum256([]byte(id.Id + "\x00" + id.Instance))
		processes = hex.EncodeToString(sum[:len(random)])
	}
	s := &Stream{
		id:      proto.CloneOf(id),
		deliver: deliver,
		now:     func() int64 { return time.Now().UnixNano() },
		host:    source{kind: api.Source_SOURCE_HOST, eventPrefix: events + "-h", processPrefix: processes + "-h"},
		guest:   source{kind: api.Source_SOURCE_GUEST, eventPrefix: events + "-g", processPrefix: processes + "-g"},
		totals:  &api.Totals{},
	}
	s.guest.lastTime = s.now()
	return s
}

// NewAgentStream returns a stream for events about the agent itself. They have
// neither a sandbox nor a sequence number.
func NewAgentStream(deliver func(*api.Event)) *Stream { return NewStream(nil, deliver) }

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

// Know tells of host processes that are older than the sandbox, parents first,
// so that their events have a program and ancestors. The first event with such
// a PID is taken to be that process's. A PID that the stream already knows is
// passed over.
func (s *Stream) Know(processes []*api.Process) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, p := range processes {
		if p != nil && !s.ended {
			s.host.processes.know(p, s.host.processPrefix)
		}
	}
}

// Host takes over an event from the host's ring, or a Started, Change, Device or
// Finding that the caller made. An event without a time gets the present one.
// One whose Offset is set, and not beyond the last, is a repeat and is dropped.
func (s *Stream) Host(event *api.Event) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !fromKernel(event) || s.host.receive(event.Offset) {
		s.emit(&s.host, event)
	}
}

// fromKernel tells the events that a kernel counts from those that the agent makes.
func fromKernel(event *api.Event) bool {
	switch event.Body.(type) {
	case *api.Event_Started, *api.Event_Ended, *api.Event_Change, *api.Event_Finding:
		return false
	case *api.Event_Connection:
		return event.GetConnection().GetState() != api.ConnectionState_CONNECTION_STATE_CLAIMED
	case *api.Event_Device:
		return event.GetDevice().GetChange() == api.DeviceChange_DEVICE_CHANGE_REFUSED
	default:
		return true
	}
}

// receive counts a kernel's record, unless it is a repeat.
func (from *source) receive(offset uint64) bool {
	if offset != 0 && offset <= from.offset {
		return false
	}
	from.offset = max(from.offset, offset)
	from.ledger.received++
	return true
}

func (s *Stream) source(kind api.Source) *source {
	if kind == api.Source_SOURCE_GUEST {
		return &s.guest
	}
	return &s.host
}

// emit attributes an event and delivers it.
func (s *Stream) emit(from *source, event *api.Event) {
	if s.ended {
		return
	}
	from.sequence++
	var text [64]byte
	event.Uid = string(strconv.AppendUint(append(text[:0], from.eventPrefix...), from.sequence, 10))
	event.Sandbox, event.Source = s.id, from.kind
	if s.id != nil {
		event.Sequence = from.sequence
		s.count(from, event)
	}

	// The present wins over order, or a clock set back would freeze all times.
	now := s.now()
	if event.TimeUnixNano == 0 {
		event.TimeUnixNano = now
	}
	event.TimeUnixNano = min(max(event.TimeUnixNano, from.lastTime), now)

	if event.Verdict != nil {
		s.cite(event)
	}
	if event.Process != nil {
		from.processes.attribute(event, from.processPrefix, s.users)
	}
	s.advance(from, event)
	s.deliver(event)
}

// advance does what an event does to the stream, whether it is new or replayed.
func (s *Stream) advance(from *source, event *api.Event) {
	from.lastTime = event.TimeUnixNano
	tally(s.totals, event)
	switch event.Body.(type) {
	case *api.Event_Started:
		s.started = true
	case *api.Event_Ended:
		s.ended = true
		s.host.processes, s.guest.processes = processTable{}, processTable{}
		s.check.flows, s.check.suspects.byKey = flowTable{}, nil
	}
}
