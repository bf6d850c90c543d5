// Package spool stores events on disk, in order, for readers that each keep
// their own cursor. It is bounded in size and age, checksums every record, and
// makes a sandbox that floods it give up its own events first.
//
// docs/spool.md describes the files and the order of eviction.
package spool

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"
)

const (
	defaultMaxBytes = 4 << 30
	leastMaxBytes   = 64 << 10
	defaultKeep     = 72 * time.Hour
	maxSegmentBytes = 4 << 20
)

var (
	errClosed   = fmt.Errorf("spool: %w", os.ErrClosed)
	errReadOnly = errors.New("spool: opened only for reading")
)

// Options bounds a spool.
type Options struct {
	// MaxBytes is the most that its files may take, at least 64 KiB. Zero means 4 GiB.
	MaxBytes int64
	// Keep is how long events stay. Zero means 72 hours.
	Keep time.Duration
}

// Spool is a directory of events. Its methods are safe for concurrent use.
type Spool struct {
	dir          string
	readOnly     bool
	maxBytes     int64
	segmentBytes int64
	keep         time.Duration
	// lapse has the cursors that the last writer gave out and never stored.
	lapse mark

	stop    chan struct{}
	untidy  chan struct{}
	workers sync.WaitGroup

	// Locks are taken in the order in which they appear.

	// writing is also needed to remove entries from the queue.
	writing  sync.Mutex
	lock     *os.File
	marks    *os.File
	marked   mark
	active   *activeFile
	buffer   []byte
	released bool

	// tidying is held to replace or remove a sealed segment.
	tidying sync.Mutex

	mu         sync.Mutex
	segments   []*segment // oldest first
	queue      []entry    // appended, and not yet written
	queued     int64      // the memory that queue holds
	end        uint64     // the last cursor given out
	written    uint64     // the last cursor that the files account for
	failure    error      // why the last write failed, until the queue is empty again
	syncError  error      // for the next Flush to return
	identities map[identityKey]*identity
	losses     map[lossKey]*Loss
	waiting    [wakeGroups]chan struct{}
	closed     bool
}

// Open opens the spool in dir for writing, and makes dir if it is missing. Only
// one writer may have it open. Damaged files are repaired, and Losses tells what
// that cost. A full disk is no error here: Flush reports it.
func Open(dir string, options Options) (*Spool, error) {
	s := newSpool(dir)
	s.maxBytes = cmp.Or(options.MaxBytes, defaultMaxBytes)
	s.keep = cmp.Or(options.Keep, defaultKeep)
	s.segmentBytes = min(max(s.maxBytes/32, blockBytes), maxSegmentBytes)
	if s.maxBytes < leastMaxBytes {
		return nil, fmt.Errorf("spool: a size of %d bytes is too small; give it at least 64KiB", s.maxBytes)
	}
	if s.keep < 0 {
		return nil, fmt.Errorf("spool: can't keep events for %v; give a positive duration", s.keep)
	}
	if err := s.load(); err != nil {
		s.release()
		return nil, fmt.Errorf("open the spool: %w", err)
	}
	s.workers.Go(s.syncLoop)
	s.workers.Go(s.tidyLoop)
	return s, nil
}

// OpenReadOnly opens the spool in dir for Read and End. It changes nothing, and
// is safe beside a writer, whose flushed events it sees.
func OpenReadOnly(dir string) (*Spool, error) {
	if _, err := listSegments(dir); err != nil {
		return nil, fmt.Errorf("open the spool: %w", err)
	}
	s := newSpool(dir)
	s.readOnly = true
	return s, nil
}

func newSpool(dir string) *Spool {
	return &Spool{
		dir:        dir,
		stop:       make(chan struct{}),
		untidy:     make(chan struct{}, 1),
		identities: map[identityKey]*identity{},
		losses:     map[lossKey]*Loss{},
	}
}

// End returns the cursor after the last event appended. Cursors grow, though
// not always by one, and are not reused after a crash. Zero is before everything.
func (s *Spool) End() uint64 {
	if s.readOnly {
		return storedEnd(s.dir)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.end
}

// Size returns the space that the files take, and the most that they may.
func (s *Spool) Size() (bytes, most int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, g := range s.segments {
		bytes += diskBytes(g.size)
	}
	return bytes, s.maxBytes
}

// Close flushes and syncs the spool. Readers get an error that matches
// os.ErrClosed where they would have waited. Losses that nobody has collected,
// and events that could not be written, are counted by the next Open.
func (s *Spool) Close() error {
	s.mu.Lock()
	closed := s.closed
	s.closed = true
	s.mu.Unlock()
	if closed {
		return nil
	}
	if s.readOnly {
		close(s.stop)
		return nil
	}
	err := s.Flush()
	close(s.stop)
	s.workers.Wait()
	err = errors.Join(err, s.sync())
	s.writing.Lock()
	defer s.writing.Unlock()
	s.seal()
	s.saveMark()
	s.release()
	s.released = true
	return err
}
