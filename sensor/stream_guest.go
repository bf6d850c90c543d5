package sensor

import (
	"time"

	"github.com/palisade-sandbox/palisade/api"
)

// maxGuestLag is how far in the past a guest may date an event.
const maxGuestLag = int64(time.Minute)

// clockSlack is how late a reading of a guest's clock may arrive, before that is taken for a pause.
const clockSlack = int64(250 * time.Millisecond)

// guestClock relates a guest's clock to the host's.
type guestClock struct {
	behind int64
	// firstSync is the host's time at the first SyncGuestClock, or 0.
	firstSync int64
}

// SyncGuestClock records that the guest's wall clock reads guestUnixNano now.
// Until it is called, a guest's events are dated by their arrival.
func (s *Stream) SyncGuestClock(guestUnixNano int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := s.now()
	switch c, behind := &s.guestClock, now-guestUnixNano; {
	case c.firstSync == 0:
		c.behind, c.firstSync = behind, now
	case behind < c.behind || behind > c.behind+clockSlack:
		c.behind = behind
	}
}

// toHost converts a time that the guest claims, or returns 0 if it can't. The
// sum may wrap; emit keeps any value between the last event and the present.
func (c guestClock) toHost(claimed, now int64) int64 {
	switch {
	case c.firstSync == 0:
		return 0
	case now-c.firstSync < maxGuestLag:
		return claimed + c.behind // what waited for a restarted agent is truly old
	default:
		return max(claimed+c.behind, now-maxGuestLag)
	}
}

// Guest takes over an event from a guest, and believes only what a guest's
// kernel can know. Repeats are dropped, as by Host. An event that no honest
// guest would send is discarded: the first gives a finding, and all count as lost.
// Its Sequence, if set, is its number in the guest's session.
func (s *Stream) Guest(untrusted *api.Event) {
	event, err := sanitize(untrusted)

	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.guest.receive(untrusted.GetOffset()) {
		return
	}
	s.guestSeries.see(untrusted.GetSequence())
	if err != nil {
		s.reject(err)
		return
	}
	event.TimeUnixNano = s.guestClock.toHost(untrusted.GetTimeUnixNano(), s.now())
	event.GuestSession = s.guestSeries.session
	s.emit(&s.guest, event)
}

// GuestOffset returns the highest Offset that the guest has sent, or 0.
func (s *Stream) GuestOffset() uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.guest.offset
}
