// Package sinks delivers the spool's events to files and SIEMs, at least once,
// and accounts for each that it doesn't. docs/sinks.md describes them.
package sinks

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/exporters"
	"github.com/palisade-sandbox/palisade/exporters/sinks/internal/elastic"
	"github.com/palisade-sandbox/palisade/exporters/sinks/internal/file"
	"github.com/palisade-sandbox/palisade/exporters/sinks/internal/kafka"
	"github.com/palisade-sandbox/palisade/exporters/sinks/internal/otlp"
	"github.com/palisade-sandbox/palisade/exporters/sinks/internal/splunk"
	"github.com/palisade-sandbox/palisade/exporters/sinks/internal/syslog"
	"github.com/palisade-sandbox/palisade/exporters/sinks/internal/transport"
	"github.com/palisade-sandbox/palisade/exporters/spool"
	"github.com/palisade-sandbox/palisade/internal/config"
)

// kind is a type of sink, with its defaults.
type kind struct {
	open                      func(config.Sink) (transport.Sender, error)
	maxEventBytes, batchBytes int
	batchWait                 time.Duration
}

// The sizes keep a request under what each receiver takes as it is shipped.
var kinds = map[string]kind{
	"file":          {file.Open, 4 << 20, 512 << 10, 10 * time.Millisecond},
	"otlp":          {otlp.Open, 3 << 20, 512 << 10, time.Second},
	"splunk":        {splunk.Open, 900_000, 512 << 10, time.Second},
	"elasticsearch": {elastic.Open, 4 << 20, 512 << 10, time.Second},
	"kafka":         {kafka.Open, 900_000, 512 << 10, time.Second},
	"syslog":        {syslog.Open, 7800, 512 << 10, time.Second},
}

const (
	defaultFileBytes = 100 << 20
	defaultFiles     = 5
)

// Standing is how many events a sandbox has had.
type Standing struct {
	Sandbox *api.Sandbox
	Tally   *api.Tally
}

// Source is what sinks deliver from, and whom they tell of trouble.
type Source struct {
	Spool *spool.Spool
	// Dir keeps each sink's place.
	Dir string
	// A sink that has none there begins after the cursor Start, where the sandboxes stood as AtStart has it.
	Start   uint64
	AtStart []Standing
	// Live returns the sandboxes that may have further events.
	Live func() []Standing
	// OnAttempt is told how each attempt to deliver went, and OnLoss of each finding that a sink makes.
	OnAttempt func(sink string, err error)
	OnLoss    func(sink string, finding *api.Event)
}

// Sink delivers to one receiver.
type Sink struct {
	config config.Sink
	source Source
	open   func() (transport.Sender, error)

	// These belong to Run. sender is nil after a failure.
	sender  transport.Sender
	store   *store
	ledger  *ledger
	encoder exporters.Encoder
	lines   []byte
	// failures counts those in a row.
	failures int

	mu     sync.Mutex
	status *api.SinkStatus
}

// Open returns a configured sink. It fails if a file of the sink's can't be used, and doesn't try its receiver.
func Open(c config.Sink, source Source) (*Sink, error) {
	if c.Type == "file" {
		c.MaxBytes, c.MaxFiles = cmp.Or(c.MaxBytes, defaultFileBytes), cmp.Or(c.MaxFiles, defaultFiles)
		c.BatchBytes = int(min(int64(cmp.Or(c.BatchBytes, kinds[c.Type].batchBytes)), c.MaxBytes/2))
	}
	return open(c, source, kinds[c.Type].open)
}

// OpenLines returns a sink for a file that it never rotates or, with the path "-", for stdout.
func OpenLines(name, path string, stdout *os.File, source Source) (*Sink, error) {
	sender := file.Open
	if path == "-" {
		borrowed := file.Borrow(stdout)
		sender = func(config.Sink) (transport.Sender, error) { return borrowed, nil }
	}
	return open(config.Sink{Type: "file", Name: name, Path: path}, source, sender)
}

func open(c config.Sink, source Source, sender func(config.Sink) (transport.Sender, error)) (_ *Sink, err error) {
	k := kinds[c.Type]
	c.MaxEventBytes, c.BatchBytes, c.BatchWait = cmp.Or(c.MaxEventBytes, k.maxEventBytes), cmp.Or(c.BatchBytes, k.batchBytes), cmp.Or(c.BatchWait, k.batchWait)
	s := &Sink{
		config: c, source: source, open: func() (transport.Sender, error) { return sender(c) },
		encoder: exporters.NewEncoder(), status: &api.SinkStatus{Name: c.Name},
	}
	if s.sender, err = s.open(); err != nil {
		return nil, fmt.Errorf("sink %s: %w", c.Name, err)
	}
	var saved *place
	if s.store, saved, err = openStore(source.Dir, c.Name); err != nil {
		return nil, errors.Join(fmt.Errorf("sink %s: %w", c.Name, err), s.sender.Close())
	}
	s.ledger = newLedger(c, source, saved)
	s.ledger.noteLapse()
	s.save()
	return s, nil
}

// save records the sink's place. If that fails, a restart sends some events again.
func (s *Sink) save() {
	_ = s.store.save(s.ledger.place)
	s.mu.Lock()
	defer s.mu.Unlock()
	p := s.ledger.place
	s.status.Actions, s.status.Notices, s.status.WaitingSinceUnixNano = p.Actions.message(), p.Notices.message(), 0
	for _, event := range p.pending {
		s.status.WaitingSinceUnixNano = min(cmp.Or(s.status.WaitingSinceUnixNano, event.TimeUnixNano), event.TimeUnixNano)
	}
}

// Status says how the sink is doing. It is safe to call at any time.
func (s *Sink) Status() *api.SinkStatus {
	s.mu.Lock()
	defer s.mu.Unlock()
	return proto.CloneOf(s.status)
}

// Close releases a sink that isn't running.
func (s *Sink) Close() error {
	s.dropSender()
	return s.store.close()
}

func (s *Sink) dropSender() {
	if s.sender != nil {
		_ = s.sender.Close() // it holds nothing that was counted as delivered
		s.sender = nil
	}
}
