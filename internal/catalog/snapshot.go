package catalog

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"slices"
)

// snapshot holds what was read of the directory, and of the files that its
// policies extend. It reads the rest when asked, and so is a policies.Store.
type snapshot struct {
	dir   string
	files map[string]content
	dirs  map[string]listing
	bytes int
	// earlier is taken in place of the disk, where it has what is asked for.
	earlier *snapshot
	// fresh counts what was read from the disk.
	fresh int
}

// newSnapshot reads dir's policy files, unless earlier, which may be nil, has them.
func newSnapshot(dir string, earlier *snapshot) *snapshot {
	if earlier == nil {
		earlier = new(snapshot)
	}
	s := &snapshot{dir: dir, files: map[string]content{}, dirs: map[string]listing{"": {}}, earlier: earlier}
	for _, file := range s.List(dir) {
		_, _ = s.ReadFile(file) // The error is kept.
	}
	return s
}

// again reads from the disk all that s has, and the files that have joined the directory.
func (s *snapshot) again() *snapshot {
	next := newSnapshot(s.dir, nil)
	for dir := range s.dirs {
		next.List(dir)
	}
	for _, file := range slices.Sorted(maps.Keys(s.files)) {
		_, _ = next.ReadFile(file) // The error is kept.
	}
	return next
}

func (s *snapshot) ReadFile(path string) ([]byte, error) {
	c, ok := s.files[path]
	if ok {
		return c.data, c.err
	}
	if c, ok = s.earlier.files[path]; !ok {
		s.fresh++
		if s.bytes > maxBytes || len(s.files) > 2*maxFiles {
			c.err = fmt.Errorf("the directory's policies, with all that they extend, are past the limit of %d MiB or %d files; remove some", maxBytes>>20, 2*maxFiles)
		} else {
			c = readFile(path)
		}
	}
	s.files[path], s.bytes = c, s.bytes+len(c.data)
	return c.data, c.err
}

func (s *snapshot) List(dir string) []string {
	l, ok := s.dirs[dir]
	if !ok {
		if l, ok = s.earlier.dirs[dir]; !ok {
			s.fresh++
			l = readDir(dir)
		}
		s.dirs[dir] = l
	}
	return l.files
}

// sameText reports whether two snapshots would give the same policies.
func (s *snapshot) sameText(other *snapshot) bool {
	return maps.EqualFunc(s.dirs, other.dirs, func(a, b listing) bool {
		return slices.Equal(a.files, b.files) && sameError(a.err, b.err)
	}) && maps.EqualFunc(s.files, other.files, func(a, b content) bool {
		return bytes.Equal(a.data, b.data) && sameError(a.err, b.err)
	})
}

// confirmed reports whether nothing has been touched since s read it. If so,
// there was a moment at which the disk held all of s.
func (s *snapshot) confirmed() bool {
	now := s.again()
	return s.sameText(now) && maps.EqualFunc(s.files, now.files, func(a, b content) bool { return a.stamp == b.stamp })
}

// busy reports whether a file was being written.
func (s *snapshot) busy() bool {
	for _, c := range s.files {
		if errors.Is(c.err, errBusy) {
			return true
		}
	}
	return false
}

func sameError(a, b error) bool { return fmt.Sprint(a) == fmt.Sprint(b) }
