package doctor

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
)

// linkGroup is the device group of every sandbox's link.
const linkGroup = 0x70616c69

var routingFamilies = map[nftables.TableFamily]string{
	nftables.TableFamilyINet: "inet", nftables.TableFamilyIPv4: "ip", nftables.TableFamilyIPv6: "ip6",
}

// probeForwarding looks for a forward chain that drops by default, as Docker
// and ufw set up. What one table accepts another can still drop, so Palisade's
// own rules don't help there.
func probeForwarding() Check {
	var c nftables.Conn
	chains, err := c.ListChains()
	if err != nil {
		return Check{State: Unknown, Detail: "list nftables chains: " + err.Error(), Remedy: "modprobe nf_tables"}
	}
	var names, commands []string
	for _, chain := range chains {
		family, routes := routingFamilies[chain.Table.Family]
		if !routes || chain.Hooknum == nil || *chain.Hooknum != *nftables.ChainHookForward ||
			chain.Policy == nil || *chain.Policy != nftables.ChainPolicyDrop {
			continue
		}
		// Rules that can't be read count as absent, which errs towards a warning.
		rules, _ := c.GetRules(chain.Table, chain)
		if acceptsGroup(rules, expr.MetaKeyIIFGROUP) && acceptsGroup(rules, expr.MetaKeyOIFGROUP) {
			continue
		}
		name := fmt.Sprintf("%s %s %s", family, chain.Table.Name, chain.Name)
		names = append(names, name)
		if family != "inet" && chain.Table.Name == "filter" && chain.Name == "FORWARD" {
			// iptables owns this chain, and may refuse it once nft has added to it.
			commands = append(commands, iptablesRemedy(family+"tables"))
		} else {
			commands = append(commands, fmt.Sprintf("nft 'insert rule %[1]s iifgroup %#[2]x accept; insert rule %[1]s oifgroup %#[2]x accept'", name, linkGroup))
		}
	}
	if len(names) > 0 {
		return dropping(strings.Join(names, ", "), strings.Join(commands, " && "))
	}
	return probeLegacyForwarding()
}

func acceptsGroup(rules []*nftables.Rule, key expr.MetaKey) bool {
	return slices.ContainsFunc(rules, func(rule *nftables.Rule) bool {
		if len(rule.Exprs) < 3 {
			return false
		}
		load, _ := rule.Exprs[0].(*expr.Meta)
		compare, _ := rule.Exprs[1].(*expr.Cmp)
		verdict, _ := rule.Exprs[len(rule.Exprs)-1].(*expr.Verdict)
		return load != nil && load.Key == key && verdict != nil && verdict.Kind == expr.VerdictAccept &&
			compare != nil && compare.Op == expr.CmpOpEq && bytes.Equal(compare.Data, binary.NativeEndian.AppendUint32(nil, linkGroup))
	})
}

// probeLegacyForwarding covers the tables of iptables-legacy, which nftables doesn't show.
func probeLegacyForwarding() Check {
	for _, family := range []string{"ip", "ip6"} {
		// Asking the program about a table that doesn't exist would create it.
		tables, _ := os.ReadFile("/proc/thread-self/net/" + family + "_tables_names")
		if !slices.Contains(strings.Fields(string(tables)), "filter") {
			continue
		}
		program := family + "tables-legacy"
		rules, err := exec.Command(program, "-S", "FORWARD").Output()
		if err != nil {
			return Check{State: Unknown, Detail: "a legacy filter table exists, but can't be read: " + err.Error(), Remedy: "install " + program}
		}
		if bytes.HasPrefix(rules, []byte("-P FORWARD DROP")) {
			return dropping("FORWARD of "+program, iptablesRemedy(program))
		}
	}
	return passed("no forward chain drops sandboxes' traffic by default")
}

func dropping(chains, commands string) Check {
	return Check{
		State:  Warning,
		Detail: "unless a rule accepts it, forwarded traffic is dropped by the policy of " + chains,
		Remedy: commands,
	}
}

func iptablesRemedy(program string) string {
	return fmt.Sprintf("%[1]s -I FORWARD -m devgroup --src-group %#[2]x -j ACCEPT && %[1]s -I FORWARD -m devgroup --dst-group %#[2]x -j ACCEPT", program, linkGroup)
}
