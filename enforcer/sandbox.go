package enforcer

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/cilium/ebpf"

	"github.com/palisade-sandbox/palisade/internal/bpf"
)

// Sandbox is one sandbox's state in the kernel.
type Sandbox struct {
	enforcer    *Enforcer
	number      uint32
	confinement confinement
	network     sandboxNetwork
}

// Counts accounts for a sandbox's records.
type Counts struct {
	// Generated counts every record that the programs made.
	Generated uint64
	// Dropped counts those that found no room in the ring.
	Dropped uint64
}

// tableSlots is the size of the array of tables, where a sandbox's place is its number modulo that.
const tableSlots = 8192

// roster has the sandboxes that have not been removed.
type roster struct {
	mu         sync.Mutex
	lastNumber uint32
	bySlot     map[uint32]*Sandbox
}

func (e *Enforcer) adoptSandboxes() error {
	r := &e.roster
	r.bySlot = map[uint32]*Sandbox{}
	if err := e.ledger.Lookup(keyFor(lastNumberKey), &r.lastNumber); err != nil && !errors.Is(err, ebpf.ErrKeyNotExist) {
		return fmt.Errorf("read the last sandbox number: %w", err)
	}
	var number uint32
	var counts bpf.EventsCounts
	entries := e.shared.Counts.Iterate()
	for entries.Next(&number, &counts) {
		r.bySlot[number%tableSlots] = &Sandbox{enforcer: e, number: number}
		r.lastNumber = max(r.lastNumber, number)
	}
	if err := entries.Err(); err != nil {
		return fmt.Errorf("list the pinned sandboxes: %w", err)
	}
	// If the counters' pin was removed, the task programs still know their sandboxes.
	confined, err := e.pinnedConfined()
	if err != nil {
		return err
	}
	for _, number := range confined {
		if err := e.shared.Counts.Update(number, bpf.EventsCounts{}, ebpf.UpdateNoExist); err != nil && !errors.Is(err, ebpf.ErrKeyExist) {
			return fmt.Errorf("restore the counters of sandbox %d: %w", number, err)
		}
		r.bySlot[number%tableSlots] = &Sandbox{enforcer: e, number: number}
		r.lastNumber = max(r.lastNumber, number)
	}
	return nil
}

// NewSandbox adds a sandbox with no tasks and no links.
func (e *Enforcer) NewSandbox() (*Sandbox, error) {
	r := &e.roster
	r.mu.Lock()
	defer r.mu.Unlock()
	number := r.lastNumber + 1
	for number%tableSlots == 0 || r.bySlot[number%tableSlots] != nil {
		number++
	}
	if number < r.lastNumber {
		return nil, errors.New("add a sandbox: all numbers have been used; unload, and start again")
	}
	if err := e.ledger.Put(keyFor(lastNumberKey), number); err != nil {
		return nil, fmt.Errorf("number a sandbox: %w", err)
	}
	r.lastNumber = number
	if err := e.shared.Counts.Update(number, bpf.EventsCounts{}, ebpf.UpdateNoExist); err != nil {
		return nil, fmt.Errorf("add a sandbox (the limit is %d): %w", e.shared.Counts.MaxEntries(), err)
	}
	s := &Sandbox{enforcer: e, number: number}
	r.bySlot[number%tableSlots] = s
	return s, nil
}

// Sandboxes lists those that have not been removed, adopted ones too, in the order of their numbers.
func (e *Enforcer) Sandboxes() []*Sandbox {
	e.roster.mu.Lock()
	defer e.roster.mu.Unlock()
	return slices.SortedFunc(maps.Values(e.roster.bySlot), func(a, b *Sandbox) int { return cmp.Compare(a.number, b.number) })
}

// Remove unconfines the sandbox, and frees all that it has in the kernel. Links that were not released stay
// closed. If it fails or is cut short, the sandbox is still listed, and Remove can be called again.
func (s *Sandbox) Remove() error {
	if err := together(s.removeConfinement, s.removeNetwork); err != nil {
		return fmt.Errorf("remove sandbox %d: %w", s.number, err)
	}
	r := &s.enforcer.roster
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := s.enforcer.shared.Counts.Delete(s.number); err != nil && !errors.Is(err, ebpf.ErrKeyNotExist) {
		return fmt.Errorf("remove sandbox %d: %w", s.number, err)
	}
	if r.bySlot[s.number%tableSlots] == s {
		delete(r.bySlot, s.number%tableSlots)
	}
	return nil
}

// Number identifies the sandbox in records. None is used twice until Unload.
func (s *Sandbox) Number() uint32 { return s.number }

// Counts reads the sandbox's counters.
func (s *Sandbox) Counts() (Counts, error) {
	var counts bpf.EventsCounts
	if err := s.enforcer.shared.Counts.Lookup(s.number, &counts); err != nil {
		return Counts{}, fmt.Errorf("read the counters of sandbox %d: %w", s.number, err)
	}
	return Counts{Generated: counts.Generated, Dropped: counts.Dropped}, nil
}
