package sensor

import "github.com/palisade-sandbox/palisade/api"

// Tally returns the sandbox's identity, and the tally of its last event.
func (s *Stream) Tally() (*api.Sandbox, *api.Tally) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.id, s.tally()
}

func (s *Stream) tally() *api.Tally {
	return &api.Tally{HostActions: s.host.actions, GuestActions: s.guest.actions, HostLost: s.host.lost, GuestLost: s.guest.lost, Notices: s.notices}
}

// count gives a new event its tally.
func (s *Stream) count(from *source, event *api.Event) {
	notice := !fromKernel(event)
	if notice {
		s.notices++
	} else {
		from.actions++
	}
	event.Tally = s.tally()
	event.Tally.IsNotice = notice
}

// catchUp takes in a stored event's tally. That covers the events before it which
// the spool has lost too. They go into the totals, and aren't counted again as a kernel's loss.
func (s *Stream) catchUp(tally *api.Tally) {
	replayed := s.host.actions + s.guest.actions
	if !tally.GetIsNotice() {
		replayed++
	}
	if actions := tally.GetHostActions() + tally.GetGuestActions(); actions > replayed {
		s.totals.Lost += actions - replayed
	}
	s.notices = max(s.notices, tally.GetNotices())
	s.host.catchUp(tally.GetHostActions(), tally.GetHostLost())
	s.guest.catchUp(tally.GetGuestActions(), tally.GetGuestLost())
}

func (from *source) catchUp(actions, lost uint64) {
	actions, lost = max(actions, from.actions), max(lost, from.lost)
	from.ledger.received += actions - from.actions
	from.ledger.reported += lost - from.lost
	from.actions, from.lost = actions, lost
}
