package agent

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/exporters"
)

const (
	// outboxDepth is how many events may wait for the exporter.
	outboxDepth   = 256
	flushInterval = 100 * time.Millisecond
)

var errAbandoned = errors.New("gave up waiting for the reader of the events, so they are incomplete")

// outbox feeds an exporter from a short queue. When that is full, senders wait.
// The backlog then builds up in the kernels' rings, which are bounded and
// count what they drop.
type outbox struct {
	queue     chan *api.Event
	done      chan error
	abandoned chan struct{}
	// abandon stops all waiting for an exporter that is stuck.
	abandon func()
}

// newOutbox calls failed at the exporter's first error, and discards events from then on.
func newOutbox(exporter exporters.Exporter, failed func(error)) *outbox {
	o := &outbox{queue: make(chan *api.Event, outboxDepth), done: make(chan error, 1), abandoned: make(chan struct{})}
	o.abandon = sync.OnceFunc(func() { close(o.abandoned) })
	go func() {
		err := o.export(exporter)
		if err != nil {
			err = fmt.Errorf("events can't be written, so the sandbox was ended: %w", err)
			failed(err)
			for range o.queue { // keeps senders from waiting
			}
		}
		o.done <- err
	}()
	return o
}

func (o *outbox) export(exporter exporters.Exporter) error {
	ticker := time.NewTicker(flushInterval)
	defer ticker.Stop()
	for {
		var err error
		select {
		case event, open := <-o.queue:
			if !open {
				return exporter.Flush()
			}
			err = exporter.Export(event)
		case <-ticker.C:
			err = exporter.Flush()
		}
		if err != nil {
			return err
		}
	}
}

func (o *outbox) send(event *api.Event) {
	select {
	case o.queue <- event:
	case <-o.abandoned:
	}
}

// close returns nil once every event is written. Nothing may be sent afterwards.
func (o *outbox) close() error {
	close(o.queue)
	select {
	case <-o.abandoned:
		return errAbandoned
	default:
	}
	select {
	case err := <-o.done:
		return err
	case <-o.abandoned:
		return errAbandoned
	}
}
