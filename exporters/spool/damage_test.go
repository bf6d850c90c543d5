package spool

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/palisade-sandbox/palisade/api"
)

// specimen is a closed spool of two runs, each with one file.
type specimen struct {
	dir   string
	files map[string][]byte
	spans []span
}

// span is where an event's frame lies.
type span struct {
	uid, path  string
	start, end int
}

func newSpecimen(t *testing.T) specimen {
	p := specimen{dir: memoryDir(t), files: map[string][]byte{}}
	for run := range 2 {
		s := open(t, p.dir, Options{})
		for n, id := range []string{"a", "b", "a"} {
			event := &api.Event{Uid: fmt.Sprint(id, run, n), Sandbox: &api.Sandbox{Id: id}}
			s.Append(event)
			must(t, s.Flush())
			g := s.segments[run]
			data, _ := marshalEvent(event)
			p.spans = append(p.spans, span{event.Uid, g.path(p.dir), int(g.size) - headerBytes - len(data), int(g.size)})
		}
		must(t, s.Close())
	}
	for _, path := range append(segmentFiles(t, p.dir), filepath.Join(p.dir, markName)) {
		var err error
		p.files[path], err = os.ReadFile(path)
		must(t, err)
	}
	return p
}

// check gives one file other contents. Just the events that are hit must go, and
// be reported once.
func (p specimen) check(t *testing.T, path string, data []byte, hit func(span) bool) {
	t.Helper()
	must(t, os.RemoveAll(p.dir))
	must(t, os.Mkdir(p.dir, 0o700))
	for path, data := range p.files {
		must(t, os.WriteFile(path, data, 0o600))
	}
	must(t, os.WriteFile(path, data, 0o600))
	var want []string
	for _, span := range p.spans {
		if span.path != path || !hit(span) {
			want = append(want, span.uid)
		}
	}
	gone := len(p.spans) - len(want)
	wantUIDs(t, read(t, openReadOnly(t, p.dir), 0, Filter{}), want...)
	for _, wantLost := range []int{gone, 0} {
		s := open(t, p.dir, Options{})
		s.Append(&api.Event{Uid: "later"})
		want = append(want, "later")
		must(t, s.Flush())
		got := read(t, s, 0, Filter{})
		wantUIDs(t, got, want...)
		if n := lost(s); n != wantLost || int(got.skipped) != gone {
			t.Fatalf("%s as %x: lost %d and skipped %d, want %d and %d", path, data, n, got.skipped, wantLost, gone)
		}
		must(t, s.Close())
	}
}

func TestBitFlipAtEveryByte(t *testing.T) {
	p := newSpecimen(t)
	for path, data := range p.files {
		for at := range data {
			flipped := slices.Clone(data)
			flipped[at] ^= 1 << (at % 8)
			p.check(t, path, flipped, func(s span) bool { return s.start <= at && at < s.end })
		}
	}
}

func TestTruncationAtEveryByte(t *testing.T) {
	p := newSpecimen(t)
	for path, data := range p.files {
		for size := range data {
			p.check(t, path, data[:size], func(s span) bool { return s.end > size })
		}
	}
}

func TestUnfinishedWriteIsNoLoss(t *testing.T) {
	p := newSpecimen(t)
	last := p.spans[len(p.spans)-1]
	data := p.files[last.path]
	p.check(t, last.path, slices.Concat(data, data[last.start:last.end-1]), func(span) bool { return false })
}

func TestTornTailCountsWithoutAMark(t *testing.T) {
	p := newSpecimen(t)
	last := p.spans[len(p.spans)-1]
	delete(p.files, filepath.Join(p.dir, markName))
	p.check(t, last.path, p.files[last.path][:last.end-1], func(s span) bool { return s == last })
}

func TestFrameInsideAnEventIsNeverRead(t *testing.T) {
	dir := t.TempDir()
	s := open(t, dir, Options{})
	data, _ := marshalEvent(&api.Event{Uid: "inner"})
	carrier := routine("a", 1)
	carrier.GetFile().Path = append(frame{kind: kindRoutine, cursor: s.End() + 1, payload: data}.appendTo(nil, 0), "end"...)
	s.Append(carrier)
	must(t, s.Close())
	must(t, os.Truncate(segmentFiles(t, dir)[0], s.segments[0].size-1))
	wantUIDs(t, read(t, open(t, dir, Options{}), 0, Filter{}))
}

func TestDamageWhileOpen(t *testing.T) {
	for name, damage := range map[string]func(dir string) error{
		"truncated": func(dir string) error { return os.Truncate(segmentFiles(t, dir)[0], 10) },
		"deleted":   func(dir string) error { return os.Remove(segmentFiles(t, dir)[0]) },
		"wiped":     os.RemoveAll,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := open(t, memoryDir(t), Options{})
			s.Append(routine("a", 1))
			s.Append(routine("a", 2))
			must(t, s.Flush())
			must(t, damage(s.dir))
			if got := read(t, s, 0, Filter{}); got.skipped != 2 {
				t.Errorf("skipped %d, want 2", got.skipped)
			}
			eventually(t, "the writer leaves the file", func() bool { return s.used() > 0 })
			s.Append(routine("a", 3))
			must(t, s.Flush())
			n := 0
			eventually(t, "the loss is reported", func() bool { n += lost(s); return n > 0 })
			wantUIDs(t, read(t, openReadOnly(t, s.dir), 0, Filter{}), "a/3")
			if n != 2 {
				t.Errorf("lost %d, want 2", n)
			}
		})
	}
}

// badSector fails reads of a file's first block.
type badSector struct{ io.ReaderAt }

func (b badSector) ReadAt(p []byte, at int64) (int, error) {
	if at < blockBytes {
		return 0, syscall.EIO
	}
	return b.ReaderAt.ReadAt(p, at)
}

func TestBadSectorCostsFewEvents(t *testing.T) {
	c := newEncoder(1<<40, 0)
	who := &identity{owner: 7, encoded: "sandbox"}
	var file []byte
	for n := range uint64(1000) {
		file = c.append(file, &entry{kind: kindRoutine, cursor: n + 1, who: who, data: make([]byte, 100)})
	}
	d := newDecoder(badSector{bytes.NewReader(file)}, int64(len(file)), segmentName{salt: c.salt})
	var events, gaps uint64
	for e, err := d.next(); err == nil; e, err = d.next() {
		if e.damaged {
			gaps += e.count
		} else {
			events++
		}
	}
	if gaps != identityRepeat || events+gaps != 1000 {
		t.Errorf("read %d events and lost %d, want to lose those before the identity's repeat", events, gaps)
	}
}

// FuzzDecoder reads its input as a file, and then as the fields of frames, which
// gets it past the checksums.
func FuzzDecoder(f *testing.F) {
	f.Add(newEncoder(0, 0).append(nil, &entry{kind: kindDenial, cursor: 3, who: &identity{encoded: "\n\x01a"}}))
	f.Add([]byte("\x04\x01\x01\x00\x01\x02\x01\x00\x05\x09\x00\x08\x02\x00\x00\x00\x00\x00\x00\x00"))
	f.Fuzz(func(t *testing.T, input []byte) {
		var framed []byte
		for rest := input; len(rest) >= 4; {
			n := 4 + min(int(rest[3]), len(rest)-4)
			framed = frame{kind(rest[0] % 8), uint64(rest[1]), uint32(rest[2] % 4), rest[4:n]}.appendTo(framed, 0)
			rest = rest[n:]
		}
		for _, file := range [][]byte{input, framed} {
			d := newDecoder(bytes.NewReader(file), int64(len(file)), segmentName{})
			var last uint64
			for e, err := d.next(); err == nil; e, err = d.next() {
				if e.kind == kindTally {
					continue
				}
				if e.cursor <= last || e.count == 0 || e.cursor < runJump && e.cursor-last != e.count {
					t.Fatalf("%+v follows cursor %d", e, last)
				}
				last = e.cursor
				_, _ = e.event() // It may fail, but not panic.
			}
		}
	})
}

func TestOldDamageIsFoundInTheBackground(t *testing.T) {
	dir := t.TempDir()
	s := open(t, dir, Options{})
	for n := range (surveyAtOpen + 2*maxSegmentBytes) >> 20 {
		s.Append(padded(routine("a", n), 1<<20))
	}
	must(t, s.Close())
	must(t, os.Truncate(segmentFiles(t, dir)[0], s.segments[0].size-1))
	s = open(t, dir, Options{})
	n := 0
	eventually(t, "the loss is reported", func() bool { n += lost(s); return n > 0 })
	if n != 1 {
		t.Errorf("lost %d, want 1", n)
	}
}
