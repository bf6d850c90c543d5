package enforcer

import (
	"fmt"

	"github.com/cilium/ebpf"

	"github.com/palisade-sandbox/palisade/internal/bpf"
)

// Sandbox is one sandbox's state in the kernel.
type Sandbox struct {
	enforcer *Enforcer
	number   uint32
	network  sandboxNetwork
}

// Counts accounts for a sandbox's records.
type Counts struct {
	// Generated counts every record that the programs made.
	Generated uint64
	// Dropped counts those that found no room in the ring.
	Dropped uint64
}

// NewSandbox adds a sandbox with no tasks and no links.
func (e *Enforcer) NewSandbox() (*Sandbox, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.lastNumber++
	if err := e.shared.Counts.Update(e.lastNumber, bpf.EventsCounts{}, ebpf.UpdateNoExist); err != nil {
		return nil, fmt.Errorf("add a sandbox (the limit is %d): %w", e.shared.Counts.MaxEntries(), err)
	}
	return &Sandbox{enforcer: e, number: e.lastNumber}, nil
}

// Number identifies the sandbox in records. An Enforcer never reuses one.
func (s *Sandbox) Number() uint32 { return s.number }

// Counts reads the sandbox's counters.
func (s *Sandbox) Counts() (Counts, error) {
	var counts bpf.EventsCounts
	if err := s.enforcer.shared.Counts.Lookup(s.number, &counts); err != nil {
		return Counts{}, fmt.Errorf("read the counters of sandbox %d: %w", s.number, err)
	}
	return Counts{Generated: counts.Generated, Dropped: counts.Dropped}, nil
}
