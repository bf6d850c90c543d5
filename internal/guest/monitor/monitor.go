// Package monitor is a guest's end of the sensor stream. It puts the host's
// policies in force, and keeps each event until the host has acknowledged it. It
// has none of an init's duties.
package monitor

import (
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
	// takes up room in the kernel until commit has returned.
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
}

// Monitor serves one host at a time.
type Monitor struct {
	options Options
	users   map[uint32]string
	claims  *claimer
	// born dates events, with the time since. The workload can set the wall clock.
	born time.Time
	// wake says that there is a batch or a last status to send.
	wake chan struct{}
	// tag is that of the table in force. It belongs to Serve.
	tag uint32

	mu sync.Mutex
	// pending holds the events of one batch that aren't acknowledged. Its array never changes.
	pending []*api.Event
	freed   *sync.Cond
	final   bool
	failure error
}

// New starts reading the kernel's events.
func New(options Options) *Monitor {
	m := &Monitor{options: options, users: resolve.Users(options.Root), born: time.Now(), wake: make(chan struct{}, 1)}
	m.claims = claimerOf(options)
	m.freed = sync.NewCond(&m.mu)
	if options.LSM == nil {
		go m.collect()
	}
	return m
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
		m.pending, batch = batch, nil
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
	m.final = m.failure == nil
	m.notify()
}

func (m *Monitor) notify() {
	select {
	case m.wake <- struct{}{}:
	default:
	}
}

func (m *Monitor) acknowledge(offset uint64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.pending = beyond(m.pending, offset); len(m.pending) == 0 {
		m.freed.Signal()
	}
}

// unsent returns the pending events beyond an offset, and whether none will follow.
func (m *Monitor) unsent(offset uint64) (events []*api.Event, final bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return beyond(m.pending, offset), m.final
}

func beyond(events []*api.Event, offset uint64) []*api.Event {
	if i := slices.IndexFunc(events, func(event *api.Event) bool { return event.Offset > offset }); i >= 0 {
		return events[i:]
	}
	return nil
}

func (m *Monitor) status() *api.SensorMessage {
	m.mu.Lock()
	status, err := &api.SensorMessage_Status{Final: m.final}, m.failure
	m.mu.Unlock()
	status.Claims = m.claims.status()
	if m.options.LSM == nil {
		err = errors.Join(err, m.options.Kernel.Status(status))
	}
	if err != nil {
		status.Final, status.Failure = false, errorText(err)
	}
	return &api.SensorMessage{Body: &api.SensorMessage_Status_{Status: status}}
}
