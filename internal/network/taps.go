package network

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/network/namespace"
	"github.com/palisade-sandbox/palisade/internal/table"
)

// maxHints is how many are read.
const maxHints = 8 * maxLinks

// LocateTaps finds the taps that a process holds, in whichever network namespace, and those that hints
// name in its own and that it has yet to open. unguardable says in words which other links it has.
//
// Hints are matched by name, and the earliest that gives a MAC, an address or a gateway wins. A VMM may
// have written them, so a malformed one is only a warning: check a user's with CheckSpec. The error wraps
// ESRCH if the process has ended.
func LocateTaps(pid int, hints []*api.LinkSpec) (found []Located, unguardable []string, err error) {
	hints = hints[:min(len(hints), maxHints)]
	s := &tapSearch{hints: hints}
	// A hinted tap that is in use may have been opened just after the descriptors were read.
	if err = s.run(pid); err == nil && s.contested {
		s.discard()
		s = &tapSearch{hints: hints}
		err = s.run(pid)
	}
	if err != nil {
		s.discard()
		return nil, nil, fmt.Errorf("find the taps of process %d: %w", pid, err)
	}
	return s.found, s.unguardable, nil
}

type tapSearch struct {
	locator
	hints []*api.LinkSpec
	// names has those of the links that have been dealt with.
	names       []string
	unguardable []string
	// hidden counts the vhost-net devices for which no tap is known.
	hidden    int
	contested bool
}

func (s *tapSearch) refuse(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !slices.Contains(s.unguardable, text) && len(s.unguardable) < maxLinks {
		s.unguardable = append(s.unguardable, text)
	}
}

func (s *tapSearch) run(pid int) error {
	holder, err := openHolder(pid)
	if err != nil {
		return err
	}
	defer holder.close()
	vhosts, queues := 0, 0
	err = holder.eachDevice(func(kind deviceKind, fd int) error {
		if kind == vhostNet {
			vhosts++
			return nil
		}
		queues++
		return s.takeHeld(holder, kind, fd)
	})
	if err != nil {
		return err
	}
	s.hidden = vhosts - queues
	for _, hint := range s.hints {
		if name := hint.GetName(); isLinkName(name) && !slices.Contains(s.names, name) {
			s.names = append(s.names, name)
			if err := s.takeNamed(holder.namespace, name); err != nil {
				return err
			}
		}
	}
	if s.hidden > 0 {
		s.refuse("a vhost-net device whose tap the process has closed, so that it can't be told which; name the tap with --link")
	}
	return nil
}

func isLinkName(name string) bool {
	return name != "" && len(name) < unix.IFNAMSIZ && !strings.ContainsRune(name, 0)
}

// takeHeld deals with one queue of a tap, given a copy of its descriptor.
func (s *tapSearch) takeHeld(holder *holder, kind deviceKind, fd int) error {
	// The kernel gives a name, and the link may be renamed or moved before that is looked up.
	const tries = 4
	for range tries {
		name, err := attachedTo(fd)
		if name == "" {
			return err
		}
		if !slices.Contains(s.names, name) {
			s.names = append(s.names, name)
		}
		if kind == macvtap {
			s.refuse("%q, a macvtap or ipvtap, whose frames don't cross a tap", name)
			return nil
		}
		if settled, err := s.takeAttached(holder, fd, name); settled || err != nil {
			return err
		}
	}
	return errors.New("a tap keeps being renamed or moved; try again")
}

func (s *tapSearch) takeAttached(holder *holder, fd int, name string) (settled bool, err error) {
	ns, err := holder.namespaceOfTap(fd)
	if ns == nil {
		return false, err
	}
	defer ns.Close()
	return withLink(ns, name, func(q query, device netlink.Link) (bool, error) {
		if again, err := attachedTo(fd); again != name {
			return false, err
		}
		return true, s.take(ns, q, device)
	})
}

// takeNamed passes over a link that doesn't exist, as a VMM may make its tap when it boots.
func (s *tapSearch) takeNamed(ns *os.File, name string) error {
	_, err := withLink(ns, name, func(q query, device netlink.Link) (bool, error) {
		if isTap(device) && device.Attrs().RawFlags&unix.IFF_LOWER_UP != 0 {
			if s.hidden <= 0 {
				s.contested = true
				s.refuse("%q, a tap that another process is using", name)
				return true, nil
			}
			// Each of its queues has a vhost-net device.
			s.hidden -= queuesOf(device)
		}
		return true, s.take(ns, q, device)
	})
	return err
}

func queuesOf(device netlink.Link) int {
	if tap, ok := device.(*netlink.Tuntap); ok {
		return max(tap.Queues+tap.DisabledQueues, 1)
	}
	return 1
}

// withLink reports false if the link is gone, or goes meanwhile.
func withLink(ns *os.File, name string, use func(query, netlink.Link) (bool, error)) (used bool, err error) {
	q, err := newQuery(ns)
	if err != nil {
		return false, err
	}
	defer q.close()
	device, err := q.linkNamed(name)
	if err == nil {
		used, err = use(q, device)
	}
	if errors.Is(err, unix.ENODEV) {
		return false, nil
	} else if err != nil {
		return false, fmt.Errorf("link %q: %w", name, err)
	}
	return used, nil
}

func (s *tapSearch) take(ns *os.File, q query, device netlink.Link) error {
	attrs := device.Attrs()
	switch {
	case slices.ContainsFunc(s.found, func(l Located) bool { return l.Index == attrs.Index && namespace.Same(l.Namespace, ns) }):
	case !isTap(device):
		s.refuse("%q, which is %s and not a tap", attrs.Name, kindOf(device))
	case len(s.found) == maxLinks:
		s.refuse("%q, a tap beyond the %d that a sandbox can have", attrs.Name, maxLinks)
	default:
		given, ignored := mergeHints(attrs.Name, s.hints)
		if err := s.add(ns, q, device, given); err != nil {
			return err
		}
		if ignored != nil {
			s.found[len(s.found)-1].warn("link %q: part of its configuration was ignored: %v", attrs.Name, ignored)
		}
	}
	return nil
}

// mergeHints also returns the first problem with a part that it left out.
func mergeHints(name string, hints []*api.LinkSpec) (link table.Link, ignored error) {
	for _, hint := range hints {
		if hint.GetName() != name {
			continue
		}
		for _, part := range []*api.LinkSpec{{Mac: hint.GetMac()}, {Addresses: hint.GetAddresses()}, {Gateways: hint.GetGateways()}} {
			given, err := parseSpec(part)
			if ignored = cmp.Or(ignored, err); link.MAC == nil {
				link.MAC = given.MAC
			}
			// A later hint doesn't make one address both the guest's and its gateway's.
			for _, f := range []struct {
				slot         *netip.Addr
				given, other netip.Addr
			}{
				{&link.IPv4, given.IPv4, link.Gateway4}, {&link.IPv6, given.IPv6, link.Gateway6},
				{&link.Gateway4, given.Gateway4, link.IPv4}, {&link.Gateway6, given.Gateway6, link.IPv6},
			} {
				if f.given != f.other {
					*f.slot = cmp.Or(*f.slot, f.given)
				}
			}
		}
	}
	return link, ignored
}
