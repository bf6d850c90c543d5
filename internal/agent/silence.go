package agent

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/palisade-sandbox/palisade/api"
)

const (
	defaultSilence = 30 * time.Second
	// pausedRounds is how many rounds pass before a paused VM's VMM is asked again.
	pausedRounds = 3
)

// watchSilence reports a running guest whose sensor says nothing, for the sandbox's life.
func (s *sandbox) watchSilence(g *guest) {
	// Silence is counted in rounds, so that time for which this process was suspended doesn't count.
	var heard time.Time
	var silence time.Duration
	for skip := 0; sleep(s.life, guestRetry); {
		r := s.now()
		switch last := g.LastHeard(); {
		case last != heard:
			heard, silence, skip = last, 0, 0
			if r.Silent {
				_ = s.locked(s.endSilence)
			}
		case r.Frozen || r.Stopped != "" || r.Ending != 0:
			silence = 0
		case r.Silent || !r.expectsGuest():
		case skip > 0:
			skip--
		case s.isPaused(s.life):
			silence, skip = 0, pausedRounds
		default:
			silence += guestRetry
			limit, detail := cmp.Or(s.agent.config.Silence, defaultSilence), "the guest's sensor has been silent for %s"
			if !r.Guarded {
				limit, detail = s.agent.guestWait(), "no guest sensor has answered in %s"
			}
			if silence >= limit {
				_ = s.locked(func() error {
					return s.loseGuest(api.FindingKind_FINDING_KIND_GUEST_SILENT, fmt.Sprintf(detail, limit))
				})
			}
		}
	}
}

// expectsGuest reports whether something depends on the guest's sensor.
func (r *record) expectsGuest() bool {
	return r.NoLSM == "" && (r.Guarded || len(guestKeys(r.policy.Policy)) > 0)
}

// loseGuest does as onSilence says. That is done once, so a sandbox that is released stays released.
func (s *sandbox) loseGuest(kind api.FindingKind, detail string) error {
	response := s.now().policy.OnSilence()
	if response == "isolate" && s.now().beyondIsolation() != "" {
		response = "freeze"
	}
	s.report.finding(kind, detail+"; the response is "+response)
	s.warn(detail)
	var err error
	if action, ok := responses[response]; ok {
		err = s.act(action, motive{reason: detail})
	}
	if s.ended {
		return err
	}
	// After a crash before this, it is answered again, which is better than never.
	return errors.Join(err, s.store(func(r *record) { r.Silent = kind == api.FindingKind_FINDING_KIND_GUEST_SILENT }))
}

func (s *sandbox) endSilence() error {
	err := s.store(func(r *record) { r.Silent = false })
	s.reportManifest("the guest's sensor is heard again")
	return err
}
