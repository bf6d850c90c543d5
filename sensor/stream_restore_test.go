package sensor

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/testing/protocmp"

	"github.com/palisade-sandbox/palisade/api"
)

func startedEvent() *api.Event { return &api.Event{Body: &api.Event_Started{Started: &api.Started{}}} }

// restart replaces the stream as a new agent would: from a snapshot, if there
// is one, and everything that was delivered.
func (r *streamRig) restart(t testing.TB, snapshot []byte) {
	t.Helper()
	if snapshot == nil {
		r.Stream = NewStream(r.Identity(), r.deliver)
	} else {
		var err error
		r.Stream, err = RestoreStream(snapshot, r.deliver)
		must(t, err)
	}
	r.configure()
	for _, e := range r.events {
		r.Replay(e)
	}
}

// randomRecord returns a record from a kernel with few pids, which loses some.
func randomRecord(random *rand.Rand, offset uint64) *api.Event {
	by := task{random.Uint32N(6), random.Uint32N(6), random.Uint64N(6), random.Uint64N(2)}
	var e *api.Event
	switch random.IntN(5) {
	case 0:
		e = exitEvent(by)
	case 1, 2:
		e = execEvent(by, random.Uint64N(6), fmt.Sprint("/p", offset), "an argument")
	default:
		e = taskEvent(by)
		e.Verdict = &api.Verdict{Action: api.Action_ACTION_DENY, PolicyTag: 7, RuleIndex: random.Uint32N(2)}
	}
	e.Offset, e.Truncated = offset, random.IntN(8) == 0
	e.Process.Uid, e.Process.Name = random.Uint32N(2), fmt.Append(nil, "name", random.IntN(2))
	return e
}

// TestRestartsChangeNoEvent gives two streams the same records. One is
// restarted again and again, and each time gets some records twice.
func TestRestartsChangeNoEvent(t *testing.T) {
	for seed := range uint64(20) {
		random := rand.New(rand.NewPCG(seed, 3))
		steady, shaken := newStreamRig(), newStreamRig()
		var steps []func(*streamRig)
		var snapshot []byte
		do := func(step func(*streamRig)) { step(steady); step(shaken) }
		do(func(r *streamRig) { r.Host(startedEvent()) })
		if seed%2 == 0 {
			do(func(r *streamRig) { r.Know(olderProcesses()) })
			snapshot = shaken.Snapshot()
		}
		for offset := uint64(1); offset <= 200; offset++ {
			record, source := randomRecord(random, offset), api.Source(1+random.IntN(2))
			steps = append(steps, func(r *streamRig) {
				if source == api.Source_SOURCE_HOST {
					r.Host(proto.CloneOf(record))
				} else {
					r.Guest(proto.CloneOf(record))
				}
			})
			do(steps[len(steps)-1])
			switch random.IntN(20) {
			case 0:
				snapshot = shaken.Snapshot()
			case 1:
				do(func(r *streamRig) { r.Account(source, 0, offset/10, false) })
			case 2:
				do(func(r *streamRig) { r.Lost(2, "the disk is full") })
			case 3, 4:
				shaken.restart(t, snapshot)
				checkTable(t, &shaken.host.processes)
				for _, step := range steps[random.IntN(len(steps)):] {
					step(shaken)
				}
			}
		}
		do(func(r *streamRig) { r.Account(api.Source_SOURCE_HOST, 300, 0, true); r.End(nil) })

		uids := map[string]bool{}
		for i, want := range steady.events {
			got := shaken.events[min(i, len(shaken.events)-1)]
			if uids[got.Uid] {
				t.Fatalf("seed %d: the uid of %v was used twice", seed, got)
			}
			uids[got.Uid] = true
			if got, want = withoutUID(got), withoutUID(want); !proto.Equal(got, want) {
				t.Fatalf("seed %d, event %d: %s", seed, i, cmp.Diff(want, got, protocmp.Transform()))
			}
		}
		shaken.restart(t, snapshot)
		if !shaken.Started() || !shaken.Ended() || !proto.Equal(shaken.Totals(), steady.Totals()) || shaken.GuestOffset() != steady.GuestOffset() {
			t.Errorf("seed %d: the end is restored as %v, not %v", seed, shaken.Totals(), steady.Totals())
		}
	}
}

func withoutUID(e *api.Event) *api.Event {
	e = proto.CloneOf(e)
	if p := e.GetExec().GetProcess(); p.GetId() == e.Uid {
		p.Id = ""
	}
	e.Uid = ""
	return e
}

func TestReusedSequenceHasANewUID(t *testing.T) {
	r := newStreamRig()
	snapshot := r.Snapshot()
	r.Host(readEvent(nil))
	unstored := r.last()
	r.events = nil
	r.restart(t, snapshot)
	r.Host(readEvent(nil))
	if e := r.last(); e.Sequence != unstored.Sequence || e.Uid == unstored.Uid {
		t.Errorf("%v follows %v", e, unstored)
	}
}

func TestReplayTakesOnlyItsOwnAndChangesNone(t *testing.T) {
	r := newStreamRig()
	snapshot, id := r.Snapshot(), r.Identity()
	id.Labels = map[string]string{"job": "8"}
	r.SetIdentity(id)
	r.Host(&api.Event{Body: &api.Event_Change{Change: &api.Change{}}})
	r.Host(execEvent(task{pid: 2}, 1, "/sh"))
	exec, before := r.last(), proto.CloneOf(r.last())
	stranger := proto.CloneOf(exec)
	stranger.Sequence, stranger.Sandbox.Instance = 9, "other"
	r.events = append(r.events, stranger, nil)

	r.restart(t, snapshot)
	if r.Totals().Events != 2 || len(r.events) != 4 || !proto.Equal(r.Identity(), id) || !proto.Equal(exec, before) || r.Started() {
		t.Errorf("got %v and %v, and the event is %v", r.Totals(), r.Identity(), exec)
	}
}

func TestGuestEventsThatWaitedKeepTheirTimes(t *testing.T) {
	r := newStreamRig()
	start := r.clock
	r.Host(startedEvent())
	r.clock += int64(time.Hour)
	r.restart(t, nil)
	r.SyncGuestClock(int64(time.Hour))
	e := readEvent(nil)
	e.TimeUnixNano = int64(time.Second)
	r.Guest(e)
	if got := time.Duration(r.last().TimeUnixNano - start); got != time.Second {
		t.Errorf("the event is dated %v after the start", got)
	}
}

func busySnapshot() []byte {
	r, random := newStreamRig(), rand.New(rand.NewPCG(1, 4))
	r.Know(olderProcesses())
	for offset := range uint64(8) {
		r.Host(randomRecord(random, offset))
	}
	return r.Snapshot()
}

func TestDamagedSnapshotIsRefused(t *testing.T) {
	snapshot := busySnapshot()
	for i := range snapshot {
		flipped := slices.Clone(snapshot)
		flipped[i] ^= 1 << (i % 8)
		for _, damaged := range [][]byte{flipped, snapshot[:i]} {
			if _, err := RestoreStream(damaged, nil); err == nil {
				t.Fatalf("damage at byte %d was accepted", i)
			}
		}
	}
	snapshot[len(snapshotMagic)] = 9
	if _, err := RestoreStream(snapshot, nil); err == nil || !strings.Contains(err.Error(), "version 9") {
		t.Errorf("a later version gave %v", err)
	}
}

func TestFullTableIsRestored(t *testing.T) {
	r, argument := newStreamRig(), strings.Repeat("x", 400)
	for i := range uint64(maxProcesses + 100) {
		r.Host(execEvent(task{uint32(i) + 1, uint32(i) / 2, i / 2, i}, i+1, "/x", argument))
		r.events = r.events[:0]
	}
	snapshot := r.Snapshot()
	r.restart(t, snapshot)
	checkTable(t, &r.host.processes)
	if !bytes.Equal(r.Snapshot(), snapshot) {
		t.Error("the restored stream's snapshot differs")
	}
}

func FuzzRestoreStream(f *testing.F) {
	snapshot := busySnapshot()
	f.Add(snapshot[:len(snapshot)-crc32.Size])
	f.Fuzz(func(t *testing.T, body []byte) {
		s, err := RestoreStream(binary.BigEndian.AppendUint32(slices.Clone(body), crc32.ChecksumIEEE(body)), func(*api.Event) {})
		if err != nil {
			return
		}
		random := rand.New(rand.NewPCG(1, 5))
		for range 20 {
			s.Host(randomRecord(random, 0))
		}
		checkTable(t, &s.host.processes)
		_, err = RestoreStream(s.Snapshot(), nil)
		must(t, err)
	})
}

func BenchmarkSnapshot(b *testing.B) {
	s := NewStream(&api.Sandbox{Id: "box"}, func(*api.Event) {})
	for i := range uint64(1000) {
		s.Host(execEvent(task{uint32(i) + 2, 1, 0, i}, i+1, "/usr/bin/cc", "-c", "main.c"))
	}
	b.ReportAllocs()
	for b.Loop() {
		b.SetBytes(int64(len(s.Snapshot())))
	}
}
