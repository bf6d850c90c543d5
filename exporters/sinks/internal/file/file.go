// Package file adds events to a file, as lines.
package file

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/palisade-sandbox/palisade/exporters/sinks/internal/transport"
	"github.com/palisade-sandbox/palisade/internal/config"
)

type sender struct {
	sink config.Sink
	out  *os.File
	// borrowed is set if out is the caller's, and has no path.
	borrowed bool
	// torn is set if out may end in the middle of a line.
	torn  bool
	lines []byte
}

// Open returns a sender that rotates its file past MaxBytes, unless that is 0.
func Open(sink config.Sink) (transport.Sender, error) {
	if err := os.MkdirAll(filepath.Dir(sink.Path), 0o700); err != nil {
		return nil, err
	}
	s := &sender{sink: sink}
	return s, s.open()
}

// Borrow returns a sender that writes to an open stream, and leaves it open.
func Borrow(out *os.File) transport.Sender { return &sender{out: out, borrowed: true} }

func (s *sender) open() error {
	// Opening for reading too keeps a FIFO that has no reader yet from holding up the agent.
	out, err := os.OpenFile(s.sink.Path, os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	_ = s.Close() // all that was written to it has been synced
	last := []byte{'\n'}
	if info, err := out.Stat(); err == nil && info.Mode().IsRegular() {
		_, _ = out.ReadAt(last, info.Size()-1) // an empty file has none
	}
	s.out, s.torn = out, last[0] != '\n'
	return nil
}

func (s *sender) Send(_ context.Context, batch []*transport.Message) error {
	s.lines = append(s.lines[:0], '\n')
	for _, m := range batch {
		s.lines = append(append(s.lines, m.Line...), '\n')
	}
	before, err := s.prepare(int64(len(s.lines)))
	if err != nil {
		return err
	}
	lines := s.lines
	if !s.torn {
		lines = lines[1:]
	}
	written, err := s.out.Write(lines)
	own := !s.borrowed && before.Mode().IsRegular()
	if err == nil && own {
		err = s.out.Sync()
	}
	if written > 0 && (err == nil || !own || !s.takeBack(int64(written))) {
		s.torn = lines[written-1] != '\n'
	}
	return err
}

// takeBack removes what a failed write left, as the whole batch will come again.
func (s *sender) takeBack(written int64) bool {
	now, err := s.out.Stat()
	return err == nil && now.Size() >= written && s.out.Truncate(now.Size()-written) == nil
}

// prepare follows an outside rotation, or makes one if the file has no room for so many bytes.
func (s *sender) prepare(bytes int64) (fs.FileInfo, error) {
	held, err := s.out.Stat()
	if err != nil || s.borrowed || !held.Mode().IsRegular() {
		return held, err
	}
	if named, err := os.Stat(s.sink.Path); err == nil && os.SameFile(held, named) {
		if s.sink.MaxBytes == 0 || held.Size() == 0 || held.Size()+bytes <= s.sink.MaxBytes {
			return held, nil
		}
		if err := s.rotate(); err != nil {
			return nil, fmt.Errorf("rotate the file: %w", err)
		}
	}
	if err := s.open(); err != nil {
		return nil, err
	}
	return s.out.Stat()
}

// rotate makes the file PATH.1, and that PATH.2, and so on.
func (s *sender) rotate() error {
	name := func(age int) string {
		if age == 0 {
			return s.sink.Path
		}
		return fmt.Sprint(s.sink.Path, ".", age)
	}
	// After a rotation that was cut short, only those before the hole are to move.
	oldest := 1
	for ; oldest < s.sink.MaxFiles; oldest++ {
		if _, err := os.Lstat(name(oldest)); errors.Is(err, fs.ErrNotExist) {
			break
		}
	}
	for age := oldest; age > 0; age-- {
		if err := os.Rename(name(age-1), name(age)); err != nil {
			return err
		}
	}
	return nil
}

func (s *sender) Close() error {
	if s.borrowed || s.out == nil {
		return nil
	}
	return s.out.Close()
}
