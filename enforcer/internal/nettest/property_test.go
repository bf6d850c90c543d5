package nettest

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/cilium/ebpf"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/bpf"
	"github.com/palisade-sandbox/palisade/internal/lab"
	"github.com/palisade-sandbox/palisade/internal/network"
	"github.com/palisade-sandbox/palisade/internal/table"
	"github.com/palisade-sandbox/palisade/policies"
)

// inspections are in the order of the programs' enum.
var inspections = []string{"none", "http", "tls", "connect"}

// comparison puts the same random questions to a link's programs and to the evaluator.
type comparison struct {
	*testing.T
	*streamProbe
	g         generator
	reference *policies.ConnectionEvaluator
	text      string // of the policy
	flows     *ebpf.Map
	granted   map[netip.Addr][]string // oldest first
	seen      map[string]int
}

func TestKernelAgreesWithTheEvaluator(t *testing.T) {
	rounds := sized(50, 2)
	r, g, seen := newRig(t), generator{rand.New(rand.NewPCG(1, 2))}, map[string]int{}
	host := policies.Host{Addresses: []netip.Prefix{netip.MustParsePrefix("203.0.113.5/32"), netip.MustParsePrefix("2001:db8:5::/112")}}
	host.Resolvers = []netip.Addr{addr("10.1.2.3"), addr("2001:db8::10")}
	// The link has another, so that no flow goes to the stages of DNS.
	elsewhere := func(l *table.Link) { l.Resolvers = []netip.Addr{addr("198.51.100.53")} }
	for range rounds {
		s := r.start(t, network.NewTap, "", elsewhere)
		c := comparison{T: t, streamProbe: s.streamProbe(t), g: g, granted: map[netip.Addr][]string{}, seen: seen}
		s.policy, c.text = g.policy(t)
		compiled, err := s.policy.Network(host)
		must(t, err)
		must(t, s.setNetwork(compiled))
		c.reference = s.policy.ConnectionEvaluator(host)
		must(t, mapOf(t, c.program, "flow_tables").Lookup(s.Number(), &c.flows))
		closeLater(t, c.flows)
		for id := range uint16(sized(70, 25)) {
			c.lookup()
			c.connection(1000 + id)
		}
	}
	if lab.Inside() { // whose sample is too small for the rest
		return
	}
	for _, kind := range []string{
		"lookup RULE", "lookup denied RULE", "lookup audited RULE", "lookup denied NO_RULE", "lookup audited NO_RULE",
		"out RULE", "out denied NO_RULE", "out denied NEVER_LOOKED_UP", "out audited NEVER_LOOKED_UP", "out denied NOT_RESOLVER",
		"named RULE", "named denied RULE", "named audited RULE", "named denied WRONG_PORT", "named denied PRIVATE_ADDRESS", "named audited NO_RULE",
		"in RULE", "in denied RULE", "in audited RULE", "in denied NO_RULE", "in denied WRONG_PORT", "in audited PRIVATE_ADDRESS",
		"tls RULE", "tls denied NAME_MISMATCH", "http RULE", "http audited NAME_MISMATCH", "connect RULE", "connect denied WRONG_PORT",
	} {
		if seen[kind] == 0 {
			t.Errorf("no verdict was %q: %v", kind, seen)
		}
	}
}

func blocked(v table.Verdict) bool { return v.Denied && !v.Audited }

// expectVerdict fails unless the next events begin with want, for that name.
func (c comparison) expectVerdict(kind string, question policies.Connection, want table.Verdict) {
	c.Helper()
	events := c.take(c)
	if len(events) == 0 {
		c.Fatalf("%s %+v has no event, want %+v under\n%s", kind, question, want, c.text)
	}
	v := events[0].GetVerdict()
	got := table.Verdict{Denied: v.GetAction() == api.Action_ACTION_DENY, Audited: v.GetAudited(), Reason: v.GetReason(), Rule: v.GetRuleIndex()}
	name := cmp.Or(string(events[0].GetLookup().GetName()), string(events[0].GetConnection().GetDestination().GetHostname()))
	if got != want || name != question.Name {
		c.Fatalf("%s %+v: the kernel reports %+v for %q, want %+v, with the names %q, under\n%s", kind, question, got, name, want, c.granted[question.Peer], c.text)
	}
	c.count(kind, want)
}

func (c comparison) count(kind string, v table.Verdict) {
	if v.Audited {
		kind += " audited"
	} else if v.Denied {
		kind += " denied"
	}
	c.seen[kind+" "+v.Reason.String()[len("REASON_"):]]++
}

func (c comparison) lookup() {
	name := c.g.name()
	_, err := c.JudgeQuery(table.Query{Name: name, Type: 1, Client: netip.AddrPortFrom(c.address(v4), 1000), Resolver: netip.AddrPortFrom(v4.other, 53)})
	must(c, err)
	c.expectVerdict("lookup", policies.Connection{Name: name}, c.reference.Lookup(name))
}

// decide picks among the names of a flow's address: what passes, then what inspects least, then the newest.
func (c comparison) decide(flow table.Flow) (policies.Connection, policies.ConnectionVerdict) {
	best := policies.Connection{Flow: flow}
	if names := slices.Clone(c.granted[flow.Peer]); !flow.Inbound && len(names) > 0 {
		slices.Reverse(names)
		demerit := func(name string) int {
			v := c.reference.Decide(policies.Connection{Flow: flow, Name: name})
			return map[bool]int{true: 10}[v.Denied] + map[bool]int{true: 10}[blocked(v.Verdict)] + max(0, slices.Index(inspections, v.Inspect))
		}
		best.Name = slices.MinFunc(names, func(a, b string) int { return demerit(a) - demerit(b) })
	}
	return best, c.reference.Decide(best)
}

func (c comparison) connection(id uint16) {
	flow, protocol, payload := c.g.opening(id)
	if name := c.g.name(); c.g.IntN(2) == 0 && len(c.granted[flow.Peer]) < 4 {
		must(c, c.Grant(name, flow.Peer, time.Hour))
		if !slices.Contains(c.granted[flow.Peer], name) {
			c.granted[flow.Peer] = append(c.granted[flow.Peer], name)
		}
	}
	question, want := c.decide(flow)
	kind := map[bool]string{false: "out", true: "named"}[question.Name != ""]
	if flow.Inbound {
		kind = "in"
	}
	if got := c.send(flow.Inbound, flow.Peer, protocol, payload); (got == segmentPassed) == blocked(want.Verdict) {
		c.Fatalf("%+v was %s, want %+v under\n%s", question, got, want, c.text)
	}
	c.expectVerdict(kind, question, want.Verdict)
	if flow.Inbound || flow.Transport != table.TCP || blocked(want.Verdict) {
		return
	}
	if got := c.inspectionOf(flow, id); got != cmp.Or(want.Inspect, "none") {
		c.Fatalf("%+v is inspected for %s, want %+v under\n%s", question, got, want, c.text)
	} else if got != "none" && !want.Denied {
		c.show(flow, id, got)
	}
}

func (c comparison) send(inbound bool, peer netip.Addr, protocol uint8, payload []byte) (result fate) {
	c.within(c, func() {
		if inbound {
			result = c.feed(c.inbound, c.frame(peer, c.address(addressSet{host: peer}), protocol, payload))
		} else {
			result = c.feed(c.program, c.to(peer, protocol, payload))
		}
	})
	return result
}

func (c comparison) inspectionOf(flow table.Flow, id uint16) string {
	key := bpf.NetworkFlowKey{LocalPort: id, RemotePort: flow.Port, Protocol: tcp, Ipv6: uint8(flow.Peer.BitLen() / 128)}
	for words, a := range map[*[4]uint32]netip.Addr{&key.Local.Words: c.address(addressSet{host: flow.Peer}), &key.Remote.Words: flow.Peer} {
		_, err := binary.Decode(append(a.AsSlice(), make([]byte, 12)...), binary.NativeEndian, words)
		must(c, err)
	}
	var state bpf.NetworkFlow
	must(c, c.flows.Lookup(&key, &state))
	return inspections[state.Inspecting]
}

// show completes a handshake, and sends a random name where the flow is inspected.
func (c comparison) show(flow table.Flow, id uint16, inspection string) {
	question := policies.Connection{Flow: flow, Name: c.g.name(), Shown: true}
	message := getFrom(question.Name)
	switch inspection {
	case "tls":
		message = inRecord(helloWith(serverNames(question.Name)))
	case "connect":
		question = policies.Connection{Flow: table.Flow{Port: uint16(c.g.port())}, Name: question.Name}
		message = connectTo(fmt.Sprint(question.Name, ":", question.Port))
	}
	want := c.reference.Decide(question).Verdict
	c.send(true, flow.Peer, tcp, tcpSegment(flow.Port, id, serverFirstByte-1, firstByte, flagSYN|flagACK, ""))
	if got := c.send(false, flow.Peer, tcp, tcpSegment(id, flow.Port, firstByte, serverFirstByte, flagACK, message)); (got == segmentPassed) == blocked(want) {
		c.Fatalf("%s %+v was %s, want %+v under\n%s", inspection, question, got, want, c.text)
	}
	if want.Denied {
		c.expectVerdict(inspection, question, want)
	} else {
		c.take(c)
		c.count(inspection, want)
	}
}

// opening returns a flow, and the protocol and payload of its first packet.
func (g generator) opening(id uint16) (flow table.Flow, protocol uint8, payload []byte) {
	flow = table.Flow{Inbound: g.IntN(4) == 0, Peer: g.address(), Port: uint16(g.port())}
	flow.Transport = pick(g, table.TCP, table.TCP, table.TCP, table.TCP, table.UDP, table.ICMP, table.OtherTransport)
	if proxy := g.proxy(); g.IntN(12) == 0 {
		flow.Peer, flow.Port = proxy.Addr(), proxy.Port()
	}
	// So that no flow is the reply to another.
	id += map[bool]uint16{true: 20000}[flow.Inbound]
	switch flow.Transport {
	case table.TCP:
		return flow, tcp, tcpSegment(id, flow.Port, firstByte-1, 0, flagSYN, "")
	case table.UDP:
		return flow, udp, datagram(id, flow.Port, "hello")
	}
	if flow.Port = 0; flow.Transport == table.ICMP {
		protocol, request := icmpOf(flow.Peer)
		return flow, protocol, append(be.AppendUint16([]byte{request, 0, 0, 0}, id), 0, 1)
	}
	// Having no ports, flows of other protocols are told apart by the protocol alone.
	return flow, uint8(145 + id%100), make([]byte, 8)
}
