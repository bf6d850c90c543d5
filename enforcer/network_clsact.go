package enforcer

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/cilium/ebpf"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/internal/bpf"
	"github.com/palisade-sandbox/palisade/internal/network/namespace"
)

const filterPrefix = "palisade-"

// clsactAttacher is for kernels without tcx. A filter needs no pin: it lasts as long as its link.
type clsactAttacher struct {
	// handle and the next number mark this Enforcer's filters. With two, a filter can be added before the other is deleted.
	handle uint32
}

func device(index uint32) netlink.Link {
	return &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: int(index)}}
}

// filters lists a hook's filters in the order in which they run, and those that are this Enforcer's.
func (a clsactAttacher) filters(index uint32, hook linkHook) (all []netlink.Filter, ours []*netlink.BpfFilter, err error) {
	if all, err = netlink.FilterList(device(index), hook.parent); err != nil {
		return nil, nil, fmt.Errorf("list tc filters: %w", err)
	}
	all = slices.DeleteFunc(all, func(f netlink.Filter) bool { chain := f.Attrs().Chain; return chain != nil && *chain != 0 })
	for _, f := range all {
		if f, ok := f.(*netlink.BpfFilter); ok && f.Handle&^1 == a.handle && strings.HasPrefix(f.Name, filterPrefix) {
			ours = append(ours, f)
		}
	}
	return all, ours, nil
}

func (a clsactAttacher) secure(l *guardedLink, hook linkHook, program networkProgram) (finding, error) {
	all, ours, err := a.filters(l.key.Index, hook)
	if err != nil {
		return inPlace, err
	}
	// Priority 1 is the first, and within it the newest filter comes first.
	filter := &netlink.BpfFilter{
		FilterAttrs:  netlink.FilterAttrs{LinkIndex: int(l.key.Index), Parent: hook.parent, Priority: 1, Handle: a.handle, Protocol: unix.ETH_P_ALL},
		Fd:           program.FD(),
		Name:         filterPrefix + hook.program,
		DirectAction: true,
	}
	if len(ours) == 0 {
		if err := addClsact(l.key.Index); err != nil {
			return missing, err
		}
		if err := addFilter(filter); err != nil {
			return missing, err
		}
		return missing, deleteFilters(a.abandonedIn(all))
	}
	// A second one is left by a move that was cut short.
	if err := deleteFilters(ours[1:]); err != nil {
		return inPlace, err
	}
	if filter.Handle = ours[0].Handle; all[0] != netlink.Filter(ours[0]) {
		filter.Handle ^= 1
		if err := addFilter(filter); err != nil {
			return displaced, err
		}
		return displaced, deleteFilters(ours[:1])
	} else if ours[0].Id != int(program.id) {
		return replaced, netlink.FilterReplace(filter)
	}
	return inPlace, deleteFilters(a.abandonedIn(all))
}

func addFilter(filter *netlink.BpfFilter) error {
	if err := netlink.FilterAdd(filter); err != nil {
		return fmt.Errorf("add a tc filter at priority 1 (the kernel needs cls_bpf, and no filter of another kind there): %w", err)
	}
	return nil
}

func deleteFilters(filters []*netlink.BpfFilter) error {
	for _, f := range filters {
		if err := netlink.FilterDel(f); err != nil && !errors.Is(err, unix.ENODEV) {
			return fmt.Errorf("remove the tc filter %s: %w", f.Name, err)
		}
	}
	return nil
}

// abandonedIn returns the filters of an Enforcer whose pins are gone. They would refuse every new flow for good.
func (a clsactAttacher) abandonedIn(filters []netlink.Filter) (abandoned []*netlink.BpfFilter) {
	for _, f := range filters {
		if f, ok := f.(*netlink.BpfFilter); ok && f.Handle&^1 != a.handle && strings.HasPrefix(f.Name, filterPrefix) && lostItsStages(ebpf.ProgramID(f.Id)) {
			abandoned = append(abandoned, f)
		}
	}
	return abandoned
}

// lostItsStages reports false if it can't tell.
func lostItsStages(id ebpf.ProgramID) bool {
	program, err := ebpf.NewProgramFromID(id)
	if err != nil {
		return false
	}
	defer func() { _ = program.Close() }() // only opened
	info, err := program.Info()
	if err != nil {
		return false
	}
	ids, _ := info.MapIDs()
	return slices.ContainsFunc(ids, func(id ebpf.MapID) bool {
		m, err := ebpf.NewMapFromID(id)
		if err != nil {
			return false
		}
		defer func() { _ = m.Close() }() // only opened
		return m.Type() == ebpf.ProgramArray && !hasKey(m, uint32(bpf.NetworkStageSTAGE_JUDGE))
	})
}

func addClsact(index uint32) error {
	attrs := netlink.QdiscAttrs{LinkIndex: int(index), Handle: netlink.MakeHandle(0xffff, 0), Parent: netlink.HANDLE_CLSACT}
	if err := netlink.QdiscAdd(&netlink.Clsact{QdiscAttrs: attrs}); err == nil {
		return nil
	} else if !errors.Is(err, unix.EEXIST) {
		return fmt.Errorf("add a clsact qdisc (the kernel needs sch_ingress): %w", err)
	}
	// An ingress qdisc takes the same place, and would accept both filters but run them on one direction.
	// Only clsact has a hook for the other, and a request to change a qdisc fails if it names another kind.
	if err := netlink.QdiscChange(&netlink.Clsact{QdiscAttrs: attrs}); errors.Is(err, unix.EINVAL) {
		return replaceIngress(attrs)
	} else if err != nil {
		return fmt.Errorf("check the link's qdisc: %w", err)
	}
	return nil
}

// replaceIngress puts clsact in place of an ingress qdisc, if that does no more than redirect everything, as those
// that wire a VM's tap to a container's veth do. Frames are lost for the moment that it takes.
func replaceIngress(attrs netlink.QdiscAttrs) error {
	filters, err := netlink.FilterList(device(uint32(attrs.LinkIndex)), attrs.Handle)
	if err != nil {
		return fmt.Errorf("list tc filters: %w", err)
	}
	if slices.ContainsFunc(filters, func(f netlink.Filter) bool { return !isPlainRedirect(f) }) {
		return errors.New("the link has an ingress qdisc, which leaves no hook for the other direction, and filters that can't be moved: replace it with clsact, or use Linux 6.6 or later")
	}
	if err := netlink.QdiscDel(&netlink.Ingress{QdiscAttrs: attrs}); err != nil {
		return fmt.Errorf("remove the link's ingress qdisc: %w", err)
	}
	if err := netlink.QdiscAdd(&netlink.Clsact{QdiscAttrs: attrs}); err != nil {
		return fmt.Errorf("add a clsact qdisc in place of the link's ingress qdisc: %w", err)
	}
	for _, filter := range filters {
		old, _ := filter.(*netlink.U32)
		mirred, _ := old.Actions[0].(*netlink.MirredAction)
		// Priority 1 is for the programs.
		if err := netlink.FilterAdd(&netlink.U32{
			FilterAttrs: netlink.FilterAttrs{LinkIndex: attrs.LinkIndex, Parent: netlink.HANDLE_MIN_INGRESS, Priority: max(old.Priority, 2), Protocol: old.Protocol},
			Actions:     []netlink.Action{netlink.NewMirredAction(mirred.Ifindex)},
		}); err != nil {
			return fmt.Errorf("put back the link's redirect to link %d: %w", mirred.Ifindex, err)
		}
	}
	return nil
}

func isPlainRedirect(filter netlink.Filter) bool {
	f, ok := filter.(*netlink.U32)
	if !ok || len(f.Actions) != 1 || f.Sel == nil || f.Link != 0 || f.Chain != nil && *f.Chain != 0 ||
		slices.ContainsFunc(f.Sel.Keys, func(key netlink.TcU32Key) bool { return key.Mask != 0 }) {
		return false
	}
	mirred, ok := f.Actions[0].(*netlink.MirredAction)
	return ok && mirred.MirredAction == netlink.TCA_EGRESS_REDIR
}

// detach takes a link whose namespace can't be found to be gone.
func (a clsactAttacher) detach(l *guardedLink) (err error) {
	if l.namespace == nil {
		l.namespace, err = namespace.Search(0, nil, func(ns *os.File) bool { return namespace.Do(ns, l.checkNamespace) == nil })
	}
	if l.namespace != nil {
		err = l.within(func() error { return a.detachFrom(l.key.Index) })
	}
	if err != nil {
		return fmt.Errorf("detach the programs of link %d: %w", l.key.Index, err)
	}
	return nil
}

func (a clsactAttacher) detachFrom(index uint32) error {
	// The direction that opens flows comes last, or replies would find none.
	for _, hook := range slices.Backward(linkHooks[:]) {
		_, ours, err := a.filters(index, hook)
		if err = errors.Join(err, deleteFilters(ours)); err != nil {
			return err
		}
	}
	return nil
}

func (clsactAttacher) tidy(*guardedLink) error { return nil }

// detachStrays searches the caller's namespace for the links of sandboxes that were removed.
func (a clsactAttacher) detachStrays() error {
	links, err := netlink.LinkList()
	if errors.Is(err, netlink.ErrDumpInterrupted) {
		err = nil // a filter that is missed passes everything
	}
	for _, l := range links {
		err = errors.Join(err, a.detachFrom(uint32(l.Attrs().Index)))
	}
	return err
}
