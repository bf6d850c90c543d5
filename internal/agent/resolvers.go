package agent

import (
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/palisade-sandbox/palisade/internal/network"
	"github.com/palisade-sandbox/palisade/policies"
	"github.com/palisade-sandbox/palisade/vmm"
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

// chooseResolvers returns the given resolvers, or else those of the host's that
// a sandbox can reach. Only a policy without host rules can do with none.
func chooseResolvers(policy *policies.Policy, given []netip.Addr) ([]netip.Addr, error) {
	for _, address := range given {
		if err := network.CheckResolverIn(nil, address); err != nil {
			return nil, fmt.Errorf("a sandbox can't reach the resolver %s: %w; give --dns another", address, err)
		}
	}
	if len(given) > 0 {
		return given, nil
	}
	var usable []netip.Addr
	var causes []string
	for _, address := range network.HostResolvers() {
		if err := network.CheckResolverIn(nil, address); err != nil {
			causes = append(causes, fmt.Sprintf("%s: %v", address, err))
		} else if len(usable) < maxResolvers {
			usable = append(usable, address)
		}
	}
	if keys := hostKeys(policy); len(usable) == 0 && len(keys) > 0 {
		if len(causes) == 0 {
			causes = []string{"/etc/resolv.conf names none"}
		}
		return nil, fmt.Errorf("%s needs a resolver, and a sandbox can reach none of this host's (%s); name one with --dns",
			describeKeys(keys[:1]), strings.Join(causes, "; "))
	}
	return usable, nil
}

// resolvConf returns the resolvers to name in the sandbox's resolv.conf. A process
// sandbox's is mounted over the host's, and nothing is created in the host's /etc.
func (s *sandbox) resolvConf() ([]netip.Addr, error) {
	_, err := os.Stat("/etc/resolv.conf")
	switch {
	case err == nil || s.spec.Machine.Boundary == vmm.VM:
		return s.resolvers, nil
	case len(s.spec.Resolvers) > 0:
		return nil, fmt.Errorf("name the resolvers to a process sandbox: %w; create that file, even empty", err)
	}
	return nil, nil
}

// hostKeys returns the keys of p that name hosts.
func hostKeys(p *policies.Policy) []policies.Key {
	return keysAmong(p, "egress.allow.host", "egress.deny.host")
}
