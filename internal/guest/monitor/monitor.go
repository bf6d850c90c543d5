// Package monitor is a guest's end of the sensor stream. It puts the host's
// policies in force, and keeps each event until the host has acknowledged it. It
// has none of an init's duties.
package monitor

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/resolve"
	"github.com/palisade-sandbox/palisade/internal/table"
)

const heartbeat = time.Second

// Kernel enforces policies, and reports on the workload.
type Kernel interface {
	// Enforce puts a table and a limit in force, in place of any others.
	Enforce(table.Table, table.ProcessLimit) error
	// Run delivers events in batches, in the order of their offsets. A batch
	// takes up room in the kernel until commit has returned. An event's Sequence,
	// if set, is its number among those that Status counts.
	Run(deliver func(*api.Event), commit func()) error
	// Stop makes Run return, once it has committed what is queued.
	Stop() error
	// Status fills in the counts and the number of processes.
	Status(*api.SensorMessage_Status) error
}

// Options describe a guest.
type Options struct {
	// Root is the workload's root directory.
	Root string
	// Kernel is used only if LSM, which says why no policy can be enforced, is nil.
	Kernel Kernel
	LSM    error
	// OnEnforced, if set, is called when a policy is in force, before the host is told.
	OnEnforced func()
	// OnWaived, if set, is called when the host accepts that no policy can be enforced.
	OnWaived func()

	// Service says that the sensor may stop and start again.
	Service bool
	// Tag is that of the table that an earlier sensor left in force, and Session what it last saved.
	Tag     uint32
	Session Session
	// Save, if set, keeps a session for as long as the kernel keeps its events.
	Save func(Session) error
}

// Monitor serves one host at a time.
type Monitor struct {
	options Options
	users   map[uint32]string
	claims  *claimer
	// boot dates events, with the time since. The workload can set the wall clock.
	boot time.Time
	// left is closed once a host has been told of Leave.
	left     chan struct{}
	markLeft func()

	// turn is held while an Open or a request is carried out, and guards tag.
	turn sync.Mutex
	// tag is that of the table in force.
	tag uint32

	mu sync.Mutex
	// current is the stream that had the last Open, unless that has ended.
	current *stream
	session Session
	// pending holds the events of one batch that aren't acknowledged. Its array never changes.
	pending []*api.Event
	freed   *sync.Cond
	// heard is when a host last spoke, and lastFreed the highest number of an event that has been let go.
	heard     table.Instant
	lastFreed uint64
	// drained is set once the kernel has given its last event.
	drained bool
	failure error
	// mishap is told of once.
	mishap error
}

// New starts reading the kernel's events.
func New(options Options) *Monitor {
	m := &Monitor{
		options: options, users: resolve.Users(options.Root), boot: time.Now().Add(-time.Duration(table.Now())),
		left: make(chan struct{}), tag: options.Tag, session: options.Session, claims: claimerOf(options),
	}
	m.freed, m.markLeft = sync.NewCond(&m.mu), sync.OnceFunc(func() { close(m.left) })
	if options.LSM == nil {
		go m.collect()
	}
	return m
}

// clock reads the clock that dates events.
func (m *Monitor) clock() int64 { return m.boot.UnixNano() + int64(table.Now()) }

// Leave hands a service's last events to the host. If ctx ends first, they stay in the kernel.
func (m *Monitor) Leave(ctx context.Context) error {
	m.Finish()
	select {
	case <-m.left:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Report tells the host of something that went wrong, at the next heartbeat. Only the latest is kept.
func (m *Monitor) Report(err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.mishap = err
}

// Finish says that the workload has gone. The host gets the final counts once
// it has all the events.
func (m *Monitor) Finish() {
	if m.options.LSM != nil {
		m.end(nil)
	} else if err := m.options.Kernel.Stop(); err != nil {
		m.end(err)
	}
}

// collect takes one batch at a time. While the host is away, later events wait
// in the kernel, which counts those that it has no room for.
func (m *Monitor) collect() {
	var batch []*api.Event
	m.end(m.options.Kernel.Run(func(event *api.Event) { batch = append(batch, event) }, func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.pending, batch = m.own(batch), nil
		m.notify()
		for len(m.pending) > 0 {
			m.freed.Wait()
		}
		m.pending = nil
	}))
}

func (m *Monitor) end(err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.failure = errors.Join(m.failure, err)
	m.drained = m.failure == nil
	m.notify()
}

// notify says that there is a batch or a last status to send. The caller holds mu.
func (m *Monitor) notify() {
	if m.current == nil {
		return
	}
	select {
	case m.current.wake <- struct{}{}:
	default:
	}
}

// release lets the events up to an offset go. The caller holds mu.
func (m *Monitor) release(offset uint64) {
	rest := beyond(m.pending, offset)
	for _, event := range m.pending[:len(m.pending)-len(rest)] {
		m.lastFreed = max(m.lastFreed, event.Sequence)
	}
	if m.pending = rest; len(rest) == 0 {
		m.freed.Signal()
	}
}

func beyond(events []*api.Event, offset uint64) []*api.Event {
	if i := slices.IndexFunc(events, func(event *api.Event) bool { return event.Offset > offset }); i >= 0 {
		return events[i:]
	}
	return nil
}

func (m *Monitor) status() *api.SensorMessage {
	m.mu.Lock()
	status := &api.SensorMessage_Status{Final: m.drained && !m.options.Service, Leaving: m.drained && m.options.Service}
	session, err := m.session, errors.Join(m.failure, m.mishap)
	m.mishap = nil
	m.mu.Unlock()
	status.Claims = m.claims.status()
	if m.options.LSM == nil {
		err = errors.Join(err, m.options.Kernel.Status(status))
	}
	status.Generated, status.Dropped = session.count(status.Generated, status.Dropped)
	if err != nil {
		status.Final, status.Leaving, status.Failure = false, false, errorText(err)
	}
	return &api.SensorMessage{Body: &api.SensorMessage_Status_{Status: status}, ClockUnixNano: m.clock()}
}
