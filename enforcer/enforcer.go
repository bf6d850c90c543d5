// Package enforcer loads Palisade's programs into the running kernel, and
// puts compiled policies in force.
package enforcer

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"

	"github.com/palisade-sandbox/palisade/internal/bpf"
)

// Options size an Enforcer. The zero value pins nothing and suits a host.
type Options struct {
	// PinDir is a directory on a BPF file system, for this Enforcer alone. What
	// is pinned there stays in force after the process has gone.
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
	kernel  *btf.Cache
	lsm     func() error

	mu         sync.Mutex
	lastNumber uint32
	tasks      *taskPrograms
	network    *networkPrograms
	closers    []io.Closer
	undo       []func() error
}

// New creates the event ring. The caller must Close or Unload the Enforcer.
func New(options Options) (*Enforcer, error) {
	spec, err := bpf.LoadEvents()
	if err != nil {
		return nil, fmt.Errorf("read the embedded maps: %w", err)
	}
	if options.RingBytes != 0 {
		spec.Maps["events"].MaxEntries = options.RingBytes
	}
	e := &Enforcer{options: options, kernel: btf.NewCache()}
	e.lsm = sync.OnceValue(func() error { return probeLSM(e.kernel) })
	if err := spec.LoadAndAssign(&e.shared, nil); err != nil {
		return nil, fmt.Errorf("create the event ring (Palisade must run as root): %w", err)
	}
	e.keep(&e.shared)
	return e, nil
}

// Events returns the ring that all programs report through. The Enforcer owns it.
func (e *Enforcer) Events() *ebpf.Map { return e.shared.Events }

// Close releases the Enforcer's descriptors. Whatever is pinned stays in force.
func (e *Enforcer) Close() error {
	e.mu.Lock()
	defer e.mu.Unlock()
	var errs []error
	for _, c := range e.closers {
		errs = append(errs, c.Close())
	}
	e.closers = nil
	return errors.Join(errs...)
}

// Unload takes all enforcement off, and closes the Enforcer.
func (e *Enforcer) Unload() error {
	e.mu.Lock()
	var errs []error
	for _, undo := range e.undo {
		errs = append(errs, undo())
	}
	e.undo = nil
	e.mu.Unlock()
	return errors.Join(append(errs, e.Close())...)
}

// collectionOptions makes an object use the shared maps, and sizes its own
// definitions of them to match.
func (e *Enforcer) collectionOptions(spec *ebpf.CollectionSpec) *ebpf.CollectionOptions {
	spec.Maps["events"].MaxEntries = e.shared.Events.MaxEntries()
	return &ebpf.CollectionOptions{
		MapReplacements: map[string]*ebpf.Map{"events": e.shared.Events, "counts": e.shared.Counts},
		Cache:           e.kernel,
	}
}

// keep has Close close c. The caller holds e.mu.
func (e *Enforcer) keep(c io.Closer) { e.closers = append(e.closers, c) }

// onUnload has Unload call undo. The caller holds e.mu.
func (e *Enforcer) onUnload(undo func() error) { e.undo = append(e.undo, undo) }

// pin pins a link or a map under name, if the Enforcer pins anything. The caller holds e.mu.
func (e *Enforcer) pin(object interface{ Pin(string) error }, name string) error {
	if e.options.PinDir == "" {
		return nil
	}
	path := filepath.Join(e.options.PinDir, name)
	if err := object.Pin(path); err != nil {
		return fmt.Errorf("pin %s: %w", path, err)
	}
	e.onUnload(func() error { return os.RemoveAll(path) })
	return nil
}
