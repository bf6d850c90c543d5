package launcher

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/palisade-sandbox/palisade/internal/network"
	"github.com/palisade-sandbox/palisade/internal/table"
	"github.com/palisade-sandbox/palisade/policies"
)

// maxPorts is how many ports a sandbox may publish.
const maxPorts = 64

// ParsePorts turns a list of [ADDR:]HOST:GUEST[/udp] into ports to publish.
func ParsePorts(texts []string) ([]network.Port, error) {
	if len(texts) > maxPorts {
		return nil, fmt.Errorf("%d ports are to be published, and the limit is %d", len(texts), maxPorts)
	}
	var ports []network.Port
	for _, text := range texts {
		port, err := network.ParsePort(text)
		if err != nil {
			return nil, fmt.Errorf("published port %w", err)
		}
		if slices.ContainsFunc(ports, func(p network.Port) bool {
			return p.Address == port.Address && p.Host == port.Host && p.UDP == port.UDP
		}) {
			return nil, fmt.Errorf("the host's %s port %d is published twice", port.Protocol(), port.Host)
		}
		ports = append(ports, port)
	}
	return ports, nil
}

// checkPort refuses a port that the policy lets no client reach.
func checkPort(ingress *policies.ConnectionEvaluator, port network.Port, sandbox network.Addresses) error {
	transport, protocol := table.TCP, ""
	if port.UDP {
		transport, protocol = table.UDP, ", protocol: udp"
	}
	var clients []netip.Prefix
	for _, target := range port.Targets(sandbox) {
		clients = append(clients, netip.PrefixFrom(target, 0).Masked())
	}
	if port.OnLoopback() {
		clients = append(clients, netip.PrefixFrom(sandbox.Gateway4, sandbox.Gateway4.BitLen()))
	}
	if len(clients) == 0 {
		return fmt.Errorf("can't publish %s: IPv6 is switched off for new links", port)
	}
	if slices.ContainsFunc(clients, func(c netip.Prefix) bool { return ingress.Admits(c, transport, port.Guest) }) {
		return nil
	}
	cidr, advice := clients[0], "narrow its cidr to your clients, as a /0 admits every public address and no private one"
	if port.Address.IsLoopback() {
		cidr, advice = sandbox.Pool(), "clients on loopback arrive from the link's gateway, which is in that range"
	}
	return fmt.Errorf("no client can reach the published port %s, as the policy admits none to %s port %d; "+
		"add ingress: {allow: [{cidr: %q, ports: [%d]%s}]}, with no deny rule over it; %s",
		port, port.Protocol(), port.Guest, cidr, port.Guest, protocol, advice)
}
