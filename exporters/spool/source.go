package spool

import (
	"errors"
	"io"
	"io/fs"
	"os"
)

// source yields a spool's entries from segment to segment, and then from the
// backlog, while the writer adds, rewrites and removes files. It may repeat
// entries that lie before the cursor that it is given.
type source struct {
	spool *Spool
	only  owner

	name    segmentName
	file    *os.File
	info    fs.FileInfo
	decoder *decoder
	entered uint64 // the cursor when file was opened
	pending []entry
	changed <-chan struct{} // closed when there may be more than at the last io.EOF
}

func (s *source) next(cursor uint64) (entry, error) {
	for {
		if len(s.pending) > 0 {
			e := s.pending[0]
			if s.pending = s.pending[1:]; len(s.pending) == 0 {
				s.pending = nil
			}
			return e, nil
		}
		if s.decoder != nil {
			e, err := s.decoder.next()
			if e.damaged {
				s.spool.suspect(s.name)
			}
			if !errors.Is(err, io.EOF) {
				return e, err
			}
		}
		if err := s.refill(cursor); err != nil {
			return entry{}, err
		}
	}
}

// refill finds more to read, or returns io.EOF. It takes the view before it looks
// at the file, so that the file has all that the view promises.
func (s *source) refill(cursor uint64) error {
	v, err := s.spool.view(cursor, s.only)
	if err != nil {
		return err
	}
	s.changed = v.changed
	last := cursor
	if v.found {
		more, err := s.track(v, cursor)
		if errors.Is(err, fs.ErrNotExist) {
			// It was merged or evicted just now, unless the spool still lists it.
			s.close()
			var again view
			again, err = s.spool.view(cursor, s.only)
			more = !again.found || again.name != v.name
		}
		if more || err != nil {
			return err
		}
		if last = v.name.base; s.decoder != nil {
			last = s.decoder.last
		}
	}
	if v.end > cursor {
		if v.found {
			s.spool.suspect(v.name)
		}
		s.pending = []entry{{kind: kindGap, cursor: v.end, count: between(last, v.end)}}
		return nil
	}
	last = v.from
	for _, e := range v.backlog {
		if shed := between(last, e.cursor-1); shed > 0 {
			s.pending = append(s.pending, entry{kind: kindGap, cursor: e.cursor - 1, count: shed})
		}
		s.pending, last = append(s.pending, e), e.cursor
	}
	if len(s.pending) == 0 {
		return io.EOF
	}
	return nil
}

// track moves to the view's file as it is now, and tells whether that changed anything.
func (s *source) track(v view, cursor uint64) (bool, error) {
	path := v.name.path(s.spool.dir)
	if s.file != nil && s.name == v.name {
		info, err := os.Stat(path)
		if err != nil {
			return false, err
		}
		if os.SameFile(info, s.info) {
			size := min(info.Size(), v.size)
			grown := size > s.decoder.size
			s.decoder.size = size
			return grown, nil
		}
	}
	s.close()
	file, err := os.Open(path)
	if err != nil {
		return false, err
	}
	if s.info, err = file.Stat(); err != nil {
		file.Close()
		return false, err
	}
	// The size must come from a view that is later than the open.
	s.name, s.file, s.decoder = v.name, file, newDecoder(file, 0, v.name)
	s.decoder.only, s.entered = s.only, cursor
	return true, nil
}

func (s *source) close() {
	if s.file != nil {
		s.file.Close()
	}
	s.file, s.decoder = nil, nil
}
