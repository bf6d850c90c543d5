package nettest

import (
	"bytes"
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/palisade-sandbox/palisade/internal/lab"
)

// maxFuzzed keeps a frame within what a test run takes.
const maxFuzzed = 3000

func plainName(name string) string { return strings.ToLower(strings.TrimSuffix(name, ".")) }

func familyOf(ipv6 bool) addressSet { return map[bool]addressSet{false: v4, true: v6}[ipv6] }

func querySeeds(t testing.TB) (seeds [][]byte) {
	for _, name := range []string{"www.a.test", "_x._tcp.A.test", "p.b.test", "bad.a.test", "nota.test", longestName} {
		seeds = append(seeds, packed(t, question(name, dns.TypeA)), packed(t, withEDNS(question(name, dns.TypeAAAA), 4096, cookie(8))))
	}
	return append(seeds, packed(t, withEDNS(question("www.a.test", dns.TypeHTTPS), 512)))
}

// checkQuery compares the kernel's reading of a query with miekg/dns's, and reports whether it left.
func (h *dnsHarness) checkQuery(t testing.TB, f addressSet, wire []byte) bool {
	action, out := h.pass(t, f, false, 1000, wire)
	reported := h.takeReported(t)
	if len(reported) != 1 {
		t.Fatalf("%x was reported as %q, want one event", wire, reported)
	}
	if action == dropped {
		return false
	}
	got := unpacked(t, out)
	if action == answered && got.Response && got.Rcode == dns.RcodeFormatError {
		return false
	}

	query := unpacked(t, wire)
	if len(query.Question) != 1 || plainName(query.Question[0].Name) != reported[0] {
		t.Fatalf("the kernel read %q in\n%v", reported[0], query)
	}
	q := query.Question[0]
	denied := h.reference.Lookup(q.Name).Denied
	if denied || q.Qtype == dns.TypeHTTPS || q.Qtype == dns.TypeSVCB {
		if action != answered || (got.Rcode == dns.RcodeNameError) != denied || !slices.Equal(got.Question, query.Question) {
			t.Fatalf("action %d turned\n%v\ninto\n%v", action, query, got)
		}
		return false
	}

	// Built again from the few things that a query may say, it must come out the same.
	want := question(q.Name, q.Qtype)
	want.MsgHdr = dns.MsgHdr{Id: query.Id, RecursionDesired: query.RecursionDesired, AuthenticatedData: query.AuthenticatedData, CheckingDisabled: query.CheckingDisabled}
	if opt := query.IsEdns0(); opt != nil {
		want.SetEdns0(min(opt.UDPSize(), 1232), opt.Do())
		if len(opt.Option) == 1 && opt.Option[0].Option() == dns.EDNS0COOKIE {
			want.IsEdns0().Option = opt.Option
		}
	}
	if action != passed || !bytes.Equal(out, packed(t, want)) {
		t.Fatalf("action %d turned %x into %x, want\n%v", action, wire, out, want)
	}
	if action, _ := h.pass(t, f, true, 1000, packed(t, replyTo(t, want))); action != passed {
		t.Fatalf("the answer to %x gets action %d", wire, action)
	}
	return true
}

func answerSeeds(t testing.TB) (seeds [][]byte) {
	for _, a := range []netip.Addr{v4.good, v6.good} {
		query := question("www.a.test", addressType(a))
		mixed := replyTo(t, query, addressRecord("x.test", a), "WWW.a.test 60 CNAME X.test", `x.test 60 TXT "text"`,
			"y.test 60 CNAME z.test", addressRecord("z.test", a.Next()), addressRecord("y.test", a.Prev()))
		mixed.Extra = zone(t, addressRecord("x.test", a.Next().Next()))
		seeds = append(seeds, packed(t, mixed), packed(t, replyTo(t, query, aliasChain("www.a.test", 3, a)...)),
			packed(t, replyTo(t, query, addressRecord("www.a.test", a), addressRecord("www.a.test", a.Next()))))
		mixed.Compress = false
		seeds = append(seeds, packed(t, mixed))
	}
	return seeds
}

// answerSection reads the CNAME and address records with miekg/dns. It skips
// the data of other types, as the kernel does, where Msg.Unpack might give up.
func answerSection(t testing.TB, wire []byte) (records []dns.RR) {
	_, at, err := dns.UnpackDomainName(wire, 12)
	must(t, err)
	at += 4
	for range be.Uint16(wire[6:]) {
		_, fields, err := dns.UnpackDomainName(wire, at)
		if err != nil || fields+10 > len(wire) {
			t.Fatalf("%x was passed, with a bad record at %d: %v", wire, at, err)
		}
		kind, class := be.Uint16(wire[fields:]), be.Uint16(wire[fields+2:])
		if class == dns.ClassINET && (kind == dns.TypeA || kind == dns.TypeAAAA || kind == dns.TypeCNAME) {
			record, _, err := dns.UnpackRR(wire, at)
			if err != nil {
				t.Fatalf("%x was passed, with a bad record at %d: %v", wire, at, err)
			}
			records = append(records, record)
		}
		at = fields + 10 + int(be.Uint16(wire[fields+8:]))
	}
	return records
}

func expectedGrants(records []dns.RR, q dns.Question) (grants []string) {
	name := q.Name
	owned := func(r dns.RR, kind uint16) bool {
		return r.Header().Rrtype == kind && strings.EqualFold(r.Header().Name, name)
	}
	for range records {
		if i := slices.IndexFunc(records, func(r dns.RR) bool { return owned(r, dns.TypeCNAME) }); i >= 0 {
			name = dns.Field(records[i], 1)
		}
	}
	for _, r := range records {
		if owned(r, q.Qtype) {
			grants = append(grants, plainName(q.Name)+" "+addr(dns.Field(r, 1)).String())
		}
	}
	slices.Sort(grants)
	return slices.Compact(grants)
}

// checkAnswer compares what the kernel grants for an answer with what miekg/dns reads, and reports whether that is anything.
func (h *dnsHarness) checkAnswer(t testing.TB, f addressSet, kind uint16, wire []byte) bool {
	query, port := question("www.a.test", kind), 2000+kind
	if action, _ := h.pass(t, f, false, port, packed(t, query)); action != passed {
		t.Fatalf("the query gets action %d", action)
	}
	h.takeReported(t)
	action, out := h.pass(t, f, true, port, wire)
	granted := h.takeGrants(t)

	var want []string
	if action != dropped {
		name, end, err := dns.UnpackDomainName(out, 12)
		must(t, err)
		got := unpacked(t, patched(out[:end+4], 6, 0, 0, 0, 0, 0, 0))
		if got.Id != query.Id || !got.Response || plainName(name) != "www.a.test" || len(got.Question) != 1 || got.Question[0].Qtype != kind {
			t.Fatalf("%x was taken for the answer to\n%v", wire, query)
		}
		if !bytes.Equal(out, wire) {
			if !got.Truncated || len(out) != end+4 {
				t.Fatalf("%x became %x, which is not an empty, truncated answer", wire, out)
			}
		} else if got.Rcode == dns.RcodeSuccess {
			want = expectedGrants(answerSection(t, wire), query.Question[0])
		}
	}
	if !slices.Equal(granted, want) {
		t.Fatalf("%x (action %d) granted %q, want %q", wire, action, granted, want)
	}
	return len(granted) > 0
}

func FuzzDNSQuery(f *testing.F) {
	bad := badQueries(f)
	for i, seed := range querySeeds(f) {
		f.Add(seed, i%3 == 0)
	}
	for _, name := range slices.Sorted(maps.Keys(bad)) {
		f.Add(bad[name], false)
	}
	h := newDNSHarness(f)
	f.Fuzz(func(t *testing.T, wire []byte, ipv6 bool) {
		h.checkQuery(t, familyOf(ipv6), wire[:min(len(wire), maxFuzzed)])
	})
}

func FuzzDNSAnswer(f *testing.F) {
	for i, seed := range answerSeeds(f) {
		f.Add(seed, i%2 == 0, unpacked(f, seed).Question[0].Qtype == dns.TypeAAAA)
	}
	h := newDNSHarness(f)
	f.Fuzz(func(t *testing.T, wire []byte, ipv6, asksForIPv6 bool) {
		h.checkAnswer(t, familyOf(ipv6), addressType(familyOf(asksForIPv6).good), wire[:min(len(wire), maxFuzzed)])
	})
}

func mutationsAreReadAlike(t *testing.T, h *dnsHarness) {
	rounds := 10000
	if lab.Inside() {
		rounds = 100
	}
	g := generator{rand.New(rand.NewPCG(53, 1232))}
	queries, answers := querySeeds(t), answerSeeds(t)
	var left, granting int
	for range rounds {
		f, answer := pick(g, v4, v6), pick(g, answers...)
		if h.checkQuery(t, f, mutateMessage(g.Rand, pick(g, queries...))) {
			left++
		}
		if h.checkAnswer(t, f, unpacked(t, answer).Question[0].Qtype, mutateMessage(g.Rand, answer)) {
			granting++
		}
	}
	t.Logf("of %d each, %d queries left and %d answers granted something", rounds, left, granting)
	if min(left, granting) < rounds/50 {
		t.Error("too few mutations are accepted for the comparison to mean much")
	}
}
