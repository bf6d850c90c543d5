package network

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/internal/network/namespace"
)

// Publish leads ports of the host to the sandbox, until the link is closed or
// this process dies. Clients keep their addresses, except those on loopback,
// which the sandbox sees as its gateway. Call it once, after Up.
func (l *Link) Publish(ports []Port) error {
	if len(ports) == 0 {
		return nil
	}
	return namespace.Do(l.host, func() error {
		for _, port := range ports {
			held, err := l.reserve(port)
			if err != nil {
				return fmt.Errorf("publish %s: %w", port, err)
			}
			l.published = append(l.published, held)
		}
		rules, err := translatePorts(l.record.Name, ports, l.addresses)
		if err != nil {
			return fmt.Errorf("publish ports (the kernel needs nft_nat and nft_fib_inet): %w", err)
		}
		forget := closerFunc(func() error { return namespace.Do(l.host, func() error { return forgetDatagrams(ports) }) })
		l.published = append(l.published, forget, rules)
		return forgetDatagrams(ports)
	})
}

// unpublish undoes Publish, last step first.
func (l *Link) unpublish() (err error) {
	for _, step := range slices.Backward(l.published) {
		err = errors.Join(err, step.Close())
	}
	l.published = nil
	return err
}

type closerFunc func() error

func (f closerFunc) Close() error { return f() }

// reserve binds a port, since translation would silently take it from a program that has it or wants it.
func (l *Link) reserve(port Port) (held io.Closer, err error) {
	address := netip.AddrPortFrom(port.Address, port.Host)
	if port.UDP {
		held, err = net.ListenUDP(port.listenNetwork(), net.UDPAddrFromAddrPort(address))
	} else {
		var listener *net.TCPListener
		if listener, err = net.ListenTCP(port.listenNetwork(), net.TCPAddrFromAddrPort(address)); err == nil {
			held = forwardLoopback(listener, l.host, netip.AddrPortFrom(l.addresses.IPv4.Addr(), port.Guest))
		}
	}
	switch {
	case errors.Is(err, unix.EADDRINUSE):
		return nil, fmt.Errorf("the host's %s port %d is in use; choose another, or end what has it", port.Protocol(), port.Host)
	case errors.Is(err, unix.EADDRNOTAVAIL):
		return nil, fmt.Errorf("%s is not an address of this host", port.Address)
	}
	return held, err
}

// forgetDatagrams has UDP clients of the ports routed afresh. Connection
// tracking translates only a flow's first packet, and a steady sender's never ends.
func forgetDatagrams(ports []Port) error {
	if !slices.ContainsFunc(ports, func(p Port) bool { return p.UDP }) {
		return nil
	}
	own, err := dump("addresses", func() ([]netlink.Addr, error) { return netlink.AddrList(nil, netlink.FAMILY_ALL) })
	if err != nil {
		return err
	}
	for _, family := range []netlink.InetFamily{unix.AF_INET, unix.AF_INET6} {
		_, err := netlink.ConntrackDeleteFilters(netlink.ConntrackTable, family, datagramsTo{ports, own})
		if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
			return fmt.Errorf("forget the UDP flows of published ports (the kernel needs nf_conntrack_netlink): %w", err)
		}
	}
	return nil
}

// datagramsTo matches the UDP flows that were addressed to one of the ports on the host itself.
type datagramsTo struct {
	ports []Port
	own   []netlink.Addr
}

func (d datagramsTo) MatchConntrackFlow(flow *netlink.ConntrackFlow) bool {
	to := flow.Forward
	return to.Protocol == unix.IPPROTO_UDP &&
		slices.ContainsFunc(d.own, func(a netlink.Addr) bool { return a.IP.Equal(to.DstIP) }) &&
		slices.ContainsFunc(d.ports, func(p Port) bool {
			return p.UDP && p.Host == to.DstPort &&
				(!p.Address.IsValid() || p.Address.IsUnspecified() || to.DstIP.Equal(p.Address.AsSlice()))
		})
}
