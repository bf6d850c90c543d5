package catalog

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/palisade-sandbox/palisade/policies"
)

// A reload tries this often to find the directory at rest.
const (
	attempts = 10
	pause    = 20 * time.Millisecond
)

// Reload reads the directory as it is at one moment, and puts all its changes
// in force at once. It reports whether any policy or problem has changed, and
// returns all problems, old ones too. A removed file's names are forgotten.
func (c *Catalog) Reload() (changed bool, problems []Problem) {
	c.reloading.Lock()
	defer c.reloading.Unlock()
	old := c.current.Load()
	next, ok := c.read(old)
	if !ok {
		return false, append(old.problems(), Problem{Err: fmt.Errorf("the policy directory %q kept changing while it was read, so the policies are as they were", c.dir)})
	}
	changed = !maps.EqualFunc(old.entries, next.entries, func(a, b entry) bool { return a.policy == b.policy && sameError(a.err, b.err) }) ||
		!sameError(old.snapshot.dirs[c.dir].err, next.snapshot.dirs[c.dir].err)
	if changed {
		next.sent = new(cache) // What was sent may extend a name.
	}
	c.current.Store(next)
	return changed, next.problems()
}

// read returns the edition that follows old, unless the directory doesn't come to rest.
func (c *Catalog) read(old *edition) (*edition, bool) {
	known := old.snapshot
	for attempt := 1; attempt <= attempts; attempt++ {
		if attempt > 1 {
			time.Sleep(pause)
		}
		// All that is known to matter is read before any is parsed, which takes far longer.
		read := known.again()
		if read.sameText(old.snapshot) {
			return old, true
		}
		if !read.confirmed() || read.busy() && attempt < attempts/2 {
			continue
		}
		known = newSnapshot(c.dir, read)
		loaded := policies.LoadDir(known, c.dir)
		if known.earlier = nil; known.fresh > 0 && !known.confirmed() {
			continue
		}
		next := &edition{snapshot: known, sent: old.sent}
		if err := known.dirs[c.dir].err; err != nil {
			next.entries = allStale(old.entries, err)
		} else {
			next.entries = c.judge(loaded, old.entries)
		}
		return next, true
	}
	return nil, false
}

// allStale keeps the directory's policies while it can't be read.
func allStale(old map[string]entry, err error) map[string]entry {
	entries := maps.Clone(old)
	for name, e := range entries {
		if e.file != "" {
			e.err = err
			entries[name] = e
		}
	}
	return entries
}

// judge takes the good policies of loaded, and the last good versions of the rest.
func (c *Catalog) judge(loaded []policies.Entry, old map[string]entry) map[string]entry {
	entries := map[string]entry{}
	broken := map[string]error{} // by file
	verdicts := map[*policies.Policy]error{}
	for _, l := range loaded {
		e := old[l.Name]
		if e.err = l.Err; e.err == nil && (e.policy == nil || !bytes.Equal(e.policy.Save(), l.Policy.Save())) {
			if _, ok := verdicts[l.Policy]; !ok && len(l.Files) > 0 {
				verdicts[l.Policy] = c.check(l.Policy, l.Files[0])
			}
			if e.err = verdicts[l.Policy]; e.err == nil {
				e = entry{policy: l.Policy, file: slices.Concat(l.Files, []string{""})[0]}
			}
		}
		if e.err != nil && len(l.Files) == 1 {
			broken[l.Files[0]] = e.err
		}
		entries[l.Name] = e
	}
	// A broken file may no longer show the name that it declared.
	for name, e := range old {
		if _, ok := entries[name]; !ok && broken[e.file] != nil {
			e.err = broken[e.file]
			entries[name] = e
		}
	}
	return entries
}

func (c *Catalog) check(p *policies.Policy, file string) error {
	if _, err := p.Compile(nil); err != nil {
		return err
	}
	if _, err := p.Network(policies.Host{}); err != nil {
		return fmt.Errorf("%s: %w", file, err)
	}
	for _, check := range c.checks {
		if err := check(p); err != nil {
			return fmt.Errorf("%s: %w", file, err)
		}
	}
	return nil
}
