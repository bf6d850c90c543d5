package table

import (
	"net/netip"

	"github.com/palisade-sandbox/palisade/api"
)

// Network holds the egress and ingress sections in one immutable array: decision
// diagrams for addresses, and an automaton for host names.
//
// A walk of a diagram starts at an edge of the root, then takes one edge for each
// four bits of the peer's address, one for the Transport, and one for each four
// bits of the destination port. It stops at the first leaf, which is a Claim.
//
// The automaton reads a name from its last byte to its first. A state is a number,
// and its move on a column is in the cell at their sum, if that cell holds the
// same column. A dot, or the start of the name, ends a label. A label that has
// no move leads where ColumnOtherLabel does from the state that it began in.
// ColumnHost of the last state gives a host's node, whose diagrams start at the Transport.
//
// The highest denial and the highest grant, of the address and of the name,
// settle the Verdict. No step depends on how many rules there are.
type Network []Node

// Node is a branch on four bits, or sixteen cells of the automaton.
type Node [16]Edge

// Edge is a node's place or, with Leaf set, a Claim or a Verdict.
type Edge uint32

// NetworkVersion is the layout of a Network. It is the header's first edge.
const NetworkVersion = 2

// Places of the fixed nodes.
const (
	NodeHeader = 0
	NodeRoot   = 1
)

// The edges of the header.
const (
	// HeaderDigest and the next edge hold a digest of the rest. An open flow is judged again when that changes.
	HeaderDigest = 1
	// HeaderAutomaton is where the automaton's cells begin, counted in edges, and HeaderStart is its first state.
	HeaderAutomaton = 3
	HeaderStart     = 4
	// HeaderEgress and HeaderIngress are the Verdicts on a flow with no name and no claim.
	HeaderEgress  = 5
	HeaderIngress = 6
	// HeaderInspects is 1 if any flow can be inspected.
	HeaderInspects = 7
	// HeaderTag holds the policy's tag, which every record of a verdict carries. The digest covers it.
	HeaderTag = 8
)

// The edges of the root. RootIPv6 and RootInbound are added to one of the next three.
const (
	RootIPv6    = 1
	RootInbound = 2

	RootDenials = 0
	RootGrants  = 4
	// RootPrivate makes ClaimPrivate on the addresses that a name opens only by HostPrivateGrants.
	RootPrivate = 8
	// RootOtherHost is the node of the names that no rule matches.
	RootOtherHost = 12
)

// The edges of a host's node.
const (
	HostDenials = iota
	HostGrants
	HostPrivateGrants
	// HostLookup is the Verdict on a query.
	HostLookup
)

// The columns beyond ASCII. A cell holds its column in the low CellColumnBits, and its value above. No state is 0.
const (
	ColumnOtherLabel = 128
	ColumnHost       = 129
	CellColumnBits   = 8
)

// Inspects reports whether any flow must show a name.
func (n Network) Inspects() bool { return len(n) > NodeHeader && n[NodeHeader][HeaderInspects] != 0 }

// Tag identifies the policy whose rules the verdicts index.
func (n Network) Tag() uint32 {
	if len(n) <= NodeHeader {
		return 0
	}
	return uint32(n[NodeHeader][HeaderTag])
}

// Claim is what rules say about a flow. The highest wins, and then the earliest rule.
type Claim uint8

// The claims. Denials have diagrams of their own.
const (
	ClaimNone Claim = iota
	ClaimPrivate
	ClaimPeer // a grant covers the peer, but not the port
	ClaimTLS
	ClaimHTTP
	ClaimGranted
	ClaimProxy
	ClaimNotResolver

	ClaimAuditedDenial
	ClaimDenial
)

// By encodes a rule's claim as a leaf, so that the leaf that wins is the greater.
func (c Claim) By(rule uint32) Edge { return Leaf | Edge(c)<<ruleBits | Edge(MaxNetworkRule-rule) }

// Claim decodes a leaf that By made.
func (e Edge) Claim() (c Claim, rule uint32) {
	return Claim(e &^ Leaf >> ruleBits), uint32(^e & MaxNetworkRule)
}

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
	ruleBits         = 20 // the programs keep a flow's inspection in the next two
	// MaxNetworkRule is the highest rule index that a leaf can hold.
	MaxNetworkRule = 1<<ruleBits - 1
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
