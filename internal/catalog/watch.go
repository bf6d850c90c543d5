package catalog

import (
	"context"
	"errors"
	"path/filepath"
	"time"

	"github.com/fsnotify/fsnotify"
)

// timing paces a watch.
type timing struct {
	// quiet is how long the directory must rest after a change, and longest how long changes can put off a look.
	quiet, longest time.Duration
	// poll finds what inotify doesn't report: network file systems, links' targets, and files outside the directory.
	poll time.Duration
}

// Watch calls changed, which should Reload, whenever the files differ from what
// the catalog last read. It returns when ctx ends, and calls nothing afterwards.
func (c *Catalog) Watch(ctx context.Context, changed func()) {
	if c.dir == "" {
		<-ctx.Done()
		return
	}
	watcher, err := fsnotify.NewWatcher()
	if err == nil {
		defer watcher.Close()
	}
	c.watch(ctx, watcher, timing{quiet: 100 * time.Millisecond, longest: time.Second, poll: 2 * time.Second}, changed)
}

// watch only polls if watcher is nil, as when the user has no inotify instance left.
func (c *Catalog) watch(ctx context.Context, watcher *fsnotify.Watcher, pace timing, changed func()) {
	var events <-chan fsnotify.Event
	var failures <-chan error
	if watcher != nil {
		events, failures = watcher.Events, watcher.Errors
	}
	look := time.NewTimer(0)
	defer look.Stop()
	var due time.Time // the latest time for a look, while a change awaits one
	stir := func() {
		if due.IsZero() {
			due = time.Now().Add(pace.longest)
		}
		look.Reset(min(pace.quiet, time.Until(due)))
	}
	for {
		select {
		case <-ctx.Done():
			return
		case err := <-failures:
			if errors.Is(err, fsnotify.ErrEventOverflow) {
				stir()
			}
		case event := <-events:
			if name := filepath.Clean(event.Name); name == c.dir || filepath.Dir(name) == c.dir {
				stir()
			}
		case <-look.C:
			if watcher != nil {
				// The directory may be another by now. If a watch fails, polling covers for it.
				_ = watcher.Remove(c.dir)
				_, _ = watcher.Add(c.dir), watcher.Add(filepath.Dir(c.dir))
			}
			loaded := c.current.Load().snapshot
			now := loaded.again()
			differs := !now.sameText(loaded)
			// A change that a poll found gets its rest too, and a writer gets time to finish.
			if differs && (due.IsZero() || now.busy() && time.Now().Before(due)) {
				stir()
				continue
			}
			if differs {
				changed()
			}
			due = time.Time{}
			if look.Reset(pace.poll); now.busy() {
				look.Reset(pace.longest) // No event tells that the writer is done.
			}
		}
	}
}
