package enforcer

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/internal/bpf"
	"github.com/palisade-sandbox/palisade/internal/network/namespace"
	"github.com/palisade-sandbox/palisade/internal/table"
)

// linkHook is one direction of a link.
type linkHook struct {
	name    string
	program *ebpf.Program
	tcx     ebpf.AttachType
	parent  uint32 // under clsact
}

// attachToLink puts the programs first on both directions of a link: with tcx,
// or before Linux 6.6 with clsact.
func (s *Sandbox) attachToLink(l table.Link, key bpf.NetworkLinkKey) error {
	p := s.network.programs
	return namespace.Do(l.Namespace, func() error {
		for _, hook := range []linkHook{
			{"from-sandbox", p.FromSandbox, ebpf.AttachTCXIngress, netlink.HANDLE_MIN_INGRESS},
			{"to-sandbox", p.ToSandbox, ebpf.AttachTCXEgress, netlink.HANDLE_MIN_EGRESS},
		} {
			attached, err := link.AttachTCX(link.TCXOptions{Interface: l.Index, Program: hook.program, Attach: hook.tcx, Anchor: link.Head()})
			if err == nil {
				err = s.enforcer.hold(attached, fmt.Sprintf("link-%d-%d-%d-%s", s.number, key.NamespaceCookie, key.Index, hook.name))
			} else if errors.Is(err, ebpf.ErrNotSupported) {
				err = s.enforcer.attachFilter(l.Index, hook)
			}
			if err != nil {
				return fmt.Errorf("attach the %s program: %w", hook.name, err)
			}
		}
		return nil
	})
}

// hold keeps an object open until Close, and pinned until Unload.
func (e *Enforcer) hold(object interface {
	io.Closer
	Pin(string) error
}, name string) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.keep(object)
	return e.pin(object, name)
}

// attachFilter is called inside the link's namespace. A filter needs no pin: it lasts as long as the link.
func (e *Enforcer) attachFilter(index int, hook linkHook) error {
	if err := addClsact(index); err != nil {
		return err
	}
	filter := &netlink.BpfFilter{
		// Priority 1 is the first, and within it the newest filter comes first.
		FilterAttrs:  netlink.FilterAttrs{LinkIndex: index, Parent: hook.parent, Priority: 1, Handle: filterHandle, Protocol: unix.ETH_P_ALL},
		Fd:           hook.program.FD(),
		Name:         "palisade-" + hook.name,
		DirectAction: true,
	}
	ns, err := namespace.Current()
	if err != nil {
		return err
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.keep(ns)
	if err := netlink.FilterAdd(filter); err != nil {
		return fmt.Errorf("add a tc filter at priority 1 (the kernel needs cls_bpf, and no filter of another kind there): %w", err)
	}
	e.onUnload(func() error { return removeFilter(ns, filter) })
	return nil
}

const filterHandle = 0x70616c69

func addClsact(index int) error {
	attrs := netlink.QdiscAttrs{LinkIndex: index, Handle: netlink.MakeHandle(0xffff, 0), Parent: netlink.HANDLE_CLSACT}
	if err := netlink.QdiscAdd(&netlink.Clsact{QdiscAttrs: attrs}); err == nil {
		return nil
	} else if !errors.Is(err, unix.EEXIST) {
		return fmt.Errorf("add a clsact qdisc (the kernel needs sch_ingress): %w", err)
	}
	// An ingress qdisc takes the same place, and would accept both filters but run them on one direction.
	qdiscs, err := netlink.QdiscList(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: index}})
	if err != nil {
		return fmt.Errorf("list qdiscs: %w", err)
	}
	for _, q := range qdiscs {
		if q.Type() == "clsact" {
			return nil
		}
	}
	return errors.New("the link has an ingress qdisc, which leaves no hook for the other direction: replace it with clsact, or use Linux 6.6 or later")
}

func removeFilter(ns *os.File, filter *netlink.BpfFilter) error {
	err := namespace.Do(ns, func() error { return netlink.FilterDel(filter) })
	if err != nil && !errors.Is(err, unix.ENODEV) {
		return fmt.Errorf("remove the tc filter %s: %w", filter.Name, err)
	}
	return nil
}
