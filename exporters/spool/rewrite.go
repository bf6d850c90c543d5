package spool

import (
	"bufio"
	"cmp"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"
)

const rewriteName = "rewrite.tmp"

// Tallies must leave a file small enough to merge, or they would crowd out events.
const segmentBytesPerTally = 512

// rewrite replaces a sealed segment with one that has gaps in place of damage and
// of the victims' events. Cursors stay as they are. A small segment before it is
// merged in, so that what outlives a flood doesn't lie in countless files.
// It needs s.tidying.
func (s *Spool) rewrite(g *segment, victim func(account) bool) error {
	surveyed := s.surveyed()
	s.mu.Lock()
	i := slices.Index(s.segments, g)
	end, target := s.endOf(i), g
	if i > 0 && surveyed && s.mergeable(s.segments[i-1], g) {
		target = s.segments[i-1]
	}
	s.mu.Unlock()

	kept := survivors{tallies: map[owner]entry{}}
	if target != g {
		if err := kept.gather(s.dir, target.segmentName, g.base, func(account) bool { return false }); err != nil {
			return err
		}
	}
	if err := kept.gather(s.dir, g.segmentName, end, victim); err != nil {
		return err
	}
	size, held, err := replaceFile(s.dir, target.segmentName, kept.ordered(int(s.segmentBytes/segmentBytesPerTally)), g.modified)
	if err != nil {
		return err
	}
	s.mu.Lock()
	target.size, target.usage, target.modified, target.damaged = size, held, g.modified, false
	s.lose(nil, kept.lost, causeDamage)
	s.mu.Unlock()
	if target == g {
		return nil
	}
	// The merged file must be on the disk before its source goes.
	return errors.Join(syncPath(s.dir), s.remove(g))
}

// mergeable refuses to join events of different ages, as a file expires as a whole.
func (s *Spool) mergeable(before, g *segment) bool {
	if before.size >= max(s.segmentBytes/8, blockBytes) {
		return false
	}
	return len(before.usage) == 0 || before.modified.Truncate(s.ageStep()).Equal(g.modified.Truncate(s.ageStep()))
}

// survivors collects the entries of a rewritten file.
type survivors struct {
	entries []entry         // events and gaps; adjacent gaps are joined
	tallies map[owner]entry // each at its owner's last discarded event
	lost    uint64
}

func (k *survivors) gather(dir string, name segmentName, end uint64, victim func(account) bool) error {
	d, err := name.walk(dir, func(e entry) {
		switch {
		case e.cursor > end: // The next segment has it.
		case e.kind == kindTally:
			k.addTally(e)
		case e.kind == kindGap:
			k.addGap(e)
		case victim(e.account()):
			k.addTally(e)
			k.addGap(e)
		default:
			e.data = slices.Clone(e.data)
			k.entries = append(k.entries, e)
		}
	})
	if err != nil {
		return err
	}
	if gap, ok := d.missingUpTo(end); ok {
		k.addGap(gap)
	}
	return nil
}

func (k *survivors) addTally(e entry) {
	k.tallies[e.owner] = entry{kind: kindTally, cursor: e.cursor, owner: e.owner, count: k.tallies[e.owner].count + e.count}
}

func (k *survivors) addGap(e entry) {
	if e.damaged {
		k.lost += e.count
	}
	if n := len(k.entries); n > 0 {
		if last := &k.entries[n-1]; last.kind == kindGap && last.cursor == e.cursor-e.count {
			last.cursor, last.count = e.cursor, last.count+e.count
			return
		}
	}
	k.entries = append(k.entries, entry{kind: kindGap, cursor: e.cursor, count: e.count})
}

// ordered puts each tally before the gap that holds its cursor, so that a reader
// counts it once wherever it resumes. Only the largest tallies are kept.
func (k *survivors) ordered(maxTallies int) []entry {
	tallies := slices.SortedFunc(maps.Values(k.tallies), func(a, b entry) int {
		return cmp.Or(cmp.Compare(b.count, a.count), cmp.Compare(b.cursor, a.cursor))
	})
	all := slices.Concat(k.entries, tallies[:min(len(tallies), maxTallies)])
	slices.SortFunc(all, func(a, b entry) int { return cmp.Or(cmp.Compare(a.cursor, b.cursor), cmp.Compare(b.kind, a.kind)) })
	return all
}

// replaceFile swaps a segment's contents atomically, and returns its size and usage.
func replaceFile(dir string, name segmentName, entries []entry, modified time.Time) (int64, usage, error) {
	temporary := filepath.Join(dir, rewriteName)
	file, err := os.OpenFile(temporary, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return 0, nil, err
	}
	w := bufio.NewWriterSize(file, writeBytes)
	c := newEncoder(name.salt, name.base)
	var size int64
	for i := range entries {
		n, _ := w.Write(c.append(w.AvailableBuffer(), &entries[i])) // Flush returns the error.
		size += int64(n)
	}
	err = errors.Join(w.Flush(), os.Chtimes(temporary, modified, modified), file.Sync(), file.Close())
	if err == nil {
		err = os.Rename(temporary, name.path(dir))
	}
	if err != nil {
		_ = os.Remove(temporary) // The next rewrite replaces it otherwise.
		return 0, nil, err
	}
	return size, c.usage.condensed(), nil
}
