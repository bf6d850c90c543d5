package enforcer

import (
	"cmp"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/internal/bpf"
	"github.com/palisade-sandbox/palisade/internal/table"
)

// A sandbox's quotas of open flows, and of pairs of a name and an address.
const (
	defaultMaxFlows  = 16384
	defaultMaxGrants = 16384
)

// defaultGrace is how long after its TTL an answer still opens new flows, for clients that cache it.
const defaultGrace = 10 * time.Minute

// networkPrograms is the one set of tc programs, and the shapes of the maps that each sandbox gets.
type networkPrograms struct {
	bpf.NetworkObjects
	shapes map[string]*ebpf.MapSpec // by the name of their map of maps
	stages sync.Map                 // see loadStage
}

// sandboxNetwork is a sandbox's share of the tc programs' state. It has a lock
// of its own, since changing a map of maps waits for a grace period.
type sandboxNetwork struct {
	mu       sync.Mutex
	programs *networkPrograms
	links    []bpf.NetworkLinkKey
	latest   table.Link
	closed   bool

	tablesMu sync.Mutex
	tables   map[string]sandboxTable
}

// GuardLink judges everything that crosses l by policy. Call it before the link
// comes up; if it fails, keep the link down. All links of a sandbox share the
// policy given last, and the quotas of the first.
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
	// Nothing reads the policy of a sandbox that has no link yet, so it needn't wait for the stages.
	if len(n.links) == 0 {
		err = together(func() error { return s.prepareStages(l, policy) }, func() error { return s.setDiagram(policy) })
	} else if err = s.prepareStages(l, policy); err == nil {
		err = s.setDiagram(policy)
		shutLanes()
	}
	if err != nil {
		return err
	}
	if err := n.programs.Links.Update(key, value, ebpf.UpdateNoExist); errors.Is(err, ebpf.ErrKeyExist) {
		return errors.New("it already belongs to a sandbox")
	} else if err != nil {
		return fmt.Errorf("add the link: %w", err)
	}
	n.links, n.latest = append(n.links, key), l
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
	if err := s.prepareStages(n.latest, policy); err != nil {
		return err
	}
	defer shutLanes()
	return s.setDiagram(policy)
}

// shutLanes waits for the coarse clock's next tick, after which no packet passes on an earlier verdict.
func shutLanes() {
	read := func() (now unix.Timespec) {
		_ = unix.ClockGettime(unix.CLOCK_MONOTONIC_COARSE, &now) // every supported kernel has it
		return now
	}
	for start := read(); read() == start; {
		time.Sleep(time.Millisecond)
	}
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
	shutLanes()
	errs = append(errs, s.endFlows(), s.removeTables())
	errs = append(errs, deleteIfPresent(n.programs.GrantQueues, s.number), deleteIfPresent(n.programs.InboundShares, s.number))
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
	p := &networkPrograms{shapes: map[string]*ebpf.MapSpec{}}
	p.learnShapes(spec)
	kernel, err := e.kernel.Kernel()
	if err == nil {
		err = spec.Variables[bpf.NetworkVarDirectLoads].Set(arity(kernel, "bpf_cast_to_kern_ctx") != 0)
	}
	if err != nil {
		return nil, fmt.Errorf("fit the network programs to this kernel: %w", err)
	}
	if err := spec.LoadAndAssign(&p.NetworkObjects, e.collectionOptions(spec)); err != nil {
		return nil, fmt.Errorf("load the network programs (they need Linux 6.1 or later with BTF, and no confidentiality lockdown): %w", err)
	}
	e.keep(p)
	if err := p.register(stagePrograms{
		bpf.NetworkStageSTAGE_JUDGE: p.Judge, bpf.NetworkStageSTAGE_FROM_SANDBOX: p.FromSandbox, bpf.NetworkStageSTAGE_TO_SANDBOX: p.ToSandbox,
	}); err != nil {
		return nil, fmt.Errorf("register the network programs: %w", err)
	}
	if err := e.pin(p.Stages, "stages"); err != nil {
		return nil, err
	}
	e.network = p
	return p, nil
}

func (s *Sandbox) setDiagram(policy table.Network) (err error) {
	if len(policy) <= table.NodeRoot || policy[table.NodeHeader][0] != table.NetworkVersion {
		return fmt.Errorf("the network policy is not a compiled one of version %d", table.NetworkVersion)
	}
	p := s.network.programs
	diagram, err := s.newInner("diagrams", uint32(len(policy)))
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
	p := s.network.programs
	quota = cmp.Or(quota, defaultMaxFlows)
	share := bpf.NetworkInboundShare{Left: (int64(quota) + 1) / 2}
	if err := p.InboundShares.Update(s.number, share, ebpf.UpdateNoExist); err != nil && !errors.Is(err, ebpf.ErrKeyExist) {
		return fmt.Errorf("limit inbound flows: %w", err)
	}
	return s.addTable("flow_tables", p.FlowTables, quota)
}

func (s *Sandbox) addGrantTables(l table.Link) error {
	if len(l.Resolvers) == 0 {
		return nil
	}
	p := s.network.programs
	quota := cmp.Or(l.MaxGrants, defaultMaxGrants)
	queue := bpf.NetworkGrantQueue{Quota: uint64(quota), Grace: uint64(cmp.Or(l.Grace, defaultGrace))}
	if err := p.GrantQueues.Update(s.number, queue, ebpf.UpdateNoExist); err != nil && !errors.Is(err, ebpf.ErrKeyExist) {
		return fmt.Errorf("add the queue of grants: %w", err)
	}
	return together(
		func() error { return s.addTable("grant_tables", p.GrantTables, quota) },
		func() error { return s.addTable("address_tables", p.AddressTables, quota) },
	)
}

// endFlows has the kernel report the flows, so that their events are numbered like any other.
func (s *Sandbox) endFlows() error {
	// The start of struct __sk_buff.
	type context struct{ Len, PacketType, Mark uint32 }
	const ethernetHeader = 14
	_, err := s.network.programs.EndFlows.Run(&ebpf.RunOptions{Data: make([]byte, ethernetHeader), Context: context{Mark: s.number}})
	return err
}
