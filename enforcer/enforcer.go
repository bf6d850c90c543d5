// Package enforcer loads Palisade's programs into the running kernel, and
// puts compiled policies in force.
package enforcer

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"

	"github.com/palisade-sandbox/palisade/internal/bpf"
)

// Options size an Enforcer. The zero value pins nothing and suits a host.
type Options struct {
	// PinDir is a directory on a BPF file system, for this Enforcer alone. What
	// is pinned there stays in force after the process has gone, and New adopts
	// it. Adopted maps keep their sizes.
	PinDir string
	// RingBytes is the size of the event ring: a power of two, 16 MiB by default.
	RingBytes uint32
	// MaxTasks is how many tasks all sandboxes may have together, 65,536 by default.
	MaxTasks uint32
}

// Enforcer owns one set of programs, which serves any number of sandboxes.
// Programs are loaded when a sandbox first needs them. It is safe for
// concurrent use.
type Enforcer struct {
	options Options
	shared  bpf.EventsMaps
	lsm     func() error
	pins    *pinSet
	ledger  *ebpf.Map
	// upgraded is set by whichever part replaces another build's programs.
	upgraded    atomic.Bool
	notes       noteSet
	roster      roster
	repairs     repairs
	protections protections
	devices     hostDevices

	loadingTasks sync.Mutex
	// tasks is nil until the task programs are in force.
	tasks atomic.Pointer[taskPrograms]

	// mu is also held while programs load, as the cache of the kernel's types is not safe for concurrent use.
	mu      sync.Mutex
	kernel  *btf.Cache
	network lazyNetwork
}

// New adopts what PinDir holds, or starts afresh. If the pinned programs are another build's, it replaces them
// with no gap in enforcement. If it fails, they stay in force. The caller must Close or Unload the Enforcer.
func New(options Options) (*Enforcer, error) {
	pins, err := openPins(options.PinDir)
	if err != nil {
		return nil, err
	}
	e := &Enforcer{options: options, kernel: btf.NewCache(), pins: pins}
	e.lsm = sync.OnceValue(func() error {
		e.mu.Lock()
		defer e.mu.Unlock()
		return probeLSM(e.kernel)
	})
	for _, step := range []func() error{e.openLedger, e.openRing, e.adoptNotes, e.adoptProtections, e.adoptSandboxes, e.adoptTasks, e.adoptNetwork} {
		if err := step(); err != nil {
			return nil, errors.Join(err, e.Close())
		}
	}
	return e, nil
}

func (e *Enforcer) openRing() error {
	spec, err := bpf.LoadEvents()
	if err != nil {
		return fmt.Errorf("read the embedded maps: %w", err)
	}
	if e.options.RingBytes != 0 {
		spec.Maps[bpf.EventsMapEvents].MaxEntries = e.options.RingBytes
	}
	if e.shared.Events, err = e.lastingMap(bpf.EventsMapEvents, spec.Maps[bpf.EventsMapEvents]); err != nil {
		return err
	}
	e.shared.Counts, err = e.lastingMap(bpf.EventsMapCounts, spec.Maps[bpf.EventsMapCounts])
	return err
}

// Preload loads all the programs that this kernel can have, which is otherwise left to the first sandbox that needs each.
func (e *Enforcer) Preload() error {
	n, err := e.openNetwork()
	if err != nil {
		return err
	}
	var steps []func() error
	for _, object := range networkObjects {
		steps = append(steps, func() error { _, err := n.programs(object); return err })
	}
	if e.ProbeLSM() == nil {
		steps = append(steps, func() error { _, err := e.loadTasks(); return err })
	}
	return together(steps...)
}

// ForgetTypes frees the kernel's types, some megabytes that only loading needs, unless that is under way.
// The next load reads them again.
func (e *Enforcer) ForgetTypes() {
	if e.mu.TryLock() {
		e.kernel = btf.NewCache()
		e.mu.Unlock()
	}
}

// Upgraded reports whether the pinned programs were another build's, and have been replaced.
func (e *Enforcer) Upgraded() bool { return e.upgraded.Load() }

// Events returns the ring that all programs report through. The Enforcer owns it.
func (e *Enforcer) Events() *ebpf.Map { return e.shared.Events }

// Close releases the Enforcer's descriptors. Whatever is pinned stays in force.
func (e *Enforcer) Close() error { return errors.Join(e.closeNetwork(), e.pins.Close()) }

// Unload takes all enforcement off, and closes the Enforcer.
func (e *Enforcer) Unload() error { return errors.Join(e.unloadNetwork(), e.pins.dropAll(), e.Close()) }

// collectionOptions makes an object use the shared maps, and sizes its own
// definitions of them to match. It also applies bpf.Variant.
func (e *Enforcer) collectionOptions(spec *ebpf.CollectionSpec) *ebpf.CollectionOptions {
	bpf.Vary(spec)
	spec.Maps["counts"].MaxEntries = e.shared.Counts.MaxEntries()
	spec.Maps["events"].MaxEntries = e.shared.Events.MaxEntries()
	return &ebpf.CollectionOptions{
		MapReplacements: map[string]*ebpf.Map{"events": e.shared.Events, "counts": e.shared.Counts},
		Cache:           e.kernel,
	}
}
