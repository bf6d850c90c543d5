package network

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/palisade-sandbox/palisade/internal/network/namespace"
)

// listPause is the least time between two listings of one namespace.
const listPause = 50 * time.Millisecond

// HostWatcher follows the HostAddresses of network namespaces, with one watch
// for each however many ask. The zero value is ready, and safe for concurrent use.
type HostWatcher struct {
	mu      sync.Mutex
	watches map[uint64]*watch // by the namespace's inode
}

// watch follows one namespace, which it holds open until its last subscriber stops.
type watch struct {
	inode  uint64
	listed chan struct{} // closed after the first listing
	done   chan struct{}
	// notices is closed to end the watch.
	notices notices

	// The rest is guarded by the watcher's lock, as are subscribers.
	subscribers map[*subscriber]bool
	own         []netip.Prefix
	err         error
}

type subscriber struct {
	watches []*watch
	changed func([]netip.Prefix, error)
	// told and failed are what it was last told.
	told   []netip.Prefix
	failed bool
	// busy keeps calls in order, and holds them back until Watch has its result.
	busy, stopped bool
}

// Watch returns the addresses of ns, which may be nil, together with those of
// the caller's namespace. It then calls changed whenever they differ, one call at
// a time, on another goroutine. After an error it keeps trying, and calls again
// if it recovers. stop lets go of ns, and doesn't wait for a call that is under way.
func (w *HostWatcher) Watch(ns *os.File, changed func([]netip.Prefix, error)) (now []netip.Prefix, stop func(), err error) {
	own, err := namespace.Current()
	if err != nil {
		return nil, nil, err
	}
	defer own.Close()
	s := &subscriber{changed: changed, busy: true}
	stop = func() { w.leave(s) }
	if err = errors.Join(w.join(s, own), w.join(s, cmp.Or(ns, own))); err == nil {
		for _, watch := range s.watches {
			<-watch.listed
		}
		w.mu.Lock()
		s.told, err = s.current()
		now, s.busy = slices.Clone(s.told), err != nil
		w.mu.Unlock()
	}
	if err != nil {
		stop()
		return nil, nil, fmt.Errorf("watch the host's addresses: %w", err)
	}
	return now, stop, nil
}

func (w *HostWatcher) join(s *subscriber, ns *os.File) error {
	inode := namespace.Inode(ns)
	w.mu.Lock()
	defer w.mu.Unlock()
	shared := w.watches[inode]
	if shared == nil {
		held, err := namespace.Copy(ns)
		if err != nil {
			return err
		}
		notices, err := subscribeToRoutes(held)
		if err != nil {
			return errors.Join(err, held.Close())
		}
		shared = &watch{inode: inode, notices: notices, listed: make(chan struct{}), done: make(chan struct{}), subscribers: map[*subscriber]bool{}}
		if w.watches == nil {
			w.watches = map[uint64]*watch{}
		}
		w.watches[inode] = shared
		go w.follow(shared, held)
	}
	if !shared.subscribers[s] {
		shared.subscribers[s], s.watches = true, append(s.watches, shared)
	}
	return nil
}

func (w *HostWatcher) leave(s *subscriber) {
	var unused []*watch
	w.mu.Lock()
	for _, watch := range s.watches {
		if delete(watch.subscribers, s); len(watch.subscribers) == 0 {
			delete(w.watches, watch.inode)
			unused = append(unused, watch)
		}
	}
	s.watches, s.stopped = nil, true
	w.mu.Unlock()
	for _, watch := range unused {
		close(watch.done)
		_ = watch.notices.Close() // only read from
	}
}

func (w *HostWatcher) follow(watch *watch, ns *os.File) {
	defer ns.Close()
	listed := sync.OnceFunc(func() { close(watch.listed) })
	var known []netip.Prefix
	for wait := false; ; {
		_, unread := watch.notices.drain(wait)
		own, unlisted := addressesOf(ns)
		disturbed, err := watch.notices.drain(false)
		if err = cmp.Or(unread, unlisted, err); err == nil {
			// A listing can skip entries while routes change, so only an undisturbed one removes any.
			if disturbed {
				own = union(own, known)
			}
			known = own
		}
		w.publish(watch, known, err)
		listed()
		wait = err == nil && !disturbed
		select {
		case <-watch.done:
			return
		case <-time.After(listPause):
		}
	}
}

func (w *HostWatcher) publish(watch *watch, own []netip.Prefix, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if slices.Equal(own, watch.own) && (err == nil) == (watch.err == nil) {
		return
	}
	watch.own, watch.err = own, err
	for s := range watch.subscribers {
		if !s.busy {
			s.busy = true
			go w.tell(s)
		}
	}
}

// tell calls a subscriber until it is up to date. A slow one delays no other.
func (w *HostWatcher) tell(s *subscriber) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for !s.stopped {
		own, err := s.current()
		if s.failed == (err != nil) && slices.Equal(own, s.told) {
			break
		}
		s.told, s.failed = own, err != nil
		if err != nil {
			err = fmt.Errorf("watch the host's addresses: %w", err)
		}
		w.mu.Unlock()
		s.changed(slices.Clone(own), err)
		w.mu.Lock()
	}
	s.busy = false
}

func (s *subscriber) current() (own []netip.Prefix, err error) {
	for _, watch := range s.watches {
		if watch.err != nil {
			return nil, watch.err
		}
		own = union(own, watch.own)
	}
	return own, nil
}
