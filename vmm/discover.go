package vmm

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/palisade-sandbox/palisade/vmm/internal/proc"
)

const (
	scanInterval = time.Second
	// forkDelay is the time that QEMU's -daemonize is given to fork, which makes no exec event.
	forkDelay = 100 * time.Millisecond
)

// Discover calls found once for each process that is a VMM of these kinds, from
// the calling goroutine: for those that exist, and for new ones as they start.
// The kernel tells of those at once, but only in the host's own namespaces, so
// /proc is also read each second. It returns nil when ctx ends.
//
// A process may be found that never gets a VM, such as one that prints its
// version. It stays Unconfigured until it ends.
func Discover(ctx context.Context, kinds []Kind, found func(pid int)) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	d := discovery{kinds: kinds, found: found, kindOf: KindOf, interval: scanInterval, execs: proc.WatchExecs(ctx)}
	return d.run(ctx)
}

type discovery struct {
	kinds    []Kind
	found    func(pid int)
	kindOf   func(pid int) Kind
	interval time.Duration
	execs    <-chan int

	seen map[proc.Process]bool
}

func (d *discovery) run(ctx context.Context) error {
	d.seen = map[proc.Process]bool{}
	// A later scan that fails, as for want of descriptors, is made up for by the next.
	if err := d.scan(ctx); err != nil {
		return fmt.Errorf("look for VMs: %w", err)
	}
	next := time.Now().Add(d.interval)
	timer := time.NewTimer(d.interval)
	defer timer.Stop()
	for {
		select {
		case <-ctx.Done():
			return nil
		case pid := <-d.execs:
			if d.consider(pid) == QEMU && time.Until(next) > forkDelay {
				next = time.Now().Add(forkDelay)
			}
		case <-timer.C:
			_ = d.scan(ctx)
			next = time.Now().Add(d.interval)
		}
		timer.Reset(time.Until(next))
	}
}

func (d *discovery) scan(ctx context.Context) error {
	maps.DeleteFunc(d.seen, func(p proc.Process, _ bool) bool { return p.Ended() })
	pids, err := proc.List()
	for _, pid := range pids {
		if ctx.Err() == nil {
			d.consider(pid)
		}
	}
	return err
}

// consider returns the kind of a process that it reports.
func (d *discovery) consider(pid int) Kind {
	kind := d.kindOf(pid)
	if kind == "" || !slices.Contains(d.kinds, kind) {
		return ""
	}
	p, err := proc.Find(pid)
	if err != nil || d.seen[p] {
		return ""
	}
	d.seen[p] = true
	d.found(pid)
	return kind
}
