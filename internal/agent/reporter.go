package agent

import (
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/exporters/redact"
	"github.com/palisade-sandbox/palisade/exporters/sinks"
	"github.com/palisade-sandbox/palisade/internal/denials"
	"github.com/palisade-sandbox/palisade/policies"
	"github.com/palisade-sandbox/palisade/sensor"
)

// maxEarlyEvents is how many events may wait for the start event. Any more are reported as lost.
const maxEarlyEvents = 4096

// A guest's early events are still unchecked. They are bounded by size too, and take at most half of the places.
const (
	maxEarlyGuestBytes = 2 << 20
	earlyOverhead      = 2 * maxEarlyGuestBytes / maxEarlyEvents
)

// reporter is a sandbox's way into the spool. It keeps the start event first,
// although rules hold and a guest talks before the manifest is known, and it
// notes what the limits need to know. A sandbox that never starts reports nothing.
type reporter struct {
	stream *sensor.Stream
	// redactor comes before the stream, whose table of processes is stored too.
	redactor *redact.Redactor
	restored bool
	// denied gets a token when the sandbox is denied something.
	denied chan struct{}
	// sawProcess is set once an event has shown that it had one.
	sawProcess atomic.Bool

	// mu is held around every call to the stream that delivers.
	mu          sync.Mutex
	started     bool
	early       []func()
	earlyBytes  int // from the guest
	denials     denials.Counter
	forkRefused time.Time
	changed     time.Time // of the last change
	// saved is nil if anything has changed since it was made.
	saved *savedReporter
}

// savedReporter is a reporter in a checkpoint.
type savedReporter struct {
	Stream      []byte    `json:"stream"`
	Denials     []byte    `json:"denials"`
	ForkRefused time.Time `json:"forkRefused,omitzero"`
	Changed     time.Time `json:"changed,omitzero"`
}

func newReporter(id *api.Sandbox, store func(*api.Event), redactor *redact.Redactor) *reporter {
	r := &reporter{redactor: redactor, denied: make(chan struct{}, 1)}
	r.stream = sensor.NewStream(id, r.deliverTo(store))
	return r
}

func restoreReporter(saved savedReporter, store func(*api.Event), redactor *redact.Redactor) (_ *reporter, err error) {
	r := &reporter{redactor: redactor, denied: make(chan struct{}, 1), restored: true, forkRefused: saved.ForkRefused, changed: saved.Changed}
	if r.stream, err = sensor.RestoreStream(saved.Stream, r.deliverTo(store)); err != nil {
		return nil, err
	}
	r.started = r.stream.Started()
	return r, r.denials.UnmarshalBinary(saved.Denials)
}

func (r *reporter) deliverTo(store func(*api.Event)) func(*api.Event) {
	return func(event *api.Event) {
		r.observe(event)
		store(event)
	}
}

func (r *reporter) observe(event *api.Event) {
	r.saved = nil
	if event.GetProcess() != nil {
		r.sawProcess.Store(true)
	}
	if event.GetChange() != nil {
		r.changed = time.Unix(0, event.GetTimeUnixNano())
	}
	r.denials.Add(event)
	verdict := event.GetVerdict()
	if verdict.GetAction() < api.Action_ACTION_DENY {
		return
	}
	if verdict.GetReason() == api.Reason_REASON_PROCESS_LIMIT {
		r.forkRefused = time.Unix(0, event.GetTimeUnixNano())
	}
	select {
	case r.denied <- struct{}{}:
	default:
	}
}

// replay takes an event that an earlier agent stored.
func (r *reporter) replay(event *api.Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.stream.Replay(event)
	r.observe(event)
	r.started = true
}

// save returns false for a sandbox that hasn't started.
func (r *reporter) save() (savedReporter, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.started {
		return savedReporter{}, false
	}
	if r.saved == nil {
		counted, _ := r.denials.MarshalBinary() // never fails
		r.saved = &savedReporter{Stream: r.stream.Snapshot(), Denials: counted, ForkRefused: r.forkRefused, Changed: r.changed}
	}
	return *r.saved, true
}

// know gives the stream the processes that are older than it, unless a checkpoint has.
func (r *reporter) know(describe func() []*api.Process) {
	if !r.restored {
		r.tell(describe())
	}
}

// tell redacts processes that are older than the sandbox, and gives them to the stream.
func (r *reporter) tell(processes []*api.Process) {
	for _, p := range processes {
		r.redactor.Process(p)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.stream.Know(processes)
	r.saved = nil
}

func (r *reporter) standing() (s sinks.Standing) {
	s.Sandbox, s.Tally = r.stream.Tally()
	return s
}

// refusals returns how many distinct targets were denied, and when a fork last was.
func (r *reporter) refusals() (targets uint64, fork time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.denials.Settle(time.Now())
	return r.denials.Count(), r.forkRefused
}

// setNames says which names the sandbox may look up. That tells a resolver's search from a denial.
func (r *reporter) setNames(names *policies.ConnectionEvaluator) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.denials.Allows = func(name string) bool { return !names.Lookup(name).Denied }
}

// start does nothing the second time, and says which it was.
func (r *reporter) start(started *api.Started) (first bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.started {
		return false
	}
	r.stream.Host(&api.Event{Body: &api.Event_Started{Started: started}})
	for _, report := range r.early {
		report()
	}
	r.started, r.early = true, nil
	return true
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

func (r *reporter) fromHost(event *api.Event) {
	r.redactor.Event(event)
	r.afterStart(func() { r.stream.Host(event) })
}

func (r *reporter) fromGuest(event *api.Event) {
	r.redactor.Event(event)
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.started {
		r.stream.Guest(event)
	} else if r.earlyBytes += proto.Size(event) + earlyOverhead; r.earlyBytes <= maxEarlyGuestBytes {
		r.early = append(r.early, func() { r.stream.Guest(event) })
	}
}

// claim and heartbeat needn't wait for the start event: the stream delivers nothing for them before it.
func (r *reporter) claim(claim *api.Claim) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.stream.Claim(claim)
}

func (r *reporter) heartbeat(status *api.ClaimStatus) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.stream.Heartbeat(status)
}

func (r *reporter) account(source api.Source, generated, dropped uint64, final bool) {
	r.afterStart(func() { r.stream.Account(source, generated, dropped, final) })
}

func (r *reporter) accountSynced(generated uint64) {
	r.afterStart(func() { r.stream.AccountSynced(api.Source_SOURCE_HOST, generated) })
}

// lost returns false if the sandbox's last event has gone out.
func (r *reporter) lost(events uint64, cause string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.stream.Lost(events, cause)
	return !r.stream.Ended()
}

func (r *reporter) finding(kind api.FindingKind, detail string) {
	r.fromHost(findingEvent(kind, detail))
}

func (r *reporter) end(ended *api.Ended) {
	r.afterStart(func() { r.stream.End(ended) })
}

func findingEvent(kind api.FindingKind, detail string) *api.Event {
	return &api.Event{Body: &api.Event_Finding{Finding: &api.Finding{Kind: kind, Detail: detail}}}
}
