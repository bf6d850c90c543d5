package enforcer

import (
	"errors"
	"fmt"
	"unsafe"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/internal/bpf"
	"github.com/palisade-sandbox/palisade/internal/table"
)

// SetTable replaces a confined sandbox's policy in one step. When it returns, no decision by the old one is under way.
func (s *Sandbox) SetTable(policy table.Table) error {
	s.confinement.mu.Lock()
	defer s.confinement.mu.Unlock()
	t, _, err := s.confined()
	if err != nil {
		return err
	}
	if t == nil {
		return fmt.Errorf("replace the policy of sandbox %d: it is not confined", s.number)
	}
	return s.setTable(t, policy)
}

func checkTable(policy table.Table) error {
	if len(policy) < table.HeaderCells || policy[table.CellVersion] != table.Version {
		return fmt.Errorf("install the policy: it is not a compiled policy of version %d", table.Version)
	}
	return nil
}

func (s *Sandbox) setTable(t *taskPrograms, policy table.Table) error {
	if err := checkTable(policy); err != nil {
		return err
	}
	was, wanted := s.confinement.traced, policy.Flags()&table.TraceSyscalls != 0
	if err := s.trace(t, was || wanted); err != nil {
		return err
	}
	if err := t.install(s.number%tableSlots, policy); err != nil {
		return errors.Join(fmt.Errorf("install the policy: %w", err), s.trace(t, was))
	}
	return s.trace(t, wanted)
}

// install copies policy into a map of its own, freezes that, and puts it in a slot.
func (t *taskPrograms) install(slot uint32, policy table.Table) error {
	spec := t.tableShape.Copy()
	spec.MaxEntries = uint32(len(policy))
	cells, err := ebpf.NewMap(spec)
	if err != nil {
		return err
	}
	defer cells.Close()
	contents := unsafe.Slice((*byte)(unsafe.Pointer(&policy[0])), len(policy)*8)
	memory, err := unix.Mmap(cells.FD(), 0, len(contents), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return fmt.Errorf("map the table: %w", err)
	}
	copy(memory, contents)
	if err := unix.Munmap(memory); err != nil {
		return err
	}
	// A child that this process forked meanwhile shares the mapping until its exec. Freezing only guards against mistakes.
	if err := cells.Freeze(); err != nil && !errors.Is(err, unix.EBUSY) {
		return err
	}
	return t.maps[bpf.TasksMapTables].Put(slot, cells)
}

// waitForHooks returns once every hook that was running has ended. The kernel waits
// for that after each change to a map of maps, and no sandbox has slot 0.
func (t *taskPrograms) waitForHooks() error { return t.install(0, table.Table{0}) }

func (t *taskPrograms) tableFlags(sandbox uint32) (flags table.Flags, err error) {
	var cells *ebpf.Map
	if err = t.maps[bpf.TasksMapTables].Lookup(sandbox%tableSlots, &cells); err == nil {
		err = errors.Join(cells.Lookup(uint32(table.CellFlags), &flags), cells.Close())
	}
	if err != nil {
		return 0, fmt.Errorf("read the policy of sandbox %d: %w", sandbox, err)
	}
	return flags, nil
}
