package nettest

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"slices"
	"sync"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/bpf"
	"github.com/palisade-sandbox/palisade/internal/network/namespace"
	"github.com/palisade-sandbox/palisade/internal/table"
)

// hooks feeds frames to the programs on a link. Nothing is sent.
type hooks struct {
	ns       *os.File
	index    int
	from, to *ebpf.Program
}

func (f *foreign) hooks(t *testing.T, ns *os.File) hooks {
	index := f.link.Index
	return hooks{ns, index, programAt(t, ns, index, ebpf.AttachTCXIngress, netlink.HANDLE_MIN_INGRESS), programAt(t, ns, index, ebpf.AttachTCXEgress, netlink.HANDLE_MIN_EGRESS)}
}

// run takes the index of the link by which a frame came to the host, or 0. It may be called on any goroutine.
func (h hooks) run(t *testing.T, program *ebpf.Program, frame []byte, came int) (action uint32) {
	options := &ebpf.RunOptions{Data: frame, Context: [...]uint32{ifindexField - 1: uint32(came), ifindexField: uint32(h.index)}}
	if err := namespace.Do(h.ns, func() (err error) { action, err = program.Run(options); return err }); err != nil {
		t.Error(err)
	}
	return action
}

func frameFrom(t *testing.T, mac string, kind uint16, packet []byte) []byte {
	return slices.Concat([]byte{2, 0, 0, 0, 0, 1}, parseMAC(t, mac), be.AppendUint16(nil, kind), packet)
}

// send has the guest send a datagram to the good server.
func (h hooks) send(t *testing.T, mac string, from netip.Addr) uint32 {
	kind, to := uint16(unix.ETH_P_IP), v4.good
	if from.Is6() {
		kind, to = unix.ETH_P_IPV6, v6.good
	}
	return h.run(t, h.from, frameFrom(t, mac, kind, packet(from, to, udp, datagram(1000, 7, "hello"))), h.index)
}

func (h hooks) expect(t *testing.T, want uint32, mac string, sources ...string) {
	t.Helper()
	for _, source := range sources {
		if action := h.send(t, mac, addr(source)); action != want {
			t.Errorf("from %s and %s, the program returned %d, want %d", mac, source, action, want)
		}
	}
}

const audit = "mode: audit\n"

func TestFirstUseIsPinned(t *testing.T) {
	r := newRig(t)
	openTap(t, r.host, "tap0")
	configure(t, r.host, "tap0", addr("10.1.0.1"), addr("10.1.0.4"), addr("fd01::1"), addr("fd01::4"))
	f := r.newForeign(t, audit)
	f.guard(t, r.host, &api.LinkSpec{Name: "tap0", Gateways: []string{"10.1.0.3", "fd01::3"}}, addr("10.1.0.53"), addr("fd01::53"))
	h := f.hooks(t, r.host)

	for _, mac := range []string{"00:00:00:00:00:00", "03:00:00:00:00:02"} {
		h.expect(t, dropped, mac, "10.1.0.2")
	}
	f.expectPinned(t)
	h.expect(t, dropped, guestMAC, "0.0.0.0", "10.1.0.1", "10.1.0.3", "10.1.0.4", "10.1.0.53", "10.1.0.255", "10.2.0.2", "192.0.2.1",
		"::", "fd01::1", "fd01::3", "fd01::4", "fd01::53", "fd02::2", "fe80::9")
	h.expect(t, dropped, otherMAC, "10.1.0.9", "fd01::9")
	f.expectPinned(t, guestMAC)

	arp := slices.Concat([]byte{0, 1, 8, 0, 6, 4, 0, 1}, parseMAC(t, guestMAC), []byte{10, 1, 0, 2}, make([]byte, 6), []byte{10, 1, 0, 1})
	if action := h.run(t, h.from, frameFrom(t, guestMAC, unix.ETH_P_ARP, arp), h.index); action != passed {
		t.Errorf("its first ARP request gave %d", action)
	}
	f.expectPinned(t, guestMAC, "10.1.0.2")
	for range 2 {
		h.expect(t, passed, guestMAC, "fe80::ff:fe00:2", "fd01::2", "10.1.0.2")
		f.take(t)
		h.expect(t, dropped, guestMAC, "10.1.0.9")
		h.expect(t, dropped, guestMAC, "fd01::9")
		h.expect(t, dropped, otherMAC, "10.1.0.2")
		spoofed := event("refused", udp, v4.good, 7, "SPOOFED")
		f.expect(t, spoofed, spoofed, event("refused", udp, v6.good, 7, "SPOOFED"))
		f.link.StreamIdle += patience
		must(t, f.GuardLink(f.link))
		f.expectPinned(t, guestMAC, "10.1.0.2", "fd01::2")
	}
}

func TestGivenAddressesAreNeverReplaced(t *testing.T) {
	r := newRig(t)
	openTap(t, r.host, "tap0")
	f := r.newForeign(t, audit)
	f.guard(t, r.host, &api.LinkSpec{Name: "tap0", Addresses: []string{"10.1.0.2"}})
	h := f.hooks(t, r.host)
	h.expect(t, dropped, guestMAC, "10.1.0.9", "fd01::2")
	h.expect(t, passed, guestMAC, "10.1.0.2")
	f.expectPinned(t, guestMAC, "10.1.0.2")

	openTap(t, r.host, "tap1")
	f.guard(t, r.host, &api.LinkSpec{Name: "tap1", Mac: guestMAC})
	h = f.hooks(t, r.host)
	h.expect(t, dropped, otherMAC, "10.7.0.9")
	// With no subnet, any address of one machine will do but the host's.
	h.expect(t, dropped, guestMAC, "192.0.2.1", "127.0.0.1", "224.0.0.1", "255.255.255.255", "169.254.7.7", "2001:db8::1", "::1", "ff02::1", "::ffff:10.7.0.2")
	h.expect(t, passed, guestMAC, "10.7.0.2", "2001:db8:7::2")
	f.expectPinned(t, guestMAC, "10.7.0.2", "2001:db8:7::2")
}

func TestLeaseIsPinned(t *testing.T) {
	const discover, offer, acknowledge, fromAnother = 1, 2, 5, 1
	r := newRig(t)
	message := func(operation, kind, id byte, mac string, offered netip.Addr) string {
		// The type follows padding and another option.
		return string(slices.Concat([]byte{operation, 1, 6, 0, 0, 0, 0, id}, make([]byte, 8), offered.AsSlice(), make([]byte, 8), parseMAC(t, mac),
			make([]byte, 202), []byte{99, 130, 83, 99, 0, 54, 4, 53, 1, 5, 1, 53, 1, kind, 255}))
	}
	nobody, everybody := netip.IPv4Unspecified(), addr("255.255.255.255")
	for name, switched := range map[string]bool{"routed": false, "switched": true} {
		openTap(t, r.host, name)
		came := fromAnother
		if !switched {
			configure(t, r.host, name, addr("10.1.0.1"))
			came = 0
		}
		f := r.newForeign(t, usualPolicy)
		f.guard(t, r.host, &api.LinkSpec{Name: name})
		h := f.hooks(t, r.host)
		reply := func(kind, id byte, mac, offered string, came int) uint32 {
			answer := packet(addr("10.1.0.1"), everybody, udp, datagram(67, 68, message(2, kind, id, mac, addr(offered))))
			return h.run(t, h.to, frameFrom(t, otherMAC, unix.ETH_P_IP, answer), came)
		}
		request := packet(nobody, everybody, udp, datagram(68, 67, message(1, discover, 7, guestMAC, nobody)))
		got := []uint32{
			reply(acknowledge, 0, guestMAC, "10.1.0.5", fromAnother),
			h.run(t, h.from, frameFrom(t, guestMAC, unix.ETH_P_IP, request), h.index),
			reply(acknowledge, 8, guestMAC, "10.1.0.6", fromAnother),
			reply(acknowledge, 7, otherMAC, "10.1.0.7", fromAnother),
			reply(acknowledge, 7, otherMAC, "10.1.0.7", 0),
			reply(offer, 7, guestMAC, "10.1.0.8", came),
		}
		if want := []uint32{dropped, passed, dropped, dropped, passed, passed}; !slices.Equal(got, want) {
			t.Errorf("%s: the programs returned %d, want %d", name, got, want)
		}
		if !switched && reply(acknowledge, 7, guestMAC, "10.1.0.9", fromAnother) != dropped {
			t.Error("a routed link let in a reply that was forwarded")
		}
		f.expectPinned(t, guestMAC)
		if reply(acknowledge, 7, guestMAC, "10.1.0.2", came) != passed || reply(acknowledge, 7, guestMAC, "10.1.0.3", came) != passed {
			t.Errorf("%s: the lease didn't pass", name)
		}
		h.expect(t, dropped, guestMAC, "10.1.0.3")
		f.expectPinned(t, guestMAC, "10.1.0.2")
	}
}

// An address is pinned exactly if the ranges allow it, and of those that race, one alone ever passes.
func TestPinningKeepsToItsRanges(t *testing.T) {
	r := newRig(t)
	openTap(t, r.host, "tap0")
	f := r.newForeign(t, audit)
	f.guard(t, r.host, &api.LinkSpec{Name: "tap0", Mac: guestMAC})
	h, random := f.hooks(t, r.host), rand.New(rand.NewPCG(6, 7))
	all, err := f.LinkAddresses()
	must(t, err)
	pinned, rounds := 0, 60
	for range rounds {
		form := []string{"10.0.0.%d", "fd00::%x"}[random.IntN(2)]
		pick := func() netip.Addr { return addr(fmt.Sprintf(form, random.IntN(256))) }
		ranges := func(most, widest int) (ranges []netip.Prefix) {
			for range random.IntN(most + 1) {
				a := pick()
				ranges = append(ranges, netip.PrefixFrom(a, a.BitLen()-random.IntN(widest+1)))
			}
			return ranges
		}
		f.link.Subnets, f.link.Taken = ranges(3, 8), ranges(table.MaxRanges, 5)
		must(t, f.DropLink(all[0].NamespaceCookie, all[0].Index))
		must(t, f.GuardLink(f.link))

		sources, actions := []netip.Addr{pick(), pick(), pick()}, make([]uint32, 3)
		var racing sync.WaitGroup
		for i, source := range sources {
			racing.Go(func() { actions[i] = h.send(t, guestMAC, source) })
		}
		f.link.StreamIdle += patience
		must(t, f.GuardLink(f.link))
		racing.Wait()

		allowed := slices.DeleteFunc(slices.Clone(sources), func(a netip.Addr) bool {
			holds := func(p netip.Prefix) bool { return p.Contains(a) }
			return len(f.link.Subnets) > 0 && !slices.ContainsFunc(f.link.Subnets, holds) || slices.ContainsFunc(f.link.Taken, holds)
		})
		got := f.pinned(t)
		winner := slices.IndexFunc(allowed, func(a netip.Addr) bool { return got == guestMAC+" "+a.String() })
		if winner < 0 && (len(allowed) > 0 || got != guestMAC) {
			t.Fatalf("of %v, within %v and without %v, %q was pinned", sources, f.link.Subnets, f.link.Taken, got)
		}
		for i, source := range sources {
			wins := winner >= 0 && source == allowed[winner]
			if actions[i] == passed && !wins || (h.send(t, guestMAC, source) == passed) != wins {
				t.Fatalf("%s gave %d at first, and %q is pinned", source, actions[i], got)
			}
		}
		pinned += min(len(allowed), 1)
	}
	if pinned < rounds/10 || pinned > rounds*9/10 {
		t.Errorf("%d of %d rounds pinned an address", pinned, rounds)
	}
}

func TestPinnedAddressesOutliveTheAgent(t *testing.T) {
	r := newPinnedRig(t)
	tap := openTap(t, r.host, "tap0")
	f := &foreign{sandbox: &sandbox{rig: r.rig}}
	var err error
	f.Sandbox, err = r.enforcer.NewSandbox()
	must(t, err)
	must(t, f.setNetwork(r.compile(t, loadPolicy(t, audit))))
	f.guard(t, r.host, &api.LinkSpec{Name: "tap0"})

	must(t, r.enforcer.Close())
	f.hooks(t, r.host).expect(t, passed, guestMAC, "10.1.0.2")
	bpf.Variant = "next"
	r.open(t, f.sandbox)
	f.expectPinned(t, guestMAC, "10.1.0.2")
	f.guard(t, r.host, &api.LinkSpec{Name: "tap0"})
	h := f.hooks(t, r.host)
	h.expect(t, dropped, otherMAC, "10.1.0.2")
	h.expect(t, dropped, guestMAC, "10.1.0.9")
	h.expect(t, passed, guestMAC, "10.1.0.2")

	must(t, f.Remove())
	must(t, tap.Close())
	r.expectEmpty(t)
}
