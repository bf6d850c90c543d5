package enforcer

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/cilium/ebpf/link"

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

// IsMember reports whether a live process belongs to any sandbox. It looks at every task on the kernel.
func (e *Enforcer) IsMember(pid int) (bool, error) {
	t := e.tasks.Load()
	if t == nil {
		return false, nil
	}
	all, err := t.members()
	for _, pids := range all {
		if slices.Contains(pids, pid) {
			return true, nil
		}
	}
	return false, err
}

// members returns the PIDs by sandbox. Callers share the result, and must not change it.
func (t *taskPrograms) members() (map[uint32][]int, error) {
	return t.listing.do(func() (map[uint32][]int, error) {
		output, err := t.iterate(bpf.TasksProgListMembers)
		if err != nil {
			return nil, err
		}
		listed := make([]bpf.TasksListedMember, len(output)/binary.Size(bpf.TasksListedMember{}))
		if _, err := binary.Decode(output, binary.NativeEndian, listed); err != nil {
			return nil, fmt.Errorf("read the list of members: %w", err)
		}
		all := map[uint32][]int{}
		for _, member := range listed {
			all[member.Sandbox] = append(all[member.Sandbox], int(member.Pid))
		}
		return all, nil
	})
}

// iterate runs a tool on each task in this process's PID namespace, and returns its output.
func (t *taskPrograms) iterate(tool string) (output []byte, err error) {
	iterator, err := link.AttachIter(link.IterOptions{Program: t.current.tools[tool]})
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
