package spool

import (
	"math"
	"slices"
	"time"
)

func (s *Spool) requestTidy() {
	select {
	case s.untidy <- struct{}{}:
	default:
	}
}

func (s *Spool) stopped() bool {
	select {
	case <-s.stop:
		return true
	default:
		return false
	}
}

// tidyLoop repairs, expires and evicts, far enough ahead that the writer seldom
// waits. What fails is tried again within a second.
func (s *Spool) tidyLoop() {
	for {
		select {
		case <-s.stop:
			return
		case <-s.untidy:
		}
		s.tidying.Lock()
		s.survey(math.MaxInt64)
		s.repair()
		s.tidying.Unlock()
		for more := true; more && !s.stopped(); {
			s.tidying.Lock()
			more = s.expire() || s.exceeds(s.maxBytes-4*s.segmentBytes) && s.evict() == nil
			s.tidying.Unlock()
		}
	}
}

// awaitRoom returns once there is room for a new segment and for one rewrite.
func (s *Spool) awaitRoom() error {
	limit := s.maxBytes - 3*s.segmentBytes
	if !s.exceeds(limit) {
		return nil
	}
	// Eviction needs the survey, which takes seconds. Events should not wait for that.
	if !s.surveyed() && !s.exceeds(limit+s.maxBytes/16) {
		return nil
	}
	s.tidying.Lock()
	defer s.tidying.Unlock()
	s.survey(math.MaxInt64)
	for s.exceeds(limit) {
		if err := s.evict(); err != nil {
			return err
		}
	}
	return nil
}

// exceeds tells whether the sealed segments take more than limit.
func (s *Spool) exceeds(limit int64) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, g := range s.sealed() {
		limit -= diskBytes(g.size)
	}
	return limit < 0
}

func (s *Spool) surveyed() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return !slices.ContainsFunc(s.sealed(), func(g *segment) bool { return g.usage == nil })
}

// sealed needs s.mu.
func (s *Spool) sealed() []*segment {
	if n := len(s.segments); n > 0 && s.segments[n-1].active {
		return s.segments[:n-1]
	}
	return s.segments
}

// oldest returns the first sealed segment that matches, or nil. match runs under s.mu.
func (s *Spool) oldest(match func(*segment) bool) *segment {
	s.mu.Lock()
	defer s.mu.Unlock()
	if i := slices.IndexFunc(s.sealed(), match); i >= 0 {
		return s.segments[i]
	}
	return nil
}

// repair rewrites damaged segments. Their losses are counted when that succeeds,
// so that each is counted once. It needs s.tidying.
func (s *Spool) repair() {
	for !s.stopped() {
		g := s.oldest(func(g *segment) bool { return g.damaged && g.usage != nil })
		if g == nil || s.rewrite(g, func(account) bool { return false }) != nil {
			return
		}
	}
}

// ageStep is the span of time that one segment may cover.
func (s *Spool) ageStep() time.Duration { return s.keep / 16 }

// expire empties one segment that is too old, and tells whether it did. It needs s.tidying.
func (s *Spool) expire() bool {
	g := s.oldest(func(g *segment) bool { return len(g.usage) > 0 })
	if g == nil || time.Since(g.modified) <= s.keep {
		return s.dropOldCounts()
	}
	// Without room for the counts that replace it, it has to go altogether.
	return s.rewrite(g, func(account) bool { return true }) == nil || s.removeOldest() == nil
}

// dropOldCounts bounds the files at the start that hold only gaps and tallies.
func (s *Spool) dropOldCounts() bool {
	const kept = 2
	s.mu.Lock()
	sealed := s.sealed()
	surplus := len(sealed) > kept && !slices.ContainsFunc(sealed[:kept+1], func(g *segment) bool {
		return g.usage == nil || len(g.usage) > 0
	})
	s.mu.Unlock()
	return surplus && s.removeOldest() == nil
}

func (s *Spool) removeOldest() error {
	return s.remove(s.oldest(func(*segment) bool { return true }))
}

// evict discards some events, or at worst a file of counts. It needs s.tidying,
// and a sealed segment.
func (s *Spool) evict() error {
	if s.dropOldCounts() {
		return nil
	}
	var usages []usage
	s.mu.Lock()
	for _, g := range s.sealed() {
		usages = append(usages, g.usage)
	}
	s.mu.Unlock()
	total := usage{}
	for _, held := range usages {
		if held == nil {
			return errClosed // Close cut the survey short.
		}
		for a, bytes := range held {
			total[a] += bytes
		}
	}
	victim := total.victims(s.maxBytes)
	g := s.oldest(func(g *segment) bool {
		for a := range g.usage {
			if victim(a) {
				return true
			}
		}
		return false
	})
	if g == nil {
		return s.removeOldest()
	}
	return s.rewrite(g, victim)
}
