package spool

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// Open surveys this much of the newest data, and leaves the rest to the background.
const surveyAtOpen = 64 << 20

// claim makes the directory and locks it. On a full disk that can fail, and is
// tried again before each new segment. It needs s.writing.
func (s *Spool) claim() error {
	if s.lock != nil {
		if _, err := os.Stat(s.dir); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		s.release()
	}
	if err := os.MkdirAll(s.dir, 0o700); err != nil {
		return err
	}
	dir, err := os.Open(s.dir)
	if err != nil {
		return err
	}
	if err := unix.Flock(int(dir.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		dir.Close()
		if errors.Is(err, unix.EWOULDBLOCK) {
			return fmt.Errorf("%s is in use by another writer; stop that one, or use another directory", s.dir)
		}
		return fmt.Errorf("lock %s: %w", s.dir, err)
	}
	s.lock = dir
	return nil
}

func (s *Spool) release() {
	if s.marks != nil {
		s.marks.Close()
	}
	if s.lock != nil {
		// A child between fork and exec would keep the lock past Close.
		_ = unix.Flock(int(s.lock.Fd()), unix.LOCK_UN)
		s.lock.Close()
	}
	s.lock, s.marks, s.marked = nil, nil, mark{}
}

// load takes up what an earlier writer left, before any other goroutine has s.
func (s *Spool) load() error {
	err := s.claim()
	if errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) {
		s.end = runStart(0, time.Now())
		return nil
	} else if err != nil {
		return err
	}
	if s.segments, err = listSegments(s.dir); err != nil {
		return err
	}
	_ = os.Remove(filepath.Join(s.dir, rewriteName)) // The next rewrite replaces it otherwise.
	for _, g := range s.segments {
		info, err := os.Stat(g.path(s.dir))
		if err != nil {
			return err
		}
		g.size, g.modified = info.Size(), info.ModTime()
	}
	m, marked := readMark(s.dir)
	if err := s.findEnd(m, marked); err != nil {
		return err
	}
	s.end = runStart(max(s.written, m.end), time.Now())
	if s.lose(nil, m.owed, causeEarlier); m.owed > 0 {
		s.lapse = mark{written: s.written, end: m.end}
	}
	s.survey(surveyAtOpen)
	s.repair()
	s.saveMark()
	s.requestTidy()
	return nil
}

// findEnd sets s.written. A torn frame beyond the mark is no loss, as no Flush
// had returned for it. Without a mark, it has to count as one.
func (s *Spool) findEnd(m mark, marked bool) error {
	s.written = m.written
	if len(s.segments) == 0 {
		return nil
	}
	newest := s.segments[len(s.segments)-1]
	d, err := newest.walk(s.dir, func(entry) {})
	if err != nil {
		return err
	}
	s.written = max(m.written, d.last)
	if !marked && d.offset < d.size {
		s.written++
	}
	if s.written == newest.base {
		// It holds nothing, and the next segment will have the same base.
		return s.remove(newest)
	}
	return nil
}

// survey learns the usage and health of segments from before Open, newest first,
// until it has read budget bytes. It needs s.tidying.
func (s *Spool) survey(budget int64) {
	s.mu.Lock()
	segments := slices.Clone(s.segments)
	segments = slices.DeleteFunc(segments, func(g *segment) bool { return g.active || g.usage != nil })
	s.mu.Unlock()
	for _, g := range slices.Backward(segments) {
		if budget <= 0 || s.stopped() {
			return
		}
		budget -= g.size
		s.surveySegment(g)
	}
}

func (s *Spool) surveySegment(g *segment) {
	held := usage{}
	d, err := g.walk(s.dir, func(e entry) {
		if e.kind.isEvent() {
			held[e.account()] += int64(headerBytes + len(e.data))
		}
	})
	s.mu.Lock()
	g.usage = held.condensed()
	i := slices.Index(s.segments, g)
	g.damaged = err != nil || d.damaged || d.offset < d.size || d.last < s.endOf(i)
	var merged *segment
	if err == nil && i+1 < len(s.segments) && !s.segments[i+1].active && d.last >= s.endOf(i+1) {
		merged = s.segments[i+1]
	}
	s.mu.Unlock()
	if merged != nil {
		// A crash came between merging it into g and removing it. If it stays, readers pass over it.
		_ = s.remove(merged)
	}
}
