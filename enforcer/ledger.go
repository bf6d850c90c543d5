package enforcer

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/cilium/ebpf"
)

// The ledger is a pinned map from names to numbers. It has the last sandbox number, and each lasting map's ID.
const (
	ledgerPin     = "ledger"
	lastNumberKey = "last number"
)

type ledgerKey [64]byte

func keyFor(name string) (key ledgerKey) {
	copy(key[:], name)
	return key
}

func (e *Enforcer) openLedger() (err error) {
	spec := &ebpf.MapSpec{Name: ledgerPin, Type: ebpf.Hash, KeySize: uint32(len(ledgerKey{})), ValueSize: 4, MaxEntries: 128}
	if e.ledger, err = e.pinnedMap(ledgerPin, spec); e.ledger != nil || err != nil {
		return err
	}
	if e.ledger, err = ebpf.NewMap(spec); err != nil {
		return fmt.Errorf("create a map (Palisade must run as root): %w", err)
	}
	return e.pins.put(ledgerPin, e.ledger)
}

// lastingMap returns the map that is pinned under name, and makes it if there is none. An adopted
// map keeps its size, and spec is changed to match. The Enforcer owns the map.
func (e *Enforcer) lastingMap(name string, spec *ebpf.MapSpec) (*ebpf.Map, error) {
	m, err := e.pinnedMap(name, spec)
	if err != nil {
		return nil, err
	}
	if m == nil {
		if m = e.unpinnedMap(name, spec); m == nil {
			if m, err = ebpf.NewMap(spec); err != nil {
				return nil, fmt.Errorf("create the map %s: %w", name, err)
			}
		} else if e.pins.dir != "" {
			e.noteFault(Fault{What: "the pin " + name + " was missing"})
		}
		if err := e.pins.put(name, m); err != nil {
			return nil, err
		}
	}
	id, err := mapID(m)
	if err == nil {
		err = e.ledger.Put(keyFor(name), id)
	}
	if err != nil {
		return nil, fmt.Errorf("record the map %s: %w", name, err)
	}
	return m, nil
}

// pinnedMap adopts a map. It returns nil if there is no such pin.
func (e *Enforcer) pinnedMap(name string, spec *ebpf.MapSpec) (*ebpf.Map, error) {
	if e.pins.dir == "" {
		return nil, nil
	}
	m, err := ebpf.LoadPinnedMap(e.pins.path(name), nil)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("open the pin %s: %w", e.pins.path(name), err)
	}
	e.pins.adopt(name, m)
	spec.MaxEntries = m.MaxEntries()
	if err := spec.Compatible(m); err != nil {
		return nil, fmt.Errorf("the pin %s doesn't suit this build; unload with the build that made it: %w", e.pins.path(name), err)
	}
	return m, nil
}

// unpinnedMap finds a map that has lost its pin, while programs still use it. An empty
// one in its place would release every sandbox at the next upgrade.
func (e *Enforcer) unpinnedMap(name string, spec *ebpf.MapSpec) *ebpf.Map {
	var id ebpf.MapID
	if e.ledger.Lookup(keyFor(name), &id) != nil {
		return nil
	}
	m, err := ebpf.NewMapFromID(id)
	if err != nil {
		return nil
	}
	spec.MaxEntries = m.MaxEntries()
	return m
}

// mapID returns a number that the kernel gives to no other map. Later maps have greater ones.
func mapID(m *ebpf.Map) (uint32, error) {
	info, err := m.Info()
	if err != nil {
		return 0, err
	}
	id, _ := info.ID() // every supported kernel has it
	return uint32(id), nil
}
