package spool

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/palisade-sandbox/palisade/api"
)

func landmark(id string, n int) *api.Event {
	event := routine(id, n)
	event.Body = &api.Event_Started{Started: &api.Started{}}
	return event
}

func wantWithin(t *testing.T, s *Spool) {
	t.Helper()
	s.tidying.Lock()
	defer s.tidying.Unlock()
	files, err := os.ReadDir(s.dir)
	must(t, err)
	var size int64
	for _, file := range files {
		info, err := file.Info()
		must(t, err)
		size += diskBytes(info.Size())
	}
	if size > s.maxBytes {
		t.Fatalf("the spool takes %d bytes of %d", size, s.maxBytes)
	}
}

func TestFloodEvictsOnlyTheFlooder(t *testing.T) {
	for name, test := range map[string]struct {
		flooders int
		event    func(string, int) *api.Event
	}{
		"routine":      {1, routine},
		"denials":      {1, denial},
		"many routine": {300, routine},
		"many denials": {30, denial},
	} {
		t.Run(name, func(t *testing.T) {
			const flood = 10_000
			dir, options := memoryDir(t), Options{MaxBytes: 512 << 10}
			s := open(t, dir, options)
			s.Append(landmark("flood0", 0))
			s.Append(landmark("quiet", 0))
			want := []string{"quiet/0"}
			for n := 1; n <= flood; n++ {
				s.Append(padded(test.event(fmt.Sprint("flood", n%test.flooders), n), 200))
				if n%1000 == 1 {
					s.Append(denial("quiet", n))
					want = append(want, fmt.Sprint("quiet/", n))
					wantWithin(t, s)
				}
				if n == flood/2 {
					must(t, s.Close())
					s = open(t, dir, options)
				}
			}
			must(t, s.Close())

			s = openReadOnly(t, dir)
			quiet := read(t, s, 0, Filter{Instance: "quiet"})
			wantUIDs(t, quiet, want...)
			own := read(t, s, 0, Filter{Instance: "flood0"})
			tallied := test.flooders <= int(options.MaxBytes/32/segmentBytesPerTally)
			if quiet.skipped != 0 || tallied && own.total() != 1+flood/test.flooders || own.events[0].GetStarted() == nil {
				t.Errorf("quiet skipped %d; a flooder has %d events and skipped %d", quiet.skipped, len(own.events), own.skipped)
			}
			all := read(t, s, 0, Filter{})
			if all.total() != flood+1+len(want) || len(all.events) < 400 || all.events[len(all.events)-1].Sequence != flood {
				t.Errorf("read %d events and skipped %d", len(all.events), all.skipped)
			}
			if n := lost(open(t, dir, options)); n != 0 {
				t.Errorf("eviction counted as %d lost", n)
			}
		})
	}
}

func TestSmallSandboxesGoOldestFirst(t *testing.T) {
	s := open(t, memoryDir(t), Options{MaxBytes: 256 << 10})
	for n := range 5000 {
		s.Append(landmark(fmt.Sprint("once", n), n))
	}
	must(t, s.Flush())
	wantWithin(t, s)
	must(t, s.Close())
	got := read(t, s, 0, Filter{})
	if len(got.events) < 500 || got.total() != 5000 || int(got.events[0].Sequence) != 5000-len(got.events) {
		t.Errorf("read %d events from %s, and skipped %d", len(got.events), got.events[0].Uid, got.skipped)
	}
}

func TestOldEventsExpire(t *testing.T) {
	dir := t.TempDir()
	for n := range 3 {
		s := open(t, dir, Options{})
		s.Append(denial("a", n))
		must(t, s.Close())
	}
	old := time.Now().Add(-defaultKeep - time.Hour)
	for _, path := range segmentFiles(t, dir)[:2] {
		must(t, os.Chtimes(path, old, old))
	}
	s := open(t, dir, Options{})
	eventually(t, "two expire", func() bool { return read(t, s, 0, Filter{Instance: "a"}).skipped == 2 })
	wantUIDs(t, read(t, s, 0, Filter{}), "a/2")
	must(t, s.Close())

	s = open(t, dir, Options{Keep: time.Millisecond})
	s.Append(denial("a", 3))
	eventually(t, "the active file expires", func() bool { return read(t, s, 0, Filter{}).skipped == 4 })
	if n := lost(s); n != 0 {
		t.Errorf("expiry counted as %d lost", n)
	}
}

func TestCrashDuringAMerge(t *testing.T) {
	dir := t.TempDir()
	for n := range 3 {
		s := open(t, dir, Options{})
		s.Append(routine("a", n))
		must(t, s.Close())
	}
	second := segmentFiles(t, dir)[1]
	data, err := os.ReadFile(second)
	must(t, err)
	s := open(t, dir, Options{Keep: 1 << 62})
	must(t, s.Close())
	must(t, s.rewrite(s.segments[1], func(account) bool { return false }))
	if files := segmentFiles(t, dir); len(files) != 2 {
		t.Fatalf("not merged: %q", files)
	}
	must(t, os.WriteFile(second, data, 0o600))

	wantUIDs(t, read(t, openReadOnly(t, dir), 0, Filter{}), "a/0", "a/1", "a/2")
	s = open(t, dir, Options{})
	wantUIDs(t, read(t, s, 0, Filter{}), "a/0", "a/1", "a/2")
	if files := segmentFiles(t, dir); len(files) != 2 || lost(s) != 0 {
		t.Errorf("recovery left %q, or reported a loss", files)
	}
}

// Readers race with writers and eviction. Each event is either read, once and in
// order, or counted as skipped.
func TestReadersAccountForEveryEvent(t *testing.T) {
	const writers, each = 4, 5000
	dir := memoryDir(t)
	s := open(t, dir, Options{MaxBytes: 256 << 10})
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	var group sync.WaitGroup
	for i, from := range []*Spool{s, s, openReadOnly(t, dir), openReadOnly(t, dir)} {
		group.Go(func() {
			var got result
			last := map[string]uint64{}
			r := from.Read(0, Filter{})
			defer func() { r.Close() }()
			for got.total() < writers*each {
				batch, err := r.Next(ctx, true)
				if err != nil {
					t.Errorf("reader %d, after %d: %v", i, got.total(), err)
					return
				}
				for _, event := range batch.Events {
					if event.Sequence <= last[event.Sandbox.Id] {
						t.Errorf("reader %d: %s is out of order", i, event.Uid)
					}
					last[event.Sandbox.Id] = event.Sequence
				}
				if got.add(batch); i%2 == 1 {
					r.Close()
					r = from.Read(got.cursor, Filter{})
				}
			}
			if got.total() != writers*each || got.cursor != s.End() {
				t.Errorf("reader %d: read %d and skipped %d", i, len(got.events), got.skipped)
			}
		})
	}
	for w := range writers {
		group.Go(func() {
			random := rand.New(rand.NewPCG(1, uint64(w)))
			for n := 1; n <= each; n++ {
				event := routine(fmt.Sprint(w), n)
				if random.IntN(10) < w {
					event = denial(fmt.Sprint(w), n)
				}
				s.Append(padded(event, random.IntN(1+w*200)))
				if random.IntN(20) == 0 || n == each {
					if err := s.Flush(); err != nil {
						t.Error(err)
					}
				}
			}
		})
	}
	group.Wait()
	wantWithin(t, s)
	if n := lost(s); n != 0 {
		t.Errorf("lost %d", n)
	}
}
