package enforcer

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/cilium/ebpf"
)

// sandboxTable is a sandbox's own map, in a map of maps that all sandboxes share.
type sandboxTable struct{ outer, inner *ebpf.Map }

// learnShapes notes what the inner maps of an object's maps of maps are like. The caller holds the Enforcer's lock.
func (p *networkPrograms) learnShapes(spec *ebpf.CollectionSpec) {
	for name, m := range spec.Maps {
		if m.InnerMap != nil && p.shapes[name] == nil {
			p.shapes[name] = m.InnerMap
		}
	}
}

// newInner makes a map that fits in the named map of maps.
func (s *Sandbox) newInner(name string, entries uint32) (*ebpf.Map, error) {
	s.enforcer.mu.Lock()
	spec := s.network.programs.shapes[name].Copy()
	s.enforcer.mu.Unlock()
	spec.Name, spec.MaxEntries = name, entries
	return ebpf.NewMap(spec)
}

// addTable gives the sandbox a map of its own in outer, which the programs call
// name, unless it has one. The map lasts until CloseLinks.
func (s *Sandbox) addTable(name string, outer *ebpf.Map, entries uint32) error {
	if s.table(name) != nil {
		return nil
	}
	inner, err := s.newInner(name, entries)
	if err != nil {
		return fmt.Errorf("make room for %d entries in %s: %w", entries, name, err)
	}
	// Being in a map of maps doesn't keep a map's timers running; a pin does.
	if err := s.enforcer.hold(inner, s.tablePin(name)); err != nil {
		return err
	}
	if err := outer.Put(s.number, inner); err != nil {
		return errors.Join(fmt.Errorf("add a table to %s: %w", name, err), s.unpinTable(name))
	}
	n := &s.network
	n.tablesMu.Lock()
	defer n.tablesMu.Unlock()
	if n.tables == nil {
		n.tables = map[string]sandboxTable{}
	}
	n.tables[name] = sandboxTable{outer, inner}
	return nil
}

// table returns what addTable made, or nil.
func (s *Sandbox) table(name string) *ebpf.Map {
	n := &s.network
	n.tablesMu.Lock()
	defer n.tablesMu.Unlock()
	return n.tables[name].inner
}

func (s *Sandbox) removeTables() error {
	n := &s.network
	n.tablesMu.Lock()
	defer n.tablesMu.Unlock()
	var steps []func() error
	for name, t := range n.tables {
		steps = append(steps, func() error {
			return errors.Join(deleteIfPresent(t.outer, s.number), s.unpinTable(name), t.inner.Close())
		})
	}
	n.tables = nil
	return together(steps...)
}

func (s *Sandbox) tablePin(name string) string { return fmt.Sprintf("%s-%d", name, s.number) }

func (s *Sandbox) unpinTable(name string) error {
	if dir := s.enforcer.options.PinDir; dir != "" {
		return os.RemoveAll(filepath.Join(dir, s.tablePin(name)))
	}
	return nil
}

func deleteIfPresent(m *ebpf.Map, sandbox uint32) error {
	if err := m.Delete(sandbox); !errors.Is(err, ebpf.ErrKeyNotExist) {
		return err
	}
	return nil
}
