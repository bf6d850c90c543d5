package spool

import (
	"cmp"
	"math"
	"slices"
)

// Followers wait in groups by owner, so that one sandbox's events don't wake the
// followers of all others. Group 0 is for those who follow every sandbox.
const wakeGroups = 256

func wakeGroup(o owner) int {
	if o == agentOwner {
		return 0
	}
	return 1 + int(o%(wakeGroups-1))
}

// wake needs s.mu.
func (s *Spool) wake(o owner) {
	s.wakeOne(0)
	s.wakeOne(wakeGroup(o))
}

// wakeAll needs s.mu.
func (s *Spool) wakeAll() {
	for group := range wakeGroups {
		s.wakeOne(group)
	}
}

func (s *Spool) wakeOne(group int) {
	if s.waiting[group] != nil {
		close(s.waiting[group])
		s.waiting[group] = nil
	}
}

// view says where the events after some cursor lie, at one moment.
type view struct {
	found   bool // a segment covers the cursor
	name    segmentName
	size    int64           // how much of it may be read
	end     uint64          // the last cursor that it should have; without one, the first one's base
	backlog []entry         // the next few events, if the files have none
	from    uint64          // the last cursor in the files
	changed <-chan struct{} // nil in a read-only spool
}

func viewOf(segments []*segment, cursor, written uint64) view {
	v := view{size: math.MaxInt64, end: written, from: written}
	next := segmentAfter(segments, cursor)
	if next < len(segments) {
		v.end = segments[next].base
	}
	if next > 0 {
		g := segments[next-1]
		v.found, v.name = true, g.segmentName
		if g.active {
			v.size = g.size
		}
	}
	return v
}

func (s *Spool) view(cursor uint64, follower owner) (view, error) {
	if s.readOnly {
		segments, err := listSegments(s.dir)
		return viewOf(segments, cursor, 0), err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	v := viewOf(s.segments, cursor, s.written)
	if s.failure != nil && cursor >= s.written {
		first, _ := slices.BinarySearchFunc(s.queue, cursor+1, func(e entry, cursor uint64) int { return cmp.Compare(e.cursor, cursor) })
		v.backlog = slices.Clone(s.queue[first:min(first+256, len(s.queue))])
	}
	group := wakeGroup(follower)
	if s.waiting[group] == nil {
		s.waiting[group] = make(chan struct{})
	}
	v.changed = s.waiting[group]
	return v, nil
}

// suspect has the writer repair a segment in which a reader met damage.
func (s *Spool) suspect(name segmentName) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, g := range s.segments {
		if g.segmentName == name {
			g.damaged = true
		}
	}
}
