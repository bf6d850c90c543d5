package network

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/network/namespace"
	"github.com/palisade-sandbox/palisade/internal/table"
)

// maxLinks is how many links one sandbox can have.
const maxLinks = 16

// Reasons why a sandbox's links can't be discovered.
var (
	ErrSharesHostNetwork = errors.New("the sandbox shares the host's network, so it has no link to guard; give it a network namespace, or name a VM's tap with --link")
	ErrNoProcess         = errors.New("the sandbox has no process yet that would show its links; name them with --link")
)

// Located is the host's side of one of a sandbox's links. The caller closes its Namespace.
type Located struct {
	table.Link
	// Spec has the defaults filled in.
	Spec     *api.LinkSpec
	Record   LinkRecord
	Warnings []string
}

func (l *Located) warn(format string, args ...any) {
	l.Warnings = append(l.Warnings, fmt.Sprintf(format, args...))
}

// Locate finds the links that specs name in the namespace at the path netns, by
// default the caller's. With no specs it finds the other ends of the veths in the
// network namespace of the process leader, wherever they lie; there may be none.
// leader is 0 if the sandbox has no process yet.
func Locate(netns string, specs []*api.LinkSpec, leader int) (found []Located, err error) {
	if len(specs) > maxLinks {
		return nil, fmt.Errorf("a sandbox can have at most %d links", maxLinks)
	}
	var l locator
	if netns == "" {
		l.named, err = namespace.Current()
	} else {
		l.named, err = namespace.Open(netns)
	}
	if err != nil {
		return nil, err
	}
	defer l.named.Close()
	if leader != 0 {
		if l.inside, err = namespace.Open(fmt.Sprintf("/proc/%d/ns/net", leader)); err != nil {
			return nil, fmt.Errorf("examine the sandbox's process %d: %w", leader, err)
		}
		defer l.inside.Close()
	}
	if len(specs) == 0 {
		err = l.discover()
	} else {
		err = l.lookUp(specs)
	}
	if err != nil {
		l.discard()
		return nil, err
	}
	return l.found, nil
}

// discard closes what was found.
func (l *locator) discard() {
	for _, link := range l.found {
		_ = link.Namespace.Close() // only opened
	}
}

type locator struct {
	named  *os.File // the namespace that links are named in
	inside *os.File // the leader's, if there is a leader
	found  []Located
	// ends are the indexes, inside, of the other ends of the veths that were found.
	ends []int
}

func (l *locator) lookUp(specs []*api.LinkSpec) error {
	q, err := newQuery(l.named)
	if err != nil {
		return err
	}
	defer q.close()
	for _, spec := range specs {
		if err := l.lookUpOne(q, spec); err != nil {
			return fmt.Errorf("link %.40q: %w", spec.GetName(), err)
		}
	}
	return l.checkRest()
}

func (l *locator) lookUpOne(q query, spec *api.LinkSpec) error {
	name := spec.GetName()
	if !isLinkName(name) {
		return fmt.Errorf("a link's name has 1 to %d characters", unix.IFNAMSIZ-1)
	}
	given, err := parseSpec(spec)
	if err != nil {
		return err
	}
	device, err := q.linkNamed(name)
	if errors.Is(err, unix.ENODEV) {
		return errors.New("there is no such link; if it is in another network namespace, give that with --netns")
	} else if err != nil {
		return err
	}
	if slices.ContainsFunc(l.found, func(other Located) bool { return other.Index == device.Attrs().Index }) {
		return errors.New("it is named twice")
	}
	switch {
	case isTap(device):
	case device.Type() != "veth":
		return fmt.Errorf("it is %s, and only a veth or a tap can be guarded", kindOf(device))
	case l.isSandboxEnd(q, device.Attrs().NetNsID):
		return errors.New("it is the sandbox's own end of the veth; name the other end, or leave out --link and --netns")
	}
	return l.add(l.named, q, device, given)
}

// isSandboxEnd judges a veth in the named namespace, given the ID of its peer's.
func (l *locator) isSandboxEnd(q query, peerID int) bool {
	if namespace.IsHost(l.named) {
		return false
	}
	if namespace.Same(l.named, l.inside) {
		return true
	}
	own, err := namespace.Current()
	if err != nil {
		return false
	}
	defer own.Close()
	return q.knowsAs(own, peerID)
}

// add completes a link, which lies in ns.
func (l *locator) add(ns *os.File, q query, device netlink.Link, given table.Link) (err error) {
	attrs := device.Attrs()
	link := Located{Link: given}
	link.Namespace, link.Index = ns, attrs.Index
	if isTap(device) {
		err = link.completeTap(q, attrs)
	} else {
		var peerNS *os.File
		if q.knowsAs(l.inside, attrs.NetNsID) {
			peerNS, l.ends = l.inside, append(l.ends, attrs.ParentIndex)
		} else if l.inside != nil {
			link.warn("link %q doesn't lead to the network namespace of the sandbox's first process, whose traffic it doesn't guard", attrs.Name)
		}
		if err = link.takeFromPeer(q, attrs); err == nil {
			err = link.findGateways(q, attrs, peerNS)
		}
	}
	if err != nil {
		return err
	}
	link.Spec = specOf(attrs.Name, link.Link)
	if link.Record, err = newLinkRecord(link.Link, device.Type()); err != nil {
		return err
	}
	if link.Namespace, err = namespace.Copy(ns); err != nil {
		return err
	}
	l.found = append(l.found, link)
	return nil
}
