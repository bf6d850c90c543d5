package network

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/internal/network/namespace"
)

const resolvConf = "/etc/resolv.conf"

// stubUpstreams are where the resolvers that listen on loopback list the servers that they ask.
var stubUpstreams = []string{
	"/run/systemd/resolve/resolv.conf",
	"/run/NetworkManager/no-stub-resolv.conf",
	"/run/dnsmasq/resolv.conf",
}

// HostResolvers returns the host's upstream resolvers, in order of preference.
// If it names a stub on loopback, which no sandbox can reach, the stub's own take its place.
func HostResolvers() []netip.Addr { return upstreamResolvers(resolvConf, stubUpstreams) }

func upstreamResolvers(primary string, stubs []string) []netip.Addr {
	found := nameservers(primary)
	if at := slices.IndexFunc(found, netip.Addr.IsLoopback); at >= 0 {
		for _, file := range stubs {
			if upstream := slices.DeleteFunc(nameservers(file), netip.Addr.IsLoopback); len(upstream) > 0 {
				found = slices.Insert(slices.DeleteFunc(found, netip.Addr.IsLoopback), at, upstream...)
				break
			}
		}
	}
	var unique []netip.Addr
	for _, address := range found {
		if !slices.Contains(unique, address) {
			unique = append(unique, address)
		}
	}
	return unique
}

// nameservers reads a file as the C library does: what is missing or malformed names no server.
func nameservers(file string) (found []netip.Addr) {
	text, _ := os.ReadFile(file)
	for line := range strings.Lines(string(text)) {
		if fields := strings.Fields(line); len(fields) > 1 && fields[0] == "nameserver" {
			if address, err := netip.ParseAddr(fields[1]); err == nil {
				found = append(found, address.Unmap())
			}
		}
	}
	return found
}

// CheckResolverIn returns why a sandbox whose link lies in ns can't send to a
// resolver, if it can't. It consults the routes, and sends nothing. A nil ns is the caller's.
func CheckResolverIn(ns *os.File, address netip.Addr) error {
	if ns == nil {
		return checkResolver(address)
	}
	return namespace.Do(ns, func() error { return checkResolver(address) })
}

func checkResolver(address netip.Addr) error {
	switch {
	case address.IsLoopback():
		return errors.New("it is on the host's loopback interface")
	case address.Is6() && address.IsLinkLocalUnicast() || address.Zone() != "":
		return errors.New("it is link-local")
	case !address.IsGlobalUnicast() && !address.IsLinkLocalUnicast():
		return errors.New("it is not one machine's address")
	case address.Is6() && !hasIPv6():
		return errors.New("IPv6 is switched off")
	}
	routes, err := netlink.RouteGet(address.AsSlice())
	if err != nil {
		return fmt.Errorf("there is no route to it (%w)", err)
	}
	if len(routes) == 0 || routes[0].Type != unix.RTN_UNICAST && routes[0].Type != unix.RTN_LOCAL {
		return errors.New("there is no route to it")
	}
	return nil
}
