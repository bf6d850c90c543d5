package enforcer

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/cilium/ebpf"

	"github.com/palisade-sandbox/palisade/internal/bpf"
	"github.com/palisade-sandbox/palisade/internal/network/namespace"
	"github.com/palisade-sandbox/palisade/internal/table"
)

// GuardLink judges everything that crosses l by the sandbox's terms, which must have been set. If it
// fails, keep the link down. All links of a sandbox share the quotas of the first.
//
// Calling it again, as after adoption, changes the link's description and disturbs nothing: an
// address that was pinned stays so. A link that another sandbox has closed is taken over.
// The caller keeps l.Namespace.
func (s *Sandbox) GuardLink(l table.Link) error {
	s.network.mu.Lock()
	defer s.network.mu.Unlock()
	if err := s.guardLink(l); err != nil {
		return fmt.Errorf("guard link %d: %w", l.Index, err)
	}
	return nil
}

func (s *Sandbox) guardLink(described table.Link) error {
	if s.network.closed.Load() {
		return errLinksClosed
	}
	key, entry, err := describeLink(described, s.number)
	if err != nil {
		return err
	}
	if len(s.network.diagrams) == 0 {
		return errors.New("the sandbox has no terms yet")
	}
	n := s.enforcer.network.part.Load()
	if err := n.prepareLink(s.number, described); err != nil {
		return err
	}
	s.forgetLostLinks(n)
	l := n.links.lock(key)
	defer n.links.unlock(l)
	again := l.owner == s.number
	if !again && l.owner != 0 && hasKey(n.maps[bpf.NetworkMapSchedules], l.owner) {
		return errors.New("it already belongs to a sandbox")
	}
	if err := n.putLink(key, entry, again); err != nil {
		return fmt.Errorf("add the link: %w", err)
	}
	l.owner = s.number
	if !slices.Contains(s.network.links, key) {
		s.network.links = append(s.network.links, key)
	}
	if l.namespace == nil {
		if l.namespace, err = namespace.Copy(described.Namespace); err != nil {
			return err
		}
	}
	faults, err := n.secure(l)
	if again {
		for _, fault := range faults {
			s.enforcer.noteFault(fault)
		}
	} else if slices.ContainsFunc(faults, func(f Fault) bool { return strings.HasSuffix(f.What, string(missing)) }) {
		s.network.wereOpen = append(s.network.wereOpen, key)
	}
	return err
}

// putLink writes a link's entry. If it is the sandbox's already, that is done in place, and what the programs keep there stays.
func (n *networkPart) putLink(key bpf.NetworkLinkKey, entry *bpf.NetworkLinkEntry, again bool) error {
	links := n.maps[bpf.NetworkMapLinks]
	if err := n.keepFirstUse(key, &entry.Link, again); err != nil {
		return err
	}
	if !again {
		return links.Put(key, entry)
	}
	var old bpf.NetworkLinkEntry
	if err := links.Lookup(key, &old); err != nil {
		return err
	}
	l, was := &entry.Link, &old.Link
	l.ReplyMark, l.Datagrams, l.DhcpId, l.DhcpAsked = was.ReplyMark, was.Datagrams, was.DhcpId, was.DhcpAsked
	l.ResetClock, l.ErrorClock, l.LookupClock, l.SweepClock = was.ResetClock, was.ErrorClock, was.LookupClock, was.SweepClock
	if *l == *was {
		return nil
	}
	return links.Update(key, entry, ebpf.UpdateLock)
}

// Links counts the links that the sandbox has. Repair notices one that has been deleted.
func (s *Sandbox) Links() (count int) {
	s.network.mu.Lock()
	defer s.network.mu.Unlock()
	if n := s.enforcer.network.part.Load(); n != nil {
		_ = s.eachLink(n, func(*guardedLink) error { count++; return nil })
	}
	return count
}

// forgetLostLinks keeps a sandbox whose links come and go from growing. The caller holds the sandbox's lock.
func (s *Sandbox) forgetLostLinks(n *networkPart) {
	var kept []bpf.NetworkLinkKey
	_ = s.eachLink(n, func(l *guardedLink) error { kept = append(kept, l.key); return nil })
	s.network.links = kept
	s.network.wereOpen = slices.DeleteFunc(s.network.wereOpen, func(key bpf.NetworkLinkKey) bool { return !slices.Contains(kept, key) })
}

// DropLink gives up one link, such as a tap that was unplugged. It then passes nothing, until it is deleted or
// guarded again for any sandbox. A link that is not the sandbox's is left alone.
func (s *Sandbox) DropLink(namespaceCookie uint64, index int) error {
	s.network.mu.Lock()
	defer s.network.mu.Unlock()
	n := s.enforcer.network.part.Load()
	if n == nil {
		return nil
	}
	return s.eachLink(n, func(l *guardedLink) error {
		if l.key.NamespaceCookie != namespaceCookie || int(l.key.Index) != index {
			return nil
		}
		defer shutLanes()
		return errors.Join(n.disown(l), n.attacher.tidy(l))
	})
}

// CloseLinks makes a sandbox's links drop everything from now on, and reports the end of each open flow.
// They stay so, after Remove too, until they are deleted, taken over, released or unloaded.
func (s *Sandbox) CloseLinks() error {
	if err := s.endLinks(nil); err != nil {
		return fmt.Errorf("close the links of sandbox %d: %w", s.number, err)
	}
	return nil
}

// ReleaseLinks takes the programs off the sandbox's links, which then carry anything, and reports the end of
// each open flow. The sandbox can have no link afterwards.
func (s *Sandbox) ReleaseLinks() error {
	return s.releaseLinks(func(*guardedLink) bool { return true })
}

// RestoreLinks is ReleaseLinks for the links that were open before this Enforcer guarded them. It closes the others.
func (s *Sandbox) RestoreLinks() error {
	return s.releaseLinks(func(l *guardedLink) bool { return slices.Contains(s.network.wereOpen, l.key) })
}

func (s *Sandbox) releaseLinks(chosen func(*guardedLink) bool) error {
	err := s.endLinks(func(n *networkPart, l *guardedLink) error {
		if !chosen(l) {
			return nil
		}
		if err := n.attacher.detach(l); err != nil {
			return err
		}
		return n.disown(l)
	})
	if err != nil {
		return fmt.Errorf("release the links of sandbox %d: %w", s.number, err)
	}
	return nil
}

// removeNetwork closes the sandbox's links, and frees all that it has in the network maps.
func (s *Sandbox) removeNetwork() error {
	n := s.enforcer.network.part.Load()
	if err := s.CloseLinks(); err != nil || n == nil {
		return err
	}
	s.network.mu.Lock()
	defer s.network.mu.Unlock()
	err := s.eachLink(n, func(l *guardedLink) error { return errors.Join(n.disown(l), n.attacher.tidy(l)) })
	return errors.Join(err, deleteEntry(n.maps[bpf.NetworkMapAccounts], s.number))
}

// endLinks calls first, if it is set, on each link, and then takes the sandbox's terms and tables away. It can be repeated.
func (s *Sandbox) endLinks(first func(*networkPart, *guardedLink) error) error {
	s.network.mu.Lock()
	defer s.network.mu.Unlock()
	n := s.enforcer.network.part.Load()
	if n == nil {
		s.network.closed.Store(true)
		return nil
	}
	if first != nil {
		if err := s.eachLink(n, func(l *guardedLink) error { return first(n, l) }); err != nil {
			return err
		}
	}
	s.network.closed.Store(true)
	if schedules := n.maps[bpf.NetworkMapSchedules]; hasKey(schedules, s.number) {
		// This also waits for packets in flight, so no flow opens after the sweep.
		if err := deleteEntry(schedules, s.number); err != nil {
			return err
		}
		shutLanes()
	}
	diagrams := s.network.diagrams
	s.network.diagrams = nil
	return together(
		func() error { return errors.Join(n.endFlows(s.number), n.removeTables(s.number)) },
		func() error { return n.releaseDiagrams(diagrams) },
		func() error {
			return s.eachLink(n, func(l *guardedLink) error { return l.leaveNamespace() })
		},
	)
}

// eachLink visits the links that are still the sandbox's. The caller holds the sandbox's lock.
func (s *Sandbox) eachLink(n *networkPart, visit func(*guardedLink) error) (err error) {
	for _, key := range s.network.links {
		l := n.links.lock(key)
		if l.owner == s.number {
			err = errors.Join(err, visit(l))
		}
		n.links.unlock(l)
	}
	return err
}
