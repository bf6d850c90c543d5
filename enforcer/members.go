package enforcer

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/internal/bpf"
)

// Usage is what a sandbox has at the moment.
type Usage struct {
	// Processes counts those that have not exited. Threads don't count.
	Processes uint64
}

// Usage takes one lookup. It is zero if the sandbox is not confined.
func (s *Sandbox) Usage() (Usage, error) {
	_, sandbox, err := s.confined()
	return Usage{Processes: uint64(max(sandbox.Processes, 0))}, err
}

// Members returns the PIDs of the sandbox's live processes, in order, as this
// process sees them. It looks at every task on the kernel.
func (s *Sandbox) Members() ([]int, error) {
	t, sandbox, err := s.confined()
	if t == nil || sandbox.Tasks == 0 {
		return nil, err
	}
	all, err := t.members()
	return slices.Compact(slices.Sorted(slices.Values(all[s.number]))), err
}

// IsMember reports whether a process belongs to any sandbox. One that has exited does until it is reaped.
func (e *Enforcer) IsMember(pid int) (bool, error) {
	if pid <= 0 || pid > math.MaxInt32 {
		return false, fmt.Errorf("no process can have the PID %d", pid)
	}
	t := e.tasks.Load()
	if t == nil {
		return false, nil
	}
	output, err := t.iterate(bpf.TasksProgListMembers, uint32(pid))
	return len(output) > 0, err
}

// members returns the live PIDs by sandbox. Callers share the result, and must not change it.
func (t *taskPrograms) members() (map[uint32][]int, error) {
	return t.listing.do(func() (map[uint32][]int, error) {
		output, err := t.iterate(bpf.TasksProgListMembers, everyProcess)
		if err != nil {
			return nil, err
		}
		listed := make([]bpf.TasksListedMember, len(output)/binary.Size(bpf.TasksListedMember{}))
		if _, err := binary.Decode(output, binary.NativeEndian, listed); err != nil {
			return nil, fmt.Errorf("read the list of members: %w", err)
		}
		all := map[uint32][]int{}
		for _, member := range listed {
			if member.Ended == 0 {
				all[member.Sandbox] = append(all[member.Sandbox], int(member.Pid))
			}
		}
		return all, nil
	})
}

// everyProcess stands for all that are in this process's PID namespace.
const everyProcess = 0

// iterate runs a tool on each task of a process, and returns its output.
func (t *taskPrograms) iterate(tool string, pid uint32) (output []byte, err error) {
	iterator, err := newIterator(t.current.tools[tool], pid)
	if err == nil {
		var file io.ReadCloser
		if file, err = iterator.Open(); err == nil {
			output, err = io.ReadAll(file)
			err = errors.Join(err, file.Close())
		}
		err = errors.Join(err, iterator.Close())
	}
	if err != nil {
		return nil, fmt.Errorf("go through the kernel's tasks: %w", err)
	}
	return output, nil
}

// newIterator makes the system call itself, as the library can't limit an iterator to one process.
func newIterator(program *ebpf.Program, pid uint32) (*link.Iter, error) {
	type selection struct{ _, pid, _ uint32 } // a thread, a process or a pidfd
	attr := struct {
		program, target, attachType, flags uint32
		selection                          *selection
		size                               uint64
	}{program: uint32(program.FD()), attachType: unix.BPF_TRACE_ITER, selection: &selection{pid: pid}, size: uint64(unsafe.Sizeof(selection{}))}
	fd, _, errno := unix.Syscall(unix.SYS_BPF, unix.BPF_LINK_CREATE, uintptr(unsafe.Pointer(&attr)), unsafe.Sizeof(attr))
	if errno != 0 {
		return nil, errno
	}
	made, err := link.NewFromFD(int(fd))
	if err != nil {
		return nil, err
	}
	iterator, ok := made.(*link.Iter)
	if !ok {
		return nil, errors.Join(fmt.Errorf("the kernel made a %T", made), made.Close())
	}
	return iterator, nil
}

// sharedPass lets callers that wait together share one pass over all tasks.
type sharedPass[T any] struct {
	started atomic.Uint64

	mu     sync.Mutex
	result T
	err    error
}

// do returns the result of a pass that started after the call.
func (p *sharedPass[T]) do(pass func() (T, error)) (T, error) {
	before := p.started.Load()
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.started.Load() == before {
		p.started.Add(1)
		p.result, p.err = pass()
	}
	return p.result, p.err
}
