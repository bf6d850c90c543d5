package workload

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"sync"
	"time"
)

// maxPasses bounds how often a census lists /proc.
const maxPasses = 20

// census is what /proc showed. It doesn't change once taken.
type census struct {
	begun     time.Time
	processes map[int]process
	children  map[int][]int // by parent
	sessions  map[int][]int
	// unsettled is set if a process had ended when it was read. It may have forked after the listing.
	unsettled bool
}

// censusTaker lets all of a host's workloads share their passes over /proc.
type censusTaker struct {
	mu     sync.Mutex
	latest *census
}

// since returns a census that began at the given time or later.
func (t *censusTaker) since(when time.Time) (*census, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.latest != nil && !t.latest.begun.Before(when) {
		return t.latest, nil
	}
	c := &census{begun: time.Now(), processes: map[int]process{}, children: map[int][]int{}, sessions: map[int][]int{}, unsettled: true}
	for pass := 0; c.unsettled && pass < maxPasses; pass++ {
		if err := c.addNewcomers(); err != nil {
			return nil, fmt.Errorf("list processes: %w", err)
		}
	}
	for pid, p := range c.processes {
		if _, known := c.processes[p.parent]; !known && p.parent != 0 {
			// Its parent has ended, so it has another.
			if now, err := readProcess(pid); err == nil && now.identity == p.identity {
				p.parent = now.parent
			}
		}
		c.children[p.parent] = append(c.children[p.parent], pid)
		c.sessions[p.session] = append(c.sessions[p.session], pid)
	}
	t.latest = c
	return c, nil
}

func (c *census) addNewcomers() error {
	dir, err := os.Open("/proc")
	if err != nil {
		return err
	}
	defer dir.Close()
	names, err := dir.Readdirnames(0)
	if err != nil {
		return err
	}
	c.unsettled = false
	for _, name := range names {
		pid, err := strconv.Atoi(name)
		if _, known := c.processes[pid]; known || err != nil {
			continue
		}
		p, err := readProcess(pid)
		if err == nil {
			c.processes[pid] = p
		} else if !isGone(err) {
			return err
		}
		c.unsettled = c.unsettled || err != nil || p.ended
	}
	return nil
}

// family follows a process's descendants from one census to the next. It keeps
// those that it has seen, and takes in their children and whatever is in a
// session that one of them began. It misses a process that is orphaned before any
// census shows it, unless that is in such a session beside a known process.
type family struct {
	mu       sync.Mutex
	updated  time.Time
	known    map[identity]bool
	sessions map[int]bool
}

func newFamily(founder identity) *family {
	return &family{updated: time.Now(), known: map[identity]bool{founder: true}}
}

// update returns the family's processes, ended ones too, as they were at the given time or later.
func (f *family) update(taker *censusTaker, since time.Time) (found []process, unsettled bool, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.known) == 0 {
		return nil, false, nil
	}
	// An older census would lack processes that are known.
	if since.Before(f.updated) {
		since = f.updated
	}
	c, err := taker.since(since)
	if err != nil {
		return nil, false, err
	}
	known, sessions := map[identity]bool{}, map[int]bool{}
	add := func(p process) {
		if !known[p.identity] {
			known[p.identity], found = true, append(found, p)
		}
	}
	for id := range f.known {
		if p := c.processes[id.pid]; p.identity == id {
			add(p)
		}
	}
	for i := 0; i < len(found); i++ {
		p := found[i]
		for _, pid := range c.children[p.pid] {
			if child := c.processes[pid]; child.start >= p.start {
				add(child)
			}
		}
		// A session's number isn't reused while a process is in it.
		if (p.session == p.pid || f.sessions[p.session] && f.known[p.identity]) && !sessions[p.session] {
			sessions[p.session] = true
			for _, pid := range c.sessions[p.session] {
				add(c.processes[pid])
			}
		}
	}
	f.updated, f.known, f.sessions = c.begun, known, sessions
	return found, c.unsettled, nil
}

// anyRunning reports whether a process that the latest update found still runs.
func (f *family) anyRunning() (bool, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for id := range f.known {
		if running, err := id.running(); running || err != nil {
			return running, err
		}
	}
	return false, nil
}

// includes reports whether p is known, or descends from a process that is.
func (f *family) includes(lineage []identity) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.ContainsFunc(lineage, func(id identity) bool { return f.known[id] })
}
