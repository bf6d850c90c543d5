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

	writing sync.Mutex // guards what follows, and is held across writes
	out     io.Writer
	buffer  []byte
	opened  bool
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
// too. Each Open starts afresh. Calls must not overlap.
func (m *Monitor) Serve(connection io.ReadWriter) error {
	s := &stream{Monitor: m, out: connection}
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
			m.acknowledge(message.GetAcknowledge().Offset)
		default:
			s.answer(message)
		}
	}
}

func (s *stream) open(open *api.AgentMessage_Open) {
	s.table = nil
	s.writing.Lock()
	defer s.writing.Unlock()
	s.opened, s.sent = open.Version == wire.SensorVersion, 0
	_ = s.queue(s.hello(open.Nonce)) // its parts are bounded
	if s.opened {
		s.acknowledge(open.After)
		s.claims.renew()
		_ = s.queue(s.status())
		s.notify()
	}
	s.flush()
}

func (m *Monitor) hello(nonce uint64) *api.SensorMessage {
	var name unix.Utsname
	_ = unix.Uname(&name) // fails only for a bad address
	hello := &api.SensorMessage_Hello{
		Version: wire.SensorVersion, Nonce: nonce, PolicyTag: m.tag, Users: map[uint32][]byte{},
		KernelRelease: []byte(unix.ByteSliceToString(name.Release[:])),
		ClockUnixNano: m.born.Add(time.Since(m.born)).UnixNano(),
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
	if !s.opened {
		return
	}
	events, final := s.unsent(s.sent)
	for _, event := range events {
		// An event that can't be encoded is missed, which the final counts show.
		_ = s.queue(&api.SensorMessage{Body: &api.SensorMessage_Event{Event: event}})
	}
	if len(events) > 0 {
		s.sent = events[len(events)-1].Offset
		_ = s.queue(&api.SensorMessage{Body: &api.SensorMessage_Batch_{Batch: &api.SensorMessage_Batch{Offset: s.sent}}})
	}
	s.queueClaims()
	if beat || final {
		_ = s.queue(s.status())
	}
	s.flush()
}

// queue fails only if the message can't be encoded.
func (s *stream) queue(message *api.SensorMessage) (err error) {
	if s.buffer, err = wire.AppendDelimited(s.buffer, message, wire.MaxGuestMessage); len(s.buffer) >= burstBytes {
		s.flush()
	}
	return err
}

// flush drops its error: what a host has missed is sent again after its next Open.
func (s *stream) flush() {
	if len(s.buffer) > 0 {
		_, _ = s.out.Write(s.buffer)
		s.buffer = s.buffer[:0]
	}
}
