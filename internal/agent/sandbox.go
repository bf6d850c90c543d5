package agent

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/enforcer"
	"github.com/palisade-sandbox/palisade/internal/workload"
	"github.com/palisade-sandbox/palisade/vmm"
)

// sandbox is one workload under one policy.
type sandbox struct {
	agent    *Agent
	kernel   *enforcer.Sandbox
	workload *workload.Workload
	// holder is set if a launcher made the sandbox.
	holder *workload.Workload
	// machine is set for a VM.
	machine *vmm.Machine
	report  *reporter
	// public holds its own addresses that lie in no private range.
	public []netip.Prefix

	// life ends with the sandbox, or with the agent.
	life  context.Context
	leave context.CancelCauseFunc
	// unstopped ends sooner, when an operator asks for a stop.
	unstopped context.Context
	stopAsked context.CancelCauseFunc
	// abort ends the attach early, and is harmless afterwards.
	abort context.CancelCauseFunc

	record atomic.Pointer[record]
	guest  atomic.Pointer[guest]
	// guestFault is when its stream last broke, in Unix nanoseconds.
	guestFault atomic.Int64
	// These say why its latest policy is not in force on the host, and in the guest.
	policyError, guestError atomic.Pointer[string]
	// degraded says why a control may not hold. noRelay is the same for DNS over TCP alone.
	degraded, noRelay atomic.Pointer[string]
	// inspects is whether some flow must show a name in its first message.
	inspects atomic.Bool
	// closed holds the addresses that its rules count as private, beyond the private ranges.
	closed atomic.Pointer[[]netip.Prefix]

	// unplugged is when one of its links was first found to have been deleted.
	unplugged atomic.Pointer[time.Time]
	// addressesChanged is set when a sandbox with a public address has come or gone.
	addressesChanged atomic.Bool

	escapes escapes

	// Its count of records has stood at generated since quietSince, and was last checked at accounted.
	// These belong to the watch.
	generated             uint64
	quietSince, accounted time.Time

	// mu is held by whatever changes the sandbox, from its attach on. It guards what follows.
	mu    sync.Mutex
	ended bool
	// paths belongs to the guest's turn instead, if there is a guest.
	paths paths
	// tableKey is that of the table in force on the host.
	tableKey string
	wiring   wiring
	// reported is the last change whose event was sent.
	reported *change
	// unrestrained is set while it may not be as frozen and as isolated as its record says.
	unrestrained bool
	// holdsDue is set while there may be a hold that it should have met.
	holdsDue bool
	// cutShort is the result of a stop that ended its attach.
	cutShort *error
	seen     sighting
	// granting is what the kernel was last told of devices: their groups and, if there are any, the cap. It is nil until then.
	granting *[]uint32
	// holderGone is when the launcher's sandbox was first seen to have gone.
	holderGone time.Time
}

func (a *Agent) newSandbox(kernel *enforcer.Sandbox, r *record, w, holder *workload.Workload, report *reporter) *sandbox {
	s := &sandbox{agent: a, kernel: kernel, workload: w, holder: holder, report: report, holdsDue: true, public: r.publicAddresses(), abort: func(error) {}}
	s.life, s.leave = context.WithCancelCause(a.life)
	s.unstopped, s.stopAsked = context.WithCancelCause(s.life)
	s.record.Store(r)
	return s
}

// now returns the current record.
func (s *sandbox) now() *record { return s.record.Load() }

// errEnded is the error of an operation on a sandbox that ended first.
var errEnded = errors.New("the sandbox has ended")

// locked calls f as the one change to a sandbox that hasn't ended, and stores its events.
func (s *sandbox) locked(f func() error) error {
	defer s.agent.commit()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ended {
		return errEnded
	}
	return f()
}

// withSandbox is locked, for a call that names a sandbox.
func (a *Agent) withSandbox(id string, f func(*sandbox) error) (*sandbox, error) {
	s := a.sandboxes.named(id)
	if s == nil {
		return nil, notFound(id)
	}
	err := s.locked(func() error { return f(s) })
	if errors.Is(err, errEnded) {
		return nil, notFound(id)
	}
	return s, refused(err)
}

// store edits the record. The edit stands even with an error, which means that a restart would forget it.
func (s *sandbox) store(edit func(*record)) error {
	next := *s.now()
	edit(&next)
	return s.save(&next)
}

func (s *sandbox) save(r *record) error {
	s.record.Store(r)
	if err := s.agent.enforcer.SetNote(noteName(recordNote, s.kernel.Number()), encode(r)); err != nil {
		return fmt.Errorf("store the state of sandbox %s: %w", r.ID, err)
	}
	return nil
}

// change edits the record, and puts the rules that follow from it in force on
// the host. After an error the old record and rules hold.
func (s *sandbox) change(edit func(*record)) (warnings []string, err error) {
	old := s.now()
	if old.Stopped != "" || old.Ending != 0 {
		return nil, fmt.Errorf("sandbox %s is ending", old.ID)
	}
	next := *old
	edit(&next)
	if next.limit(processes, next.Grants) != old.limit(processes, old.Grants) {
		next.ProcessLimitSet = time.Now()
	}
	// A limit with another value is armed again, however briefly it has that value.
	next.Breached = maps.Clone(next.Breached)
	maps.DeleteFunc(next.Breached, func(key string, answered uint64) bool { return answered != next.limit(key, next.Grants) })
	rules, warnings, err := s.compile(&next)
	if err != nil {
		return nil, err
	}
	if err = s.save(&next); err == nil {
		err = s.install(rules)
	}
	if err != nil {
		if undo := errors.Join(s.save(old), s.refresh()); undo != nil {
			s.degrade(fmt.Errorf("a change failed half-way, and could not be undone: %w", undo))
		}
		return nil, internal(err)
	}
	return warnings, nil
}

// refresh puts the current record's rules in force.
func (s *sandbox) refresh() error {
	if r := s.now(); r.Stopped != "" || r.Ending != 0 {
		return nil
	}
	rules, _, err := s.compile(s.now())
	if err != nil {
		return err
	}
	return s.install(rules)
}

// degrade answers a control that may no longer hold: the sandbox doesn't run on without it.
func (s *sandbox) degrade(cause error) {
	text := cause.Error()
	if before := s.degraded.Swap(&text); before != nil && *before == text {
		return
	}
	s.report.finding(api.FindingKind_FINDING_KIND_DEGRADED, text)
	s.warn(text)
	if err := s.halt(text); err != nil {
		s.warn(err.Error())
	}
}

// halt keeps the sandbox from running until an operator has looked at it.
func (s *sandbox) halt(reason string) error {
	if before := s.now(); before.Frozen || before.Stopped != "" || before.Ending != 0 {
		return nil
	}
	// Nobody could release a private agent's sandbox.
	action := api.ChangeKind_CHANGE_KIND_FREEZE
	if s.agent.options.Private {
		action = api.ChangeKind_CHANGE_KIND_STOP
	}
	return s.act(action, motive{reason: reason})
}

func (s *sandbox) warn(message string) {
	if !s.agent.options.Private {
		message = fmt.Sprintf("sandbox %s: %s", s.now().ID, message)
	}
	s.agent.options.Warn(message)
}

// letGo closes what this process holds for the sandbox. Its rules stay in force.
func (s *sandbox) letGo() error {
	s.leave(errEnded)
	err := errors.Join(s.disconnect(), s.workload.Close())
	if s.holder != nil {
		err = errors.Join(err, s.holder.Close())
	}
	return err
}

// disconnect ends the sandbox's streams and relays, which are what makes events outside the ring.
func (s *sandbox) disconnect() error {
	err := s.wiring.close()
	if g := s.guest.Swap(nil); g != nil {
		err = errors.Join(err, g.Close())
	}
	return err
}

// text returns what p points to, or nothing.
func text(p *atomic.Pointer[string]) string {
	if value := p.Load(); value != nil {
		return *value
	}
	return ""
}
