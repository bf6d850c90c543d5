package table

import (
	"net"
	"net/netip"
	"os"
	"time"

	"github.com/palisade-sandbox/palisade/api"
)

// Network holds the egress and ingress sections as one immutable decision
// diagram. A walk starts at the root's edge for the flow's direction and
// address family, then takes one edge for each four bits of the peer's address,
// one for the Transport, and one for each four bits of the destination port. It
// stops at the first leaf, so it takes at most 14 steps for IPv4 and 38 for
// IPv6 however many rules there are.
type Network []Node

// Node is a branch on four bits.
type Node [16]Edge

// Edge is a node's place in the diagram or, with Leaf set, a Verdict.
type Edge uint32

// NetworkVersion is the layout of a Network.
const NetworkVersion = 1

// Places of the fixed nodes.
const (
	// NodeHeader holds NetworkVersion in its first edge, and in the next two a
	// digest of the other nodes. An open flow is judged again when that changes.
	NodeHeader = 0
	// NodeRoot has an edge for each sum of RootIPv6 and RootInbound.
	NodeRoot = 1
)

// The bits that choose the root's edge.
const (
	RootIPv6    = 1
	RootInbound = 2
)

// Transport is a class of IP protocols.
type Transport uint8

// The transports. No rule can grant OtherTransport.
const (
	TCP Transport = iota
	UDP
	ICMP
	OtherTransport
)

// The layout of a leaf.
const (
	// Leaf marks an edge that ends the walk.
	Leaf        Edge = 1 << 31
	leafDenied  Edge = 1 << 30
	leafAudited Edge = 1 << 29
	reasonShift      = 22
	// MaxNetworkRule is the highest rule index that a leaf can hold.
	MaxNetworkRule = 1<<reasonShift - 1
)

// Verdict is the decision on a flow.
type Verdict struct {
	Denied bool
	// Audited reports the denial without carrying it out.
	Audited bool
	Reason  api.Reason
	// Rule indexes the policy's rules; 0 is the default.
	Rule uint32
}

// Edge encodes v as a leaf.
func (v Verdict) Edge() Edge {
	e := Leaf | Edge(v.Reason)<<reasonShift | Edge(v.Rule)
	if v.Denied {
		e |= leafDenied
	}
	if v.Audited {
		e |= leafAudited
	}
	return e
}

// Verdict decodes a leaf.
func (e Edge) Verdict() Verdict {
	return Verdict{
		Denied:  e&leafDenied != 0,
		Audited: e&leafAudited != 0,
		Reason:  api.Reason(e >> reasonShift & 0x7f),
		Rule:    uint32(e & MaxNetworkRule),
	}
}

// Flow is what a policy knows about a connection when it judges it.
type Flow struct {
	// Inbound is set if the peer opens the flow.
	Inbound bool
	// Peer is the end that is not the sandbox.
	Peer      netip.Addr
	Transport Transport
	// Port is the destination port of a TCP or UDP flow.
	Port uint16
}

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

	// MaxFlows is the sandbox's quota of open flows; 0 means the default.
	MaxFlows uint32
	// StreamIdle is how long an answered TCP flow may be silent, and
	// DatagramIdle the same for any other flow; 0 means the default.
	StreamIdle, DatagramIdle time.Duration
}
