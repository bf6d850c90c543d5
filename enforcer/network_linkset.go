package enforcer

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/cilium/ebpf"

	"github.com/palisade-sandbox/palisade/internal/bpf"
	"github.com/palisade-sandbox/palisade/internal/network/namespace"
)

// guardedLink is a link that belongs to a sandbox, or that still has the pins of one that has gone.
type guardedLink struct {
	key bpf.NetworkLinkKey

	mu sync.Mutex
	// owner is the sandbox that the link's entry names, or 0 if there is none. Such a link passes nothing.
	owner uint32
	// namespace is held only while the link is open, and after adoption may not be known.
	namespace *os.File
	tcx       [len(linkHooks)]tcxLink
	// inOrder is when the programs were last seen to be first on it.
	inOrder   time.Time
	forgotten bool
}

func (l *guardedLink) leaveNamespace() error {
	if l.namespace == nil {
		return nil
	}
	ns := l.namespace
	l.namespace = nil
	return ns.Close()
}

var errNamespaceUnknown = errors.New("its network namespace is not known")

// within calls f inside the link's namespace, if that is held or is the caller's.
func (l *guardedLink) within(f func() error) error {
	if l.namespace != nil {
		return namespace.Do(l.namespace, f)
	}
	if err := l.checkNamespace(); err != nil {
		return err
	}
	return f()
}

// checkNamespace fails unless the caller is in the link's namespace.
func (l *guardedLink) checkNamespace() error {
	cookie, err := namespace.Cookie()
	if err == nil && cookie != l.key.NamespaceCookie {
		return errNamespaceUnknown
	}
	return err
}

// linkSet has a lock for each link, as attaching waits for grace periods.
type linkSet struct {
	mu    sync.Mutex
	byKey map[bpf.NetworkLinkKey]*guardedLink
}

// lock returns the link with a key, which it adds if need be.
func (set *linkSet) lock(key bpf.NetworkLinkKey) *guardedLink {
	for {
		set.mu.Lock()
		if set.byKey == nil {
			set.byKey = map[bpf.NetworkLinkKey]*guardedLink{}
		}
		l := set.byKey[key]
		if l == nil {
			l = &guardedLink{key: key}
			set.byKey[key] = l
		}
		set.mu.Unlock()
		if l.mu.Lock(); !l.forgotten {
			return l
		}
		l.mu.Unlock()
	}
}

// unlock forgets a link of which nothing is left.
func (set *linkSet) unlock(l *guardedLink) {
	defer l.mu.Unlock()
	if l.forgotten || l.owner != 0 || slices.ContainsFunc(l.tcx[:], func(t tcxLink) bool { return t.Link != nil }) {
		return
	}
	l.forgotten = true
	set.mu.Lock()
	defer set.mu.Unlock()
	delete(set.byKey, l.key)
}

func (set *linkSet) all() []*guardedLink {
	set.mu.Lock()
	defer set.mu.Unlock()
	return slices.Collect(maps.Values(set.byKey))
}

// each visits every link, with its lock held.
func (set *linkSet) each(visit func(*guardedLink) error) (err error) {
	for _, l := range set.all() {
		l.mu.Lock()
		err = errors.Join(err, visit(l))
		set.unlock(l)
	}
	return err
}

// disown deletes a link's entry, so that whatever is still attached to it passes nothing.
func (n *networkPart) disown(l *guardedLink) error {
	// In this order, as adoption finds a link by the second.
	for _, name := range []string{bpf.NetworkMapFirstUses, bpf.NetworkMapLinks} {
		if err := n.maps[name].Delete(l.key); err != nil && !errors.Is(err, ebpf.ErrKeyNotExist) {
			return fmt.Errorf("delete the entry of link %d: %w", l.key.Index, err)
		}
	}
	l.owner, l.inOrder = 0, time.Time{}
	return l.leaveNamespace()
}
