package nettest

import (
	"slices"
	"strings"
	"testing"

	"github.com/miekg/dns"
	"github.com/vishvananda/netlink"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/network"
)

// longestName has 253 bytes.
var longestName = strings.Repeat(strings.Repeat("x", 63)+".", 3) + strings.Repeat("y", 54) + ".a.test"

func TestLookups(t *testing.T) {
	r := newRig(t)
	pool := r.servePool(t)
	s := r.start(t, network.NewVeth, lookupPolicy, withResolvers)
	inBothFamilies(t, func(t *testing.T, f addressSet) {
		run := func(name string, test func(*testing.T, *dialogue)) {
			t.Run(name, func(t *testing.T) { test(t, s.dialogue(t, f)) })
		}
		run("only allowed names leave", onlyAllowedNamesLeave)
		run("service bindings are empty", serviceBindingsAreEmpty)
		run("bad queries never leave", badQueriesNeverLeave)
		run("the answer size is clamped", answerSizeIsClamped)
		run("answers are bound to queries", func(t *testing.T, d *dialogue) { answersAreBound(t, d, f, pool) })
		run("chains are followed", func(t *testing.T, d *dialogue) { chainsAreFollowed(t, d, f, pool) })
		run("unrelated records grant nothing", func(t *testing.T, d *dialogue) { unrelatedRecordsGrantNothing(t, d, f, pool) })
		run("unusable answers are truncated", func(t *testing.T, d *dialogue) { unusableAnswersAreTruncated(t, d, f, pool) })
		run("both types share a socket", func(t *testing.T, d *dialogue) { bothTypesShareASocket(t, d, pool) })
	})
	t.Run("each new address works at once", func(t *testing.T) { newAddressesWorkAtOnce(t, s, pool) })
	t.Run("audited names", func(t *testing.T) { auditedNamesLeave(t, r, pool) })
	t.Run("a guest on a tap", func(t *testing.T) { guestLookups(t, r) })
}

func onlyAllowedNamesLeave(t *testing.T, d *dialogue) {
	d.take(t)
	var want []string
	for _, name := range []string{"nota.test", "a.test", "p.q.b.test", "www.a.test.evil", ""} {
		d.expectLocal(t, question(name, dns.TypeA), dns.RcodeNameError)
		want = append(want, name+" A DENY NO_RULE")
	}
	d.expectLocal(t, withEDNS(question("BAD.a.test", dns.TypeTXT), 4096, cookie(8)), dns.RcodeNameError)
	d.expectLocal(t, withEDNS(question(longestName[:252]+"x", dns.TypeA), 512), dns.RcodeNameError)
	want = append(want, "bad.a.test TXT DENY RULE", longestName[:252]+"x A DENY NO_RULE")
	for _, name := range []string{"_x._tcp.a.test", "p.q.a.test", "P-1.b.TEST", longestName} {
		d.resolve(t, name, dns.TypeSRV)
		want = append(want, strings.ToLower(name)+" SRV ALLOW RULE")
	}
	d.expectLookups(t, want...)
}

func serviceBindingsAreEmpty(t *testing.T, d *dialogue) {
	d.take(t)
	d.expectLocal(t, question("www.a.test", dns.TypeHTTPS), dns.RcodeSuccess)
	d.expectLocal(t, question("www.a.test", dns.TypeSVCB), dns.RcodeSuccess)
	d.expectLocal(t, question("nota.test", dns.TypeHTTPS), dns.RcodeNameError)
	d.resolve(t, "www.a.test", dns.TypeMX)
	d.expectLookups(t, "www.a.test HTTPS ALLOW RULE", "www.a.test SVCB ALLOW RULE", "nota.test HTTPS DENY NO_RULE", "www.a.test MX ALLOW RULE")
}

// badQueries would each be allowed, but for one fault.
func badQueries(t testing.TB) map[string][]byte {
	plain := packed(t, question("www.a.test", dns.TypeA))
	edns := func(options ...dns.EDNS0) []byte {
		return packed(t, withEDNS(question("www.a.test", dns.TypeA), 1232, options...))
	}
	header, rest, opt := plain[:12], plain[12:], len(plain)
	return map[string][]byte{
		"no question":         patched(header, 5, 0),
		"two questions":       slices.Concat(patched(plain, 5, 2), rest),
		"cut short":           plain[:len(plain)-1],
		"trailing byte":       slices.Concat(plain, []byte{0}),
		"update":              patched(plain, 2, dns.OpcodeUpdate<<3),
		"reserved flag":       patched(plain, 3, 0x40),
		"answer count":        patched(plain, 7, 1),
		"authority count":     patched(plain, 9, 1),
		"missing additional":  patched(plain, 11, 1),
		"chaos class":         patched(plain, len(plain)-1, dns.ClassCHAOS),
		"zone transfer":       packed(t, question("www.a.test", dns.TypeAXFR)),
		"dot in a label":      packed(t, question(`www\.a.test`, dns.TypeA)),
		"zero in a label":     packed(t, question(`evil\000.a.test`, dns.TypeA)),
		"high byte":           packed(t, question(`w\200w.a.test`, dns.TypeA)),
		"long label":          slices.Concat(header, []byte("\x40"+strings.Repeat("x", 64)), rest),
		"long name":           slices.Concat(header, []byte(strings.Repeat("\x01x", 122)), rest),
		"pointer to itself":   slices.Concat(header, []byte("\x01x\xc0\x0c\x00\x01\x00\x01")),
		"pointer to header":   slices.Concat(plain[:len(plain)-5], []byte("\xc0\x04\x00\x01\x00\x01")),
		"other additional":    patched(edns(), opt+2, byte(dns.TypeTXT)),
		"EDNS version":        patched(edns(), opt+6, 1),
		"EDNS reserved flags": patched(edns(), opt+8, 1),
		"byte after EDNS":     append(edns(), 0),
		"private option":      edns(&dns.EDNS0_LOCAL{Code: dns.EDNS0LOCALSTART, Data: []byte("8 bytes!")}),
		"padding":             edns(&dns.EDNS0_PADDING{Padding: make([]byte, 8)}),
		"odd cookie":          edns(cookie(12)),
		"long cookie":         edns(cookie(41)),
		"two cookies":         edns(cookie(8), cookie(8)),
	}
}

func badQueriesNeverLeave(t *testing.T, d *dialogue) {
	d.take(t)
	queries := badQueries(t)
	for name, wire := range queries {
		say(t, d.client, string(wire))
		if got := unpacked(t, d.next(t)); got.Rcode != dns.RcodeFormatError || got.Id != be.Uint16(wire) {
			t.Errorf("%s: the answer is\n%v", name, got)
		}
	}
	// These get no answer.
	say(t, d.client, "short")
	say(t, d.client, string(packed(t, replyTo(t, question("www.a.test", dns.TypeA)))))
	d.resolve(t, "last.a.test", dns.TypeA)

	events := slices.DeleteFunc(d.take(t), func(e *api.Event) bool { return e.GetVerdict().GetReason() != api.Reason_REASON_BAD_QUERY })
	if len(events) != len(queries)+2 {
		t.Errorf("%d bad queries were reported, want %d", len(events), len(queries)+2)
	}
}

func answerSizeIsClamped(t *testing.T, d *dialogue) {
	for asked, want := range map[uint16]uint16{512: 512, 1232: 1232, 1233: 1232, 65535: 1232} {
		say(t, d.client, string(packed(t, withEDNS(question("www.a.test", dns.TypeA), asked, cookie(24)))))
		expectDatagram(t, d.resolver, string(packed(t, withEDNS(question("www.a.test", dns.TypeA), want, cookie(24)))))
	}
}

func auditedNamesLeave(t *testing.T, r *rig, pool addressPool) {
	d := r.start(t, network.NewVeth, "egress:\n  mode: audit\n  allow: [{host: www.a.test, ports: [8000]}]\n", withResolvers).dialogue(t, v4)
	d.expectLocal(t, question(`odd\.name.test`, dns.TypeA), dns.RcodeFormatError)
	a := pool.fresh(v4)
	d.resolve(t, "other.test", dns.TypeA, addressRecord("other.test", a))
	d.expectLookups(t, " A DENY BAD_QUERY", "other.test A AUDIT NO_RULE")
	d.expectReach(t, true, a)
	if e := d.take(t)[0]; !e.GetVerdict().GetAudited() || string(e.GetConnection().GetDestination().GetHostname()) != "other.test" {
		t.Errorf("the connection's event is %v, want it audited and named", e)
	}
}

// guestLookups sends frames whose checksums are really checked, as those on a veth are not.
func guestLookups(t *testing.T, r *rig) {
	g := r.start(t, network.NewTap, lookupPolicy, withResolvers).guest(t)
	inBothFamilies(t, func(t *testing.T, f addressSet) {
		// Nothing on this tap answers for its addresses.
		neighbour := &netlink.Neigh{LinkIndex: g.Identity().Index, State: netlink.NUD_PERMANENT, IP: g.address(f).AsSlice(), HardwareAddr: g.Addresses().MAC}
		in(t, r.host, func() error { return netlink.NeighSet(neighbour) })
		resolver := listenUDP(t, r.servers, f.other, 53)
		asDatagram := func(m *dns.Msg) []byte { return datagram(1000, 53, string(packed(t, m))) }
		for _, send := range []func([]byte){
			func(payload []byte) { g.send(t, offload{}, g.to(f.other, udp, payload)) },
			func(payload []byte) { g.sendUnfinished(t, f.other, udp, payload) },
		} {
			// The UDP length must be the IP packet's.
			hidden := asDatagram(question("www.a.test", dns.TypeA))
			send(append(hidden, "more"...))
			send(patched(hidden, 5, hidden[5]-1))
			// The names put what follows them at each offset within a word.
			for _, label := range []string{"a", "ab", "abc", "abcd"} {
				send(asDatagram(withEDNS(question(label+".test", dns.TypeA), 4096, cookie(8))))
				if got := unpacked(t, g.receive(t, f.other, udp)[8:]); got.Rcode != dns.RcodeNameError {
					t.Errorf("the answer is\n%v", got)
				}
				send(asDatagram(withEDNS(question(label+".a.test", dns.TypeA), 4096)))
				query := withEDNS(question(label+".a.test", dns.TypeA), 1232)
				peer := expectDatagram(t, resolver, string(packed(t, query)))
				_, err := resolver.WriteToUDPAddrPort(packed(t, replyTo(t, query, aliasChain(label+".a.test", 17, v4.good)...)), peer)
				must(t, err)
				if got := unpacked(t, g.receive(t, f.other, udp)[8:]); !got.Truncated {
					t.Errorf("the answer is\n%v", got)
				}
			}
		}
	})
}
