package sinks

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/exporters/sinks/internal/transport"
	"github.com/palisade-sandbox/palisade/exporters/spool"
	"github.com/palisade-sandbox/palisade/internal/config"
	"github.com/palisade-sandbox/palisade/internal/lab/ocsftest"
	"github.com/palisade-sandbox/palisade/sensor"
)

// model is one sandbox's way from its kernel to a sink's ledger, where anything may be lost or forgotten.
type model struct {
	*ledger
	t      *testing.T
	stream *sensor.Stream
	// generated and dropped are the kernel's counts. unread has the spool's events that the sink has yet to see.
	generated, dropped uint64
	stored, unread     []*api.Event
	// durable is how many of stored would outlast a kill.
	durable         int
	skipped         uint64
	delivered, told uint64
}

func (m *model) store(event *api.Event) {
	m.stored, m.unread = append(m.stored, event), append(m.unread, event)
}

func (m *model) read() {
	m.admit(&api.EventsResponse{Cursor: m.Cursor + 1, Events: m.unread, Skipped: m.skipped})
	m.closeBatch()
	var messages []*transport.Message
	for _, event := range m.pending {
		if finding := event.GetFinding(); event.GetFile() != nil {
			m.delivered++
		} else if !finding.GetOfNotices() {
			m.told += finding.GetLost()
		}
		messages = append(messages, &transport.Message{Event: event})
	}
	m.settle(messages, nil)
	m.unread, m.skipped = nil, 0
}

// kill loses what was only in memory, although the sink may have had it.
func (m *model) kill() {
	forgotten := m.stored[m.durable:]
	for len(m.unread) > 0 && len(forgotten) > 0 && m.unread[len(m.unread)-1].Sequence >= forgotten[0].Sequence {
		m.unread = m.unread[:len(m.unread)-1]
	}
	m.stored, m.stream = m.stored[:m.durable], sensor.NewStream(m.stream.Identity(), m.store)
	for _, event := range m.stored {
		m.stream.Replay(event)
	}
}

func TestEveryEventIsDeliveredOrToldOfExactlyOnce(t *testing.T) {
	t.Parallel()
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		m := &model{t: t, ledger: newLedger(config.Sink{Name: "s"}, Source{OnLoss: func(string, *api.Event) {}}, nil)}
		m.stream = sensor.NewStream(&api.Sandbox{Id: "a", Instance: "a"}, m.store)
		for range 200 {
			switch random.IntN(12) {
			case 0:
				m.generated, m.dropped = m.generated+3, m.dropped+3
			case 1:
				m.stream.Account(api.Source_SOURCE_HOST, m.generated, m.dropped, random.IntN(2) == 0)
			case 2:
				m.read()
			case 3: // the spool evicts one
				if i := random.IntN(len(m.unread) + 1); i < len(m.unread) {
					m.unread, m.skipped = append(m.unread[:i:i], m.unread[i+1:]...), m.skipped+1
				}
			case 4: // it sheds one, and stores the rest
				if i := m.durable; i+1 < len(m.stored) {
					m.stored = append(m.stored[:i:i], m.stored[i+1:]...)
				}
				m.durable = len(m.stored)
			case 5:
				m.kill()
			default:
				m.generated++
				m.stream.Host(denial("/a"))
			}
		}
		m.stream.Account(api.Source_SOURCE_HOST, m.generated, m.dropped, true)
		m.stream.End(nil)
		m.read()
		if m.delivered+m.told != m.generated || m.Actions != (outcomes{Delivered: m.delivered, Lost: m.told}) {
			t.Fatalf("seed %d: of %d events, %d were delivered and %d told of; the counts are %+v", seed, m.generated, m.delivered, m.told, m.Actions)
		}
	}
}

// lossesIn sums a file's events and its findings' counts, by sandbox.
func lossesIn(t *testing.T, name string) (delivered, lost map[string]uint64) {
	delivered, lost = map[string]uint64{}, map[string]uint64{}
	for line := range strings.Lines(readFile(name)) {
		var e ocsftest.Event
		must(t, json.Unmarshal([]byte(line), &e))
		if lost[e.Unmapped.Sandbox.ID] += e.Unmapped.Lost; e.Unmapped.Lost == 0 {
			delivered[e.Unmapped.Sandbox.ID]++
		} else if ocsftest.Read(t, []byte(line)); e.Unmapped.Loss.Sink != "file" || e.Unmapped.Loss.Stage != "spool" {
			t.Errorf("got %s", line)
		}
	}
	return delivered, lost
}

func TestEvictedEventsAreToldOfWithTheirSandboxes(t *testing.T) {
	t.Parallel()
	r, path := newRig(t, spool.Options{MaxBytes: 64 << 10}), filepath.Join(t.TempDir(), "events")
	c := config.Sink{Type: "file", Path: path}
	r.run(c).kill()
	// All of the first two go. Only the quiet one can still say how many it had.
	r.deny("quiet", "/a", "/b")
	over := r.sandbox("over")
	over.Host(denial("/a"))
	over.End(nil)
	const small = 1500
	for i := range small {
		r.deny(fmt.Sprint("small", i), "/a")
	}
	r.run(c).settles(4 + small)
	delivered, lost := lossesIn(t, path)
	if delivered["quiet"] != 0 || lost["quiet"] != 2 || lost[""] != 2 || delivered[fmt.Sprint("small", small-1)] != 1 {
		t.Errorf("the quiet one lost %d and delivered %d; %d have no sandbox", lost["quiet"], delivered["quiet"], lost[""])
	}
	for i := range small {
		if id := fmt.Sprint("small", i); delivered[id]+lost[id] != 1 {
			t.Fatalf("%s: %d delivered and %d lost", id, delivered[id], lost[id])
		}
	}
}

func TestNewSinkTellsOfNothingBeforeItsTime(t *testing.T) {
	t.Parallel()
	r, path := newRig(t, spool.Options{}), filepath.Join(t.TempDir(), "events")
	r.deny("a", "/1", "/2")
	r.Start, r.AtStart = r.Spool.End(), r.live()
	r.streams[0].Host(denial("/3"))
	must(t, r.Spool.Flush())
	if r.run(config.Sink{Type: "file", Path: path}).settles(1); fmt.Sprint(pathsIn(t, path)) != "[/3]" {
		t.Errorf("it has %s", readFile(path))
	}
}

func TestKilledSinkSendsItsBatchAgainThoughTheSpoolHasLostIt(t *testing.T) {
	t.Parallel()
	var up atomic.Bool
	s := newScript(t, func(_ int, _ request, w http.ResponseWriter) {
		if !up.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})
	r, c := newRig(t, spool.Options{}), config.Sink{Type: "otlp", URL: s.url}
	r.deny("box", "a", "b")
	sink := r.run(c)
	r.failed("503")
	sink.kill()
	up.Store(true)
	r.Spool = newRig(t, spool.Options{}).Spool
	if status := r.run(c).settles(2); status.Actions.Delivered != 2 || fmt.Sprint(s.requests[len(s.requests)-1].items) != "[a b]" {
		t.Errorf("got %v", status)
	}
}

func TestPlaceOutlastsATornWriteAndRefusesANewerVersion(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	s, _, err := openStore(dir, "s")
	must(t, err)
	for cursor := range uint64(3) {
		must(t, s.save(&place{Cursor: cursor, pending: []*api.Event{denial("/a")}}))
	}
	must(t, s.close())
	must(t, os.Truncate(s.names[1], 60))
	if _, p, err := openStore(dir, "s"); err != nil || p.Cursor != 1 || len(p.pending) != 1 {
		t.Errorf("got %+v, %v", p, err)
	}
	must(t, os.WriteFile(s.names[0], append([]byte(storeMagic), bytes.Repeat([]byte{2}, 30)...), 0o600))
	if _, _, err := openStore(dir, "s"); err == nil || !strings.Contains(err.Error(), "version 2") {
		t.Errorf("got %v", err)
	}
}

func FuzzPlace(f *testing.F) {
	s, _, err := openStore(f.TempDir(), "s")
	must(f, err)
	must(f, s.save(&place{Cursor: 7, Accounts: map[string]account{"a": {Host: 1}}, pending: []*api.Event{denial("/a")}}))
	must(f, s.close())
	f.Add([]byte(readFile(s.names[1])))
	f.Fuzz(func(t *testing.T, data []byte) {
		if p, serial, err := decodePlace(data); err == nil && (p.Cursor != 7 || serial != 1 || len(p.pending) != 1) {
			t.Errorf("damage passed for %+v", p)
		}
	})
}
