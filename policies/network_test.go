package policies_test

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/palisade-sandbox/palisade/internal/table"
	"github.com/palisade-sandbox/palisade/policies"
)

// Random policies are compared with the kernel itself, in enforcer/internal/nettest.

func loadNetworkPolicy(t testing.TB, body string) *policies.Policy {
	t.Helper()
	path := filepath.Join(t.TempDir(), "net.yaml")
	if err := os.WriteFile(path, []byte("apiVersion: palisade/v1\nname: net\n"+body), 0o600); err != nil {
		t.Fatal(err)
	}
	p, err := policies.Load(path)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

// highestGrant follows the description of table.Network.
func highestGrant(n table.Network, peer netip.Addr, port uint16) (table.Claim, uint32) {
	steps := []byte{table.RootGrants}
	if peer.Is6() {
		steps[0] += table.RootIPv6
	}
	for _, b := range peer.AsSlice() {
		steps = append(steps, b>>4, b&15)
	}
	steps = append(steps, byte(table.TCP), byte(port>>12), byte(port>>8&15), byte(port>>4&15), byte(port&15))
	edge := table.Edge(table.NodeRoot)
	for ; edge&table.Leaf == 0; steps = steps[1:] {
		edge = n[edge][steps[0]]
	}
	return edge.Claim()
}

func TestNetworkVerdicts(t *testing.T) {
	p := loadNetworkPolicy(t, `egress:
  allow:
    - {cidr: 0.0.0.0/0, ports: [443, 50-60]}
    - {cidr: "::/0", ports: [443]}
    - {cidr: 10.1.0.0/16, ports: [5432, 50-60]}
    - {cidr: 0.0.0.0/0, ports: [123], protocol: udp, private: true}
    - {cidr: 203.0.113.5/32, ports: [22]}
    - {cidr: 192.0.2.0/24, protocol: icmp}
  deny:
    - {cidr: 192.0.2.128/25}
    - {cidr: 198.51.100.0/24, ports: [123]}
`)
	host := policies.Host{
		Addresses: []netip.Prefix{netip.MustParsePrefix("203.0.113.5/32")},
		Resolvers: []netip.Addr{netip.MustParseAddr("10.1.0.53")},
	}
	compiled, err := p.Network(host)
	if err != nil {
		t.Fatal(err)
	}
	evaluator := p.ConnectionEvaluator(host)
	for _, c := range []struct {
		peer      string
		transport table.Transport
		port      uint16
		want      string
	}{
		{"192.0.2.1", table.TCP, 443, "allow RULE net.yaml:5"},
		{"192.0.2.1", table.UDP, 443, "deny WRONG_PORT default"},
		{"192.0.2.1", table.ICMP, 0, "allow RULE net.yaml:10"},
		{"192.0.2.1", table.OtherTransport, 0, "deny WRONG_PORT default"},
		{"192.0.2.1", table.TCP, 53, "deny NOT_RESOLVER default"},
		{"192.0.2.200", table.TCP, 443, "deny RULE net.yaml:12"},
		{"192.0.2.200", table.ICMP, 0, "deny RULE net.yaml:12"},
		{"198.51.100.1", table.UDP, 123, "deny RULE net.yaml:13"},
		{"10.1.0.53", table.TCP, 53, "allow RULE net.yaml:7"},
		{"10.1.0.54", table.TCP, 53, "deny NOT_RESOLVER default"},
		{"10.1.2.3", table.TCP, 5432, "allow RULE net.yaml:7"},
		{"10.1.2.3", table.TCP, 443, "deny WRONG_PORT default"},
		{"169.254.169.254", table.TCP, 443, "deny WRONG_PORT default"},
		{"169.254.169.254", table.UDP, 123, "allow RULE net.yaml:8"},
		{"203.0.113.5", table.TCP, 443, "deny WRONG_PORT default"},
		{"203.0.113.5", table.TCP, 22, "allow RULE net.yaml:9"},
		{"2001:db8::1", table.TCP, 443, "allow RULE net.yaml:6"},
		{"64:ff9b::192.0.2.1", table.TCP, 443, "allow RULE net.yaml:6"},
		{"64:ff9b::169.254.169.254", table.TCP, 443, "deny PRIVATE_ADDRESS default"},
		{"64:ff9b::203.0.113.5", table.TCP, 443, "deny PRIVATE_ADDRESS default"},
		{"::ffff:192.0.2.1", table.TCP, 443, "deny PRIVATE_ADDRESS default"},
		{"fd00:ec2::254", table.TCP, 443, "deny PRIVATE_ADDRESS default"},
		{"::1", table.TCP, 443, "deny PRIVATE_ADDRESS default"},
	} {
		flow := policies.Connection{Flow: table.Flow{Peer: netip.MustParseAddr(c.peer), Transport: c.transport, Port: c.port}}
		v := evaluator.Decide(flow)
		action := map[bool]string{false: "allow", true: "deny"}[v.Denied]
		got := fmt.Sprint(action, " ", strings.TrimPrefix(v.Reason.String(), "REASON_"), " ", filepath.Base(p.Rules()[v.Rule]))
		if got != c.want || v.Audited {
			t.Errorf("%+v: got %s (audited: %t), want %s", flow, got, v.Audited, c.want)
		}
		if flow.Inbound = true; !evaluator.Decide(flow).Denied {
			t.Errorf("%+v is allowed", flow)
		}
	}

	// Open flows are judged again only if the digest changes.
	same, _ := p.Network(host)
	other, _ := p.Network(policies.Host{})
	if !slices.Equal(same, compiled) || other[table.NodeHeader] == compiled[table.NodeHeader] {
		t.Error("the digest doesn't follow the diagram")
	}
}

func TestNetworkRefusesTooLargeADiagram(t *testing.T) {
	// Each narrow grant needs its own copy of the ports of the wide ones.
	var text strings.Builder
	text.WriteString("egress:\n  allow:\n")
	for i := range 2000 {
		fmt.Fprintf(&text, "    - {cidr: 0.0.0.0/0, ports: [%d]}\n", 100+32*i)
	}
	for i := range 4000 {
		fmt.Fprintf(&text, "    - {cidr: 198.18.%d.%d/32, ports: [200-60000]}\n", i/256, i%256)
	}
	if _, err := loadNetworkPolicy(t, text.String()).Network(policies.Host{}); err == nil || !strings.Contains(err.Error(), "too many overlapping ranges") {
		t.Errorf("got %v", err)
	}
}

// Scattered IPv6 addresses share the fewest nodes.
func TestNetworkHoldsTenThousandIPv6Rules(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	var text strings.Builder
	text.WriteString("egress:\n  allow:\n")
	peers := make([]netip.Addr, 10000)
	for i := range peers {
		bytes := [16]byte{0x20, 0x01, 0x0d, 0xb8}
		for j := 4; j < len(bytes); j++ {
			bytes[j] = byte(random.Uint32())
		}
		peers[i] = netip.AddrFrom16(bytes)
		fmt.Fprintf(&text, "    - {cidr: \"%s/128\", ports: [443]}\n", peers[i])
	}
	p := loadNetworkPolicy(t, text.String())
	compiled, err := p.Network(policies.Host{})
	if err != nil {
		t.Fatal(err)
	}
	t.Logf("the diagram has %d nodes", len(compiled))
	rules := p.Rules()
	for i, peer := range peers {
		claim, rule := highestGrant(compiled, peer, 443)
		next, _ := highestGrant(compiled, peer.Next(), 443)
		if claim != table.ClaimGranted || !strings.HasSuffix(rules[rule], fmt.Sprint(":", i+5)) || next != table.ClaimNone {
			t.Fatalf("%s has claim %d by rule %d, and its neighbour claim %d", peer, claim, rule, next)
		}
	}
}
