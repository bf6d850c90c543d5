package spool

import (
	"math"

	"golang.org/x/sys/unix"
)

// awaitRoom returns once there is room for a new segment and for one rewrite.
func (s *Spool) awaitRoom() error {
	capacity, limit := s.maxBytes, s.maxBytes-3*s.segmentBytes
	used := s.used()
	if used >= 16*s.segmentBytes && s.diskNearlyFull() {
		// Stop growing, but don't shrink: whoever fills the disk must not erase history by it.
		capacity, limit = used, min(limit, used-s.segmentBytes)
	} else if !s.surveyed() {
		// Eviction needs the survey, which takes seconds. Events should not wait for that.
		limit += s.maxBytes / 16
	}
	if used <= limit {
		return nil
	}
	s.tidying.Lock()
	defer s.tidying.Unlock()
	s.survey(math.MaxInt64)
	for s.used() > limit {
		if err := s.evict(capacity); err != nil {
			return err
		}
	}
	return nil
}

// diskNearlyFull tells whether the disk has room for a rewrite, and little more.
func (s *Spool) diskNearlyFull() bool {
	var disk unix.Statfs_t
	if unix.Statfs(s.dir, &disk) != nil {
		return false
	}
	free := int64(disk.Bavail) * disk.Bsize
	return free >= 2*s.segmentBytes && free < 4*s.segmentBytes
}

// used returns the space that the sealed segments take.
func (s *Spool) used() (bytes int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, g := range s.sealed() {
		bytes += diskBytes(g.size)
	}
	return bytes
}

// evict discards some events, or at worst a file of counts. It needs s.tidying,
// and a sealed segment.
func (s *Spool) evict(capacity int64) error {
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
	victim := total.victims(capacity)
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
