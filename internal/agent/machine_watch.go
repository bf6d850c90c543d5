package agent

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/network"
	"github.com/palisade-sandbox/palisade/vmm"
)

// holdingsInterval is how often a VMM's taps and devices are looked at.
const holdingsInterval = 900 * time.Millisecond

// sighting is what the watch last saw of a VMM.
type sighting struct {
	at time.Time
	// taps are those that are guarded. They are nil until that has been checked once.
	taps []string
	// idle are the groups that the sandbox owned, and its VMM didn't hold.
	idle []uint32
}

// lookAtMachine follows the taps and devices that come and go while a VM runs.
func (s *sandbox) lookAtMachine() error {
	if s.machine == nil || time.Since(s.seen.at) < holdingsInterval {
		return nil
	}
	s.seen.at = time.Now()
	held, err := s.machine.Holdings()
	if err == nil {
		err = errors.Join(s.followTaps(held), s.followHeld(held))
	}
	if _, after := s.machine.Holdings(); err != nil && errors.Is(after, vmm.ErrGone) {
		return nil
	}
	return err
}

// followTaps guards those that are new, and forgets those that have been deleted.
func (s *sandbox) followTaps(held vmm.Holdings) error {
	r := s.now()
	if !r.VM.FindsTaps || s.wiring.missing || s.seen.taps != nil && slices.Equal(held.Taps, s.seen.taps) && s.kernel.Links() == len(r.Links) {
		return nil
	}
	if err := s.rewire(); err != nil {
		if _, gone := s.machine.Holdings(); gone == nil {
			s.degrade(fmt.Errorf("guard the VM's taps: %w", err))
		}
		return nil
	}
	s.seen.taps = append([]string{}, held.Taps...)
	return nil
}

func (s *sandbox) rewire() error {
	r := s.now()
	found, unguardable, err := network.LocateTaps(s.machine.PID(), r.VM.Hints)
	if err != nil {
		return err
	}
	defer closeLocated(found...)
	next := *r
	var news []string
	if next.Links, news, err = remaining(r.Links); err != nil {
		return err
	}
	for _, tap := range found {
		if next.hasLink(tap.Record) {
			continue
		}
		if other := s.agent.sandboxes.withLink(tap.Record); other != nil || len(next.Links) == maxLinks {
			return fmt.Errorf("%q belongs to another sandbox, or is one more than the limit of %d", tap.Spec.GetName(), maxLinks)
		}
		if len(next.Resolvers) == 0 {
			if next.Resolvers, err = s.agent.chooseResolvers(tap.Namespace, r.DNS); err != nil {
				return err
			}
		}
		next.Links, next.NoLink = append(next.Links, link{Place: tap.Record, Spec: tap.Spec}), ""
		news = append(news, fmt.Sprintf("link %s is guarded", tap.Spec.GetName()))
	}
	if bypasses := merged(r.VM.Bypasses, unguardable); len(bypasses) > len(r.VM.Bypasses) {
		next.editVM(func(vm *machine) { vm.Bypasses = bypasses })
		news = append(news, "it has a network interface that can't be guarded")
	}
	if len(news) == 0 {
		return nil
	}
	s.wiring.missing = true
	if err := errors.Join(s.save(&next), s.reconnect()); err != nil {
		return err
	}
	s.reportManifest(strings.Join(news, "; "))
	return s.recheck()
}

// remaining returns those of the links that still exist, and says which don't.
func remaining(links []link) (kept []link, news []string, err error) {
	for _, l := range links {
		found, err := network.Relocate(l.Place)
		switch {
		case errors.Is(err, network.ErrGone):
			news = append(news, fmt.Sprintf("link %s has been deleted", l.Spec.GetName()))
		case err != nil:
			return nil, nil, err
		default:
			_ = found.Namespace.Close()
			kept = append(kept, l)
		}
	}
	return kept, news, nil
}

// reportManifest tells of a change to what confines the sandbox.
func (s *sandbox) reportManifest(detail string) {
	event := changeEvent(api.ChangeKind_CHANGE_KIND_MANIFEST, motive{}, detail)
	event.GetChange().Manifest = s.manifest()
	s.report.fromHost(event)
}

// recheck refuses a running VM that doesn't meet its policy. That is done once for each cause, so release lets it run on.
func (s *sandbox) recheck() error {
	r := s.now()
	cause := ""
	if err := r.hostSupports(r.policy.Policy); err != nil {
		cause = err.Error()
	}
	if cause == r.Refused {
		return nil
	}
	if cause != "" {
		kind := api.FindingKind_FINDING_KIND_DEGRADED
		if shortfall, _ := r.riskShortfall(r.policy.Policy); shortfall != "" && strings.HasPrefix(cause, shortfall) {
			kind = api.FindingKind_FINDING_KIND_WEAKER_BOUNDARY
		}
		s.report.finding(kind, cause)
		s.warn(cause)
		if err := s.halt(cause); err != nil || s.ended {
			return err
		}
	}
	return s.store(func(r *record) { r.Refused = cause })
}
