package table

import (
	"net"
	"net/netip"
	"os"
	"time"
)

// MaxResolvers is how many resolvers a Link can have.
const MaxResolvers = 4

// MaxRanges is how many Subnets a Link can have, and how many ranges can be Taken.
const MaxRanges = 16

// Unknown names those of a sandbox's addresses that nobody gave. The kernel pins the first that the sandbox uses.
type Unknown struct {
	MAC  bool `json:"mac,omitempty"`
	IPv4 bool `json:"ipv4,omitempty"`
	IPv6 bool `json:"ipv6,omitempty"`
}

// LinkAddresses is what a sandbox may call itself on a link. One that is not yet pinned is unset.
type LinkAddresses struct {
	NamespaceCookie uint64
	Index           int
	MAC             net.HardwareAddr
	IPv4, IPv6      netip.Addr
}

// Link is the host's side of a sandbox's Ethernet link, and what the sandbox
// may call itself there.
type Link struct {
	// Namespace is the network namespace in which Index names the link.
	Namespace *os.File
	Index     int

	// The sandbox's own addresses. It can't use a family whose address is unset, unless that is Unknown.
	MAC        net.HardwareAddr
	IPv4, IPv6 netip.Addr
	// Gateway6 is the one address beyond link scope that neighbour discovery may be sent to.
	Gateway6 netip.Addr
	// Gateway4 is the host's IPv4 address on the link.
	Gateway4 netip.Addr

	Unknown Unknown
	// An Unknown IP address must lie in one of the Subnets, if there is one of its family, and in nothing that is
	// Taken. Nor may it be a gateway's or a resolver's.
	Subnets, Taken []netip.Prefix
	// Switched says that the frames of a link with an Unknown address go on to other machines, one of which may serve DHCP.
	Switched bool
	// Redirected says that tc hands the link's frames to another link and back, so that Namespace itself has no network.
	Redirected bool

	// Resolvers are the servers, at most MaxResolvers, whose answers open addresses.
	Resolvers []netip.Addr
	// RelayPorts gives for each resolver the port that takes its DNS over TCP, on
	// the gateway of the resolver's family. If that is 0 or missing, TCP is refused.
	RelayPorts []uint16
	// RelayDoor, if it is set, is the index of a link behind which the relay listens as the resolvers themselves.
	RelayDoor int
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
