package agent

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/network"
	"github.com/palisade-sandbox/palisade/internal/resolver"
	"github.com/palisade-sandbox/palisade/internal/table"
)

// wiring is what this process runs for a sandbox's links.
type wiring struct {
	// missing is set from a restart until the rest is there again.
	missing bool
	relays  []*resolver.Relay
	// own holds, for each link, the addresses of the host on its side. It is nil until they are known.
	own [][]netip.Prefix
	// reportedUnplugged is set once a deleted link has been reported.
	reportedUnplugged bool
	// unread is why those are out of date, if they are.
	unread error
	stops  []func()
}

func (w *wiring) close() (err error) {
	for _, stop := range w.stops {
		stop()
	}
	for _, relay := range w.relays {
		err = errors.Join(err, relay.Close())
	}
	w.relays, w.stops = nil, nil
	return err
}

// watchAddresses keeps the host's own addresses closed to the sandbox as they change.
func (s *sandbox) watchAddresses(links []table.Link) error {
	owns := make([][]netip.Prefix, len(links))
	for i, l := range links {
		own, stop, err := s.agent.addresses.Watch(l.Namespace, func(own []netip.Prefix, err error) {
			if s.agent.enter() != nil {
				return
			}
			defer s.agent.calls.RUnlock()
			_ = s.locked(func() error {
				if s.wiring.unread = err; err == nil {
					owns[i] = own
				}
				s.closeAddresses()
				return nil
			})
		})
		if err != nil {
			return err
		}
		owns[i], s.wiring.stops = own, append(s.wiring.stops, stop)
	}
	s.wiring.own = owns
	return nil
}

// closeAddresses compiles the sandbox's rules again for the addresses around it, unless those could not be read.
func (s *sandbox) closeAddresses() {
	err := s.wiring.unread
	if err == nil {
		err = s.refresh()
	}
	if err != nil {
		s.degrade(fmt.Errorf("keep the addresses of the host and of other sandboxes closed to it: %w", err))
	}
}

// closedAddresses returns those that count as private although their ranges don't.
func (s *sandbox) closedAddresses() []netip.Prefix {
	closed := slices.Concat(s.wiring.own...)
	for _, other := range s.agent.sandboxes.all() {
		closed = append(closed, other.public...)
	}
	slices.SortFunc(closed, netip.Prefix.Compare)
	return slices.Compact(closed)
}

// publicAddresses returns those of r's own that lie in no private range.
func (r *record) publicAddresses() (public []netip.Prefix) {
	for _, l := range r.Links {
		for _, address := range []netip.Addr{l.Place.IPv4, l.Place.IPv6} {
			if address.IsValid() && !table.IsPrivate(address) {
				public = append(public, netip.PrefixFrom(address, address.BitLen()))
			}
		}
	}
	return public
}

// announceAddresses has the other sandboxes take note that s, with its public addresses, has come or gone.
func (s *sandbox) announceAddresses() {
	if len(s.public) == 0 {
		return
	}
	for _, other := range s.agent.sandboxes.all() {
		if other != s {
			other.addressesChanged.Store(true)
		}
	}
}

// guard puts the terms in force on links, and serves their DNS over TCP.
func (s *sandbox) guard(links []table.Link) error {
	for _, l := range links {
		l.Resolvers = s.now().Resolvers
		relay, err := resolver.Start(l, s.kernel)
		if err != nil {
			return err
		}
		s.wiring.relays = append(s.wiring.relays, relay)
		if cause := relay.Unavailable(); cause != nil {
			s.noRelay.Store(new(cause.Error()))
		}
		l.RelayPorts, l.RelayDoor = relay.Ports(), relay.Door()
		if err := s.kernel.GuardLink(l); err != nil {
			return err
		}
	}
	return nil
}

const (
	linkDeleted = "one of its links has been deleted, and one made in its place is not guarded; detach the sandbox and attach it again"
	// unpluggedPatience is how long a sandbox may outlive a link unreported, as one that is being torn down does.
	unpluggedPatience = 10 * time.Second
)

// checkLinks reports a sandbox that runs on after one of its links was deleted.
func (s *sandbox) checkLinks() {
	if s.now().findsTaps() {
		return
	}
	if s.kernel.Links() < len(s.now().Links) {
		s.unplugged.CompareAndSwap(nil, new(time.Now()))
	}
	if since := s.unplugged.Load(); since != nil && time.Since(*since) > unpluggedPatience && !s.wiring.reportedUnplugged {
		s.wiring.reportedUnplugged = true
		s.report.finding(api.FindingKind_FINDING_KIND_DEGRADED, linkDeleted)
		s.warn(linkDeleted)
	}
}

// relocate finds those of the record's links that still exist. The caller must close them.
func (r *record) relocate() (links []table.Link, err error) {
	for _, l := range r.Links {
		found, err := network.Relocate(l.Place)
		if errors.Is(err, network.ErrGone) {
			continue
		} else if err != nil {
			closeLinks(links)
			return nil, fmt.Errorf("find link %s: %w", l.Spec.GetName(), err)
		}
		links = append(links, found)
	}
	return links, nil
}

func closeLinks(links []table.Link) {
	for _, l := range links {
		_ = l.Namespace.Close()
	}
}
