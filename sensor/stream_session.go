package sensor

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/palisade-sandbox/palisade/api"
)

const (
	// gapBeats is how many heartbeats a guest has to send an event that a later one has overtaken.
	gapBeats = 3
	// gapInterval keeps a guest from turning gaps into a flood of alerts.
	gapInterval = int64(time.Minute)
)

// guestSeries follows the numbers of one session of a guest.
type guestSeries struct {
	session uint64
	// highest is the highest number that has been received.
	highest uint64
	// skipped counts the numbers that were neither received nor reported as dropped, and told those that findings have named.
	skipped, told uint64
	toldAt        int64

	// due was the highest number some beats ago, and arrived counts the events that are numbered up to it.
	due, arrived uint64
	beats        int
}

func (g *guestSeries) see(number uint64) {
	g.highest = max(g.highest, number)
	if number != 0 && number <= g.due {
		g.arrived++
	}
}

// GuestSession returns the session that GuestOffset belongs to, and the highest number that it has had. They are 0 if unknown.
func (s *Stream) GuestSession() (session, lastNumber uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.guestSeries.session, s.guestSeries.highest
}

// SetGuestSession says which session the guest's events and counts belong to from
// now on. In a new one, as after a reboot, offsets and counts start again, and no
// process is known. What the last one had numbered and not delivered is lost.
func (s *Stream) SetGuestSession(session uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if g := &s.guestSeries; g.session != 0 && session != g.session {
		s.guest.ledger.expect(g.highest)
		s.reportLoss(&s.guest)
	}
	s.enterSession(session)
}

func (s *Stream) enterSession(session uint64) {
	g := &s.guestSeries
	if session == 0 || session == g.session {
		return
	}
	if g.session != 0 {
		// The count of rejected events carries over, as only the first gives a finding.
		rejected := s.guest.ledger.rejected
		s.guest.ledger = ledger{rejected: rejected, reported: rejected}
		s.guest.offset, s.guest.processes, *g = 0, processTable{}, guestSeries{toldAt: g.toldAt}
	}
	g.session = session
	// Two boots of one image can give a process the same PID at the same tick.
	sandbox, _, _ := strings.Cut(s.guest.processPrefix, "-")
	s.guest.processPrefix = sandbox + "-g" + strconv.FormatUint(session&(1<<32-1), 36)
}

// findGap is called at each heartbeat. Heartbeats measure the time, so that a pause doesn't count.
func (s *Stream) findGap(dropped uint64) {
	g, l := &s.guestSeries, &s.guest.ledger
	if g.beats++; g.beats >= gapBeats {
		if absent := min(g.due-min(g.arrived, g.due), maxLost); absent > dropped {
			g.skipped = max(g.skipped, absent-dropped)
		}
		g.due, g.arrived, g.beats = g.highest, l.received, 0
	}
	l.missing = max(l.missing, min(dropped+g.skipped, maxLost))
	if now := s.now(); g.skipped > g.told && (now-g.toldAt >= gapInterval || now < g.toldAt) {
		s.find(&api.Finding{
			Kind:   api.FindingKind_FINDING_KIND_SEQUENCE_GAP,
			Detail: fmt.Sprintf("the guest's events skip %d numbers that it didn't report as dropped", g.skipped-g.told),
		})
		g.told, g.toldAt = g.skipped, now
	}
}
