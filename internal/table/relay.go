package table

import "net/netip"

// RelayPriority is the socket priority that a listener at one of a Link's
// RelayPorts must have, besides being bound to the link, to be sent anything.
const RelayPriority = 0x70616c69

// RelayMAC holds the bytes of the relay's Ethernet address behind a Link's RelayDoor.
const RelayMAC = "\x02\x70\x61\x6c\x69\x73"

// Query is a DNS query that a sandbox sent over TCP.
type Query struct {
	Client, Resolver netip.AddrPort
	// Name is in lower case, with no final dot. It is empty if it could not be read.
	Name string
	Type uint16
	// Malformed is set for a message of a kind that is never passed.
	Malformed bool
}
