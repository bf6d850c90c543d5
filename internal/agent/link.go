package agent

import (
	"fmt"
	"net/netip"

	"github.com/palisade-sandbox/palisade/internal/network"
	"github.com/palisade-sandbox/palisade/internal/resolver"
	"github.com/palisade-sandbox/palisade/internal/table"
	"github.com/palisade-sandbox/palisade/policies"
	"github.com/palisade-sandbox/palisade/vmm"
)

// connect makes the sandbox's link and guards it, and only then lets it carry traffic.
func (s *sandbox) connect() (err error) {
	if s.resolvers, err = chooseResolvers(s.spec.Policy, s.spec.Resolvers); err != nil {
		return err
	}
	newLink := network.NewVeth
	if s.spec.Machine.Boundary == vmm.VM {
		newLink = network.NewTap
	}
	if s.link, err = newLink(s.footprint.entry.Path()); err != nil {
		return err
	}
	if len(s.resolvers) == 0 {
		// The kernel refuses names wherever they are sent, but only at a resolver with NXDOMAIN.
		s.resolvers = []netip.Addr{s.link.Addresses().Gateway4}
	}
	if err := s.guard(); err != nil {
		return err
	}
	own, stop, err := new(network.HostWatcher).Watch(s.link.Identity().Namespace, func(own []netip.Prefix, err error) {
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
	if err := s.closeAddresses(own); err != nil {
		return err
	}
	if err := s.link.Up(); err != nil {
		return err
	}
	return s.link.Publish(s.spec.Ports)
}

// guard puts the policy in force on the link.
func (s *sandbox) guard() error {
	own, err := network.HostAddresses()
	if err != nil {
		return err
	}
	host := policies.Host{Addresses: own, Resolvers: s.resolvers}
	for _, port := range s.spec.Ports {
		if err := checkPort(s.spec.Policy.ConnectionEvaluator(host), port, s.link.Addresses()); err != nil {
			return err
		}
	}
	rules, err := s.spec.Policy.Network(host)
	if err != nil {
		return err
	}
	s.inspects = rules.Inspects()
	identity := s.link.Identity()
	identity.Resolvers = s.resolvers
	if s.dns, err = resolver.Start(identity, s.kernel); err != nil {
		return err
	}
	identity.RelayPorts = s.dns.Ports()
	if err := s.kernel.SetTerms([]table.Terms{{Policy: rules}}); err != nil {
		return err
	}
	return s.kernel.GuardLink(identity)
}

// closeAddresses recompiles the network rules for a host that now has these addresses.
func (s *sandbox) closeAddresses(own []netip.Prefix) error {
	rules, err := s.spec.Policy.Network(policies.Host{Addresses: own, Resolvers: s.resolvers})
	if err != nil {
		return err
	}
	return s.kernel.SetTerms([]table.Terms{{Policy: rules}})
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
