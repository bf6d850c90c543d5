package monitor

import (
	"errors"
	"io"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/table"
	"github.com/palisade-sandbox/palisade/internal/wire"
)

const (
	// portPoll is how often a port with no host behind it is tried.
	portPoll = 50 * time.Millisecond
	// burstBytes makes a batch go out in few writes, since each costs a VM exit.
	burstBytes = 32 << 10
)

// stream is the state of one call of Serve.
type stream struct {
	*Monitor
	// table holds the parts of an Enforce so far. It belongs to the reader.
	table table.Table

	// wake says that there is a batch or a last status to send.
	wake chan struct{}

	writing sync.Mutex // guards what follows, and is held across writes
	out     io.Writer
	buffer  []byte
	// sent is the offset of the last event written since Open.
	sent uint64
}

// ServePort serves the hosts that come and go behind a serial port, for ever.
func (m *Monitor) ServePort(port io.ReadWriter) {
	for {
		_ = m.Serve(patientPort{port}) // nobody can be told, and the host notices silence
		time.Sleep(heartbeat)
	}
}

// patientPort reads on past the end of file that a port gives while no host is connected.
type patientPort struct{ io.ReadWriter }

func (p patientPort) Read(data []byte) (int, error) {
	for {
		if n, err := p.ReadWriter.Read(data); !errors.Is(err, io.EOF) {
			return n, err
		}
		time.Sleep(portPoll)
	}
}

// Serve speaks to the host until reading fails, which must make writing fail
// too. Each Open starts afresh. Calls may overlap: the connection that had the
// last Open is served, and the one before it is closed if it is an io.Closer.
func (m *Monitor) Serve(connection io.ReadWriter) error {
	s := &stream{Monitor: m, out: connection, wake: make(chan struct{}, 1)}
	defer s.retire()
	quit := make(chan struct{})
	var reporter sync.WaitGroup
	reporter.Go(func() { s.report(quit) })
	defer reporter.Wait()
	defer close(quit)

	in := wire.NewScanner(connection, wire.MaxAgentMessage)
	for {
		message := new(api.AgentMessage)
		switch err := in.Read(message); {
		case errors.Is(err, wire.ErrDamaged): // its sender has gone
		case err != nil:
			return err
		case message.GetOpen() != nil:
			s.open(message.GetOpen())
		case message.GetAcknowledge() != nil:
			s.acknowledge(message.GetAcknowledge().Offset)
		default:
			s.answer(message)
		}
	}
}

func (s *stream) isCurrent() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.current == s
}

func (s *stream) retire() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.current == s {
		s.current = nil
	}
}

func (s *stream) acknowledge(offset uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.current == s {
		s.heard = table.Now()
		s.release(offset)
	}
}

func (s *stream) open(open *api.AgentMessage_Open) {
	s.table = nil
	s.writing.Lock()
	defer s.writing.Unlock()
	s.sent = 0
	_ = s.queue(s.takeOver(open)) // its parts are bounded
	if s.isCurrent() {
		s.claims.renew()
		_ = s.queue(s.status())
	}
	s.flush()
}

// takeOver makes this the stream that is served, if its host speaks this protocol, and returns the Hello.
func (s *stream) takeOver(open *api.AgentMessage_Open) *api.SensorMessage {
	s.turn.Lock()
	defer s.turn.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	if open.Version != wire.SensorVersion {
		if s.current == s {
			s.current = nil
		}
		return s.hello(open.Nonce)
	}
	if s.current != nil && s.current != s {
		if older, ok := s.current.out.(io.Closer); ok {
			_ = older.Close() // which ends its Serve
		}
	}
	s.current = s
	s.resume(open)
	s.notify()
	return s.hello(open.Nonce)
}

// hello needs turn and mu.
func (m *Monitor) hello(nonce uint64) *api.SensorMessage {
	var name unix.Utsname
	_ = unix.Uname(&name) // fails only for a bad address
	hello := &api.SensorMessage_Hello{
		Version: wire.SensorVersion, Nonce: nonce, PolicyTag: m.tag, Users: map[uint32][]byte{},
		KernelRelease: []byte(unix.ByteSliceToString(name.Release[:])),
		ClockUnixNano: m.clock(), Session: m.session.ID, Service: m.options.Service,
	}
	for uid, name := range m.users {
		hello.Users[uid] = []byte(name)
	}
	if m.options.LSM != nil {
		hello.LsmError = errorText(m.options.LSM)
	}
	return &api.SensorMessage{Body: &api.SensorMessage_Hello_{Hello: hello}}
}

// report sends batches as they come, and the heartbeat.
func (s *stream) report(quit <-chan struct{}) {
	ticker := time.NewTicker(heartbeat)
	defer ticker.Stop()
	for {
		select {
		case <-quit:
			return
		case <-ticker.C:
			s.sendNews(true)
		case <-s.claims.ready:
			s.sendNews(false)
		case <-s.wake:
			s.sendNews(false)
		}
	}
}

func (s *stream) sendNews(beat bool) {
	s.writing.Lock()
	defer s.writing.Unlock()
	s.mu.Lock()
	current, events, session, drained := s.current == s, beyond(s.pending, s.sent), s.session, s.drained
	s.mu.Unlock()
	if !current {
		return
	}
	for i, event := range events {
		message := &api.SensorMessage{Body: &api.SensorMessage_Event{Event: event}, Number: session.number(event)}
		if i == 0 {
			message.ClockUnixNano = s.clock()
		}
		_ = s.queue(message) // an event that can't be encoded is missed, which the numbers show
	}
	if len(events) > 0 {
		s.sent = events[len(events)-1].Offset
		_ = s.queue(&api.SensorMessage{Body: &api.SensorMessage_Batch_{Batch: &api.SensorMessage_Batch{Offset: s.sent}}})
	}
	s.queueClaims()
	if beat || drained {
		_ = s.queue(s.status())
	}
	if s.flush() && drained {
		s.markLeft()
	}
}

// queue fails only if the message can't be encoded.
func (s *stream) queue(message *api.SensorMessage) (err error) {
	if s.buffer, err = wire.AppendDelimited(s.buffer, message, wire.MaxGuestMessage); len(s.buffer) >= burstBytes {
		s.flush()
	}
	return err
}

// flush reports whether the write succeeded. What a host has missed is sent again after its next Open.
func (s *stream) flush() bool {
	if len(s.buffer) == 0 {
		return true
	}
	_, err := s.out.Write(s.buffer)
	s.buffer = s.buffer[:0]
	return err == nil
}
