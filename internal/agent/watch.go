package agent

import (
	"cmp"
	"errors"
	"time"

	"github.com/palisade-sandbox/palisade/api"
)

const (
	// watchInterval is how often a sandbox's processes, limits and losses are looked at.
	watchInterval = 500 * time.Millisecond
	// denialPause keeps a flood of denials from keeping the watch busy.
	denialPause = 10 * time.Millisecond
	// accountFor is how long after its last record a sandbox's count is checked. A shortfall must be seen twice.
	accountFor = 2 * time.Second
	// finishPatience is how long a launcher gets to report how its sandbox ended.
	finishPatience = 10 * time.Second
)

// tend starts what looks after a sandbox whose rules are in force.
func (s *sandbox) tend() {
	s.trackMembers()
	s.agent.background.Go(s.watch)
	if s.now().findsTaps() {
		s.agent.background.Go(s.watchCards)
	}
	if g := s.guest.Load(); g != nil {
		s.agent.background.Go(func() { s.tendGuest(g) })
		s.agent.background.Go(func() { s.watchSilence(g) })
	}
}

func (s *sandbox) watch() {
	ticker := time.NewTicker(watchInterval)
	defer ticker.Stop()
	var failing string
	for {
		var denied <-chan struct{}
		if limits := s.now().policy.Limits(); limits.Denials != 0 || limits.Processes != 0 {
			denied = s.report.denied
		}
		select {
		case <-s.life.Done():
			return
		case <-ticker.C:
		case <-denied:
			time.Sleep(denialPause)
		}
		// Accounting waits for the disk, so it keeps clear of the lock that a stop needs.
		err := errors.Join(s.locked(s.look), s.account())
		if err == nil || s.life.Err() != nil {
			failing = ""
		} else if err.Error() != failing {
			failing = err.Error()
			s.report.finding(api.FindingKind_FINDING_KIND_DEGRADED, failing)
			s.warn(failing)
		}
	}
}

// look does whatever has become due.
func (s *sandbox) look() error {
	var err error
	if r := s.now(); r.Stopped == "" && r.Ending == 0 {
		err = errors.Join(s.catchUp(), s.expireGrants(), s.answerBreaches())
	}
	if r := s.now(); r.Stopped == "" && r.Ending == 0 {
		err = errors.Join(err, s.grantDevices(r), s.followOwned(), s.lookAtMachine())
	}
	if s.ended {
		return err
	}
	return errors.Join(err, s.reap())
}

// catchUp does what the record asks for and is still undone, after a restart or a failure.
func (s *sandbox) catchUp() (err error) {
	var rejoined bool
	if s.wiring.missing {
		err = s.reconnect()
		if rejoined = err == nil; rejoined {
			s.degraded.Store(nil)
		} else {
			s.degraded.Store(new(err.Error()))
		}
	} else if s.addressesChanged.Swap(false) || s.wiring.unread != nil {
		s.closeAddresses()
	}
	if !s.wiring.missing {
		s.checkLinks()
	}
	if s.now().Frozen && !s.unrestrained && s.workload.Thawed() {
		s.report.finding(api.FindingKind_FINDING_KIND_TAMPERING, "it was running although it should be frozen, and is frozen again")
		s.unrestrained = true
	}
	if s.unrestrained {
		err = errors.Join(err, s.restrain())
	}
	if !s.unrestrained {
		s.reportChange()
	}
	if rejoined {
		s.follow("the policy changed while no agent ran")
	}
	return errors.Join(err, s.meetHolds())
}

// account turns into findings the records that the host's kernel dropped, and
// those that it queued and that never arrived, as across a crash on a full disk.
func (s *sandbox) account() error {
	counts, err := s.kernel.Counts()
	if s.now().Ending != 0 {
		return nil // its end does the last accounting
	} else if err != nil {
		return err
	}
	s.report.account(api.Source_SOURCE_HOST, counts.Generated, counts.Dropped, false)
	if counts.Generated != s.generated {
		s.generated, s.quietSince = counts.Generated, time.Time{}
	}
	if !s.quietSince.IsZero() && s.accounted.Sub(s.quietSince) > accountFor {
		return nil
	}
	if err := s.agent.ring.Sync(s.life); err != nil {
		return err
	}
	s.accounted = time.Now()
	s.quietSince = cmp.Or(s.quietSince, s.accounted)
	s.report.accountSynced(counts.Generated)
	return nil
}

// reap kills what a stopped sandbox still has, and ends a sandbox that is over.
func (s *sandbox) reap() error {
	if s.now().Ending != 0 {
		return s.end(&api.Ended{})
	}
	// This is asked first. Otherwise a first process that starts in between would seem to have ended.
	used := !s.now().Populated && (s.report.sawProcess.Load() || s.workload.Used())
	alive, err := s.alive()
	if err != nil {
		return err
	}
	r := s.now()
	if !r.Populated && (alive || used) {
		if err := s.store(func(r *record) { r.Populated = true }); err != nil {
			return err
		}
		r = s.now()
	}
	if r.Stopped != "" && alive {
		if err := s.kill(); err != nil {
			return err
		}
		alive = false
	}
	over := !alive && r.Populated
	if s.holder != nil {
		if over, err = s.abandoned(); err != nil {
			return err
		}
	}
	switch {
	case over:
		return s.end(&api.Ended{})
	case r.Stopped != "":
		// Its owner may be about to start a process there, which must not get to run.
		return s.freeze()
	}
	return nil
}

// killIfAlive notes that there was something to kill, as that is what lets the sandbox end.
func (s *sandbox) killIfAlive() error {
	alive, err := s.alive()
	if !alive && err == nil {
		return nil
	}
	return errors.Join(s.store(func(r *record) { r.Populated = r.Populated || alive }), s.kill())
}

func (s *sandbox) alive() (bool, error) {
	alive, err := s.workload.Alive()
	if alive || err != nil || !s.now().hasMembers() {
		return alive, err
	}
	// A member may have left the cgroup, or outlived its parent.
	usage, err := s.kernel.Usage()
	return usage.Processes > 0, err
}

// abandoned reports whether a launched sandbox is gone, and its launcher has not said how.
func (s *sandbox) abandoned() (bool, error) {
	if held, err := s.holder.Alive(); held || err != nil {
		return false, err
	}
	if s.holderGone.IsZero() {
		s.holderGone = time.Now()
	}
	return time.Since(s.holderGone) > finishPatience, nil
}
