package agent

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/network"
	"github.com/palisade-sandbox/palisade/vmm"
)

const (
	// holdingsInterval is how often a VMM's taps and devices are looked at, and cardsInterval how often it is asked for other cards.
	holdingsInterval = 900 * time.Millisecond
	cardsInterval    = 10 * time.Second
	// maxBypasses keeps a VMM from growing its record by naming ever new ones.
	maxBypasses = 64
)

const newBypass = "it has a network interface that can't be guarded"

// sighting is what the watch last saw of a VMM.
type sighting struct {
	at time.Time
	// ended is when it was first seen to have.
	ended time.Time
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
	if err != nil && s.machine.Ended() {
		s.outliveVMM()
		return nil
	}
	return err
}

// outliveVMM reports a sandbox that runs on without its VMM, as its cgroup may get another.
func (s *sandbox) outliveVMM() {
	const detail = "its VMM has ended, and one that is started in its place is not guarded; detach the sandbox and attach it again"
	s.seen.ended = cmp.Or(s.seen.ended, time.Now())
	if s.now().Launch == nil && time.Since(s.seen.ended) > unpluggedPatience && text(&s.degraded) != detail {
		s.degraded.Store(new(detail))
		s.report.finding(api.FindingKind_FINDING_KIND_DEGRADED, detail)
		s.warn(detail)
	}
}

// followTaps guards those that are new, and forgets those that have been unplugged or deleted.
func (s *sandbox) followTaps(held vmm.Holdings) error {
	r := s.now()
	if !r.VM.FindsTaps || s.wiring.missing || s.seen.taps != nil && slices.Equal(held.Taps, s.seen.taps) && s.kernel.Links() == len(r.Links) {
		return nil
	}
	if err := cmp.Or(s.noteOpened(held.TapNames()), s.rewire(held.TapNames())); err != nil {
		if !s.machine.Ended() {
			s.degrade(fmt.Errorf("guard the VM's taps: %w", err))
		}
		return nil
	}
	s.seen.taps = append([]string{}, held.Taps...)
	return nil
}

// noteOpened remembers which of the hinted taps the VMM has held.
func (s *sandbox) noteOpened(held []string) error {
	vm := s.now().VM
	opened := merged(vm.Opened, slices.DeleteFunc(held, func(name string) bool { return !vm.hints(name) }))
	if len(opened) == len(vm.Opened) {
		return nil
	}
	return s.store(func(r *record) { r.editVM(func(vm *machine) { vm.Opened = opened }) })
}

func (vm *machine) hints(name string) bool {
	return slices.ContainsFunc(vm.Hints, func(hint *api.LinkSpec) bool { return hint.GetName() == name })
}

// awaits reports whether a tap of this name is one that the VMM is expected to open, and never has.
func (vm *machine) awaits(name string) bool {
	return vm.hints(name) && !slices.Contains(vm.Opened, name)
}

func (s *sandbox) rewire(held []string) error {
	r := s.now()
	// A tap that the VMM has let go may be another's by now.
	hints := slices.DeleteFunc(slices.Clone(r.VM.Hints), func(hint *api.LinkSpec) bool {
		return !r.VM.awaits(hint.GetName()) && !slices.Contains(held, hint.GetName())
	})
	found, unguardable, err := network.LocateTaps(s.machine.PID(), hints)
	if err != nil {
		return err
	}
	defer closeLocated(found...)
	next := *r
	var news []string
	if next.Links, news, err = s.remaining(found); err != nil {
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
		news = append(news, newBypass)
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

// remaining returns those of its links that are still the VM's, and says which aren't. An unplugged one stays closed.
func (s *sandbox) remaining(found []network.Located) (kept []link, news []string, err error) {
	r := s.now()
	for _, l := range r.Links {
		located, err := network.Relocate(l.Place)
		if errors.Is(err, network.ErrGone) {
			news = append(news, fmt.Sprintf("link %s has been deleted", l.Spec.GetName()))
			continue
		} else if err != nil {
			return nil, nil, err
		}
		_ = located.Namespace.Close()
		if r.VM.awaits(l.Spec.GetName()) || slices.ContainsFunc(found, func(tap network.Located) bool { return samePlace(tap.Record, l.Place) }) {
			kept = append(kept, l)
			continue
		}
		if err := s.kernel.DropLink(l.Place.Cookie, l.Place.Index); err != nil {
			return nil, nil, err
		}
		news = append(news, fmt.Sprintf("link %s has been unplugged", l.Spec.GetName()))
	}
	return kept, news, nil
}

// watchCards looks for network cards that cross no tap, which only the VMM can tell of, for the sandbox's life.
func (s *sandbox) watchCards() {
	for sleep(s.life, cardsInterval) {
		described, err := s.machine.Describe(s.life)
		if known := s.now().VM.Bypasses; err != nil || described.Unasked || len(known) >= maxBypasses || len(merged(known, described.Bypasses)) == len(merged(known, nil)) {
			continue
		}
		err = s.locked(func() error {
			stored := s.store(func(r *record) { r.editVM(func(vm *machine) { vm.Bypasses = merged(vm.Bypasses, described.Bypasses) }) })
			s.reportManifest(newBypass)
			return errors.Join(stored, s.recheck())
		})
		if err != nil && !errors.Is(err, errEnded) {
			s.warn(err.Error())
		}
	}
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
	causes := r.hostFaults(r.policy.Policy)
	fresh := slices.DeleteFunc(slices.Clone(causes), func(cause string) bool { return slices.Contains(r.Refused, cause) })
	for _, cause := range fresh {
		kind := api.FindingKind_FINDING_KIND_DEGRADED
		if shortfall, _ := r.riskShortfall(r.policy.Policy); shortfall != "" && strings.HasPrefix(cause, shortfall) {
			kind = api.FindingKind_FINDING_KIND_WEAKER_BOUNDARY
		}
		s.report.finding(kind, cause)
		s.warn(cause)
	}
	if len(fresh) > 0 {
		if err := s.refuse(fresh[0]); err != nil || s.ended {
			return err
		}
	}
	if slices.Equal(causes, r.Refused) {
		return nil
	}
	return s.store(func(r *record) { r.Refused = causes })
}

// refuse halts a VM that an attach would have refused.
func (s *sandbox) refuse(cause string) error {
	ran := !s.now().Frozen
	if err := s.halt(cause); err != nil || s.ended || !ran {
		return err
	}
	return s.store(func(r *record) { r.Halted = true })
}
