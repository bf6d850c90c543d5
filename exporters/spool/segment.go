package spool

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"time"
)

const (
	formatVersion = "1"
	blockBytes    = 4096
)

// segmentName holds what other formats keep in a header, where damage to the
// file's contents can't reach it.
type segmentName struct {
	base uint64 // the last cursor of the segment before
	salt salt
}

var namePattern = regexp.MustCompile(`^([0-9a-f]{16})-([0-9a-f]{12})\.v[0-9]+$`)
var versionPattern = regexp.MustCompile(`\.v([0-9]+)$`)

func (n segmentName) path(dir string) string {
	return filepath.Join(dir, fmt.Sprintf("%016x-%012x.v%s", n.base, uint64(n.salt), formatVersion))
}

// segment is one file. It accounts for the cursors from its base to the next
// one's. Spool.mu guards the fields, and a usage is replaced, never changed.
type segment struct {
	segmentName
	size     int64
	modified time.Time // when its newest event was stored
	usage    usage     // nil until it is sealed and surveyed
	active   bool      // the writer is appending to it
	unsynced bool
	damaged  bool
}

// diskBytes is the space that a file of this size takes.
func diskBytes(size int64) int64 { return max(1, (size+blockBytes-1)/blockBytes) * blockBytes }

// listSegments returns the segments in dir, oldest first, with only their names set.
func listSegments(dir string) ([]*segment, error) {
	files, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	var segments []*segment
	for _, file := range files {
		if version := versionPattern.FindStringSubmatch(file.Name()); version != nil && version[1] != formatVersion {
			return nil, fmt.Errorf("%s has format version %s, and this build reads only version %s; use the build that wrote it, or move the directory away",
				filepath.Join(dir, file.Name()), version[1], formatVersion)
		}
		if parts := namePattern.FindStringSubmatch(file.Name()); parts != nil && file.Type().IsRegular() {
			// The pattern admits only numbers that parse.
			base, _ := strconv.ParseUint(parts[1], 16, 64)
			seed, _ := strconv.ParseUint(parts[2], 16, 64)
			segments = append(segments, &segment{segmentName: segmentName{base, salt(seed)}})
		}
	}
	return segments, nil
}

// segmentAfter returns the index of the first segment that begins beyond cursor.
func segmentAfter(segments []*segment, cursor uint64) int {
	i, _ := slices.BinarySearchFunc(segments, cursor, func(g *segment, cursor uint64) int {
		return cmp.Or(cmp.Compare(g.base, cursor), -1)
	})
	return i
}

// walk visits the entries of a file, and returns the decoder at its end. A file
// that is gone counts as empty.
func (n segmentName) walk(dir string, visit func(entry)) (*decoder, error) {
	file, err := os.Open(n.path(dir))
	if errors.Is(err, fs.ErrNotExist) {
		return newDecoder(nil, 0, n), nil
	} else if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	d := newDecoder(file, info.Size(), n)
	for {
		e, err := d.next()
		if errors.Is(err, io.EOF) {
			return d, nil
		} else if err != nil {
			return nil, err
		}
		visit(e)
	}
}

// storedEnd returns the last cursor that can be read in dir.
func storedEnd(dir string) uint64 {
	segments, err := listSegments(dir)
	if err != nil || len(segments) == 0 {
		return 0
	}
	newest := segments[len(segments)-1]
	d, err := newest.walk(dir, func(entry) {})
	if err != nil {
		return newest.base
	}
	return d.last
}

// endOf returns the last cursor that segment i accounts for. It needs s.mu.
func (s *Spool) endOf(i int) uint64 {
	if i+1 < len(s.segments) {
		return s.segments[i+1].base
	}
	return s.written
}

// remove deletes a sealed segment. It needs s.tidying.
func (s *Spool) remove(g *segment) error {
	s.mu.Lock()
	s.segments = slices.DeleteFunc(s.segments, func(other *segment) bool { return other == g })
	s.mu.Unlock()
	if err := os.Remove(g.path(s.dir)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func syncPath(path string) error {
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer file.Close()
	return file.Sync()
}
