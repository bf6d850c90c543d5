package spool

import (
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"os"
	"time"
)

// One write is about this large at most, so that a retry on a full disk is cheap.
const writeBytes = 64 << 10

// activeFile is the segment that the writer appends to.
type activeFile struct {
	*encoder
	segment *segment
	file    *os.File
	created time.Time
}

// Flush makes what was appended visible to readers, and safe from the end of
// this process. A background sync makes it safe from a power cut, about a second later.
//
// If the disk refuses them, events wait in a bounded backlog, where this Spool's
// readers see them, and writing resumes by itself. What the backlog can't hold is
// counted in Losses.
func (s *Spool) Flush() error {
	if s.readOnly {
		return errReadOnly
	}
	s.writing.Lock()
	defer s.writing.Unlock()
	if err := s.flush(); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	err := s.syncError
	s.syncError = nil
	return err
}

// flush needs s.writing.
func (s *Spool) flush() error {
	if s.released {
		return errClosed
	}
	// Append only adds beyond these entries, so they can be read without s.mu.
	s.mu.Lock()
	pending := s.queue
	s.mu.Unlock()
	if len(pending) == 0 {
		return nil
	}
	var done int
	var err error
	for done < len(pending) && err == nil {
		var n int
		n, err = s.write(pending[done:])
		done += n
	}
	if err != nil {
		err = fmt.Errorf("write to the spool: %w", err)
	}
	s.dequeue(done, err)
	s.saveMark()
	return err
}

// dequeue drops the n entries that were written, and wakes their readers.
func (s *Spool) dequeue(n int, failure error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i := range n {
		s.queued -= s.queue[i].weight()
		s.wake(s.queue[i].owner)
	}
	if rest := s.queue[n:]; cap(s.queue) > flushBytes/16 && failure == nil {
		s.queue = append([]entry(nil), rest...)
	} else if n > 0 {
		copy(s.queue, rest)
		clear(s.queue[len(rest):])
		s.queue = s.queue[:len(rest)]
	}
	if s.failure = failure; failure != nil {
		s.shed()
		s.wakeAll()
	}
}

// write stores the first few entries, and returns how many.
func (s *Spool) write(entries []entry) (int, error) {
	if s.active == nil {
		if err := s.startSegment(); err != nil {
			return 0, err
		}
	}
	a, g := s.active, s.active.segment
	b, n := s.buffer[:0], 0
	for ; n < len(entries) && int64(len(b)) < min(writeBytes, s.segmentBytes-g.size); n++ {
		b = a.append(b, &entries[n])
	}
	if cap(b) <= 2*writeBytes {
		s.buffer = b
	}
	if _, err := a.file.WriteAt(b, g.size); err != nil {
		s.abandon()
		return 0, err
	}

	s.mu.Lock()
	if g.size == 0 {
		s.segments = append(s.segments, g)
	}
	g.size += int64(len(b))
	g.modified, g.unsynced = time.Now(), true
	s.written = a.last
	s.mu.Unlock()
	if g.size >= s.segmentBytes {
		s.seal()
	}
	return n, nil
}

func (s *Spool) startSegment() error {
	if err := s.claim(); err != nil {
		return err
	}
	if err := s.awaitRoom(); err != nil {
		return err
	}
	var random [8]byte
	_, _ = rand.Read(random[:6]) // It never fails.
	name := segmentName{s.written, salt(binary.LittleEndian.Uint64(random[:]))}
	file, err := os.OpenFile(name.path(s.dir), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	s.active = &activeFile{newEncoder(name.salt, name.base), &segment{segmentName: name, active: true}, file, time.Now()}
	return nil
}

// abandon takes back a failed write. The file takes no more, as a reader in
// another process may have seen the part that arrived. If that part stays,
// decoding passes over it.
func (s *Spool) abandon() {
	a := s.active
	if a.segment.size == 0 {
		_ = os.Remove(a.file.Name())
		a.file.Close()
		s.active = nil
		return
	}
	_ = a.file.Truncate(a.segment.size)
	s.seal()
}

// seal ends the active segment, if there is one. It needs s.writing.
func (s *Spool) seal() {
	a := s.active
	if a == nil {
		return
	}
	s.active = nil
	a.file.Close()
	held := a.usage.condensed()
	s.mu.Lock()
	a.segment.active, a.segment.usage = false, held
	// Followers of quiet sandboxes move on too, or they would keep evicted files open.
	s.wakeAll()
	s.mu.Unlock()
	s.requestTidy()
}
