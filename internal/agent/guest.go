package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"connectrpc.com/connect"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/resolve"
	"github.com/palisade-sandbox/palisade/internal/table"
	"github.com/palisade-sandbox/palisade/vmm"
)

const (
	// guestPatience is how long a running guest gets to take a policy, or to hand over its last events.
	guestPatience    = time.Minute
	guestRetry       = 2 * time.Second
	defaultGuestWait = 3 * time.Minute
)

const noSensor = "no guest sensor has answered"

func (a *Agent) guestWait() time.Duration { return cmp.Or(a.config.GuestWait, defaultGuestWait) }

// guest is the sensor in a sandbox's VM.
type guest struct {
	*vmm.Guest
	// turn has a token while its rules are being changed. A frozen or hostile guest
	// can make that slow, so it is not done under the sandbox's lock.
	turn chan struct{}
	// hello is what it last said of itself. greeted gets a token each time.
	hello   atomic.Pointer[vmm.GuestInfo]
	greeted chan struct{}
	// inForce is what it last confirmed.
	inForce atomic.Pointer[guestRules]
	// bare is set from when it says that it has no policy, as after a reboot, until it takes one.
	bare atomic.Bool
}

type guestRules struct {
	policy, version string
	limit           table.ProcessLimit
}

func (r *record) guestRules() guestRules {
	return guestRules{policy: r.Policy, version: r.policy.Version(), limit: r.processLimit()}
}

// dialGuest returns at once. The connection is made, and made again, in the background.
func (s *sandbox) dialGuest() *guest {
	stream := s.report.stream
	g := &guest{turn: make(chan struct{}, 1), greeted: make(chan struct{}, 1)}
	owner := s.machine
	if s.now().Launch != nil {
		owner = nil // the socket is in a directory of the launcher's
	}
	session, lastNumber := stream.GuestSession()
	g.Guest = vmm.DialGuest(s.now().Guest, vmm.GuestOptions{
		Instance: s.now().Instance, Machine: owner,
		After: stream.GuestOffset(), Session: session, LastNumber: lastNumber,
		OnClock: func(clock time.Time) { stream.SyncGuestClock(clock.UnixNano()) },
		OnHello: func(info vmm.GuestInfo) {
			s.report.afterStart(func() { stream.SetGuestSession(info.Session) })
			if info.Tag != s.now().policy.Tag() {
				g.inForce.Store(nil)
			}
			stream.ExpectClaims()
			g.hello.Store(&info)
			g.bare.Store(info.Tag == 0)
			select {
			case g.greeted <- struct{}{}:
			default:
			}
			stream.SetUsers(info.Users)
			stream.SyncGuestClock(info.Clock.UnixNano())
		},
		OnEvent:     s.report.fromGuest,
		OnClaim:     s.report.claim,
		OnHeartbeat: s.report.heartbeat,
		Commit:      s.agent.commit,
		OnCounts: func(generated, dropped uint64, final bool) {
			s.report.account(api.Source_SOURCE_GUEST, generated, dropped, final)
		},
		OnFault: func(err error) {
			if r := s.now(); r.Stopped == "" && r.Ending == 0 {
				s.reportGuestFault(err.Error())
			}
		},
	})
	s.guest.Store(g)
	return g
}

// confineGuest waits for the guest's sensor, and has it enforce the policy.
func (s *sandbox) confineGuest(ctx context.Context, g *guest, wait time.Duration) (warnings []string, err error) {
	late := fmt.Sprintf("no guest sensor took the policy at %s within %s", describeChannel(s.now().Guest), wait)
	if s.now().Launch == nil && s.isPaused(ctx) {
		late += "; the VM was not running, and --start starts it"
	}
	ctx, cancel := context.WithTimeoutCause(ctx, wait, coded(connect.CodeDeadlineExceeded, errors.New(late)))
	defer cancel()
	info, err := g.Await(ctx)
	if err != nil {
		return nil, cmp.Or(context.Cause(ctx), err)
	}
	if err = cmp.Or(s.store(func(r *record) { r.greet(info) }), s.now().kernelSupports(s.now().policy.Policy)); err != nil {
		return nil, err
	}
	if warnings, err = s.syncGuest(ctx); err != nil {
		return nil, err
	}
	return warnings, s.store(func(r *record) { r.Guarded = r.NoLSM == "" })
}

// greet notes what a guest says of its kernel.
func (r *record) greet(info vmm.GuestInfo) {
	if r.Kernel, r.NoLSM = info.Kernel, ""; info.LSM != nil {
		r.NoLSM, r.Guarded = info.LSM.Error(), false
	}
}

// guestDoubt says why the guest's controls may not hold, although it should have them.
func (s *sandbox) guestDoubt() string {
	switch r, g := s.now(), s.guest.Load(); {
	case !r.hasGuest():
		return ""
	case !r.Guarded || g != nil && g.bare.Load():
		return "the guest's sensor has not taken the policy yet"
	case r.Silent:
		return "the guest's sensor is silent"
	}
	return ""
}

// reportGuestFault reports the first of them: one fault is often seen from two sides.
func (s *sandbox) reportGuestFault(cause string) {
	if now := time.Now().UnixNano(); now-s.guestFault.Swap(now) > int64(guestPatience) {
		// A guest's console may follow, which is for the operator alone.
		summary, _, _ := strings.Cut(cause, "\n")
		s.report.finding(api.FindingKind_FINDING_KIND_GUEST_STREAM, summary)
		s.agent.commit()
	}
}

// syncGuest returns once the guest's kernel enforces the current record.
func (s *sandbox) syncGuest(ctx context.Context) (warnings []string, err error) {
	g := s.guest.Load()
	if g == nil {
		return nil, nil
	}
	if r := s.now(); r.NoLSM != "" {
		// Its workload waits for this, and must not start under a policy that it can't be held to.
		if r.kernelSupports(r.policy.Policy) == nil {
			g.AcceptNoLSM()
		}
		return nil, nil
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.life, cancel)()
	select {
	case g.turn <- struct{}{}:
		defer func() { <-g.turn }()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	r := s.now()
	wanted := r.guestRules()
	if have := g.inForce.Load(); have != nil && *have == wanted {
		return nil, nil
	}
	rules, warnings, err := s.compileTasks(r, func(prefixes []string) (resolve.Resolution, error) { return g.Resolve(ctx, prefixes) })
	if err == nil {
		// An attempt that is given up can still take effect.
		g.inForce.Store(nil)
		err = g.Enforce(ctx, rules.table, rules.limit)
	}
	if err == nil {
		g.inForce.Store(&wanted)
		g.bare.Store(false)
	}
	return warnings, err
}

// awaitGuest is syncGuest for a caller whose change already holds on the host.
func (s *sandbox) awaitGuest(ctx context.Context) (warnings []string, err error) {
	switch r := s.now(); {
	case !r.hasGuest() || !r.expectsGuest():
		return nil, nil
	case r.Frozen:
		return []string{"the VM is frozen, so its guest takes the change when it is released"}, nil
	case !r.Guarded || r.Silent:
		return []string{s.guestDoubt() + ", so the change holds only on the host until it is heard from"}, nil
	case r.Launch == nil && s.isPaused(ctx):
		return []string{"the VM is paused, so its guest takes the change once it runs"}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, guestPatience)
	defer cancel()
	if warnings, err = s.syncGuest(ctx); err != nil {
		return nil, unavailable(fmt.Errorf("the change holds on the host, but the guest has not taken it: %w; the agent keeps trying", err))
	}
	return warnings, nil
}

// tendGuest brings a guest that is new, has rebooted or has fallen behind up to date, for the sandbox's life.
func (s *sandbox) tendGuest(g *guest) {
	for {
		select {
		case <-s.life.Done():
			return
		case <-g.greeted:
		case <-time.After(guestRetry):
		}
		hello := g.hello.Load()
		if r := s.now(); hello == nil || r.Frozen || r.Stopped != "" || r.Ending != 0 {
			continue
		}
		if s.takeHello(*hello) && hello.LSM != nil {
			sleep(s.life, guestRetry) // one that keeps changing its story makes no flood
		}
		s.catchGuestUp(g)
	}
}

// takeHello answers a guest whose kernel is not the one on record, and then returns true.
func (s *sandbox) takeHello(hello vmm.GuestInfo) bool {
	before := s.now()
	next := *before
	if next.greet(hello); next.Kernel == before.Kernel && next.NoLSM == before.NoLSM {
		return false
	}
	err := s.locked(func() error {
		if err := s.store(func(r *record) { r.greet(hello) }); err != nil || next.NoLSM == "" {
			return err
		}
		s.reportManifest("the guest's sensor has answered, and can't enforce a policy")
		cause := s.now().kernelSupports(s.now().policy.Policy)
		if cause == nil && before.Guarded {
			cause = errors.New("the guest's kernel no longer reports anything: " + next.NoLSM)
		}
		if cause == nil {
			return nil
		}
		return s.loseGuest(api.FindingKind_FINDING_KIND_DEGRADED, cause.Error())
	})
	if err != nil && !errors.Is(err, errEnded) {
		s.warn(err.Error())
	}
	return true
}

func (s *sandbox) catchGuestUp(g *guest) {
	ctx, cancel := context.WithTimeout(s.life, guestPatience)
	defer cancel()
	heard := g.LastHeard()
	warnings, err := s.syncGuest(ctx)
	for _, warning := range warnings {
		s.warn(warning)
	}
	switch r := s.now(); {
	case err == nil:
		s.guestError.Store(nil)
		if !r.Guarded && r.NoLSM == "" {
			_ = s.locked(func() error { // after a failure to store, a restart does this again
				defer s.reportManifest("the guest's sensor has taken the policy")
				return s.store(func(r *record) { r.Guarded = true })
			})
		}
	// One that has said nothing meanwhile is paused or silent, which is answered elsewhere.
	case s.life.Err() == nil && !r.Frozen && r.Ending == 0 && (ctx.Err() == nil || g.LastHeard() != heard) && !s.isPaused(s.life):
		cause := fmt.Sprintf("the guest has not taken version %s of policy %s: %v", r.policy.Version(), r.policy.Name(), err)
		if s.guestError.Swap(&cause) != nil {
			return
		}
		s.report.finding(api.FindingKind_FINDING_KIND_POLICY_REJECTED, cause)
		if r.expectsGuest() && (!r.Guarded || g.bare.Load()) {
			_ = s.locked(func() error {
				return s.loseGuest(api.FindingKind_FINDING_KIND_DEGRADED, "the guest enforces no policy")
			})
		}
	}
}

// drainGuest waits for the last events of a guest whose workload has exited.
func (s *sandbox) drainGuest(ctx context.Context) error {
	g := s.guest.Load()
	if g == nil {
		return nil
	}
	ctx, cancel := context.WithTimeoutCause(ctx, guestPatience, errors.New("it took too long"))
	defer cancel()
	defer context.AfterFunc(s.life, cancel)()
	if err := g.Drain(ctx); err != nil {
		return fmt.Errorf("the guest did not hand over its last events: %w", err)
	}
	return nil
}

// sleep returns false if ctx ends first.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
