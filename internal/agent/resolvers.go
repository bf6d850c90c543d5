package agent

import (
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/palisade-sandbox/palisade/internal/network"
	"github.com/palisade-sandbox/palisade/policies"
)

// maxResolvers is as many as the C libraries read from resolv.conf.
const maxResolvers = 3

// ParseResolvers turns a list of addresses into a sandbox's resolvers.
func ParseResolvers(texts []string) ([]netip.Addr, error) {
	var resolvers []netip.Addr
	for _, text := range texts {
		address, err := netip.ParseAddr(text)
		if err != nil {
			return nil, fmt.Errorf("resolver %.60q is not an IPv4 or IPv6 address; give one with no port, such as 192.0.2.53", text)
		}
		if address = address.Unmap(); !slices.Contains(resolvers, address) {
			resolvers = append(resolvers, address)
		}
		if len(resolvers) > maxResolvers {
			return nil, fmt.Errorf("a sandbox can have at most %d resolvers", maxResolvers)
		}
	}
	return resolvers, nil
}

// chooseResolvers returns the given resolvers, or else the configured ones, or
// else those of the host's that a link in the network namespace ns can reach.
func (a *Agent) chooseResolvers(ns *os.File, texts []string) ([]netip.Addr, error) {
	given, err := ParseResolvers(texts)
	if err != nil {
		return nil, invalid(err)
	}
	if len(given) == 0 {
		given = a.config.DNS
	}
	for _, address := range given {
		if err := network.CheckResolverIn(ns, address); err != nil {
			return nil, fmt.Errorf("a sandbox can't reach the resolver %s: %w; give --dns another", address, err)
		}
	}
	if len(given) > 0 {
		return given, nil
	}
	usable := slices.DeleteFunc(network.HostResolvers(), func(address netip.Addr) bool { return network.CheckResolverIn(ns, address) != nil })
	return usable[:min(len(usable), maxResolvers)], nil
}

// requireResolver refuses a policy that names hosts to a sandbox that can't look any up.
func requireResolver(policy *policies.Policy, resolvers []netip.Addr) error {
	keys := keysAmong(policy, "egress.allow.host", "egress.deny.host")
	if len(resolvers) > 0 || len(keys) == 0 {
		return nil
	}
	cause := "/etc/resolv.conf names none"
	if own := network.HostResolvers(); len(own) > 0 {
		cause = "the sandbox has no route to this host's: " + strings.Join(texts(own), ", ")
	}
	return fmt.Errorf("%s needs a resolver, and %s; name one with --dns", describeKeys(keys[:1]), cause)
}
