package nettest

import (
	"errors"
	"strings"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/link"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/enforcer"
	"github.com/palisade-sandbox/palisade/internal/network"
	"github.com/palisade-sandbox/palisade/internal/table"
)

// expectFaults fails unless Repair puts right exactly these faults, each given by a part of its text.
func expectFaults(t *testing.T, e *enforcer.Enforcer, want ...string) []enforcer.Fault {
	t.Helper()
	faults := e.Repair()
	for i, fault := range faults {
		if i >= len(want) || !strings.Contains(fault.What, want[i]) || fault.Err != nil {
			t.Fatalf("the faults are %+v, want %q", faults, want)
		}
	}
	if len(faults) != len(want) {
		t.Fatalf("the faults are %+v, want %q", faults, want)
	}
	return faults
}

// stripLink takes all programs off a link, as an administrator might.
func (s *sandbox) stripLink(t *testing.T) {
	index := s.Identity().Index
	in(t, s.rig.host, func() error {
		for _, hook := range []ebpf.AttachType{ebpf.AttachTCXIngress, ebpf.AttachTCXEgress} {
			chain, err := link.QueryPrograms(link.QueryOptions{Target: index, Attach: hook})
			if err != nil {
				return netlink.QdiscDel(&netlink.Clsact{QdiscAttrs: netlink.QdiscAttrs{LinkIndex: index, Parent: netlink.HANDLE_CLSACT}})
			}
			for _, program := range chain.Programs {
				id, _ := program.LinkID()
				attached, err := link.NewFromID(id)
				must(t, err)
				must(t, errors.Join(attached.Detach(), attached.Close()))
			}
		}
		return nil
	})
}

// displace puts another tool's program, which accepts everything, first on a link's ingress.
func (s *sandbox) displace(t *testing.T) {
	const accept = 0
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{Type: ebpf.SchedCLS, Instructions: asm.Instructions{asm.Mov.Imm(asm.R0, accept), asm.Return()}})
	must(t, err)
	closeLater(t, program)
	var attached link.Link
	in(t, s.rig.host, func() error {
		attached, err = link.AttachTCX(link.TCXOptions{Interface: s.Identity().Index, Program: program, Attach: ebpf.AttachTCXIngress, Anchor: link.Head()})
		return nil
	})
	if errors.Is(err, ebpf.ErrNotSupported) {
		addFilter(t, s.rig.world, s.Identity().Index, accept)
		return
	}
	must(t, err)
	closeLater(t, attached)
}

// programsOn counts the programs on both hooks of a link.
func (s *sandbox) programsOn(t *testing.T) (count int) {
	index := s.Identity().Index
	in(t, s.rig.host, func() error {
		for hook, parent := range map[ebpf.AttachType]uint32{ebpf.AttachTCXIngress: netlink.HANDLE_MIN_INGRESS, ebpf.AttachTCXEgress: netlink.HANDLE_MIN_EGRESS} {
			if chain, err := link.QueryPrograms(link.QueryOptions{Target: index, Attach: hook}); err == nil {
				count += len(chain.Programs)
			}
			filters, err := netlink.FilterList(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: index}}, parent)
			must(t, err)
			count += len(filters)
		}
		return nil
	})
	return count
}

func TestAttachmentsAreRepaired(t *testing.T) {
	s := newRig(t).start(t, network.NewVeth, usualPolicy)
	e := s.rig.enforcer
	serveStream(t, s.rig.servers, v4.good, 8000)
	serveStream(t, s.rig.servers, v4.other, 8000)
	open := connect(t, s.Namespace(), "tcp", v4.good, 8000)
	expectFaults(t, e)

	s.stripLink(t)
	s.expectReach(t, true, v4.other)
	if fault := expectFaults(t, e, "from_sandbox program of link", "to_sandbox program of link")[0]; fault.Sandbox != s.Number() || fault.Window <= 0 {
		t.Errorf("the fault is %+v, want a window and sandbox %d", fault, s.Number())
	}
	s.expectReach(t, false, v4.other)

	s.displace(t)
	server := listenUDP(t, s.rig.servers, v4.other, 7)
	say(t, connect(t, s.Namespace(), "udp", v4.other, 7), "past the programs")
	expectDatagram(t, server, "past the programs")
	expectFaults(t, e, "was not the first")
	s.expectReach(t, false, v4.other)
	must(t, echo(open))
	expectFaults(t, e)
	if n := s.programsOn(t); n != 3 {
		t.Errorf("the link has %d programs, want two and the other tool's", n)
	}

	must(t, s.Close())
	expectFaults(t, e)
}

func TestIngressQdiscNeverHalfGuardsALink(t *testing.T) {
	r := newRig(t)
	s := &sandbox{rig: r, Link: r.link(t, network.NewVeth)}
	attrs := netlink.QdiscAttrs{LinkIndex: s.Identity().Index, Handle: netlink.MakeHandle(0xffff, 0), Parent: netlink.HANDLE_INGRESS}
	in(t, r.host, func() error { return netlink.QdiscAdd(&netlink.Ingress{QdiscAttrs: attrs}) })
	// This filter is more than a redirect, and so must stay where it is.
	in(t, r.host, func() error {
		return netlink.FilterAdd(&netlink.U32{
			FilterAttrs: netlink.FilterAttrs{LinkIndex: attrs.LinkIndex, Parent: attrs.Handle, Protocol: unix.ETH_P_ALL}, ClassId: netlink.MakeHandle(1, 1),
		})
	})
	s.Sandbox = r.newSandbox(t, usualPolicy)
	if err := s.GuardLink(s.Identity()); err != nil {
		if !strings.Contains(err.Error(), "has an ingress qdisc") {
			t.Errorf("got %v, want an error that names the qdisc", err)
		}
		return
	}
	must(t, s.Up())
	serveStream(t, s.Namespace(), s.address(v4), 8000)
	if err := visit(r.host, s.address(v4)); !errors.Is(err, unix.ECONNREFUSED) {
		t.Errorf("a connection to the sandbox gave %v", err)
	}
}

// newSandbox makes one with terms and no link.
func (r *rig) newSandbox(t testing.TB, policy string) *enforcer.Sandbox {
	s, err := r.enforcer.NewSandbox()
	must(t, err)
	t.Cleanup(func() { must(t, s.Remove()) })
	must(t, s.SetTerms([]table.Terms{{Policy: r.compile(t, loadPolicy(t, policy))}}))
	return s
}

func TestEndedLinkStaysClosedUntilTakenOverOrReleased(t *testing.T) {
	s := newRig(t).start(t, network.NewVeth, lookupPolicy, withResolvers)
	serveStream(t, s.rig.servers, v4.good, 8000)
	server := listenUDP(t, s.rig.servers, v4.good, 7)
	must(t, s.Grant("x.a.test", v4.good, patience))
	s.expectReach(t, true, v4.good)

	must(t, s.Remove())
	expectFaults(t, s.rig.enforcer)
	say(t, connect(t, s.Namespace(), "udp", v4.good, 7), "after the end")
	say(t, connect(t, s.rig.host, "udp", v4.good, 7), "from the host")
	expectDatagram(t, server, "from the host")

	heir, identity := s.rig.newSandbox(t, lookupPolicy), s.Identity()
	withResolvers(&identity)
	must(t, heir.GuardLink(identity))
	s.expectReach(t, false, v4.good)
	// The link is no longer the first sandbox's to release.
	must(t, s.ReleaseLinks())
	s.expectReach(t, false, v4.good)
	expectFaults(t, s.rig.enforcer)

	must(t, errors.Join(heir.CloseLinks(), heir.ReleaseLinks()))
	s.expectReach(t, true, v4.good)
	expectFaults(t, s.rig.enforcer)
	if n := s.programsOn(t); n != 0 {
		t.Errorf("a released link has %d programs", n)
	}
}
