package vmm

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/table"
)

const (
	firstRedial = 20 * time.Millisecond
	lastRedial  = time.Second
	// faultInterval keeps a guest from turning rubbish into a flood of alerts.
	faultInterval = time.Minute
)

var errGuestClosed = errors.New("the connection to the guest's sensor was closed")

// GuestOptions say what to do with a guest's reports. Any callback may be nil.
// They are called from one goroutine, which reads nothing meanwhile, so they may
// call no method of the Guest but Processes and LastHeard.
type GuestOptions struct {
	// Instance names the sandbox. A guest that last served another, as one that is
	// restored from its snapshot has, starts a session without that one's events.
	Instance string
	// Since is when the sandbox began, and by default the time of DialGuest.
	Since time.Time
	// Machine, if set, is the only VMM that the channel may lead to. Another can get
	// its CID once it has ended, and it can put a link to another's socket at its path.
	Machine *Machine
	// After is the Offset of the last event that the caller has. The guest sends those beyond it.
	After uint64
	// Session is the one that After belongs to, and LastNumber the highest Sequence
	// that the caller has from it. They are 0 if unknown.
	Session, LastNumber uint64
	// OnHello is called at each connection, before its events.
	OnHello func(GuestInfo)
	// OnClock gets what the clock that dates events reads: at each heartbeat, and before each batch.
	OnClock func(time.Time)
	// OnEvent gets each event once, unchecked except that Offset grows within a
	// session. Its Sequence is its number in that session.
	OnEvent func(*api.Event)
	// Commit is called after a batch of events. The guest keeps them until it returns.
	Commit func()
	// OnCounts gets, at each heartbeat and finally, how many events the guest's
	// kernel numbered in this session and how many of those it dropped.
	OnCounts func(generated, dropped uint64, final bool)
	// OnClaim gets each claim, unchecked, and OnHeartbeat what each heartbeat but a final one says of claims.
	OnClaim     func(*api.Claim)
	OnHeartbeat func(*api.ClaimStatus)
	// OnFault is told, at most once a minute, that the stream broke its
	// protocol, or ended without its final counts, as when the VMM is killed.
	// The stream of a sensor that is a Service may end at any time.
	OnFault func(error)
}

// GuestInfo is what a guest says of itself.
type GuestInfo struct {
	// Kernel is its kernel's release.
	Kernel string
	// LSM says why that kernel has no working BPF LSM. It is nil if it has one.
	LSM error
	// Users names the user IDs in its /etc/passwd, as it was at boot.
	Users map[uint32]string
	// Clock is what the clock that dates its events reads now.
	Clock time.Time
	// Tag is that of the table in force, or 0 if there is none.
	Tag uint32
	// Session names the series that offsets, numbers and counts belong to. It
	// changes when the guest reboots, or returns to a snapshot.
	Session uint64
	// Service is set if the sensor runs under another init. It then has no final counts.
	Service bool
}

// Guest is the host's end of a VM's sensor stream. It is safe for concurrent use.
type Guest struct {
	channel table.GuestChannel
	options GuestOptions
	cancel  context.CancelFunc
	stopped chan struct{}
	// turn is held for the length of a request, and guards requests.
	turn     chan struct{}
	requests uint64
	reader   guestReader

	mu      sync.Mutex
	state   guestState
	changed chan struct{} // closed and replaced when state changes
}

type guestState struct {
	// connection is nil unless the guest has said Hello on it.
	connection *guestConnection
	info       GuestInfo
	greeted    time.Time
	heard      time.Time
	processes  uint64
	final      bool
	// left is set if the sensor stopped in good order, and hasn't been heard since.
	left bool
	// waived is set by AcceptNoLSM.
	waived bool
	// trouble says why there is no connection.
	trouble error
	// gone is set while there is no VM behind the channel any more.
	gone bool
	// failure says why the sensor can't report.
	failure error
}

// DialGuest connects to the sensor at the end of a channel. It returns at once,
// and dials again whenever there is no connection or no heartbeat, until Close.
func DialGuest(channel table.GuestChannel, options GuestOptions) *Guest {
	if options.Since.IsZero() {
		options.Since = time.Now()
	}
	ctx, cancel := context.WithCancel(context.Background())
	g := &Guest{
		channel: channel, options: options, cancel: cancel,
		reader:  guestReader{session: options.Session, offset: options.After, number: options.LastNumber},
		stopped: make(chan struct{}), turn: make(chan struct{}, 1), changed: make(chan struct{}),
	}
	go g.keepConnected(ctx)
	return g
}

func (g *Guest) keepConnected(ctx context.Context) {
	defer close(g.stopped)
	reached := false
	for delay := firstRedial; ; delay = min(2*delay, lastRedial) {
		socket, err := g.dial(ctx)
		// While a Machine lives, a missing socket is one that a reboot makes anew.
		gone := errors.Is(err, errVMGone) || reached && g.options.Machine == nil && nobodyListens(err)
		if reached = reached || err == nil || errors.Is(err, errNoSensor); err == nil {
			g.update(func(s *guestState) { s.gone, s.trouble = false, nil })
			began := time.Now()
			if err = g.converse(ctx, socket); time.Since(began) > lastRedial {
				delay = firstRedial
			}
		}
		g.update(func(s *guestState) { s.gone, s.trouble = gone, err })
		select {
		case <-ctx.Done():
			return
		case <-time.After(delay):
		}
	}
}

func (g *Guest) update(change func(*guestState)) {
	g.mu.Lock()
	defer g.mu.Unlock()
	change(&g.state)
	close(g.changed)
	g.changed = make(chan struct{})
}

func (g *Guest) current() (guestState, <-chan struct{}) {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.state, g.changed
}

// await returns the first state that is ready, unless it is clear that there will be none.
func (g *Guest) await(ctx context.Context, ready func(guestState) bool) (guestState, error) {
	for {
		state, changed := g.current()
		switch {
		case ready(state):
			return state, nil
		case state.gone:
			return state, fmt.Errorf("%w: %w", ErrGuestStream, errVMGone)
		case errors.Is(state.trouble, errSensorVersion), errors.Is(state.trouble, errBadChannel):
			return state, state.trouble
		}
		select {
		case <-changed:
		case <-g.stopped:
			return state, errGuestClosed
		case <-ctx.Done():
			if state.trouble != nil {
				return state, fmt.Errorf("%w (%w)", context.Cause(ctx), state.trouble)
			}
			return state, context.Cause(ctx)
		}
	}
}

// Await returns once the guest is connected, and OnHello has returned. It waits
// for a socket that isn't there yet, but not for one that has gone.
func (g *Guest) Await(ctx context.Context) (GuestInfo, error) {
	state, err := g.await(ctx, func(s guestState) bool { return s.connection != nil })
	if err != nil {
		return GuestInfo{}, fmt.Errorf("reach the guest's sensor: %w", err)
	}
	info := state.info
	info.Users, info.Clock = maps.Clone(info.Users), info.Clock.Add(time.Since(state.greeted))
	return info, nil
}

// Drain returns once the workload has ended, all its events are committed and
// OnCounts has had the final counts, or once a Service has handed over. It fails
// if there is no VM to send them.
func (g *Guest) Drain(ctx context.Context) error {
	state, err := g.await(ctx, func(s guestState) bool { return s.final || s.left || s.failure != nil || nobodyListens(s.trouble) })
	switch {
	case err != nil:
		return fmt.Errorf("collect the guest's last events: %w", err)
	case state.final || state.left:
		return nil
	case state.failure != nil:
		return state.failure
	}
	return fmt.Errorf("%w: its VM went before its last events were collected", ErrGuestStream)
}

// HandedOver reports whether the sensor's last word was that all its events had been delivered.
func (g *Guest) HandedOver() bool {
	state, _ := g.current()
	return state.final || state.left
}

// AcceptNoLSM lets a guest without BPF LSM start its workload: now, and whenever it
// connects again. It doesn't wait. A guest that has BPF LSM still waits for Enforce.
func (g *Guest) AcceptNoLSM() {
	g.update(func(s *guestState) {
		if !s.waived && s.connection != nil {
			s.connection.waive()
		}
		s.waived = true
	})
}

// Processes returns how many processes the workload had at the last heartbeat.
// A guest without BPF LSM counts none.
func (g *Guest) Processes() uint64 {
	state, _ := g.current()
	return state.processes
}

// LastHeard returns when the last heartbeat came, or the zero time. A guest that
// runs sends one each second.
func (g *Guest) LastHeard() time.Time {
	state, _ := g.current()
	return state.heard
}

// Close leaves the guest's policy in force, and its events waiting. No callback runs afterwards.
func (g *Guest) Close() error {
	g.cancel()
	<-g.stopped
	return nil
}
