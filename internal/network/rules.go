package network

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/google/nftables/userdata"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// forwarderComment is on the rule that fences a forwarder in, and is its record.
const forwarderComment = "v1: %s forwarding was off for link %d"

var (
	ruleTable    = &nftables.Table{Family: nftables.TableFamilyINet, Name: "palisade"}
	forwardChain = &nftables.Chain{
		Table: ruleTable, Name: "forward", Type: nftables.ChainTypeFilter,
		Hooknum: nftables.ChainHookForward, Priority: nftables.ChainPriorityFilter,
	}
	masqueradeChain = &nftables.Chain{
		Table: ruleTable, Name: "postrouting", Type: nftables.ChainTypeNAT,
		Hooknum: nftables.ChainHookPostrouting, Priority: nftables.ChainPriorityNATSource,
	}
)

// writeRules replaces the table's rules in one transaction. They name no
// sandbox, so they are the same for any number of them.
func writeRules(forwarders []forwarder, links []netlink.Link) error {
	return changeRules(func(c *nftables.Conn) error {
		c.AddTable(ruleTable)
		c.FlushChain(c.AddChain(forwardChain))
		c.FlushChain(c.AddChain(masqueradeChain))
		add := func(chain *nftables.Chain, comment string, action expr.Any, matches ...[]expr.Any) {
			c.AddRule(&nftables.Rule{
				Table: ruleTable, Chain: chain,
				Exprs:    append(slices.Concat(matches...), action),
				UserData: userdata.AppendString(nil, userdata.TypeComment, comment),
			})
		}
		accept, drop := &expr.Verdict{Kind: expr.VerdictAccept}, &expr.Verdict{Kind: expr.VerdictDrop}
		fromSandbox, toSandbox := is(expr.MetaKeyIIFGROUP, linkGroup), is(expr.MetaKeyOIFGROUP, linkGroup)

		add(masqueradeChain, "ingress rules judge the client's own address", accept, toSandbox)
		add(masqueradeChain, "sandboxes share the host's address", &expr.Masq{}, fromSandbox)
		add(forwardChain, "judged on the sandbox's link", accept, fromSandbox)
		add(forwardChain, "judged on the sandbox's link", accept, toSandbox)
		for _, link := range links {
			// With br_netfilter, frames that a bridge merely switches pass this hook too.
			if index := uint32(link.Attrs().Index); link.Type() == "bridge" && len(forwarders) > 0 {
				add(forwardChain, "bridged", accept, is(expr.MetaKeyIIF, index), is(expr.MetaKeyOIF, index))
			}
		}
		for _, f := range forwarders {
			protocol := byte(unix.NFPROTO_IPV4)
			if f.family == ipv6 {
				protocol = unix.NFPROTO_IPV6
			}
			match := equals(expr.MetaKeyNFPROTO, []byte{protocol})
			if f.index != everyLink {
				match = append(match, is(expr.MetaKeyIIF, uint32(f.index))...)
			}
			add(forwardChain, fmt.Sprintf(forwarderComment, f.family, f.index), drop, match)
		}
		return nil
	})
}

func deleteRules() error {
	return changeRules(func(c *nftables.Conn) error {
		c.DelTable(c.AddTable(ruleTable)) // adding it first makes its absence no error
		return nil
	})
}

func recordedForwarders() (found []forwarder, err error) {
	err = changeRules(func(c *nftables.Conn) error {
		if _, err := c.ListTableOfFamily(ruleTable.Name, ruleTable.Family); errors.Is(err, unix.ENOENT) {
			return nil
		} else if err != nil {
			return err
		}
		rules, err := c.GetRules(ruleTable, forwardChain)
		for _, rule := range rules {
			var f forwarder
			comment, _ := userdata.GetString(rule.UserData, userdata.TypeComment)
			if _, err := fmt.Sscanf(comment, forwarderComment, &f.family, &f.index); err == nil {
				found = append(found, f)
			}
		}
		return err
	})
	return found, err
}

// changeRules commits what edit queues, if anything.
func changeRules(edit func(*nftables.Conn) error) error {
	c, err := nftables.New(nftables.AsLasting())
	if err == nil {
		if err = edit(c); err == nil {
			err = c.Flush()
		}
		err = errors.Join(err, c.CloseLasting())
	}
	if err != nil {
		return fmt.Errorf("nftables table inet %s (the kernel needs nf_tables, nft_chain_nat and nft_masq): %w", ruleTable.Name, err)
	}
	return nil
}

func is(key expr.MetaKey, value uint32) []expr.Any {
	return equals(key, binary.NativeEndian.AppendUint32(nil, value))
}

func equals(key expr.MetaKey, value []byte) []expr.Any {
	return []expr.Any{&expr.Meta{Key: key, Register: 1}, &expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: value}}
}
