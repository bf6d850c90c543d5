package table

import (
	"net"
	"net/netip"
	"os"
	"time"
)

// MaxResolvers is how many resolvers a Link can have.
const MaxResolvers = 4

// Link is the host's side of a sandbox's Ethernet link, and what the sandbox
// may call itself there.
type Link struct {
	// Namespace is the network namespace in which Index names the link.
	Namespace *os.File
	Index     int

	// The sandbox's own addresses. It can't use a family whose address is unset.
	MAC        net.HardwareAddr
	IPv4, IPv6 netip.Addr
	// Gateway6 is the one address beyond link scope that neighbour discovery may be sent to.
	Gateway6 netip.Addr
	// Gateway4 is the host's IPv4 address on the link.
	Gateway4 netip.Addr

	// Resolvers are the servers, at most MaxResolvers, whose answers open addresses.
	Resolvers []netip.Addr
	// RelayPorts gives for each resolver the port that takes its DNS over TCP, on
	// the gateway of the resolver's family. If that is 0 or missing, TCP is refused.
	RelayPorts []uint16
	// MaxGrants is the sandbox's quota of pairs of a name and an address; 0 means the default.
	MaxGrants uint32
	// Grace is how long after its TTL an answer still opens new flows; 0 means the default.
	Grace time.Duration

	// MaxFlows is the sandbox's quota of open flows, of which half may be inbound; 0 means the default.
	MaxFlows uint32
	// StreamIdle is how long an answered TCP flow may be silent, and
	// DatagramIdle the same for any other flow; 0 means the default.
	StreamIdle, DatagramIdle time.Duration
}
