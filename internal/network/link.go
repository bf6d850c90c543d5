// Package network gives a sandbox a link of its own, routed and masqueraded
// through the network namespace of the caller, or finds the links that it has.
//
// What concurrent runs share is kept in that namespace itself: the links, known
// by their device group, and one nftables table. So runs need no common directory.
package network

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/vishvananda/netlink"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/network/namespace"
	"github.com/palisade-sandbox/palisade/internal/table"
)

// linkGroup is the device group of every link that this package makes.
const linkGroup = 0x70616c69

// Link is one sandbox's link. It carries nothing until Up.
type Link struct {
	stateDir  string
	record    record
	addresses Addresses
	index     int

	host    *os.File // the namespace of the host's side
	tap     *os.File
	sandbox *os.File // the namespace of a veth's peer

	published []io.Closer
}

// NewTap makes a tap for a VM. Cleanup finds it through a record in stateDir.
func NewTap(stateDir string) (*Link, error) { return newLink(stateDir, (*Link).makeTap) }

// NewVeth makes a veth pair whose peer is eth0 of a new network namespace.
// Cleanup finds it through a record in stateDir.
func NewVeth(stateDir string) (*Link, error) { return newLink(stateDir, (*Link).makeVeth) }

func newLink(stateDir string, makeDevice func(*Link, string) error) (*Link, error) {
	host, err := namespace.Current()
	if err != nil {
		return nil, fmt.Errorf("open this network namespace: %w", err)
	}
	l := &Link{stateDir: stateDir, host: host}
	if err := locked(host, func() error { return l.create(makeDevice) }); err != nil {
		if errors.Is(err, os.ErrPermission) {
			err = fmt.Errorf("%w (run as root)", err)
		}
		return nil, errors.Join(fmt.Errorf("make the sandbox's link: %w", err), l.Close())
	}
	return l, nil
}

func (l *Link) create(makeDevice func(*Link, string) error) error {
	name, addresses, err := allocate()
	if err != nil {
		return err
	}
	l.addresses = addresses
	// The record comes first, so that nothing exists that it doesn't lead to.
	r, err := newRecord(l.host, name)
	if err != nil {
		return err
	}
	if err := r.write(l.stateDir); err != nil {
		return err
	}
	l.record = r
	if err := makeDevice(l, name); err != nil {
		return err
	}
	device, err := netlink.LinkByName(name)
	if err != nil {
		return fmt.Errorf("find %s: %w", name, err)
	}
	l.index = device.Attrs().Index
	return configureHostSide(device, addresses)
}

// Tap returns a tap's descriptor, on which each frame follows a virtio-net
// header, or nil for a veth. The link owns it.
func (l *Link) Tap() *os.File { return l.tap }

// Namespace returns the sandbox's network namespace, or nil for a tap. The link owns it.
func (l *Link) Namespace() *os.File { return l.sandbox }

// Addresses returns what the sandbox's side must be configured with. Up does that for a veth.
func (l *Link) Addresses() Addresses { return l.addresses }

// Identity describes the link to the enforcer. It is valid until Close.
func (l *Link) Identity() table.Link {
	return table.Link{
		Namespace: l.host,
		Index:     l.index,
		MAC:       l.addresses.MAC,
		IPv4:      l.addresses.IPv4.Addr(),
		IPv6:      l.addresses.IPv6.Addr(),
		Gateway4:  l.addresses.Gateway4,
		Gateway6:  l.addresses.Gateway6,
	}
}

// Spec describes the link to an agent, completely, so that it can be guarded while it is down.
func (l *Link) Spec() *api.LinkSpec { return specOf(l.record.Name, l.Identity()) }

// Up routes the link and lets it carry traffic. Guard it first.
func (l *Link) Up() error {
	err := locked(l.host, func() error {
		if err := startRouting(); err != nil {
			return err
		}
		return netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: l.index}})
	})
	if err == nil && l.sandbox != nil {
		err = namespace.Do(l.sandbox, func() error { return configureSandboxSide(l.addresses) })
		if err == nil {
			err = namespace.Do(l.host, func() error { return awaitCarrier(l.index, l.addresses.Gateway6) })
		}
	}
	if err != nil {
		return fmt.Errorf("bring up %s: %w", l.record.Name, err)
	}
	return nil
}

// Close deletes the link and, if it was the namespace's last, undoes the routing.
// If that fails the record stays, for Cleanup. Closing again does nothing.
func (l *Link) Close() error {
	if l.host == nil {
		return nil
	}
	unpublished := l.unpublish()
	var err error
	if l.record.Name != "" {
		if err = locked(l.host, l.record.undo); err == nil {
			err = removeRecord(l.stateDir)
		}
	}
	for _, f := range []*os.File{l.tap, l.sandbox, l.host} {
		if f != nil {
			err = errors.Join(err, f.Close())
		}
	}
	l.tap, l.sandbox, l.host = nil, nil, nil
	if err = errors.Join(unpublished, err); err != nil {
		return fmt.Errorf("remove the sandbox's link: %w", err)
	}
	return nil
}
