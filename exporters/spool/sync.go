package spool

import (
	"errors"
	"fmt"
	"os"
	"time"
)

const syncInterval = time.Second

// syncLoop also resumes writing after a failure.
func (s *Spool) syncLoop() {
	ticker := time.NewTicker(syncInterval)
	defer ticker.Stop()
	for {
		select {
		case <-s.stop:
			return
		case <-ticker.C:
		}
		s.writing.Lock()
		s.retireActive()
		_ = s.flush() // The next Flush meets the same error, if it lasts.
		s.saveMark()
		s.writing.Unlock()
		if err := s.sync(); err != nil {
			s.mu.Lock()
			s.syncError = err
			s.mu.Unlock()
		}
		s.requestTidy()
	}
}

// retireActive seals the active segment if it is old enough to hold up ageing,
// or if something else has changed it. It needs s.writing.
func (s *Spool) retireActive() {
	a := s.active
	if a == nil {
		return
	}
	info, err := os.Stat(a.file.Name())
	s.mu.Lock()
	damaged := a.segment.damaged || err != nil || info.Size() != a.segment.size
	a.segment.damaged = damaged
	s.mu.Unlock()
	if damaged || time.Since(a.created) > s.ageStep() {
		s.seal()
	}
}

// sync opens files by name, so that neither the writer nor eviction waits for it.
func (s *Spool) sync() error {
	var paths []string
	s.mu.Lock()
	for _, g := range s.segments {
		if g.unsynced {
			paths = append(paths, g.path(s.dir))
			g.unsynced = false
		}
	}
	s.mu.Unlock()
	if len(paths) == 0 {
		return nil
	}
	var errs []error
	for _, path := range append(paths, s.dir) {
		if err := syncPath(path); err != nil {
			errs = append(errs, fmt.Errorf("sync the spool: %w", err))
		}
	}
	return errors.Join(errs...)
}
