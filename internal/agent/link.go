package agent

import (
	"fmt"
	"net/netip"

	"github.com/palisade-sandbox/palisade/internal/network"
	"github.com/palisade-sandbox/palisade/policies"
	"github.com/palisade-sandbox/palisade/vmm"
)

// connect makes the sandbox's link and guards it, and only then lets it carry traffic.
func (s *sandbox) connect() (err error) {
	newLink := network.NewVeth
	if s.spec.Machine.Boundary == vmm.VM {
		newLink = network.NewTap
	}
	if s.link, err = newLink(s.footprint.entry.Path()); err != nil {
		return err
	}
	own, err := network.HostAddresses()
	if err != nil {
		return err
	}
	rules, err := s.spec.Policy.Network(policies.Host{Addresses: own})
	if err != nil {
		return err
	}
	if err := s.kernel.GuardLink(s.link.Identity(), rules); err != nil {
		return err
	}
	stop, err := network.WatchHostAddresses(func(own []netip.Prefix, err error) {
		if err == nil {
			err = s.closeAddresses(own)
		}
		if err != nil {
			s.fail(fmt.Errorf("keep the host's own addresses closed to the sandbox: %w", err))
		}
	})
	if err != nil {
		return err
	}
	s.watchers = append(s.watchers, stop)
	return s.link.Up()
}

// closeAddresses recompiles the network rules for a host that now has these addresses.
func (s *sandbox) closeAddresses(own []netip.Prefix) error {
	rules, err := s.spec.Policy.Network(policies.Host{Addresses: own})
	if err != nil {
		return err
	}
	return s.kernel.SetNetwork(rules)
}

// plug puts the sandbox's side of link into machine.
func plug(machine *vmm.Spec, link *network.Link) {
	if machine.Boundary == vmm.Process {
		machine.NetNS = link.Namespace()
		return
	}
	side := link.Addresses()
	machine.Link = &vmm.Link{Tap: link.Tap(), MAC: side.MAC, Addresses: []netip.Prefix{side.IPv4}, Gateways: []netip.Addr{side.Gateway4}}
	if side.IPv6.IsValid() {
		machine.Link.Addresses = append(machine.Link.Addresses, side.IPv6)
		machine.Link.Gateways = append(machine.Link.Gateways, side.Gateway6)
	}
}
