package nettest

import (
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/internal/network/namespace"
)

// addressSet is the addresses of one family in a world.
type addressSet struct {
	name              string
	host, good, other netip.Addr
}

var (
	addr = netip.MustParseAddr
	v4   = addressSet{"IPv4", addr("192.0.2.1"), addr("192.0.2.10"), addr("192.0.2.66")}
	v6   = addressSet{"IPv6", addr("2001:db8::1"), addr("2001:db8::10"), addr("2001:db8::66")}
)

func inBothFamilies(t *testing.T, test func(*testing.T, addressSet)) {
	for _, f := range []addressSet{v4, v6} {
		t.Run(f.name, func(t *testing.T) { test(t, f) })
	}
}

// world is a host wired to some servers, which have no route to any sandbox.
type world struct{ host, servers *os.File }

func newWorld(t testing.TB) world {
	w := world{host: newNamespace(t), servers: newNamespace(t)}
	wire(t, "uplink", w.host, w.servers)
	configure(t, w.host, "uplink", v4.host, v6.host)
	configure(t, w.servers, "uplink", v4.good, v4.other, v6.good, v6.other)
	return w
}

// newNamespace makes one that doesn't forward, whatever it inherits from this machine.
func newNamespace(t testing.TB) *os.File {
	ns, err := namespace.New()
	must(t, err)
	closeLater(t, ns)
	setSysctl(t, ns, "ipv4/ip_forward", "0")
	setSysctl(t, ns, "ipv6/conf/default/accept_dad", "0")
	in(t, ns, func() error { return netlink.LinkSetUp(named("lo")) })
	return ns
}

func in(t testing.TB, ns *os.File, f func() error) {
	t.Helper()
	must(t, namespace.Do(ns, f))
}

func named(name string) netlink.Link {
	return &netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: name}}
}

func setSysctl(t testing.TB, ns *os.File, path, value string) {
	in(t, ns, func() error { return os.WriteFile("/proc/sys/net/"+path, []byte(value), 0) })
}

func sysctl(t testing.TB, ns *os.File, path string) string {
	var value []byte
	in(t, ns, func() (err error) { value, err = os.ReadFile("/proc/sys/net/" + path); return err })
	return strings.TrimSpace(string(value))
}

func wire(t testing.TB, name string, a, b *os.File) {
	veth := netlink.NewVeth(netlink.NewLinkAttrs())
	veth.Name, veth.PeerName, veth.PeerNamespace = name, name, netlink.NsFd(b.Fd())
	in(t, a, func() error { return netlink.LinkAdd(veth) })
	for _, ns := range []*os.File{a, b} {
		in(t, ns, func() error { return netlink.LinkSetUp(named(name)) })
	}
	// Asking for a link has the kernel act on its carrier now, and not within a second.
	for _, ns := range []*os.File{a, b} {
		eventually(t, name+" is up", func() (up bool) {
			in(t, ns, func() error {
				link, err := netlink.LinkByName(name)
				up = err == nil && link.Attrs().OperState == netlink.OperUp
				return err
			})
			return up
		})
	}
}

// configure gives a link addresses, each in a /24 or a /64.
func configure(t testing.TB, ns *os.File, name string, addresses ...netip.Addr) {
	for _, a := range addresses {
		subnet := &net.IPNet{IP: a.AsSlice(), Mask: net.CIDRMask(min(64, a.BitLen()-8), a.BitLen())}
		in(t, ns, func() error {
			return netlink.AddrAdd(named(name), &netlink.Addr{IPNet: subnet, Flags: unix.IFA_F_NODAD})
		})
		eventually(t, a.String()+" is local", func() (local bool) {
			in(t, ns, func() error {
				routes, err := netlink.RouteGet(a.AsSlice())
				local = err == nil && routes[0].Type == unix.RTN_LOCAL
				return nil
			})
			return local
		})
	}
}

// streamServer echoes, and counts the connections that it accepts.
type streamServer struct{ accepted atomic.Int32 }

func serveStream(t testing.TB, ns *os.File, a netip.Addr, port uint16) *streamServer {
	var listener net.Listener
	in(t, ns, func() (err error) {
		listener, err = net.Listen("tcp", netip.AddrPortFrom(a, port).String())
		return err
	})
	closeLater(t, listener)
	s := &streamServer{}
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			s.accepted.Add(1)
			go func() { _, _ = io.Copy(conn, conn); _ = conn.Close() }()
		}
	}()
	return s
}

func listenUDP(t testing.TB, ns *os.File, a netip.Addr, port uint16) (conn *net.UDPConn) {
	in(t, ns, func() (err error) {
		conn, err = net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.AddrPortFrom(a, port)))
		return err
	})
	closeLater(t, conn)
	must(t, conn.SetDeadline(time.Now().Add(patience)))
	return conn
}

// expectDatagram fails unless the next datagram is want, and returns its sender.
// A test sends an allowed one last, to show that those before it never came.
func expectDatagram(t testing.TB, conn *net.UDPConn, want string) netip.AddrPort {
	t.Helper()
	buffer := make([]byte, 1<<16)
	n, from, err := conn.ReadFromUDPAddrPort(buffer)
	must(t, err)
	if got := string(buffer[:n]); got != want {
		t.Fatalf("received %d bytes, %.40q; want %d, %.40q", len(got), got, len(want), want)
	}
	return from
}

func dial(t testing.TB, ns *os.File, network string, a netip.Addr, port uint16) (conn net.Conn, err error) {
	t.Helper()
	in(t, ns, func() error {
		conn, err = net.DialTimeout(network, netip.AddrPortFrom(a, port).String(), patience)
		return nil
	})
	if err == nil {
		closeLater(t, conn)
		must(t, conn.SetDeadline(time.Now().Add(patience)))
	}
	return conn, err
}

func connect(t testing.TB, ns *os.File, network string, a netip.Addr, port uint16) net.Conn {
	t.Helper()
	conn, err := dial(t, ns, network, a, port)
	must(t, err)
	return conn
}

func say(t testing.TB, conn net.Conn, text string) {
	t.Helper()
	_, err := io.WriteString(conn, text)
	must(t, err)
}

func echo(conn net.Conn) error {
	if _, err := conn.Write([]byte{1}); err != nil {
		return err
	}
	_, err := conn.Read(make([]byte, 1))
	return err
}

// visit makes a connection to port 8000, uses it and closes it. Unlike dial, it may be called on any goroutine.
func visit(ns *os.File, a netip.Addr) error {
	var conn net.Conn
	if err := namespace.Do(ns, func() (err error) {
		conn, err = net.DialTimeout("tcp", netip.AddrPortFrom(a, 8000).String(), patience)
		return err
	}); err != nil {
		return err
	}
	return errors.Join(conn.SetDeadline(time.Now().Add(patience)), echo(conn), conn.Close())
}
