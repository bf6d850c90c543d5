package vmm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/wire"
)

// A guest that doesn't answer Open is dialled again, with ever more patience.
// QEMU can leave a port stuck, until the next disconnection, if its last peer
// went in the middle of a write.
const (
	firstHelloWait = 5 * time.Second
	lastHelloWait  = 15 * time.Second
)

// stallWait is how long a connection may carry nothing. A snapshot can leave one
// hanging, and a serial port doesn't show that its guest has restarted.
const stallWait = 4 * time.Second

// watchedReader fails once a read has waited for its patience, if it has any.
type watchedReader struct {
	socket   net.Conn
	patience time.Duration
}

func (r *watchedReader) Read(data []byte) (int, error) {
	if r.patience > 0 {
		_ = r.socket.SetReadDeadline(time.Now().Add(r.patience)) // it fails only where reading does
	}
	return r.socket.Read(data)
}

// guestConnection has a goroutine that writes, so that a guest that doesn't read
// holds up neither its own events nor a caller.
type guestConnection struct {
	requests chan []byte
	// Only the latest acknowledgement and the latest reply matter.
	acknowledgements chan uint64
	replies          chan *api.SensorMessage_Reply
	waivers          chan struct{}
	// awaited is the request whose reply is kept.
	awaited atomic.Uint64
	ended   <-chan struct{}
}

func (c *guestConnection) waive() { replace(c.waivers, struct{}{}) }

// replace makes value the one that a channel with one place and one sender holds.
func replace[T any](place chan T, value T) {
	select {
	case <-place:
	default:
	}
	place <- value
}

// converse uses one connection up, and says what ended it.
func (g *Guest) converse(parent context.Context, socket net.Conn) error {
	ctx, cancel := context.WithCancel(parent)
	c := &guestConnection{
		requests: make(chan []byte), acknowledgements: make(chan uint64, 1),
		replies: make(chan *api.SensorMessage_Reply, 1), waivers: make(chan struct{}, 1), ended: ctx.Done(),
	}
	open := &api.AgentMessage_Open{
		Version: wire.SensorVersion, Nonce: rand.Uint64(),
		Session: g.reader.session, After: g.reader.offset, LastNumber: g.reader.number,
		Instance: strings.ToValidUTF8(g.options.Instance, "?"), AgeNanos: int64(time.Since(g.options.Since)),
	}
	var workers sync.WaitGroup
	workers.Go(func() { c.write(socket, open) })
	workers.Go(func() { <-c.ended; _ = socket.Close() })
	defer workers.Wait()
	defer cancel()

	// The deadlines can fail only on a closed socket, and then so does reading.
	g.reader.helloWait = cmp.Or(g.reader.helloWait, firstHelloWait)
	_ = socket.SetReadDeadline(time.Now().Add(g.reader.helloWait))
	watched := &watchedReader{socket: socket}
	in := wire.NewScanner(watched, wire.MaxGuestMessage)
	err := g.greet(in, c, open.Nonce)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		g.reader.helloWait = min(2*g.reader.helloWait, lastHelloWait)
		return errors.New("the guest's sensor doesn't answer")
	}
	if err != nil {
		if errors.Is(err, errSensorVersion) {
			g.fault(err)
		}
		return err
	}
	g.reader.helloWait, watched.patience = 0, stallWait

	err = g.follow(in, c)
	g.commit() // the next Open acknowledges these
	g.update(func(s *guestState) { s.connection = nil })
	switch state, _ := g.current(); {
	case parent.Err() != nil:
	case errors.Is(err, ErrGuestStream):
		g.fault(err)
	case errors.Is(err, os.ErrDeadlineExceeded): // no fault, as a VM may be paused for any time
		err = errors.New("the guest's sensor has gone quiet")
	case state.info.Service:
		err = errors.New("the guest's sensor ended the connection")
	case !state.final:
		err = fmt.Errorf("%w: its sensor's stream ended without its final counts", ErrGuestStream)
		g.fault(err)
	}
	return err
}

// write leaves a failure for the reader to find, after what is left to read.
func (c *guestConnection) write(socket net.Conn, open *api.AgentMessage_Open) {
	encode := func(message *api.AgentMessage) []byte {
		data, _ := wire.AppendDelimited(nil, message, wire.MaxAgentMessage) // it is small, and its text is valid
		return data
	}
	for data := encode(&api.AgentMessage{Body: &api.AgentMessage_Open_{Open: open}}); ; {
		if _, err := socket.Write(data); err != nil {
			return
		}
		select {
		case <-c.ended:
			return
		case data = <-c.requests:
		case <-c.waivers:
			data = encode(&api.AgentMessage{Body: &api.AgentMessage_Waive_{Waive: new(api.AgentMessage_Waive)}})
		case offset := <-c.acknowledgements:
			data = encode(&api.AgentMessage{Body: &api.AgentMessage_Acknowledge_{Acknowledge: &api.AgentMessage_Acknowledge{Offset: offset}}})
		}
	}
}
