package network

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/internal/network/namespace"
	"github.com/palisade-sandbox/palisade/internal/table"
)

// inwardKinds are the links that carry nothing out of their namespace, unless
// the kernel says that they rest on another. Every namespace gets some of the
// tunnels once their modules are loaded.
var inwardKinds = []string{
	"bridge", "dummy", "ifb", "vrf", "veth", "vlan", "macvlan", "ipvlan", "vxlan",
	"ipip", "sit", "gre", "gretap", "erspan", "vti", "vti6", "ip6tnl", "ip6gre", "ip6gretap",
}

// exits returns the veths that lead out of ns, and fails if anything else may.
func exits(ns *os.File) (veths []*netlink.LinkAttrs, err error) {
	var links []netlink.Link
	if err := namespace.Do(ns, func() (err error) { links, err = listLinks(); return err }); err != nil {
		return nil, err
	}
	for _, link := range links {
		switch attrs := link.Attrs(); {
		case attrs.RawFlags&unix.IFF_LOOPBACK != 0:
		case attrs.NetNsID == here && slices.Contains(inwardKinds, link.Type()):
		case link.Type() == "veth":
			veths = append(veths, attrs)
		case link.Type() == "tuntap":
			return nil, fmt.Errorf("the sandbox's link %q is %s, which can't be guarded from inside; if it is a VM's, name it with --netns and --link", attrs.Name, kindOf(link))
		default:
			return nil, fmt.Errorf("the sandbox's link %q is %s, which can't be guarded; connect the sandbox by a veth", attrs.Name, kindOf(link))
		}
	}
	if len(veths) > maxLinks {
		return nil, fmt.Errorf("the sandbox has %d links, and can have at most %d", len(veths), maxLinks)
	}
	return veths, nil
}

func isTap(link netlink.Link) bool {
	return link.Type() == "tuntap" && link.Attrs().EncapType == "ether"
}

func kindOf(link netlink.Link) string {
	switch {
	case link.Attrs().RawFlags&unix.IFF_LOOPBACK != 0:
		return "the loopback interface"
	case link.Type() == "device":
		return "a physical device"
	case isTap(link):
		return "a tap"
	case link.Type() == "tuntap":
		return "a tun device"
	}
	return "of type " + link.Type()
}

// discover finds the other end of each veth in the leader's namespace.
func (l *locator) discover() error {
	switch {
	case l.inside == nil:
		return ErrNoProcess
	case namespace.IsHost(l.inside):
		return ErrSharesHostNetwork
	}
	veths, err := exits(l.inside)
	if err != nil {
		return err
	}
	q, err := newQuery(l.inside)
	if err != nil {
		return err
	}
	defer q.close()
	for _, veth := range veths {
		if err := l.follow(q, veth); err != nil {
			return fmt.Errorf("the host's end of the sandbox's link %q: %w", veth.Name, err)
		}
	}
	return nil
}

func (l *locator) follow(inside query, veth *netlink.LinkAttrs) error {
	ns, err := namespace.Search(0, []string{l.named.Name()}, func(ns *os.File) bool { return inside.knowsAs(ns, veth.NetNsID) })
	if err != nil {
		return err
	}
	if ns == nil {
		return errors.New("it is in a network namespace that the agent can't find; give that with --netns")
	}
	defer ns.Close()
	q, err := newQuery(ns)
	if err != nil {
		return err
	}
	defer q.close()
	device, err := q.linkAt(here, veth.ParentIndex)
	if err != nil {
		return err
	}
	if device.Type() != "veth" || device.Attrs().ParentIndex != veth.Index || !q.knowsAs(l.inside, device.Attrs().NetNsID) {
		return errors.New("it was moved or replaced meanwhile; try again")
	}
	return l.add(ns, q, device, table.Link{})
}

// checkRest looks for ways out of the leader's namespace other than the veths that were named.
func (l *locator) checkRest() error {
	// The leader is then a VMM or a launcher, whose namespace is not the sandbox's.
	if len(l.ends) == 0 || namespace.IsHost(l.inside) {
		return nil
	}
	veths, err := exits(l.inside)
	for _, veth := range veths {
		if !slices.Contains(l.ends, veth.Index) {
			l.found[0].warn("the sandbox's link %q is not guarded, as its other end was not named", veth.Name)
		}
	}
	return err
}
