package doctor

import (
	"errors"
	"fmt"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/link"
	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/internal/network/namespace"
)

// loopback is the index of the link that every new namespace has.
const loopback = 1

// isolated runs try in a network namespace that ends with it. try returns
// what it found.
func isolated(remedy string, try func() (string, error)) Check {
	ns, err := namespace.New()
	if err != nil {
		return failed(err, "use a kernel built with CONFIG_NET_NS=y, and check user.max_net_namespaces")
	}
	var found string
	err = namespace.Do(ns, func() (err error) { found, err = try(); return err })
	if err = errors.Join(err, ns.Close()); err != nil {
		return failed(err, remedy)
	}
	return passed(found)
}

func probeTC() Check {
	return isolated("use Linux 6.6 or later, or load sch_ingress and cls_bpf; BPF needs root outside any user namespace", attachTC)
}

func attachTC() (found string, err error) {
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{
		Type: ebpf.SchedCLS, License: "Dual BSD/GPL",
		Instructions: asm.Instructions{asm.Mov.Imm(asm.R0, 0), asm.Return()},
	})
	if err != nil {
		return "", fmt.Errorf("load a tc program: %w", err)
	}
	defer func() { err = errors.Join(err, program.Close()) }()

	attached, err := link.AttachTCX(link.TCXOptions{Interface: loopback, Program: program, Attach: ebpf.AttachTCXIngress})
	if err == nil {
		return "programs attach with tcx", attached.Close()
	}
	if !errors.Is(err, ebpf.ErrNotSupported) {
		return "", fmt.Errorf("attach with tcx: %w", err)
	}
	qdisc := netlink.QdiscAttrs{LinkIndex: loopback, Handle: netlink.MakeHandle(0xffff, 0), Parent: netlink.HANDLE_CLSACT}
	if err := netlink.QdiscAdd(&netlink.Clsact{QdiscAttrs: qdisc}); err != nil {
		return "", fmt.Errorf("there is no tcx, and adding clsact failed: %w", err)
	}
	filter := netlink.FilterAttrs{LinkIndex: loopback, Parent: netlink.HANDLE_MIN_INGRESS, Priority: 1, Protocol: unix.ETH_P_ALL}
	if err := netlink.FilterAdd(&netlink.BpfFilter{FilterAttrs: filter, Fd: program.FD(), Name: "probe", DirectAction: true}); err != nil {
		return "", fmt.Errorf("there is no tcx, and attaching to clsact failed: %w", err)
	}
	return "programs attach with clsact", nil
}

func probeTun() Check {
	return isolated("modprobe tun; in a container, pass /dev/net/tun in", func() (string, error) {
		request, err := unix.NewIfreq("probe")
		if err != nil {
			return "", err
		}
		request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI | unix.IFF_VNET_HDR)
		fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC, 0)
		if err != nil {
			return "", fmt.Errorf("open /dev/net/tun: %w", err)
		}
		if err = unix.IoctlIfreq(fd, unix.TUNSETIFF, request); err != nil {
			err = fmt.Errorf("make a tap: %w", err)
		}
		return "taps can be made", errors.Join(err, unix.Close(fd))
	})
}

func probeVeth() Check {
	return isolated("modprobe veth", func() (string, error) {
		attrs := netlink.NewLinkAttrs()
		attrs.Name = "probe"
		pair := netlink.NewVeth(attrs)
		pair.PeerName = "peer"
		if err := netlink.LinkAdd(pair); err != nil {
			return "", fmt.Errorf("make a veth pair: %w", err)
		}
		return "pairs can be made", nil
	})
}

func probeNAT() Check {
	return isolated("modprobe -a nf_tables nft_chain_nat nft_masq", func() (string, error) {
		var c nftables.Conn
		table := c.AddTable(&nftables.Table{Family: nftables.TableFamilyINet, Name: "probe"})
		chain := c.AddChain(&nftables.Chain{
			Table: table, Name: "postrouting", Type: nftables.ChainTypeNAT,
			Hooknum: nftables.ChainHookPostrouting, Priority: nftables.ChainPriorityNATSource,
		})
		c.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: []expr.Any{&expr.Masq{}}})
		if err := c.Flush(); err != nil {
			return "", fmt.Errorf("add a masquerading rule: %w", err)
		}
		return "nftables can masquerade", nil
	})
}
