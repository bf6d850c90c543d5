package nettest

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/palisade-sandbox/palisade/internal/network"
)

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
	const rules = 10000
	policy, last := manyRules(rules)
	p := newRig(t).start(t, network.NewTap, policy).probe(t)
	if allowed, denied := p.run(t, p.to(last, tcp, syn(1000, 443))), p.run(t, p.to(last, tcp, syn(1000, 444))); allowed != passed || denied != answered {
		t.Errorf("the program returned %d for the last rule's port and %d for the next", allowed, denied)
	}
	events := p.expect(t, event("opened", tcp, last, 443, "RULE"), event("refused", tcp, last, 444, "WRONG_PORT"))
	if rule := p.policy.Rules()[events[0].GetVerdict().GetRuleIndex()]; !strings.HasSuffix(rule, fmt.Sprint(":", rules+4)) {
		t.Errorf("the rule is %s, want the last line", rule)
	}
}

func TestTenThousandHosts(t *testing.T) {
	const rules = 10000
	name := func(i int) string { return fmt.Sprintf("%x.zone%d.test", uint32(i)*2654435761, i%100) }
	var text strings.Builder
	text.WriteString("egress:\n  allow:\n")
	for i := range rules {
		fmt.Fprintf(&text, "    - {host: %s, ports: [8000]}\n", name(i))
	}
	p := newRig(t).start(t, network.NewTap, text.String(), withResolvers).probe(t)
	lines, to := p.policy.Rules(), addr("198.18.0.0")
	for i := 0; i < rules; i += 19 {
		for _, c := range []struct{ name, rule string }{{name(i), fmt.Sprint("test.yaml:", i+5)}, {"x" + name(i), "default"}, {name(i)[1:], "default"}} {
			to = to.Next()
			must(t, p.Grant(c.name, to, time.Minute))
			action := p.run(t, p.to(to, tcp, syn(1000, 8000)))
			if rule := lines[p.take(t)[0].GetVerdict().GetRuleIndex()]; !strings.HasSuffix(rule, c.rule) || (action == passed) == (rule == "default") {
				t.Fatalf("for %s the program returned %d by %s, want the rule %s", c.name, action, rule, c.rule)
			}
		}
	}
}
