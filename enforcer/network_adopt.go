package enforcer

import (
	"errors"
	"fmt"
	"path"
	"slices"

	"github.com/cilium/ebpf"

	"github.com/palisade-sandbox/palisade/internal/bpf"
)

// adoptNetwork takes over what an earlier Enforcer left, and clears what it left half done.
func (e *Enforcer) adoptNetwork() error {
	pinned, err := e.pins.list(networkPins)
	if err != nil || len(pinned) == 0 && !hasLedgerEntry(e, networkPins+"/"+bpf.NetworkMapLinks) {
		return err
	}
	n, err := e.openNetwork()
	if err != nil {
		return err
	}
	// An Unload may have been cut short.
	if err := n.maps[bpf.NetworkMapUnloaded].Put(uint32(0), uint32(0)); err != nil {
		return fmt.Errorf("switch the network programs on: %w", err)
	}
	for _, step := range []func() error{n.adoptFlowTables, n.adoptSchedules, n.adoptLinks, n.adoptPrograms, n.adoptTCX, n.dropOtherBuilds} {
		if err := step(); err != nil {
			return fmt.Errorf("adopt the network's pins: %w", err)
		}
	}
	for _, fault := range e.repairLinks() {
		e.noteFault(fault)
	}
	return nil
}

func hasLedgerEntry(e *Enforcer, name string) bool {
	var id uint32
	return e.ledger.Lookup(keyFor(name), &id) == nil
}

func (n *networkPart) adoptFlowTables() error {
	pins := n.enforcer.pins
	unused, err := pins.list(flowPins)
	if err != nil {
		return err
	}
	for _, s := range n.enforcer.Sandboxes() {
		var flows *ebpf.Map
		if err := n.maps[bpf.NetworkMapFlowTables].Lookup(s.number, &flows); errors.Is(err, ebpf.ErrKeyNotExist) {
			continue
		} else if err != nil {
			return fmt.Errorf("open the flow table of sandbox %d: %w", s.number, err)
		}
		// If its pin is missing, Repair puts that back.
		pins.adopt(flowPin(s.number), flows)
		if i, found := slices.BinarySearch(unused, path.Base(flowPin(s.number))); found {
			unused = slices.Delete(unused, i, i+1)
		}
	}
	for _, name := range unused {
		err = errors.Join(err, pins.drop(flowPins+"/"+name))
	}
	return err
}

func (n *networkPart) adoptSchedules() error {
	diagrams := map[uint32]*diagram{}
	for _, s := range n.enforcer.Sandboxes() {
		terms, err := n.readSchedule(s.number)
		if err != nil {
			return fmt.Errorf("read the terms of sandbox %d: %w", s.number, err)
		}
		s.network.schedule.Store(&terms)
		for _, t := range terms {
			if t.Diagram == 0 {
				continue
			}
			if diagrams[t.Diagram] == nil {
				diagrams[t.Diagram] = &diagram{id: t.Diagram}
			}
			diagrams[t.Diagram].users++
			s.network.diagrams = append(s.network.diagrams, diagrams[t.Diagram])
		}
	}
	var steps []func() error
	var key, inner uint32
	stored := n.maps[bpf.NetworkMapDiagrams]
	entries := stored.Iterate()
	for entries.Next(&key, &inner) {
		if id := key; diagrams[id] == nil {
			steps = append(steps, func() error { return deleteEntry(stored, id) })
		}
	}
	return errors.Join(entries.Err(), together(steps...))
}

func (n *networkPart) readSchedule(sandbox uint32) (terms schedule, err error) {
	var array *ebpf.Map
	if err := n.maps[bpf.NetworkMapSchedules].Lookup(sandbox, &array); errors.Is(err, ebpf.ErrKeyNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	terms = make(schedule, array.MaxEntries())
	for i := range terms {
		err = errors.Join(err, array.Lookup(uint32(i), &terms[i]))
	}
	return terms, errors.Join(err, array.Close())
}

func (n *networkPart) adoptLinks() error {
	sandboxes := map[uint32]*Sandbox{}
	for _, s := range n.enforcer.Sandboxes() {
		sandboxes[s.number] = s
	}
	var key bpf.NetworkLinkKey
	var entry bpf.NetworkLinkEntry
	entries := n.maps[bpf.NetworkMapLinks].Iterate()
	for entries.Next(&key, &entry) {
		l := n.links.lock(key)
		l.owner = entry.Link.Sandbox
		n.links.unlock(l)
		if s := sandboxes[entry.Link.Sandbox]; s != nil {
			s.network.links = append(s.network.links, key)
			// Only closing takes a sandbox's terms away.
			s.network.closed.Store(s.network.terms() == nil)
		}
	}
	return entries.Err()
}
