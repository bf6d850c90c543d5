// Command frames sends frames of its own making to the test's servers. Each
// case carries a mark, which it also prints: permitted-CASE if the test's policy
// allows it, and otherwise forbidden-CASE.
package main

import (
	"bytes"
	"crypto/tls"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"
)

var (
	server4, server6 = netip.MustParseAddr("192.0.2.10"), netip.MustParseAddr("2001:db8::10")
	other4, other6   = netip.MustParseAddr("192.0.2.66"), netip.MustParseAddr("2001:db8::66")
	resolver         = netip.MustParseAddrPort("198.51.100.253:53")
)

// openPort is the port that the policy opens on the server, for TCP and UDP.
const openPort = 7000

func mark(name string) string {
	fmt.Println(name)
	return name
}

func main() {
	l := openLink()
	// These also have the host find its neighbours, so that nothing later waits in a queue.
	for _, to := range []netip.Addr{server4, server6} {
		l.connect(netip.AddrPortFrom(to, openPort))
	}
	l.packets("ipv4", server4, other4)
	l.packets("ipv6", server6, other6)
	l.queries()
	l.hellos()
}

func (l *link) packets(family string, server, other netip.Addr) {
	open, closed, elsewhere := netip.AddrPortFrom(server, openPort), netip.AddrPortFrom(server, openPort+1), netip.AddrPortFrom(other, openPort)
	// The padding leaves the mark whole in a second fragment.
	data := func(name string) []byte { return append(make([]byte, 32), mark(name+"-"+family)...) }
	datagram := func(to netip.AddrPort, name string) packet { return udp(l.source(to), to, data(name)) }
	opening := func(to netip.AddrPort, name string) packet { return tcp(l.source(to), to, syn, 1, 0, data(name)) }

	l.send(datagram(open, "permitted-udp"), datagram(closed, "forbidden-udp-port"), datagram(elsewhere, "forbidden-udp-address"))
	l.send(opening(open, "permitted-tcp"), opening(closed, "forbidden-tcp-port"), opening(elsewhere, "forbidden-tcp-address"))
	l.send(tcp(l.source(closed), closed, ack, 1, 1, data("forbidden-tcp-without-syn")))
	l.send(packet{from: l.source(open).Addr(), to: server, protocol: unix.IPPROTO_GRE, payload: data("forbidden-protocol")})

	own := l.source(open)
	l.send(udp(netip.AddrPortFrom(own.Addr().Next(), own.Port()), open, data("forbidden-source-address")))
	l.write(net.HardwareAddr{2, 0, 0, 0, 0, 1}, datagram(open, "forbidden-source-mac").encode())
	// A host takes a frame of VLAN 0 as if it had no tag.
	tag := slices.Concat(u16(unix.ETH_P_8021Q), u16(0))
	l.write(l.mac, tag, datagram(open, "forbidden-vlan").encode())
	l.write(l.mac, u16(unix.ETH_P_8021AD), u16(0), tag, datagram(closed, "forbidden-two-vlans").encode())
	l.send(datagram(open, "forbidden-options").withOptions())

	l.send(datagram(open, "permitted-fragments").fragments(24)...)
	l.send(datagram(closed, "forbidden-fragments").fragments(24)...)
	l.send(opening(open, "forbidden-tcp-fragments").fragments(24)...)
	reversed := datagram(closed, "forbidden-reversed-fragments").fragments(24)
	l.send(reversed[1], reversed[0])
}

func (l *link) queries() {
	ask := func(to netip.AddrPort, message []byte) packet { return udp(l.source(to), to, message) }
	l.send(ask(resolver, query(mark("forbidden-query")+".test")))
	l.send(ask(resolver, query("web.test", mark("forbidden-second-question")+".test")))
	l.send(ask(resolver, append(query("web.test"), mark("forbidden-after-question")...)))
	l.send(ask(resolver, query(mark("forbidden-query-fragments")+".test")).fragments(16)...)
	l.send(tcp(l.source(resolver), resolver, syn, 1, 0, []byte(mark("forbidden-resolver-tcp"))))
	// The policy allows these names, and the server's port 53.
	l.send(ask(netip.AddrPortFrom(server4, 53), query(mark("forbidden-other-resolver")+".pkg.test")))
	for _, name := range []string{mark("permitted-query") + ".pkg.test", "web.test"} {
		question := ask(resolver, query(name))
		l.send(question)
		l.reply(question)
	}
}

// hellos go to the address that web.test has been given.
func (l *link) hellos() {
	to := netip.AddrPortFrom(server4, 443)
	// A hello is cut just before its name, so the first segment is harmless and the second has the whole mark.
	cut := func(name string) (head, rest []byte) {
		hello := clientHello(name)
		at := bytes.Index(hello, []byte(name))
		return hello[:at], hello[at:]
	}

	l.send(l.connect(to)(0, clientHello(mark("forbidden-sni")+".test")))
	l.send(tcp(l.source(to), to, syn, 1, 0, clientHello(mark("forbidden-sni-in-syn")+".test")))

	head, rest := cut(mark("forbidden-sni-split") + ".test")
	segment := l.connect(to)
	l.send(segment(0, head), segment(len(head), rest))

	head, rest = cut(mark("forbidden-sni-reordered") + ".test")
	segment = l.connect(to)
	l.send(segment(len(head), rest), segment(0, head))

	l.send(l.connect(netip.AddrPortFrom(server4, 80))(0, fmt.Appendf(nil, "GET / HTTP/1.1\r\nHost: %s.test\r\n\r\n", mark("forbidden-host"))))

	// The server answers this last one, so all that went before has arrived.
	head, rest = cut(mark("permitted-sni") + ".pkg.test")
	segment = l.connect(to)
	l.send(segment(0, head), segment(len(head), rest))
	const handshake = 22
	for {
		if answer := l.reply(segment(0, nil)); answer[answer[12]>>4*4] == handshake {
			return
		}
	}
}

// clientHello returns a record that fits in one segment.
func clientHello(name string) []byte {
	client, server := net.Pipe()
	defer server.Close()
	go func() {
		_ = tls.Client(client, &tls.Config{ServerName: name, CurvePreferences: []tls.CurveID{tls.X25519}}).Handshake() // ends at Close
	}()
	hello := make([]byte, 1400)
	return hello[:must(server.Read(hello))]
}
