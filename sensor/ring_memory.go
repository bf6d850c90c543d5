package sensor

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"unsafe"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"
)

// maxRecord is well above the largest that a program makes.
const maxRecord = 256 << 10

// ringMemory is a BPF ring buffer, mapped. The ebpf library's reader frees each
// record as it reads it, and doesn't tell its position.
//
// Positions count bytes from the ring's creation, and never wrap.
type ringMemory struct {
	size uint64
	// consumer is the page with the position up to which the kernel may overwrite.
	consumer []byte
	// producer is the page with the kernel's position, followed by data.
	producer []byte
	// data is the ring, and its start again so that no record is split.
	data []byte
	// lastFreed is the consumer's position, and stays readable after close.
	lastFreed uint64

	ring, wake int // descriptors
}

func mapRing(events *ebpf.Map) (_ *ringMemory, err error) {
	if events.Type() != ebpf.RingBuf {
		return nil, fmt.Errorf("the map is a %v, not a ring buffer", events.Type())
	}
	m := &ringMemory{size: uint64(events.MaxEntries()), ring: -1, wake: -1}
	defer func() {
		if err != nil {
			err = errors.Join(err, m.close())
		}
	}()
	page := os.Getpagesize()
	if m.ring, err = unix.FcntlInt(uintptr(events.FD()), unix.F_DUPFD_CLOEXEC, 0); err != nil {
		return nil, os.NewSyscallError("fcntl", err)
	}
	if m.wake, err = unix.Eventfd(0, unix.EFD_CLOEXEC); err != nil {
		return nil, os.NewSyscallError("eventfd", err)
	}
	if m.consumer, err = unix.Mmap(m.ring, 0, page, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED); err != nil {
		return nil, os.NewSyscallError("mmap", err)
	}
	if m.producer, err = unix.Mmap(m.ring, int64(page), page+int(m.size+min(m.size, maxRecord)), unix.PROT_READ, unix.MAP_SHARED); err != nil {
		return nil, os.NewSyscallError("mmap", err)
	}
	m.data, m.lastFreed = m.producer[page:], m.consumed()
	return m, nil
}

func positionIn(page []byte) *atomic.Uint64 { return (*atomic.Uint64)(unsafe.Pointer(&page[0])) }

func (m *ringMemory) produced() uint64 { return positionIn(m.producer).Load() }

func (m *ringMemory) consumed() uint64 { return positionIn(m.consumer).Load() }

// free gives the kernel back the room before position.
func (m *ringMemory) free(position uint64) {
	m.lastFreed = position
	positionIn(m.consumer).Store(position)
}

// record returns the record at position, which is empty if its program
// discarded it, and the position of the next. It is valid until it is freed.
func (m *ringMemory) record(position uint64) (raw []byte, next uint64, ready bool) {
	at := m.data[position&(m.size-1):]
	header := atomic.LoadUint32((*uint32)(unsafe.Pointer(&at[0])))
	if header&unix.BPF_RINGBUF_BUSY_BIT != 0 {
		return nil, position, false
	}
	length := uint64(header &^ unix.BPF_RINGBUF_DISCARD_BIT)
	if header&unix.BPF_RINGBUF_DISCARD_BIT == 0 {
		raw = at[unix.BPF_RINGBUF_HDR_SZ:][:length]
	}
	return raw, position + unix.BPF_RINGBUF_HDR_SZ + (length+7)&^7, true
}

// wait returns when the ring may have records, and always at once after interrupt.
func (m *ringMemory) wait() error {
	watched := []unix.PollFd{{Fd: int32(m.ring), Events: unix.POLLIN}, {Fd: int32(m.wake), Events: unix.POLLIN}}
	if _, err := unix.Poll(watched, -1); !errors.Is(err, unix.EINTR) {
		return os.NewSyscallError("poll", err)
	}
	return nil
}

func (m *ringMemory) interrupt() error {
	if _, err := unix.Write(m.wake, binary.NativeEndian.AppendUint64(nil, 1)); err != nil {
		return fmt.Errorf("wake the event ring's reader: %w", err)
	}
	return nil
}

func (m *ringMemory) close() (err error) {
	for _, mapping := range [][]byte{m.consumer, m.producer} {
		if mapping != nil {
			err = errors.Join(err, unix.Munmap(mapping))
		}
	}
	for _, fd := range []int{m.ring, m.wake} {
		if fd >= 0 {
			err = errors.Join(err, unix.Close(fd))
		}
	}
	return err
}
