package enforcer

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"sync"
	"unsafe"

	"github.com/palisade-sandbox/palisade/internal/bpf"
	"github.com/palisade-sandbox/palisade/internal/table"
)

// diagram is a compiled policy in the kernel. All terms with that policy share it, whichever sandbox's they are.
type diagram struct {
	// sum is zero if it was adopted, and then no new terms share it.
	sum   [sha256.Size]byte
	users int

	store sync.Once
	id    uint32
	err   error
}

type diagramSet struct {
	mu    sync.Mutex
	bySum map[[sha256.Size]byte]*diagram
	// releasing counts the releases that nobody waits for.
	releasing sync.WaitGroup
}

// acquireDiagram returns a diagram that the caller must release, even with an error.
func (n *networkPart) acquireDiagram(policy table.Network) (*diagram, error) {
	sum := sha256.Sum256(unsafe.Slice((*byte)(unsafe.Pointer(&policy[0])), len(policy)*int(unsafe.Sizeof(policy[0]))))
	set := &n.diagrams
	set.mu.Lock()
	if set.bySum == nil {
		set.bySum = map[[sha256.Size]byte]*diagram{}
	}
	d := set.bySum[sum]
	if d == nil {
		d = &diagram{sum: sum}
		set.bySum[sum] = d
	}
	d.users++
	set.mu.Unlock()

	d.store.Do(func() { d.id, d.err = n.storeDiagram(policy) })
	return d, d.err
}

func (n *networkPart) storeDiagram(policy table.Network) (uint32, error) {
	array, err := newFrozen(n, bpf.NetworkMapDiagrams, policy)
	if err != nil {
		return 0, err
	}
	diagrams := n.maps[bpf.NetworkMapDiagrams]
	id, err := mapID(array)
	if err == nil {
		err = diagrams.Put(id, array)
	}
	if err = errors.Join(err, array.Close()); err != nil {
		return id, fmt.Errorf("add a network policy (the limit is %d different ones): %w", diagrams.MaxEntries(), err)
	}
	return id, nil
}

// releaseDiagrams deletes those that no other terms use. No packet may still be reading the terms that named them.
func (n *networkPart) releaseDiagrams(diagrams []*diagram) error {
	var steps []func() error
	set := &n.diagrams
	set.mu.Lock()
	for _, d := range diagrams {
		if d.users--; d.users == 0 {
			delete(set.bySum, d.sum)
			steps = append(steps, func() error { return deleteEntry(n.maps[bpf.NetworkMapDiagrams], d.id) })
		}
	}
	set.mu.Unlock()
	return together(steps...)
}
