package enforcer

import (
	"errors"
	"fmt"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"

	"github.com/palisade-sandbox/palisade/internal/bpf"
)

const claimsDir = "claims/"

// Claims are the programs that say which flows this kernel sends, and for which process. They refuse
// nothing. They watch every task, members or not, so they are for a guest's kernel only.
type Claims struct {
	ring, counters *ebpf.Map
}

// WatchFlows starts the claims, in place of any programs that were pinned, whose unread claims it keeps.
// cgroup is any directory of the cgroup v2 hierarchy. The Enforcer owns the result, and stays usable if this fails.
func (e *Enforcer) WatchFlows(cgroup string) (*Claims, error) {
	root, err := cgroupRoot(cgroup)
	if err != nil {
		return nil, err
	}
	tasks, err := e.loadTasks()
	if err != nil {
		return nil, err
	}
	spec, err := bpf.LoadClaims()
	if err != nil {
		return nil, fmt.Errorf("read the embedded programs: %w", err)
	}
	shared := map[string]*ebpf.Map{}
	for _, name := range []string{bpf.TasksMapMembers, bpf.TasksMapSandboxes} {
		shared[name], spec.Maps[name].MaxEntries = tasks.maps[name], tasks.maps[name].MaxEntries()
	}
	for _, name := range []string{bpf.ClaimsMapClaims, bpf.ClaimsMapClaimCounters, bpf.ClaimsMapSentFlows} {
		if shared[name], err = e.lastingMap(claimsDir+name, spec.Maps[name]); err != nil {
			return nil, err
		}
	}

	const remedy = "the kernel needs CONFIG_CGROUP_BPF=y and CONFIG_BPF_EVENTS=y"
	var programs bpf.ClaimsPrograms
	e.mu.Lock()
	err = spec.LoadAndAssign(&programs, &ebpf.CollectionOptions{MapReplacements: shared, Cache: e.kernel})
	e.mu.Unlock()
	if err != nil {
		return nil, fmt.Errorf("load the programs that claim flows (%s): %w", remedy, err)
	}
	defer programs.Close()
	if err := e.attachClaims(root, &programs); err != nil {
		return nil, errors.Join(fmt.Errorf("attach the programs that claim flows (%s): %w", remedy, err), e.pins.drop(claimsDir+"hooks"))
	}
	return &Claims{ring: shared[bpf.ClaimsMapClaims], counters: shared[bpf.ClaimsMapClaimCounters]}, nil
}

func (e *Enforcer) attachClaims(root string, programs *bpf.ClaimsPrograms) error {
	hold := func(name string, attached link.Link) error {
		held, ok := attached.(pinnable)
		if !ok {
			return errors.Join(errors.New("the link has no descriptor"), attached.Close())
		}
		return e.pins.put(claimsDir+"hooks/"+name, held)
	}
	sender, err := link.AttachCgroup(link.CgroupOptions{Path: root, Attach: ebpf.AttachCGroupInetEgress, Program: programs.ClaimSender})
	if err != nil {
		return err
	}
	if err := hold(bpf.ClaimsProgClaimSender, sender); err != nil {
		return err
	}
	departure, err := link.AttachTracing(link.TracingOptions{Program: programs.ClaimDeparture})
	if err != nil {
		return err
	}
	return hold(bpf.ClaimsProgClaimDeparture, departure)
}

// cgroupRoot returns the top of the hierarchy that dir is in.
func cgroupRoot(dir string) (string, error) {
	id, err := cgroupID(dir)
	if err != nil {
		return "", err
	}
	for {
		above, err := cgroupID(dir + "/..")
		if err != nil || above == id {
			return dir, nil //nolint:nilerr // what lies above is another file system
		}
		dir, id = dir+"/..", above
	}
}

// Ring returns the ring that the claims are queued in.
func (c *Claims) Ring() *ebpf.Map { return c.ring }

// NewRound has every flow claimed again at its next packet. Calls must not overlap.
func (c *Claims) NewRound() error {
	round, err := c.read(bpf.ClaimsClaimCounterCOUNTER_ROUND)
	if err != nil {
		return err
	}
	if err := c.counters.Put(bpf.ClaimsClaimCounterCOUNTER_ROUND, round+1); err != nil {
		return fmt.Errorf("start a round of claims: %w", err)
	}
	return nil
}

// Dropped counts the claims that found no room in the ring.
func (c *Claims) Dropped() (uint64, error) { return c.read(bpf.ClaimsClaimCounterCOUNTER_DROPPED) }

func (c *Claims) read(counter bpf.ClaimsClaimCounter) (value uint64, err error) {
	if err := c.counters.Lookup(counter, &value); err != nil {
		return 0, fmt.Errorf("read a counter of claims: %w", err)
	}
	return value, nil
}
