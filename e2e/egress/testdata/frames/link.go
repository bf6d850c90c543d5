package main

import (
	"encoding/binary"
	"errors"
	"log"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// link is a packet socket on eth0.
type link struct {
	fd           int
	mac, gateway net.HardwareAddr
	ipv4, ipv6   netip.Addr
	lastPort     uint16
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func openLink() *link {
	device := must(netlink.LinkByName("eth0"))
	index := device.Attrs().Index
	l := &link{mac: device.Attrs().HardwareAddr, lastPort: 20000}
	for _, address := range must(netlink.AddrList(device, netlink.FAMILY_ALL)) {
		if own := netip.MustParseAddr(address.IP.String()); own.Is4() {
			l.ipv4 = own
		} else if own.IsGlobalUnicast() {
			l.ipv6 = own
		}
	}
	l.fd = must(unix.Socket(unix.AF_PACKET, unix.SOCK_RAW, 0))
	everything := binary.NativeEndian.Uint16(u16(unix.ETH_P_ALL))
	check(unix.Bind(l.fd, &unix.SockaddrLinklayer{Protocol: everything, Ifindex: index}))
	check(unix.SetsockoptTimeval(l.fd, unix.SOL_SOCKET, unix.SO_RCVTIMEO, &unix.Timeval{Sec: 60}))

	gateway := must(netlink.RouteGet(server4.AsSlice()))[0].Gw.To4()
	l.gateway = net.HardwareAddr{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}
	l.write(l.mac, u16(unix.ETH_P_ARP), []byte{0, 1, 8, 0, 6, 4, 0, 1}, l.mac, l.ipv4.AsSlice(), make([]byte, 6), gateway)
	l.gateway = l.await(func(frame []byte) bool { return be.Uint16(frame[12:]) == unix.ETH_P_ARP })[6:12]
	return l
}

// source returns the sandbox's address for a destination, with a port not yet used.
func (l *link) source(to netip.AddrPort) netip.AddrPort {
	l.lastPort++
	if to.Addr().Is4() {
		return netip.AddrPortFrom(l.ipv4, l.lastPort)
	}
	return netip.AddrPortFrom(l.ipv6, l.lastPort)
}

func (l *link) write(source net.HardwareAddr, rest ...[]byte) {
	must(unix.Write(l.fd, slices.Concat(l.gateway, source, slices.Concat(rest...))))
}

func (l *link) send(packets ...packet) {
	for _, p := range packets {
		l.write(l.mac, p.encode())
	}
}

// await returns the first frame for the sandbox that is wanted.
func (l *link) await(wanted func(frame []byte) bool) []byte {
	for {
		frame := make([]byte, 2048)
		_, err := unix.Read(l.fd, frame)
		if errors.Is(err, unix.EINTR) {
			continue
		}
		check(err)
		if slices.Equal(frame[:6], l.mac) && wanted(frame) {
			return frame
		}
	}
}

// reply waits for what answers a TCP or UDP packet, and returns it from its transport header on.
func (l *link) reply(p packet) []byte {
	at, protocol := 14+20, 14+9
	if p.to.Is6() {
		at, protocol = 14+40, 14+6
	}
	ports := slices.Concat(p.payload[2:4], p.payload[:2])
	return l.await(func(frame []byte) bool { return frame[protocol] == p.protocol && slices.Equal(frame[at:at+4], ports) })[at:]
}

// connect makes a TCP handshake, and returns a maker of segments with data at an offset in the stream.
func (l *link) connect(to netip.AddrPort) func(offset int, data []byte) packet {
	const start = 1000
	from := l.source(to)
	// The kernel would reset a connection that it doesn't know, unless a listener discards the segments.
	family, address := unix.AF_INET6, unix.Sockaddr(&unix.SockaddrInet6{Port: int(from.Port())})
	if from.Addr().Is4() {
		family, address = unix.AF_INET, &unix.SockaddrInet4{Port: int(from.Port())}
	}
	fd := must(unix.Socket(family, unix.SOCK_STREAM, 0))
	check(errors.Join(unix.Bind(fd, address), unix.Listen(fd, 1)))
	check(unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &unix.SockFprog{Len: 1, Filter: &unix.SockFilter{Code: unix.BPF_RET}}))

	opening := tcp(from, to, syn, start-1, 0, nil)
	l.send(opening)
	answer := l.reply(opening)
	if answer[13] != syn|ack {
		log.Fatalf("%s answered with the flags %#x", to, answer[13])
	}
	segment := func(offset int, data []byte) packet {
		return tcp(from, to, ack, start+uint32(offset), be.Uint32(answer[4:])+1, data)
	}
	l.send(segment(0, nil))
	return segment
}
