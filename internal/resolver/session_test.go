package resolver

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/miekg/dns"

	"github.com/palisade-sandbox/palisade/internal/table"
)

// bench is a kernel that allows the names below a.test, and a resolver that gives one answer.
type bench struct {
	records []string
	// spoil changes the answer. If it returns false, none is sent.
	spoil func(*dns.Msg) bool
	full  bool

	judged    []table.Query
	granted   []string
	forwarded int
}

func (b *bench) JudgeQuery(q table.Query) (table.Verdict, error) {
	b.judged = append(b.judged, q)
	audited := q.Name == "audited.test"
	return table.Verdict{Denied: q.Malformed || !strings.HasSuffix(q.Name, ".a.test"), Audited: audited}, nil
}

func (b *bench) Grant(name string, address netip.Addr, ttl time.Duration) error {
	if b.full {
		return errors.New("no room")
	}
	b.granted = append(b.granted, fmt.Sprint(name, " ", address, " ", ttl))
	return nil
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func (b *bench) dial(context.Context, netip.AddrPort) (net.Conn, error) {
	b.forwarded++
	near, far := net.Pipe()
	go func() {
		conn := dns.Conn{Conn: far}
		answer := new(dns.Msg).SetReply(must(conn.ReadMsg()))
		answer.Compress = true
		for _, record := range b.records {
			answer.Answer = append(answer.Answer, must(dns.NewRR(record)))
		}
		if b.spoil == nil || b.spoil(answer) {
			_ = conn.WriteMsg(answer)
		}
	}()
	return near, nil
}

func (b *bench) ask(query *dns.Msg) *dns.Msg {
	answer := new(dns.Msg)
	if answer.Unpack(session{kernel: b, dial: b.dial}.answer(context.Background(), must(query.Pack()))) != nil {
		return nil
	}
	return answer
}

func question(name string, kind uint16) *dns.Msg { return new(dns.Msg).SetQuestion(name, kind) }

func TestWhichQueriesLeave(t *testing.T) {
	option := func(o ...dns.EDNS0) func(*dns.Msg) {
		return func(m *dns.Msg) { m.SetEdns0(4096, true).IsEdns0().Option = o }
	}
	cookie := func(bytes int) dns.EDNS0 {
		return &dns.EDNS0_COOKIE{Code: dns.EDNS0COOKIE, Cookie: strings.Repeat("ab", bytes)}
	}
	const leaves, malformed = -1, dns.RcodeFormatError
	for name, c := range map[string]struct {
		change func(*dns.Msg)
		want   int
	}{
		"mixed case":    {func(m *dns.Msg) { m.Question[0].Name = "_X._tcp.A.test." }, leaves},
		"audited":       {func(m *dns.Msg) { m.Question[0].Name = "audited.test." }, leaves},
		"EDNS":          {option(), leaves},
		"cookie":        {option(cookie(8)), leaves},
		"denied":        {func(m *dns.Msg) { m.Question[0].Name = "nota.test." }, dns.RcodeNameError},
		"root":          {func(m *dns.Msg) { m.Question[0].Name = "." }, dns.RcodeNameError},
		"HTTPS":         {func(m *dns.Msg) { m.Question[0].Qtype = dns.TypeHTTPS }, dns.RcodeSuccess},
		"SVCB":          {func(m *dns.Msg) { m.Question[0].Qtype = dns.TypeSVCB }, dns.RcodeSuccess},
		"dot in label":  {func(m *dns.Msg) { m.Question[0].Name = `x\.a.test.` }, malformed},
		"transfer":      {func(m *dns.Msg) { m.Question[0].Qtype = dns.TypeAXFR }, malformed},
		"class":         {func(m *dns.Msg) { m.Question[0].Qclass = dns.ClassCHAOS }, malformed},
		"update":        {func(m *dns.Msg) { m.Opcode = dns.OpcodeUpdate }, malformed},
		"flag":          {func(m *dns.Msg) { m.Zero = true }, malformed},
		"no question":   {func(m *dns.Msg) { m.Question = nil }, malformed},
		"two questions": {func(m *dns.Msg) { m.Question = append(m.Question, m.Question[0]) }, malformed},
		"record":        {func(m *dns.Msg) { m.Extra = []dns.RR{must(dns.NewRR("b.test. TXT data"))} }, malformed},
		"long cookie":   {option(cookie(41)), malformed},
		"two cookies":   {option(cookie(8), cookie(8)), malformed},
		"padding":       {option(&dns.EDNS0_PADDING{Padding: []byte("data")}), malformed},
	} {
		b, query := &bench{}, question("x.a.test.", dns.TypeA)
		c.change(query)
		answer := b.ask(query)
		if answer == nil || answer.Rcode != max(c.want, 0) || answer.Id != query.Id || (b.forwarded == 1) != (c.want == leaves) ||
			len(b.judged) != 1 || b.judged[0].Malformed != (c.want == malformed) {
			t.Errorf("%s: judged %+v, forwarded %d times, answered %v", name, b.judged, b.forwarded, answer)
		}
	}
}

func TestWhatAnswersGrant(t *testing.T) {
	const address = "x.a.test. 60 A 192.0.2.1"
	chain := func(length int) []string {
		records := []string{"x.a.test. 60 CNAME 1.test.", fmt.Sprintf("%d.test. 60 A 192.0.2.1", length)}
		for i := 1; i < length; i++ {
			records = append(records, fmt.Sprintf("%d.test. 60 CNAME %d.test.", i, i+1))
		}
		return records
	}
	spoiled := func(spoil func(*dns.Msg)) bench {
		return bench{records: []string{address}, spoil: func(m *dns.Msg) bool { spoil(m); return true }}
	}
	const failure = dns.RcodeServerFailure
	for name, c := range map[string]struct {
		bench
		rcode int
		want  string
	}{
		"plain":         {bench{records: []string{address}}, 0, "x.a.test 192.0.2.1 1m0s"},
		"top bit":       {bench{records: []string{"x.a.test. 2147483648 A 192.0.2.1"}}, 0, "x.a.test 192.0.2.1 0s"},
		"out of order":  {bench{records: []string{"C.test. 60 A 192.0.2.2", "b.test. 5 CNAME c.test.", "x.a.test. 60 CNAME b.test.", address}}, 0, "x.a.test 192.0.2.2 5s"},
		"longest chain": {bench{records: chain(maxAliases)}, 0, "x.a.test 192.0.2.1 1m0s"},
		"unrelated":     {bench{records: []string{"y.a.test. 60 A 192.0.2.1", "x.a.test. 60 AAAA 2001:db8::1", "x.a.test. 60 CH A 192.0.2.1"}}, 0, ""},
		"additional":    {spoiled(func(m *dns.Msg) { m.Extra, m.Answer = m.Answer, nil }), 0, ""},
		"error":         {spoiled(func(m *dns.Msg) { m.Rcode = dns.RcodeNameError }), dns.RcodeNameError, ""},
		"other ID":      {spoiled(func(m *dns.Msg) { m.Id++ }), failure, ""},
		"other name":    {spoiled(func(m *dns.Msg) { m.Question[0].Name = "y.a.test." }), failure, ""},
		"long chain":    {bench{records: chain(maxAliases + 1)}, failure, ""},
		"circle":        {bench{records: []string{"x.a.test. 60 CNAME x.a.test.", address}}, failure, ""},
		"too many":      {bench{records: slices.Repeat([]string{address}, maxAddresses+1)}, failure, ""},
		"no room":       {bench{records: []string{address}, full: true}, failure, ""},
	} {
		answer := c.ask(question("X.a.test.", dns.TypeA))
		if got := strings.Join(c.granted, ", "); answer.Rcode != c.rcode || got != c.want || c.rcode == failure && len(answer.Answer) > 0 {
			t.Errorf("%s: granted %q, and answered with code %d and %d records", name, got, answer.Rcode, len(answer.Answer))
		}
	}
}

func TestLimitsEndAConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := &bench{spoil: func(*dns.Msg) bool { return false }}
		for name, use := range map[string]func(*dns.Conn){
			"silence":      func(*dns.Conn) {},
			"half a query": func(c *dns.Conn) { must(c.Conn.Write([]byte{0, 30, 1})) },
			"long query":   func(c *dns.Conn) { must(c.Conn.Write([]byte{0xff, 0xff})) },
			"unread answer": func(c *dns.Conn) {
				_ = c.WriteMsg(question("b.test.", dns.TypeA))
				time.Sleep(clientWait + time.Second)
			},
			"many queries to a silent resolver": func(c *dns.Conn) {
				for range maxQueries {
					_ = c.WriteMsg(question("x.a.test.", dns.TypeA))
					if answer := must(c.ReadMsg()); answer.Rcode != dns.RcodeServerFailure {
						t.Errorf("got %v", answer)
					}
				}
				if c.WriteMsg(question("x.a.test.", dns.TypeA)) == nil {
					t.Error("a query past the limit was read")
				}
			},
		} {
			near, far := net.Pipe()
			go session{kernel: b, dial: b.dial}.serve(t.Context(), far)
			use(&dns.Conn{Conn: near})
			if rest, err := io.ReadAll(near); err != nil || len(rest) > 0 {
				t.Errorf("%s: got %q, %v", name, rest, err)
			}
		}
	})
}

// FuzzQuery checks that the name that is judged is the one that the bytes spell.
func FuzzQuery(f *testing.F) {
	f.Add(must(question("X.a.test.", dns.TypeA).Pack()))
	f.Add(must(question("_x.a.test.", dns.TypeSRV).SetEdns0(512, true).Pack()))
	f.Add(append(must(question("x.a.test.", dns.TypeA).Pack()), 0))
	f.Fuzz(func(t *testing.T, wire []byte) {
		request, query := readQuery(wire)
		if query.Malformed {
			if request != nil {
				emptyAnswer(request, dns.RcodeFormatError)
			}
			return
		}
		var labels []string
		rest := wire[headerBytes:]
		for ; rest[0] != 0; rest = rest[1+rest[0]:] {
			labels = append(labels, strings.ToLower(string(rest[1:1+rest[0]])))
		}
		if !slices.Equal(labels, strings.FieldsFunc(query.Name, func(r rune) bool { return r == '.' })) || len(rest) > 5 && request.IsEdns0() == nil {
			t.Errorf("%q was accepted as %q", wire, query.Name)
		}
	})
}
