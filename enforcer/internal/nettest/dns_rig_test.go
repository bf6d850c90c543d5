package nettest

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/miekg/dns"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/internal/table"
)

const lookupPolicy = `egress:
  allow:
    - {host: "**.a.test", ports: [8000]}
    - {host: "*.b.test", ports: [8000]}
  deny:
    - {host: bad.a.test}
`

// withResolvers makes the other server the resolver, in both families.
func withResolvers(l *table.Link) { l.Resolvers = []netip.Addr{v4.other, v6.other} }

func question(name string, kind uint16) *dns.Msg {
	return &dns.Msg{
		MsgHdr:   dns.MsgHdr{Id: 0x1234, RecursionDesired: true},
		Question: []dns.Question{{Name: dns.Fqdn(name), Qtype: kind, Qclass: dns.ClassINET}},
	}
}

func withEDNS(m *dns.Msg, size uint16, options ...dns.EDNS0) *dns.Msg {
	m.SetEdns0(size, true).IsEdns0().Option = options
	return m
}

func cookie(size int) dns.EDNS0 {
	return &dns.EDNS0_COOKIE{Code: dns.EDNS0COOKIE, Cookie: strings.Repeat("c0", size)}
}

func zone(t testing.TB, lines ...string) (records []dns.RR) {
	for _, line := range lines {
		record, err := dns.NewRR(line)
		must(t, err)
		records = append(records, record)
	}
	return records
}

func replyTo(t testing.TB, query *dns.Msg, records ...string) *dns.Msg {
	m := new(dns.Msg).SetReply(query)
	m.Compress, m.RecursionAvailable, m.Answer = true, true, zone(t, records...)
	return m
}

func addressType(a netip.Addr) uint16 {
	if a.Is4() {
		return dns.TypeA
	}
	return dns.TypeAAAA
}

func addressRecord(name string, a netip.Addr) string {
	return fmt.Sprintf("%s 60 %s %s", name, dns.Type(addressType(a)), a)
}

// aliasChain leads from name through n CNAME records to an address.
func aliasChain(name string, n int, a netip.Addr) (records []string) {
	for i := range n {
		next := fmt.Sprintf("c%d.cdn.test", i)
		records, name = append(records, name+" 60 CNAME "+next), next
	}
	return append(records, addressRecord(name, a))
}

func packed(t testing.TB, m *dns.Msg) []byte {
	t.Helper()
	wire, err := m.Pack()
	must(t, err)
	return wire
}

func unpacked(t testing.TB, wire []byte) *dns.Msg {
	t.Helper()
	m := new(dns.Msg)
	if err := m.Unpack(wire); err != nil {
		t.Fatalf("read %x: %v", wire, err)
	}
	return m
}

// dialogue is a client's socket in a sandbox and its resolver's. The test speaks for both.
type dialogue struct {
	*sandbox
	client   net.Conn
	resolver *net.UDPConn
	peer     netip.AddrPort // the client, as the resolver sees it
}

func (s *sandbox) dialogue(t testing.TB, f addressSet) *dialogue {
	return &dialogue{sandbox: s, client: connect(t, s.Namespace(), "udp", f.other, 53), resolver: listenUDP(t, s.rig.servers, f.other, 53)}
}

// forward sends a query, and fails unless it is the next that the resolver gets.
func (d *dialogue) forward(t testing.TB, query *dns.Msg) {
	t.Helper()
	wire := string(packed(t, query))
	say(t, d.client, wire)
	d.peer = expectDatagram(t, d.resolver, wire)
}

func (d *dialogue) respond(t testing.TB, wire []byte) {
	t.Helper()
	_, err := d.resolver.WriteToUDPAddrPort(wire, d.peer)
	must(t, err)
}

func (d *dialogue) next(t testing.TB) []byte {
	t.Helper()
	buffer := make([]byte, 2048)
	n, err := d.client.Read(buffer)
	must(t, err)
	return buffer[:n]
}

// deliver sends an answer, and fails unless it is the next that the client gets.
func (d *dialogue) deliver(t testing.TB, answer *dns.Msg) {
	t.Helper()
	wire := packed(t, answer)
	d.respond(t, wire)
	if got := d.next(t); !bytes.Equal(got, wire) {
		t.Fatalf("the client got\n%v\nwant\n%v", unpacked(t, got), answer)
	}
}

func (d *dialogue) resolve(t testing.TB, name string, kind uint16, records ...string) {
	t.Helper()
	query := question(name, kind)
	d.forward(t, query)
	d.deliver(t, replyTo(t, query, records...))
}

// expectLocal fails unless a query gets an empty answer that the resolver didn't send.
func (d *dialogue) expectLocal(t testing.TB, query *dns.Msg, rcode int) {
	t.Helper()
	say(t, d.client, string(packed(t, query)))
	got := unpacked(t, d.next(t))
	want := dns.MsgHdr{Id: query.Id, Response: true, RecursionDesired: true, RecursionAvailable: true, Rcode: rcode}
	if got.MsgHdr != want || !slices.Equal(got.Question, query.Question) || len(got.Answer) != 0 || len(got.Extra) != len(query.Extra) {
		t.Fatalf("the answer to\n%v\nis\n%v\nwant an empty %s", query, got, dns.RcodeToString[rcode])
	}
}

// expectLookups fails unless the lookup events since the last take are these, each "NAME TYPE ACTION REASON".
func (s *sandbox) expectLookups(t testing.TB, want ...string) {
	t.Helper()
	var got []string
	for _, e := range s.take(t) {
		if l, v := e.GetLookup(), e.GetVerdict(); l != nil {
			action := strings.TrimPrefix(v.GetAction().String(), "ACTION_")
			if v.GetAudited() {
				action = "AUDIT"
			}
			got = append(got, fmt.Sprintf("%s %s %s %s", l.GetName(), dns.Type(l.GetType()), action, strings.TrimPrefix(v.GetReason().String(), "REASON_")))
		}
	}
	if !slices.Equal(got, want) {
		t.Fatalf("lookups:\n got %q\nwant %q", got, want)
	}
}

// expectReach fails unless connections to the addresses get through, or are refused, as wanted. A server listens on all.
func (s *sandbox) expectReach(t testing.TB, want bool, addresses ...netip.Addr) {
	t.Helper()
	for _, a := range addresses {
		conn, err := dial(t, s.Namespace(), "tcp", a, 8000)
		if err == nil {
			must(t, echo(conn))
		} else if !errors.Is(err, unix.ECONNREFUSED) {
			t.Fatal(err)
		}
		if (err == nil) != want {
			t.Fatalf("connect to %s: reached is %t, want %t", a, err == nil, want)
		}
	}
}

// addressPool hands out addresses of the servers that no test has used.
type addressPool map[addressSet]netip.Addr

func (p addressPool) fresh(f addressSet) netip.Addr {
	p[f] = p[f].Next()
	return p[f]
}

// servePool routes a range of each family to the servers, and has them listen on all of it.
func (w world) servePool(t testing.TB) addressPool {
	pool := addressPool{}
	for f, cidr := range map[addressSet]string{v4: "198.18.0.0/16", v6: "2001:db8:1::/64"} {
		_, subnet, err := net.ParseCIDR(cidr)
		must(t, err)
		in(t, w.host, func() error { return netlink.RouteAdd(&netlink.Route{Dst: subnet, Gw: f.good.AsSlice()}) })
		in(t, w.servers, func() error {
			const loopback = 1
			return netlink.RouteAdd(&netlink.Route{Dst: subnet, LinkIndex: loopback, Type: unix.RTN_LOCAL, Table: unix.RT_TABLE_LOCAL, Scope: netlink.SCOPE_HOST})
		})
		pool[f] = netip.MustParsePrefix(cidr).Addr()
	}
	serveStream(t, w.servers, netip.IPv6Unspecified(), 8000)
	return pool
}
