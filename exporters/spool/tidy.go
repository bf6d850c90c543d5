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
			more = s.expire() || s.used() > s.maxBytes-4*s.segmentBytes && s.evict(s.maxBytes) == nil
			s.tidying.Unlock()
		}
	}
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
	g := s.oldest(func(g *segment) bool { return len(g.usage) > 0 && time.Since(g.modified) > s.keep })
	if g == nil {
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
