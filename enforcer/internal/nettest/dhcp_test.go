package nettest

import (
	"net/netip"
	"slices"
	"testing"

	"github.com/palisade-sandbox/palisade/internal/network"
)

// No rule opens the host's address, so the exchange passes only as DHCP.
func TestLeaseIsRenewed(t *testing.T) {
	s := newRig(t).start(t, network.NewVeth, usualPolicy)
	own := s.Addresses()
	server, client := listenUDP(t, s.rig.host, own.Gateway4, 67), listenUDP(t, s.Namespace(), own.IPv4.Addr(), 68)
	request := slices.Concat([]byte{1, 1, 6, 0}, make([]byte, 24), own.MAC, make([]byte, 206))
	_, err := client.WriteToUDPAddrPort(request, netip.AddrPortFrom(own.Gateway4, 67))
	must(t, err)
	from := expectDatagram(t, server, string(request))

	// The same port on another of the host's addresses is no DHCP server, and sends first.
	_, err = listenUDP(t, s.rig.host, v4.host, 67).WriteToUDPAddrPort([]byte("stranger"), from)
	must(t, err)
	_, err = server.WriteToUDPAddrPort([]byte("lease"), from)
	must(t, err)
	expectDatagram(t, client, "lease")
}
