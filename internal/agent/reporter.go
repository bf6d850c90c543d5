package agent

import (
	"sync"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/sensor"
)

// maxEarlyEvents is how many events may wait for the start event. Any more are
// reported as lost when the sandbox ends.
const maxEarlyEvents = 256

// reporter keeps a sandbox's start event first, although the link is guarded
// and the guest talks before the manifest is known. A sandbox that never
// starts reports nothing.
type reporter struct {
	stream *sensor.Stream

	mu      sync.Mutex
	started bool
	early   []func()
}

func (r *reporter) start(manifest *api.Manifest) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.stream.Host(&api.Event{Body: &api.Event_Started{Started: &api.Started{Manifest: manifest}}})
	for _, report := range r.early {
		report()
	}
	r.started, r.early = true, nil
}

func (r *reporter) hasStarted() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.started
}

func (r *reporter) afterStart(report func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.started {
		report()
	} else if len(r.early) < maxEarlyEvents {
		r.early = append(r.early, report)
	}
}

func (r *reporter) fromHost(event *api.Event) { r.afterStart(func() { r.stream.Host(event) }) }

func (r *reporter) fromGuest(event *api.Event) { r.afterStart(func() { r.stream.Guest(event) }) }

func (r *reporter) account(source api.Source, generated, dropped uint64, final bool) {
	r.afterStart(func() { r.stream.Account(source, generated, dropped, final) })
}

func (r *reporter) finding(kind api.FindingKind, detail string) {
	r.fromHost(&api.Event{Body: &api.Event_Finding{Finding: &api.Finding{Kind: kind, Detail: detail}}})
}

func (r *reporter) end(exitCode int) {
	if r.hasStarted() {
		r.stream.End(&api.Ended{ExitCode: new(int32(exitCode))})
	}
}
