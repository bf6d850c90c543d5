package agent

import (
	"sync"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/enforcer"
	"github.com/palisade-sandbox/palisade/sensor"
)

// host is the part of an agent that its sandboxes share.
type host struct {
	enforcer *enforcer.Enforcer
	// deliver takes the events of every sandbox.
	deliver func(*api.Event)
	// warn tells the operator of something that doesn't stop a sandbox.
	warn func(string)
	// protected lists the files that no workload on this kernel may change.
	protected []string

	ring     *sensor.Ring
	ringDone chan error

	mu        sync.RWMutex
	reporters map[uint32]*reporter // by the sandbox's number in the kernel
}

// listen hands the ring's records to their sandboxes until drain. It calls failed if the ring breaks.
func (h *host) listen(failed func(error)) (err error) {
	if h.ring, err = sensor.NewRing(h.enforcer.Events()); err != nil {
		return err
	}
	h.reporters = map[uint32]*reporter{}
	h.ringDone = make(chan error, 1)
	go func() {
		err := h.ring.Run(h.route, nil)
		if err != nil {
			failed(err)
		}
		h.ringDone <- err
	}()
	return nil
}

func (h *host) route(record sensor.Record) {
	h.mu.RLock()
	to := h.reporters[record.Sandbox]
	h.mu.RUnlock()
	if to != nil {
		to.fromHost(record.Event)
	}
}

func (h *host) register(number uint32, to *reporter) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.reporters[number] = to
}

// drain returns once every record that is in the ring has been handed over.
func (h *host) drain() error {
	if err := h.ring.Stop(); err != nil {
		select {
		case cause := <-h.ringDone:
			return cause
		default:
			return err
		}
	}
	return <-h.ringDone
}
