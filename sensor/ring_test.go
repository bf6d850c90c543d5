package sensor

import (
	"context"
	"encoding/binary"
	"errors"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"unsafe"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"

	"github.com/palisade-sandbox/palisade/internal/bpf"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// kernelRing is a real ring, with a program that is attached to nothing and
// queues a denied exit each time that it is run. It needs root.
type kernelRing struct {
	t       testing.TB
	events  *ebpf.Map
	program *ebpf.Program
}

func newKernelRing(t testing.TB, pages int) *kernelRing {
	events, err := ebpf.NewMap(&ebpf.MapSpec{Type: ebpf.RingBuf, MaxEntries: uint32(pages * os.Getpagesize())})
	must(t, err)
	t.Cleanup(func() { _ = events.Close() })

	var r bpf.EventsTaskRecord
	const size = int16(unsafe.Sizeof(r))
	at := func(offset uintptr) int16 { return int16(offset) - size - 8 }
	code := asm.Instructions{asm.Mov.Reg(asm.R6, asm.R1), asm.Mov.Imm(asm.R1, 0)}
	for offset := int16(8); offset <= size+8; offset += 8 {
		code = append(code, asm.StoreMem(asm.RFP, -offset, asm.R1, asm.DWord))
	}
	code = append(code,
		asm.StoreImm(asm.RFP, at(unsafe.Offsetof(r.Header.Action)), int64(bpf.EventsActionACTION_DENY), asm.Byte),
		asm.StoreImm(asm.RFP, at(unsafe.Offsetof(r.Header.PolicyTag)), 77, asm.Word),
		asm.LoadAbs(0, asm.Word), asm.StoreMem(asm.RFP, at(unsafe.Offsetof(r.Header.Sandbox)), asm.R0, asm.Word),
		asm.LoadAbs(4, asm.Word), asm.StoreMem(asm.RFP, at(unsafe.Offsetof(r.Pid)), asm.R0, asm.Word),
		asm.LoadAbs(8, asm.Byte), asm.StoreMem(asm.RFP, at(unsafe.Offsetof(r.Header.Kind)), asm.R0, asm.Byte),
		asm.LoadMapPtr(asm.R1, events.FD()),
		asm.Mov.Reg(asm.R2, asm.RFP), asm.Add.Imm(asm.R2, int32(at(0))),
		asm.Mov.Imm(asm.R3, int32(size)+3), // a length that needs padding
		asm.Mov.Imm(asm.R4, 0),
		asm.FnRingbufOutput.Call(),
		asm.Return(),
	)
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{Type: ebpf.SchedCLS, Instructions: code, License: "GPL"})
	must(t, err)
	t.Cleanup(func() { _ = program.Close() })
	return &kernelRing{t: t, events: events, program: program}
}

// queue reports whether the ring had room.
func (k *kernelRing) queue(sandbox, pid uint32, kind bpf.EventsRecordKind) bool {
	packet := make([]byte, 64)
	binary.BigEndian.PutUint32(packet, sandbox)
	binary.BigEndian.PutUint32(packet[4:], pid)
	packet[8] = byte(kind)
	result, err := k.program.Run(&ebpf.RunOptions{Data: packet})
	if err != nil {
		k.t.Error(err)
	}
	return result == 0
}

func (k *kernelRing) exit(pid uint32) bool { return k.queue(1, pid, bpf.EventsRecordKindRECORD_EXIT) }

func (k *kernelRing) open() *Ring {
	ring, err := NewRing(k.events)
	must(k.t, err)
	return ring
}

// drain reads what is queued with a new reader, on a goroutine that commit may end.
func (k *kernelRing) drain(commit func()) (records []Record) {
	ring := k.open()
	must(k.t, ring.Stop())
	var reader sync.WaitGroup
	reader.Go(func() {
		if err := ring.Run(func(r Record) { records = append(records, r) }, commit); err != nil {
			k.t.Error(err)
		}
	})
	reader.Wait()
	return records
}

// start runs a reader until the test ends.
func (k *kernelRing) start(deliver func(Record), commit func()) *Ring {
	ring, done := k.open(), make(chan error)
	go func() { done <- ring.Run(deliver, commit) }()
	k.t.Cleanup(func() { must(k.t, errors.Join(ring.Stop(), <-done)) })
	return ring
}

func TestRecordsOutliveAReaderThatDidNotCommit(t *testing.T) {
	k := newKernelRing(t, 16)
	var queued uint32
	for k.exit(queued) {
		queued++
	}
	commits := 0
	first := k.drain(func() {
		if commits++; commits == 1 && k.exit(queued) {
			t.Error("a batch was freed before its commit had returned")
		} else if commits == 3 {
			runtime.Goexit()
		}
	})
	second := k.drain(nil)

	if len(second) == 0 || len(first)+len(second) <= int(queued) || len(second) == int(queued) {
		t.Fatalf("of %d records, the first reader got %d and the second %d", queued, len(first), len(second))
	}
	offsets := map[uint32]uint64{}
	for _, r := range slices.Concat(first, second) {
		pid, offset := r.Event.Process.Pid, r.Event.Offset
		if earlier, again := offsets[pid]; again && earlier != offset || offset <= offsets[pid-1] || r.Event.Verdict.PolicyTag != 77 {
			t.Fatalf("got %v, after the offsets %v", r.Event, offsets)
		}
		offsets[pid] = offset
	}
	if len(offsets) != int(queued) || len(k.drain(nil)) != 0 {
		t.Errorf("%d of %d records arrived, or some were left", len(offsets), queued)
	}
}

func TestSyncWaitsForCommitWhileTheRingWraps(t *testing.T) {
	const producers, each = 4, 1000
	k := newKernelRing(t, 1)
	var delivered [producers]uint32
	var committed [producers]atomic.Uint32
	var last uint64
	ring := k.start(func(r Record) {
		if delivered[r.Sandbox]++; r.Event.Process.Pid != delivered[r.Sandbox] || r.Event.Offset <= last {
			t.Errorf("record %d of sandbox %d, after offset %d, is %v", delivered[r.Sandbox], r.Sandbox, last, r.Event)
		}
		last = r.Event.Offset
	}, func() {
		for i, n := range delivered {
			committed[i].Store(n)
		}
	})
	ring.FollowClock()

	var group sync.WaitGroup
	for sandbox := range uint32(producers) {
		group.Go(func() {
			for sent := uint32(0); sent < each; {
				room := k.queue(sandbox, sent+1, bpf.EventsRecordKindRECORD_EXIT)
				if room {
					sent++
				}
				if room && sent%25 != 0 {
					continue
				}
				if err := ring.Sync(t.Context()); err != nil || committed[sandbox].Load() != sent {
					t.Errorf("after Sync, %d of %d records are committed: %v", committed[sandbox].Load(), sent, err)
					return
				}
			}
		})
	}
	group.Wait()
}

func TestSyncGivesUp(t *testing.T) {
	k := newKernelRing(t, 1)
	ring := k.open()
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	must(t, ring.Sync(ended)) // nothing to wait for
	k.exit(1)
	if err := ring.Sync(ended); !errors.Is(err, context.Canceled) {
		t.Errorf("with its context ended, Sync returned %v", err)
	}

	waiting := make(chan error)
	go func() { waiting <- ring.Sync(t.Context()) }()
	go func() { _ = ring.Run(func(Record) {}, runtime.Goexit) }()
	for _, err := range []error{<-waiting, ring.Sync(t.Context()), ring.Run(nil, nil)} {
		if !errors.Is(err, errRingClosed) {
			t.Errorf("with the reader gone, got %v", err)
		}
	}
	must(t, ring.Stop())
}

func TestUnknownRecordStopsNoOther(t *testing.T) {
	k := newKernelRing(t, 1)
	k.queue(1, 1, 200)
	k.exit(2)
	if got := k.drain(nil); len(got) != 1 || got[0].Event.Process.Pid != 2 {
		t.Errorf("got %v", got)
	}
}

func TestRingLeavesNothingOpen(t *testing.T) {
	k := newKernelRing(t, 1)
	held := func() [2]int {
		fds, err := os.ReadDir("/proc/self/fd")
		must(t, err)
		mappings, err := os.ReadFile("/proc/self/maps")
		must(t, err)
		return [2]int{len(fds), strings.Count(string(mappings), "bpf-map")}
	}
	before := held()
	k.drain(nil)
	if after := held(); after[0] > before[0] || after[1] > before[1] {
		t.Errorf("descriptors and mappings went from %v to %v", before, after)
	}
}

func FuzzDecode(f *testing.F) {
	for kind := range byte(9) {
		raw := make([]byte, 160)
		raw[unsafe.Offsetof(bpf.EventsRecordHeader{}.Kind)] = kind
		f.Add(raw)
	}
	f.Fuzz(func(t *testing.T, raw []byte) {
		if record, err := decode(raw); err == nil && (record.Event.Body == nil || !fromKernel(record.Event)) {
			t.Errorf("decoded %v", record.Event)
		}
	})
}
