package nettest

import (
	"errors"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/lab"
)

func answersAreBound(t *testing.T, d *dialogue, f addressSet, pool addressPool) {
	forged, honest := pool.fresh(f), pool.fresh(f)
	query := question("www.a.test", addressType(honest))
	forgery := func(change func(*dns.Msg)) []byte {
		m := replyTo(t, query, addressRecord("www.a.test", forged), addressRecord("ww2.a.test", forged))
		change(m)
		return packed(t, m)
	}
	fitting := forgery(func(*dns.Msg) {})

	// Another socket, whose own query is another.
	other := *d
	other.client = connect(t, d.Namespace(), "udp", f.other, 53)
	otherQuery := question("ww3.a.test", dns.TypeTXT)
	other.forward(t, otherQuery)
	d.forward(t, query)
	other.respond(t, fitting)
	other.deliver(t, replyTo(t, otherQuery))

	for _, change := range []func(*dns.Msg){
		func(m *dns.Msg) { m.Id++ },
		func(m *dns.Msg) { m.Response = false },
		func(m *dns.Msg) { m.Opcode = dns.OpcodeNotify },
		func(m *dns.Msg) { m.Question[0].Name = "ww2.a.test." },
		func(m *dns.Msg) { m.Question[0].Qtype = dns.TypeANY },
		func(m *dns.Msg) { m.Question[0].Qclass = dns.ClassCHAOS },
		func(m *dns.Msg) { m.Question = nil },
	} {
		d.respond(t, forgery(change))
	}
	d.deliver(t, replyTo(t, query, addressRecord("www.a.test", honest)))
	d.respond(t, fitting)
	d.resolve(t, "last.a.test", dns.TypeTXT)
	d.expectReach(t, false, forged)
	d.expectReach(t, true, honest)
}

func chainsAreFollowed(t *testing.T, d *dialogue, f addressSet, pool addressPool) {
	for _, records := range []func(netip.Addr) []string{
		func(a netip.Addr) []string { return aliasChain("www.a.test", 16, a) },
		func(a netip.Addr) []string {
			backwards := aliasChain("www.a.test", 3, a)
			slices.Reverse(backwards)
			return backwards
		},
		func(a netip.Addr) []string {
			return []string{"WWW.a.test 60 CNAME 0/25.Edge.test", `0/25.edge.test 60 TXT "between"`, addressRecord("0/25.eDGE.test", a)}
		},
	} {
		a := pool.fresh(f)
		d.expectReach(t, false, a)
		d.resolve(t, "www.A.test", addressType(a), records(a)...)
		d.take(t)
		d.expectReach(t, true, a)
		if !slices.ContainsFunc(d.take(t), func(e *api.Event) bool {
			return string(e.GetConnection().GetDestination().GetHostname()) == "www.a.test"
		}) {
			t.Error("no connection event has the name that was asked for")
		}
	}
}

func unrelatedRecordsGrantNothing(t *testing.T, d *dialogue, f addressSet, pool addressPool) {
	related, unrelated := pool.fresh(f), pool.fresh(f)
	otherFamily := pool.fresh(map[addressSet]addressSet{v4: v6, v6: v4}[f])
	query := question("www.a.test", addressType(related))
	answer := replyTo(t, query,
		"www.a.test 60 CNAME edge.cdn.test",
		"stray.a.test 60 CNAME lure.a.test",
		addressRecord("lure.a.test", unrelated),
		addressRecord(`edge\.cdn.test`, unrelated),
		addressRecord("edge.cdn.test.evil", unrelated),
		strings.Replace(addressRecord("edge.cdn.test", unrelated), " 60 ", " 60 CH ", 1),
		addressRecord("edge.cdn.test", otherFamily),
		addressRecord("edge.cdn.test", related),
	)
	answer.Ns = zone(t, addressRecord("edge.cdn.test", unrelated))
	answer.Extra = answer.Ns
	d.forward(t, query)
	d.deliver(t, answer)

	failure := replyTo(t, query, addressRecord("www.a.test", unrelated))
	failure.Rcode = dns.RcodeNameError
	d.forward(t, query)
	d.deliver(t, failure)
	d.expectReach(t, true, related)
	d.expectReach(t, false, unrelated, otherFamily)
}

func unusableAnswersAreTruncated(t *testing.T, d *dialogue, f addressSet, pool addressPool) {
	a := pool.fresh(f)
	query := question("www.a.test", addressType(a))
	record := addressRecord("www.a.test", a)
	twice := packed(t, replyTo(t, query, record, record))
	sized := func(size int) *dns.Msg {
		m := withEDNS(replyTo(t, query, record), 1232)
		m.IsEdns0().Option = []dns.EDNS0{&dns.EDNS0_PADDING{Padding: make([]byte, size-len(packed(t, m))-4)}}
		return m
	}
	for name, wire := range map[string][]byte{
		"long chain":      packed(t, replyTo(t, query, aliasChain("www.a.test", 17, a)...)),
		"circle":          packed(t, replyTo(t, query, "www.a.test 60 CNAME x.test", "x.test 60 CNAME www.a.test", record)),
		"cut short":       twice[:len(twice)-1],
		"forward pointer": patched(twice, len(packed(t, query))+1, byte(len(twice)-a.BitLen()/8-12)),
		"too long":        packed(t, sized(1233)),
	} {
		d.forward(t, query)
		d.respond(t, wire)
		if got := unpacked(t, d.next(t)); !got.Truncated || got.Id != query.Id || !slices.Equal(got.Question, query.Question) || len(got.Answer) != 0 {
			t.Errorf("%s: the client got\n%v", name, got)
		}
	}
	d.expectReach(t, false, a)
	d.forward(t, query)
	d.deliver(t, sized(1232))
	d.expectReach(t, true, a)
}

func bothTypesShareASocket(t *testing.T, d *dialogue, pool addressPool) {
	four, six := question("www.a.test", dns.TypeA), question("www.a.test", dns.TypeAAAA)
	for _, query := range []*dns.Msg{four, six, four, six} {
		d.forward(t, query)
	}
	var many []netip.Addr
	var records []string
	for range 75 { // as many as fit
		many = append(many, pool.fresh(v4))
		records = append(records, addressRecord("www.a.test", many[len(many)-1]))
	}
	one := pool.fresh(v6)
	d.deliver(t, replyTo(t, six, addressRecord("www.a.test", one)))
	d.deliver(t, replyTo(t, four, records...))
	d.expectReach(t, true, one, many[0], many[len(many)-1])
}

func newAddressesWorkAtOnce(t *testing.T, s *sandbox, pool addressPool) {
	pairs := 5000
	if lab.Inside() {
		pairs = 20
	}
	d := s.dialogue(t, v4)
	for range pairs {
		must(t, errors.Join(d.client.SetDeadline(time.Now().Add(patience)), d.resolver.SetDeadline(time.Now().Add(patience))))
		a := pool.fresh(v4)
		d.resolve(t, "rotating.a.test", dns.TypeA, addressRecord("rotating.a.test", a))
		conn := as[*net.TCPConn](t, connect(t, s.Namespace(), "tcp", a, 8000))
		raw, err := conn.SyscallConn()
		must(t, err)
		var info *unix.TCPInfo
		must(t, raw.Control(func(fd uintptr) { info, err = unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO) }))
		must(t, errors.Join(err, echo(conn), conn.Close()))
		if info.Total_retrans != 0 {
			t.Fatalf("the first packet to %s was dropped", a)
		}
	}
}
