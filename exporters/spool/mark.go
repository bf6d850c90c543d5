package spool

import (
	"encoding/binary"
	"hash/crc32"
	"os"
	"path/filepath"
)

const (
	markName  = "mark.v" + formatVersion
	markBytes = 28
)

// mark is what the next Open needs to count losses that leave no trace in the
// segments. It is overwritten in place, which takes no room on a full disk.
type mark struct {
	written uint64 // segments that end before this were cut
	end     uint64 // the last cursor given out
	owed    uint64 // events that are lost if the writer ends here
}

func readMark(dir string) (mark, bool) {
	file, err := os.Open(filepath.Join(dir, markName))
	if err != nil {
		return mark{}, false
	}
	defer file.Close()
	b := make([]byte, markBytes)
	if _, err := file.ReadAt(b, 0); err != nil || binary.LittleEndian.Uint32(b[24:]) != crc32.Checksum(b[:24], castagnoli) {
		return mark{}, false
	}
	return mark{binary.LittleEndian.Uint64(b), binary.LittleEndian.Uint64(b[8:]), binary.LittleEndian.Uint64(b[16:])}, true
}

// saveMark needs s.writing. A failure costs no event, and the next call tries again.
func (s *Spool) saveMark() {
	s.mu.Lock()
	m := mark{written: s.written, end: s.end}
	for _, loss := range s.losses {
		m.owed += loss.Events
	}
	if s.failure != nil {
		m.owed += uint64(len(s.queue))
	}
	s.mu.Unlock()
	if m == s.marked || s.lock == nil {
		return
	}
	if s.marks == nil {
		file, err := os.OpenFile(filepath.Join(s.dir, markName), os.O_WRONLY|os.O_CREATE, 0o600)
		if err != nil {
			return
		}
		s.marks = file
	}
	b := make([]byte, 0, markBytes)
	for _, field := range []uint64{m.written, m.end, m.owed} {
		b = binary.LittleEndian.AppendUint64(b, field)
	}
	if _, err := s.marks.WriteAt(binary.LittleEndian.AppendUint32(b, crc32.Checksum(b, castagnoli)), 0); err == nil {
		s.marked = m
	}
}
