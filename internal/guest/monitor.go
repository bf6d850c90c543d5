package guest

import (
	"runtime/debug"
	"sync"
	"time"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/enforcer"
	"github.com/palisade-sandbox/palisade/internal/table"
	"github.com/palisade-sandbox/palisade/sensor"
)

const (
	ringBytes     = 2 << 20
	maxTasks      = 16 << 10
	countInterval = time.Second
)

// monitor holds a policy in force in the guest's kernel, and reports its events.
type monitor struct {
	// enforcer is never closed. It is kept because its programs go with its descriptors.
	enforcer *enforcer.Enforcer
	sandbox  *enforcer.Sandbox
	ring     *sensor.Ring

	stopping chan struct{}
	running  sync.WaitGroup
}

// newEnforcer fails if this kernel can't enforce a policy.
func newEnforcer() (*enforcer.Enforcer, error) {
	kernel, err := enforcer.New(enforcer.Options{RingBytes: ringBytes, MaxTasks: maxTasks})
	if err != nil {
		return nil, err
	}
	return kernel, kernel.ProbeLSM()
}

// enforce confines every program that starts from now on, and keeps them from
// the ports, through which they could speak as init.
func enforce(kernel *enforcer.Enforcer, compiled table.Table, ports []string) (*monitor, error) {
	m := &monitor{enforcer: kernel, stopping: make(chan struct{})}
	var err error
	if m.sandbox, err = m.enforcer.NewSandbox(); err != nil {
		return nil, err
	}
	if err := m.sandbox.Confine(cgroupRoot, compiled); err != nil {
		return nil, err
	}
	for _, port := range ports {
		if err := m.enforcer.Protect(port); err != nil {
			return nil, err
		}
	}
	if m.ring, err = sensor.NewRing(m.enforcer.Events()); err != nil {
		return nil, err
	}
	debug.FreeOSMemory() // loading took far more than running does
	return m, nil
}

// start sends events, and counts whenever they have changed.
func (m *monitor) start(out outbox) {
	m.running.Go(func() {
		err := m.ring.Run(func(record sensor.Record) {
			out <- &api.GuestMessage{Body: &api.GuestMessage_Event{Event: record.Event}}
		}, nil)
		if err != nil {
			out.fail(err)
		}
	})
	m.running.Go(func() {
		var sent uint64
		for tick := time.Tick(countInterval); ; {
			select {
			case <-m.stopping:
				return
			case <-tick:
			}
			counts, err := m.counts()
			if err != nil {
				out.fail(err)
				return
			}
			if sum := counts.Generated + counts.Dropped; sum != sent {
				sent = sum
				out <- &api.GuestMessage{Body: &api.GuestMessage_Counts_{Counts: counts}}
			}
		}
	})
}

// stop returns the final counts, once all events are in the outbox.
func (m *monitor) stop() (*api.GuestMessage_Counts, error) {
	close(m.stopping)
	if err := m.ring.Stop(); err != nil {
		return nil, err
	}
	m.running.Wait()
	return m.counts()
}

func (m *monitor) counts() (*api.GuestMessage_Counts, error) {
	counts, err := m.sandbox.Counts()
	return &api.GuestMessage_Counts{Generated: counts.Generated, Dropped: counts.Dropped}, err
}
