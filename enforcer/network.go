package enforcer

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/internal/bpf"
)

// networkPins is the directory of the network part's pins.
const networkPins = "net"

// networkPart is the tc programs and their maps. Its maps are made when a sandbox first needs them.
type networkPart struct {
	enforcer *Enforcer
	// maps has those that outlast the programs, by name, and shapes what fits in each map of maps.
	maps   map[string]*ebpf.Map
	shapes map[string]*ebpf.MapSpec
	// build names the programs, and the maps that they are loaded with.
	build    string
	objects  map[*networkObject]*loadedObject
	attacher attacher

	diagrams diagramSet
	links    linkSet
	// errand is held while one is in the relay programs' map.
	errand sync.Mutex
}

// lazyNetwork holds the networkPart, once there is one.
type lazyNetwork struct {
	mu   sync.Mutex
	part atomic.Pointer[networkPart]
}

// sandboxNetwork is a sandbox's share of the tc programs' state. It has a lock
// of its own, since changing a map of maps waits for a grace period.
type sandboxNetwork struct {
	mu       sync.Mutex
	links    []bpf.NetworkLinkKey
	diagrams []*diagram
	// These change under mu, and may be read without it.
	schedule atomic.Pointer[schedule]
	closed   atomic.Bool
	// wereOpen has those of links that had no program when they were added.
	wereOpen []bpf.NetworkLinkKey
}

// lastingNetworkMaps hold state, or pass it between the objects. The other maps are one object's scratch.
var lastingNetworkMaps = []string{
	bpf.NetworkMapLinks, bpf.NetworkMapFirstUses, bpf.NetworkMapUnloaded, bpf.NetworkMapSchedules, bpf.NetworkMapDiagrams, bpf.NetworkMapAccounts,
	bpf.NetworkMapFlowTables, bpf.NetworkMapInboundShares, bpf.NetworkMapLanes, bpf.NetworkMapOpeningTables,
	bpf.NetworkMapGrantQueues, bpf.NetworkMapGrantTables, bpf.NetworkMapAddressTables, bpf.DnsMapQueryTables,
	bpf.NetworkMapHandoff, bpf.NetworkMapStages, bpf.RelayMapErrand,
}

// openNetwork makes or adopts the maps, unless that has been done. It loads no program.
func (e *Enforcer) openNetwork() (*networkPart, error) {
	e.network.mu.Lock()
	defer e.network.mu.Unlock()
	if n := e.network.part.Load(); n != nil {
		return n, nil
	}
	n := &networkPart{enforcer: e, maps: map[string]*ebpf.Map{}, shapes: map[string]*ebpf.MapSpec{}, objects: map[*networkObject]*loadedObject{}}
	for _, object := range networkObjects {
		n.objects[object] = &loadedObject{}
	}
	for _, object := range []*networkObject{flowObject, dnsObject, relayObject} {
		if err := n.openMaps(object); err != nil {
			return nil, err
		}
	}
	// Programs that were loaded with a map that has since been made anew must not be adopted.
	newest, err := newestOf(append(n.allMaps(), e.shared.Events, e.shared.Counts))
	if err != nil {
		return nil, fmt.Errorf("identify the network maps: %w", err)
	}
	n.build = fmt.Sprintf("%s-%d", bpf.NetworkDigest(), newest)
	if n.attacher, err = n.chooseAttacher(); err != nil {
		return nil, err
	}
	e.network.part.Store(n)
	return n, nil
}

func (n *networkPart) openMaps(object *networkObject) error {
	spec, err := object.read()
	if err != nil {
		return fmt.Errorf("read the embedded %s programs: %w", object.name, err)
	}
	for _, name := range lastingNetworkMaps {
		if m := spec.Maps[name]; m != nil && n.maps[name] == nil {
			if n.maps[name], err = n.enforcer.lastingMap(networkPins+"/"+name, m); err != nil {
				return err
			}
			n.shapes[name] = m.InnerMap
		}
	}
	return nil
}

func (n *networkPart) allMaps() (all []*ebpf.Map) {
	for _, m := range n.maps {
		all = append(all, m)
	}
	return all
}

func newestOf(maps []*ebpf.Map) (newest uint32, err error) {
	for _, m := range maps {
		id, err := mapID(m)
		if err != nil {
			return 0, err
		}
		newest = max(newest, id)
	}
	return newest, nil
}

// chooseAttacher takes tcx, or before Linux 6.6 clsact.
func (n *networkPart) chooseAttacher() (attacher, error) {
	const loopback = 1
	_, err := link.QueryPrograms(link.QueryOptions{Target: loopback, Attach: ebpf.AttachTCXIngress})
	if err == nil {
		return tcxAttacher{n}, nil
	} else if !errors.Is(err, unix.EINVAL) && !errors.Is(err, ebpf.ErrNotSupported) {
		return nil, fmt.Errorf("find out whether the kernel has tcx: %w", err)
	}
	id, err := mapID(n.maps[bpf.NetworkMapLinks])
	return clsactAttacher{handle: id << 1}, err
}

// closeNetwork lets go of what the pins don't hold.
func (e *Enforcer) closeNetwork() error {
	n := e.network.part.Load()
	if n == nil {
		return nil
	}
	n.diagrams.releasing.Wait()
	return n.links.each(func(l *guardedLink) error { return l.leaveNamespace() })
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

// together runs steps at once. Each change to a map of maps waits for a grace period, and so the waits overlap.
func together(steps ...func() error) error {
	errs := make([]error, len(steps))
	var running sync.WaitGroup
	for i, step := range steps {
		running.Go(func() { errs[i] = step() })
	}
	running.Wait()
	return errors.Join(errs...)
}
