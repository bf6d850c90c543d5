package enforcer

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"

	"github.com/cilium/ebpf"

	"github.com/palisade-sandbox/palisade/internal/bpf"
	"github.com/palisade-sandbox/palisade/internal/table"
)

// defaultMaxFlows is a sandbox's quota of open flows.
const defaultMaxFlows = 16384

// networkPrograms is the one set of tc programs, and the shapes of the maps that each sandbox gets.
type networkPrograms struct {
	bpf.NetworkObjects
	diagram, flowTable *ebpf.MapSpec
}

// sandboxNetwork is a sandbox's share of the tc programs' state. It has a lock
// of its own, since changing a map of maps waits for a grace period.
type sandboxNetwork struct {
	mu       sync.Mutex
	programs *networkPrograms
	flows    *ebpf.Map
	links    []bpf.NetworkLinkKey
	closed   bool
}

// GuardLink judges everything that crosses l by policy. Call it before the link
// comes up; if it fails, keep the link down. All links of a sandbox share the
// policy given last, and the flow quota of the first.
func (s *Sandbox) GuardLink(l table.Link, policy table.Network) error {
	n := &s.network
	n.mu.Lock()
	defer n.mu.Unlock()
	if err := s.guardLink(l, policy); err != nil {
		return fmt.Errorf("guard link %d: %w", l.Index, err)
	}
	return nil
}

func (s *Sandbox) guardLink(l table.Link, policy table.Network) error {
	n := &s.network
	if n.closed {
		return errors.New("the sandbox's links are closed")
	}
	key, value, err := describeLink(l, s.number)
	if err != nil {
		return err
	}
	if n.programs, err = s.enforcer.loadNetwork(); err != nil {
		return err
	}
	// Each waits for a grace period, so the waits are overlapped.
	added := make(chan error, 1)
	go func() { added <- s.addFlowTable(l.MaxFlows) }()
	if err := errors.Join(s.setDiagram(policy), <-added); err != nil {
		return err
	}
	if err := n.programs.Links.Update(key, value, ebpf.UpdateNoExist); errors.Is(err, ebpf.ErrKeyExist) {
		return errors.New("it already belongs to a sandbox")
	} else if err != nil {
		return fmt.Errorf("add the link: %w", err)
	}
	n.links = append(n.links, key)
	return s.attachToLink(l, key)
}

// SetNetwork replaces the policy of a sandbox's links in one step. Each open
// flow is judged again at its next packet, and ends if it is now denied.
func (s *Sandbox) SetNetwork(policy table.Network) error {
	n := &s.network
	n.mu.Lock()
	defer n.mu.Unlock()
	if len(n.links) == 0 {
		return fmt.Errorf("set the network policy of sandbox %d: it has no guarded link", s.number)
	}
	return s.setDiagram(policy)
}

// CloseLinks makes a sandbox's links drop everything from now on, and reports
// the end of each open flow. The programs stay attached until the link is
// deleted or the Enforcer unloaded.
func (s *Sandbox) CloseLinks() error {
	n := &s.network
	n.mu.Lock()
	defer n.mu.Unlock()
	wasClosed := n.closed
	if n.closed = true; wasClosed || n.programs == nil {
		return nil
	}
	var errs []error
	for _, key := range n.links {
		errs = append(errs, n.programs.Links.Delete(key))
	}
	n.links = nil
	// This also waits for packets in flight, so no flow opens after the sweep.
	errs = append(errs, deleteIfPresent(n.programs.Diagrams, s.number))
	if n.flows != nil {
		errs = append(errs, s.endFlows(), deleteIfPresent(n.programs.FlowTables, s.number), s.unpinFlows(), n.flows.Close())
	}
	if err := errors.Join(errs...); err != nil {
		return fmt.Errorf("close the links of sandbox %d: %w", s.number, err)
	}
	return nil
}

func (e *Enforcer) loadNetwork() (*networkPrograms, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.network != nil {
		return e.network, nil
	}
	spec, err := bpf.LoadNetwork()
	if err != nil {
		return nil, fmt.Errorf("read the embedded network programs: %w", err)
	}
	p := &networkPrograms{diagram: spec.Maps["diagrams"].InnerMap, flowTable: spec.Maps["flow_tables"].InnerMap}
	if err := spec.LoadAndAssign(&p.NetworkObjects, e.collectionOptions(spec)); err != nil {
		return nil, fmt.Errorf("load the network programs (they need Linux 6.1 or later with BTF, and no confidentiality lockdown): %w", err)
	}
	e.keep(p)
	e.network = p
	return p, nil
}

func (s *Sandbox) setDiagram(policy table.Network) (err error) {
	if len(policy) <= table.NodeRoot || policy[table.NodeHeader][0] != table.NetworkVersion {
		return fmt.Errorf("the network policy is not a compiled one of version %d", table.NetworkVersion)
	}
	p := s.network.programs
	spec := p.diagram.Copy()
	spec.Name, spec.MaxEntries = "diagram", uint32(len(policy))
	diagram, err := ebpf.NewMap(spec)
	if err != nil {
		return fmt.Errorf("make room for the network policy: %w", err)
	}
	defer func() { err = errors.Join(err, diagram.Close()) }()
	places := make([]uint32, len(policy))
	for i := range places {
		places[i] = uint32(i)
	}
	if _, err = diagram.BatchUpdate(places, []table.Node(policy), nil); err == nil {
		if err = diagram.Freeze(); err == nil {
			err = p.Diagrams.Put(s.number, diagram)
		}
	}
	if err != nil {
		return fmt.Errorf("write the network policy: %w", err)
	}
	return nil
}

func (s *Sandbox) addFlowTable(quota uint32) error {
	n := &s.network
	if n.flows != nil {
		return nil
	}
	spec := n.programs.flowTable.Copy()
	if spec.Name, spec.MaxEntries = "flows", quota; quota == 0 {
		spec.MaxEntries = defaultMaxFlows
	}
	flows, err := ebpf.NewMap(spec)
	if err != nil {
		return fmt.Errorf("make room for %d flows: %w", spec.MaxEntries, err)
	}
	// Being in a map of maps doesn't keep a map's timers running; a pin does.
	if err := s.enforcer.hold(flows, s.flowsPin()); err != nil {
		return err
	}
	if err := n.programs.FlowTables.Put(s.number, flows); err != nil {
		return errors.Join(fmt.Errorf("add the flow table: %w", err), s.unpinFlows())
	}
	n.flows = flows
	return nil
}

func (s *Sandbox) flowsPin() string { return fmt.Sprintf("flows-%d", s.number) }

func (s *Sandbox) unpinFlows() error {
	if dir := s.enforcer.options.PinDir; dir != "" {
		return os.RemoveAll(filepath.Join(dir, s.flowsPin()))
	}
	return nil
}

// endFlows has the kernel report the flows, so that their events are numbered like any other.
func (s *Sandbox) endFlows() error {
	// The start of struct __sk_buff.
	type context struct{ Len, PacketType, Mark uint32 }
	const ethernetHeader = 14
	_, err := s.network.programs.EndFlows.Run(&ebpf.RunOptions{Data: make([]byte, ethernetHeader), Context: context{Mark: s.number}})
	return err
}

func deleteIfPresent(m *ebpf.Map, sandbox uint32) error {
	if err := m.Delete(sandbox); !errors.Is(err, ebpf.ErrKeyNotExist) {
		return err
	}
	return nil
}
