package agent

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/resolve"
	"github.com/palisade-sandbox/palisade/internal/table"
	"github.com/palisade-sandbox/palisade/vmm"
)

const (
	// guestPatience is how long a running guest gets to take a policy, or to hand over its last events.
	guestPatience = time.Minute
	guestRetry    = 2 * time.Second
)

// guest is the sensor in a sandbox's VM.
type guest struct {
	*vmm.Guest
	// turn has a token while its rules are being changed. A frozen or hostile guest
	// can make that slow, so it is not done under the sandbox's lock.
	turn chan struct{}
	// inForce is what it last confirmed.
	inForce atomic.Pointer[guestRules]
	// drained is set once its final counts have arrived.
	drained atomic.Bool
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
	g := &guest{turn: make(chan struct{}, 1)}
	g.Guest = vmm.DialGuest(s.now().Guest, vmm.GuestOptions{
		After: stream.GuestOffset(),
		OnHello: func(info vmm.GuestInfo) {
			if info.Tag != s.now().policy.Tag() {
				g.inForce.Store(nil)
			}
			stream.ExpectClaims()
			stream.SetUsers(info.Users)
			stream.SyncGuestClock(info.Clock.UnixNano())
		},
		OnEvent:     s.report.fromGuest,
		OnClaim:     s.report.claim,
		OnHeartbeat: s.report.heartbeat,
		Commit:      s.agent.commit,
		OnCounts: func(generated, dropped uint64, final bool) {
			s.report.account(api.Source_SOURCE_GUEST, generated, dropped, final)
			g.drained.Store(final)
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
	if g == nil || s.now().NoLSM != "" {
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
	}
	return warnings, err
}

// awaitGuest is syncGuest for a caller whose change already holds on the host.
func (s *sandbox) awaitGuest(ctx context.Context) (warnings []string, err error) {
	if r := s.now(); r.Guest != "" && r.Frozen {
		return []string{"the VM is frozen, so its guest takes the change when it is released"}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, guestPatience)
	defer cancel()
	if warnings, err = s.syncGuest(ctx); err != nil {
		return nil, unavailable(fmt.Errorf("the change holds on the host, but the guest has not taken it: %w; the agent keeps trying", err))
	}
	return warnings, nil
}

// tendGuest brings a guest that has fallen behind up to date, and reports one that is silent, for the sandbox's life.
func (s *sandbox) tendGuest() {
	// Silence is counted in rounds, so that time for which this process was suspended doesn't count.
	var heard time.Time
	var silence time.Duration
	for sleep(s.life, guestRetry) {
		g := s.guest.Load()
		if r := s.now(); g == nil || r.Frozen || r.Stopped != "" || r.Ending != 0 {
			continue
		}
		if last := g.LastHeard(); last != heard || g.drained.Load() || s.now().NoLSM != "" {
			heard, silence = last, 0
		} else if silence += guestRetry; silence == guestPatience {
			s.reportGuestFault(fmt.Sprintf("the guest's sensor has been silent for %s", silence))
		}
		ctx, cancel := context.WithTimeout(s.life, guestPatience)
		_, err := s.syncGuest(ctx)
		cancel()
		switch r := s.now(); {
		case err == nil:
			s.guestError.Store(nil)
		case s.life.Err() == nil && !r.Frozen && r.Ending == 0:
			cause := fmt.Sprintf("the guest has not taken version %s of policy %s: %v", r.policy.Version(), r.policy.Name(), err)
			if s.guestError.Swap(&cause) == nil {
				s.report.finding(api.FindingKind_FINDING_KIND_POLICY_REJECTED, cause)
			}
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
