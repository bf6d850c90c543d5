package enforcer

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/cilium/ebpf"

	"github.com/palisade-sandbox/palisade/internal/bpf"
	"github.com/palisade-sandbox/palisade/internal/table"
)

// A sandbox's quotas.
const (
	defaultMaxFlows = 16384
	// defaultMaxGrants counts pairs of a name and an address.
	defaultMaxGrants = 16384
	// maxQueries counts UDP queries that await an answer.
	maxQueries = 1024
	// maxOpenings counts ClientHellos and request heads that are begun and not yet acknowledged. Each takes 16 KiB while it lasts.
	maxOpenings = 1024
)

// defaultGrace is how long after its TTL an answer still opens new flows, for clients that cache it.
const defaultGrace = 10 * time.Minute

// flowPins has each sandbox's flow table. Being in a map of maps doesn't keep a map's timers running; a pin does.
const flowPins = networkPins + "/flows"

func flowPin(sandbox uint32) string { return fmt.Sprintf("%s/%d", flowPins, sandbox) }

// prepareLink loads the programs that a link needs, and gives the sandbox the tables that it lacks.
func (n *networkPart) prepareLink(sandbox uint32, l table.Link) error {
	flows := cmp.Or(l.MaxFlows, defaultMaxFlows)
	steps := []func() error{
		func() error { _, err := n.programs(flowObject); return err },
		func() error { return n.addTable(bpf.NetworkMapFlowTables, sandbox, flows) },
		func() error {
			return addEntry(n.maps[bpf.NetworkMapInboundShares], sandbox, bpf.NetworkInboundShare{Left: (int64(flows) + 1) / 2})
		},
	}
	if len(l.Resolvers) > 0 {
		grants := cmp.Or(l.MaxGrants, defaultMaxGrants)
		queue := bpf.NetworkGrantQueue{Quota: uint64(grants), Grace: uint64(cmp.Or(l.Grace, defaultGrace))}
		steps = append(steps,
			func() error { _, err := n.programs(dnsObject); return err },
			func() error { return addEntry(n.maps[bpf.NetworkMapGrantQueues], sandbox, queue) },
			func() error { return n.addTable(bpf.NetworkMapGrantTables, sandbox, grants) },
			func() error { return n.addTable(bpf.NetworkMapAddressTables, sandbox, grants) },
			func() error { return n.addTable(bpf.DnsMapQueryTables, sandbox, maxQueries) },
		)
	}
	if slices.ContainsFunc(l.RelayPorts, func(port uint16) bool { return port != 0 }) {
		steps = append(steps, func() error { _, err := n.programs(relayObject); return err })
	}
	return together(steps...)
}

// prepareInspection readies the stages that read a flow's first message.
func (n *networkPart) prepareInspection(sandbox uint32) error {
	if _, err := n.programs(inspectObject); err != nil {
		return err
	}
	return n.addTable(bpf.NetworkMapOpeningTables, sandbox, maxOpenings)
}

// newInner makes a map that fits in the named map of maps.
func (n *networkPart) newInner(name string, entries uint32) (*ebpf.Map, error) {
	spec := *n.shapes[name]
	spec.Name, spec.MaxEntries = name, entries
	inner, err := ebpf.NewMap(&spec)
	if err != nil {
		return nil, fmt.Errorf("make room for %d entries in %s: %w", entries, name, err)
	}
	return inner, nil
}

// newFrozen makes an array that fits in the named map of maps, and that nothing can change.
func newFrozen[T table.Node | bpf.NetworkTerms](n *networkPart, name string, values []T) (*ebpf.Map, error) {
	array, err := n.newInner(name, uint32(len(values)))
	if err != nil {
		return nil, err
	}
	places := make([]uint32, len(values))
	for i := range places {
		places[i] = uint32(i)
	}
	if _, err = array.BatchUpdate(places, values, nil); err == nil {
		err = array.Freeze()
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("fill an array for %s: %w", name, err), array.Close())
	}
	return array, nil
}

// addTable gives a sandbox a map of its own in the named map of maps, unless it has one.
func (n *networkPart) addTable(name string, sandbox, entries uint32) error {
	if hasKey(n.maps[name], sandbox) {
		return nil
	}
	inner, err := n.newInner(name, entries)
	if err != nil {
		return err
	}
	if name != bpf.NetworkMapFlowTables {
		defer func() { _ = inner.Close() }() // the map of maps keeps it
	} else if err := n.enforcer.pins.put(flowPin(sandbox), inner); err != nil {
		return err
	}
	if err := n.maps[name].Put(sandbox, inner); err != nil {
		return fmt.Errorf("add a table to %s: %w", name, err)
	}
	return nil
}

func (n *networkPart) removeTables(sandbox uint32) error {
	var steps []func() error
	for _, name := range []string{
		bpf.NetworkMapFlowTables, bpf.NetworkMapInboundShares, bpf.NetworkMapOpeningTables,
		bpf.NetworkMapGrantQueues, bpf.NetworkMapGrantTables, bpf.NetworkMapAddressTables, bpf.DnsMapQueryTables,
	} {
		steps = append(steps, func() error { return deleteEntry(n.maps[name], sandbox) })
	}
	if err := together(steps...); err != nil {
		return err
	}
	return n.enforcer.pins.drop(flowPin(sandbox))
}

// endFlows has the kernel report a sandbox's flows, so that their events are numbered like any other.
func (n *networkPart) endFlows(sandbox uint32) error {
	// There are no flows if the programs never loaded.
	if !hasKey(n.maps[bpf.NetworkMapFlowTables], sandbox) || !hasKey(n.maps[bpf.NetworkMapStages], uint32(bpf.NetworkStageSTAGE_JUDGE)) {
		return nil
	}
	programs, err := n.programs(flowObject)
	if err != nil {
		return err
	}
	// The start of struct __sk_buff.
	type context struct{ Len, PacketType, Mark uint32 }
	_, err = programs[bpf.NetworkProgEndFlows].Run(&ebpf.RunOptions{Data: make([]byte, ethernetHeader), Context: context{Mark: sandbox}})
	return err
}

// ethernetHeader is the size of the least packet that a program can be run on.
const ethernetHeader = 14

// hasKey reports false only if the key is surely absent.
func hasKey(m *ebpf.Map, key uint32) bool {
	value, err := m.LookupBytes(key)
	return value != nil || err != nil
}

// addEntry leaves an entry that exists as it is.
func addEntry[T bpf.NetworkInboundShare | bpf.NetworkGrantQueue | bpf.NetworkAccount](m *ebpf.Map, sandbox uint32, value T) error {
	if err := m.Update(sandbox, value, ebpf.UpdateNoExist); err != nil && !errors.Is(err, ebpf.ErrKeyExist) {
		return fmt.Errorf("add an entry to %v: %w", m, err)
	}
	return nil
}

// deleteEntry looks first, as older kernels wait for a grace period even if there is nothing to delete.
func deleteEntry(m *ebpf.Map, key uint32) error {
	if !hasKey(m, key) {
		return nil
	}
	if err := m.Delete(key); err != nil && !errors.Is(err, ebpf.ErrKeyNotExist) {
		return fmt.Errorf("delete an entry of %v: %w", m, err)
	}
	return nil
}
