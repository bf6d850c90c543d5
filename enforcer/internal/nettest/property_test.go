package nettest

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"path/filepath"
	"strings"
	"testing"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/bpf"
	"github.com/palisade-sandbox/palisade/internal/network"
	"github.com/palisade-sandbox/palisade/internal/table"
	"github.com/palisade-sandbox/palisade/policies"
)

// generator draws addresses and ports from near a few landmarks, so that rules and packets meet.
type generator struct{ *rand.Rand }

func pick[T any](g generator, from ...T) T { return from[g.IntN(len(from))] }

func (g generator) address() netip.Addr {
	bytes := addr(pick(g,
		"192.0.2.10", "192.0.2.10", "203.0.113.5", "10.1.2.3", "172.31.255.255", "169.254.169.254", "127.0.0.1", "224.0.0.1",
		"2001:db8::10", "2001:db8::10", "2001:db8:5::5", "fd00::1", "fe80::1", "64:ff9b::a01:203", "64:ff9b::c000:20a",
	)).AsSlice()
	for range g.IntN(2) {
		bytes[g.IntN(len(bytes))] ^= 1 << g.IntN(8)
	}
	a, _ := netip.AddrFromSlice(bytes)
	return a
}

func (g generator) port() int {
	return min(max(pick(g, 1, 53, 80, 256, 4096, 5432, 65535)+g.IntN(3)-1, 1), 65535)
}

// rules returns up to n entries of a list, no two for the same CIDR.
func (g generator) rules(n int, deny bool, used map[netip.Prefix]bool) string {
	var list []string
	for range g.IntN(n + 1) {
		a := g.address()
		bits := pick(g, 0, g.IntN(a.BitLen()), a.BitLen()-g.IntN(9), a.BitLen())
		if deny {
			bits = max(bits, 8)
		}
		cidr := netip.PrefixFrom(a, bits).Masked()
		if used[cidr] {
			continue
		}
		used[cidr] = true
		rule, protocol := fmt.Sprintf("cidr: %q", cidr), pick(g, "", "tcp", "udp", "icmp")
		if protocol != "" {
			rule += ", protocol: " + protocol
		}
		if first, last := g.port(), g.port(); protocol != "icmp" && (!deny || g.IntN(2) == 0) {
			ports := fmt.Sprint(first)
			if first < last {
				ports = fmt.Sprintf("%d-%d", first, last)
			}
			rule += ", ports: [" + ports + pick(g, "", "", ", 5432") + "]"
		}
		if !deny && g.IntN(5) == 0 {
			rule += ", private: true"
		}
		list = append(list, "\n    {"+rule+"}")
	}
	return "[" + strings.Join(list, ",") + "]"
}

// policy extends a parent, so that denials of both modes meet.
func (g generator) policy(t *testing.T) (*policies.Policy, string) {
	dir := t.TempDir()
	// A grant that a denial hides altogether is an error, so some drafts don't load.
	for range 100 {
		section := func() string {
			used := map[netip.Prefix]bool{}
			return fmt.Sprintf("egress:\n  mode: %s\n  allow: %s\n  deny: %s\n", pick(g, "enforce", "enforce", "audit"), g.rules(10, false, used), g.rules(4, true, used))
		}
		parent, child := section(), "extends: [./parent.yaml]\n"+section()
		writePolicy(t, filepath.Join(dir, "parent.yaml"), parent)
		writePolicy(t, filepath.Join(dir, "child.yaml"), child)
		if p, err := policies.Load(filepath.Join(dir, "child.yaml")); err == nil {
			return p, parent + "---\n" + child
		}
	}
	t.Fatal("no generated policy loads")
	return nil, ""
}

// opening returns a flow and its first frame.
func (g generator) opening(from guest, id uint16) (table.Flow, []byte) {
	flow := table.Flow{Peer: g.address(), Transport: pick(g, table.TCP, table.TCP, table.UDP, table.UDP, table.ICMP, table.OtherTransport)}
	switch flow.Transport {
	case table.TCP:
		flow.Port = uint16(g.port())
		return flow, from.to(flow.Peer, tcp, syn(id, flow.Port))
	case table.UDP:
		flow.Port = uint16(g.port())
		return flow, from.to(flow.Peer, udp, datagram(id, flow.Port, "hello"))
	case table.ICMP:
		protocol, request := icmpOf(flow.Peer)
		return flow, from.to(flow.Peer, protocol, append(be.AppendUint16([]byte{request, 0, 0, 0}, id), 0, 1))
	}
	// Having no ports, flows of other protocols are told apart by the protocol alone.
	return flow, from.to(flow.Peer, uint8(145+id%100), make([]byte, 8))
}

func TestKernelAgreesWithTheEvaluator(t *testing.T) {
	const rounds, packets = 30, 100
	r, g := newRig(t), generator{rand.New(rand.NewPCG(1, 2))}
	host := policies.Host{
		Addresses: []netip.Prefix{netip.MustParsePrefix("203.0.113.5/32"), netip.MustParsePrefix("2001:db8:5::/112")},
		Resolvers: []netip.Addr{addr("10.1.2.3"), addr("2001:db8::10")},
	}
	seen := map[table.Verdict]int{}
	for range rounds {
		s := r.start(t, network.NewTap, "")
		var text string
		s.policy, text = g.policy(t)
		compiled, err := s.policy.Network(host)
		must(t, err)
		must(t, s.SetNetwork(compiled))
		evaluator := s.policy.ConnectionEvaluator(host)

		p := s.probe(t)
		var flows []table.Flow
		for id := range uint16(packets) {
			flow, frame := g.opening(p.guest, 1000+id)
			flows = append(flows, flow)
			want := evaluator.Decide(policies.Connection{Flow: flow})
			if action := p.run(t, frame); (action == passed) != (!want.Denied || want.Audited) {
				t.Fatalf("for %+v the program returned %d, want %+v under\n%s", flow, action, want, text)
			}
		}
		events := s.take(t)
		if len(events) != packets {
			t.Fatalf("%d events for %d flows", len(events), packets)
		}
		for i, e := range events {
			v := e.GetVerdict()
			got := table.Verdict{Denied: v.GetAction() == api.Action_ACTION_DENY, Audited: v.GetAudited(), Reason: v.GetReason(), Rule: v.GetRuleIndex()}
			if want := evaluator.Decide(policies.Connection{Flow: flows[i]}).Verdict; got != want {
				t.Fatalf("for %+v the kernel reports %+v, want %+v under\n%s", flows[i], got, want, text)
			}
			got.Rule = 0
			seen[got]++
		}
	}
	// A grant, and five reasons for a denial in each of two modes.
	if len(seen) != 11 {
		t.Errorf("not every kind of verdict came up: %v", seen)
	}
}

func TestLayoutsAgree(t *testing.T) {
	leaf := func(v table.Verdict) bpf.NetworkDiagram { return bpf.NetworkDiagram(v.Edge() &^ table.Leaf) }
	for name, pair := range map[string][2]bpf.NetworkDiagram{
		"header":  {bpf.NetworkDiagramNODE_HEADER, table.NodeHeader},
		"root":    {bpf.NetworkDiagramNODE_ROOT, table.NodeRoot},
		"IPv6":    {bpf.NetworkDiagramROOT_IPV6, table.RootIPv6},
		"inbound": {bpf.NetworkDiagramROOT_INBOUND, table.RootInbound},
		"other":   {bpf.NetworkDiagramTRANSPORT_OTHER, bpf.NetworkDiagram(table.OtherTransport)},
		"leaf":    {bpf.NetworkDiagramLEAF, bpf.NetworkDiagram(table.Leaf)},
		"denied":  {bpf.NetworkDiagramLEAF_DENIED, leaf(table.Verdict{Denied: true})},
		"audited": {bpf.NetworkDiagramLEAF_AUDITED, leaf(table.Verdict{Audited: true})},
		"reason":  {1 << bpf.NetworkDiagramLEAF_REASON_SHIFT, leaf(table.Verdict{Reason: 1})},
		"rule":    {bpf.NetworkDiagramLEAF_RULE_MASK, table.MaxNetworkRule},
	} {
		if pair[0] != pair[1] {
			t.Errorf("%s is %d in C and %d in Go", name, pair[0], pair[1])
		}
	}
}

// manyRules grants port 443 of n addresses scattered over 198.18.0.0/15, and returns the last.
func manyRules(n int) (policy string, last netip.Addr) {
	var text strings.Builder
	text.WriteString("egress:\n  allow:\n")
	for i := range n {
		scattered := i * 7919 % (1 << 17)
		last = netip.AddrFrom4([4]byte{198, 18 + byte(scattered>>16), byte(scattered >> 8), byte(scattered)})
		fmt.Fprintf(&text, "    - {cidr: %s/32, ports: [443]}\n", last)
	}
	return text.String(), last
}

func TestTenThousandRules(t *testing.T) {
	policy, last := manyRules(10000)
	p := newRig(t).start(t, network.NewTap, policy).probe(t)
	if allowed, denied := p.run(t, p.to(last, tcp, syn(1000, 443))), p.run(t, p.to(last, tcp, syn(1000, 444))); allowed != passed || denied != answered {
		t.Errorf("the program returned %d for the last rule's port and %d for the next", allowed, denied)
	}
	events := p.expect(t, event("opened", tcp, last, 443, "RULE"), event("refused", tcp, last, 444, "WRONG_PORT"))
	if rule := p.policy.Rules()[events[0].GetVerdict().GetRuleIndex()]; !strings.HasSuffix(rule, ":10004") {
		t.Errorf("the rule is %s, want the last line", rule)
	}
}
