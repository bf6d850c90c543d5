package guest

import (
	"bufio"
	"io"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/wire"
)

// outbox sends messages in order. A burst goes out in few writes, since each
// costs a VM exit. When it is full, the kernel's ring fills and counts the loss.
type outbox chan<- *api.GuestMessage

// newOutbox starts sending to stream. If that fails, it sends the error to broken and stops.
func newOutbox(stream io.Writer, broken chan<- error) outbox {
	queue := make(chan *api.GuestMessage, 128)
	go func() {
		buffer := bufio.NewWriterSize(stream, 32<<10)
		out := wire.NewWriter(buffer, wire.MaxGuestMessage)
		for message := range queue {
			err := out.Write(message)
			if err == nil && len(queue) == 0 {
				err = buffer.Flush()
			}
			if err != nil {
				broken <- err
				return
			}
		}
	}()
	return queue
}

// fail tells the host why init can't go on. The host then ends the sandbox.
func (o outbox) fail(err error) {
	o <- &api.GuestMessage{Body: &api.GuestMessage_Failure_{Failure: &api.GuestMessage_Failure{Reason: []byte(err.Error())}}}
}
