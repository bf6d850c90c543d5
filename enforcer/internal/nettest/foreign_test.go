package nettest

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/miekg/dns"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/lab"
	"github.com/palisade-sandbox/palisade/internal/network/namespace"
)

// newRouter is a rig whose host forwards between its guests and a resolver, for which x.a.test is the good server.
func newRouter(t *testing.T) *rig {
	r := newRig(t)
	forward(t, r.host)
	ip(t, r.servers, "route add 10.0.0.0/8 via "+v4.host.String(), "route add fd00::/8 via "+v6.host.String())
	serveStream(t, r.servers, netip.IPv6Unspecified(), 8000)
	for _, f := range []addressSet{v4, v6} {
		upstream := &streamResolver{records: zone(t, addressRecord("x.a.test", f.good))}
		for _, server := range []*dns.Server{{Listener: listenTCP(t, r.servers, f.other, 53)}, {PacketConn: listenUDP(t, r.servers, f.other, 53)}} {
			server.Handler = upstream
			go func() { _ = server.ActivateAndServe() }() // ends with its socket
		}
	}
	return r
}

func forward(t *testing.T, ns *os.File) {
	setSysctl(t, ns, "ipv4/ip_forward", "1")
	setSysctl(t, ns, "ipv6/conf/all/forwarding", "1")
}

// beside returns a namespace whose link of this name leads to the host, which is its default router.
func (r *rig) beside(t *testing.T, name, net4, net6 string) *os.File {
	ns := newNamespace(t)
	wire(t, name, r.host, ns)
	configure(t, r.host, name, addr(net4+"1"), addr(net6+"1"))
	configure(t, ns, name, addr(net4+"2"), addr(net6+"2"))
	ip(t, ns, "route add default via "+net4+"1", "route add default via "+net6+"1")
	return ns
}

func TestGuestWithUnknownAddresses(t *testing.T) {
	r := newRouter(t)
	start := func(t *testing.T, ns, tap *os.File, name, net4, net6 string, door bool) (*foreign, *os.File) {
		f := r.newForeign(t, lookupPolicy)
		f.guard(t, ns, &api.LinkSpec{Name: name}, v4.other, v6.other)
		if f.expectPinned(t); door != (f.link.RelayDoor != 0) {
			t.Errorf("the relay's door is %d", f.link.RelayDoor)
		}
		guest := boot(t, tap, net4, net6)
		f.exercise(t, guest)
		f.expectPinned(t, guestMAC, net4+"2", net6+"2")
		return f, guest
	}
	t.Run("routed", func(t *testing.T) {
		tap := openTap(t, r.host, "routed")
		configure(t, r.host, "routed", addr("10.1.0.1"), addr("fd01::1"))
		f, _ := start(t, r.host, tap, "routed", "10.1.0.", "fd01::", false)
		conn, err := dial(t, r.host, "tcp", addr("10.1.0.1"), f.link.RelayPorts[0])
		if err == nil {
			_, err = askOver(conn, question("x.a.test", dns.TypeA))
		}
		if err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("a program of the host's asked the relay, and got %v", err)
		}
	})
	t.Run("behind a redirect", func(t *testing.T) {
		pod := r.beside(t, "pod", "10.3.0.", "fd03::")
		tap := openTap(t, pod, "tap0")
		redirect(t, pod, "tap0", "pod")
		redirect(t, pod, "pod", "tap0")
		// The host must not remember the veth's own Ethernet address.
		ip(t, r.host, "neighbour flush dev pod")
		f, guest := start(t, pod, tap, "tap0", "10.3.0.", "fd03::", true)

		must(t, f.relay.Close())
		if _, err := dial(t, guest, "tcp", v4.other, 53); !errors.Is(err, unix.ECONNREFUSED) {
			t.Errorf("without the relay, DNS over TCP gave %v, want a reset", err)
		}
		if namespace.Do(pod, func() error { _, err := netlink.LinkByIndex(f.link.RelayDoor); return err }) == nil {
			t.Error("the door outlived the relay")
		}
	})
	t.Run("on a bridge", func(t *testing.T) {
		tap := openTap(t, r.host, "port")
		ip(t, r.host, "link add br0 type bridge mcast_snooping 0", "link set port master br0", "link set br0 up")
		configure(t, r.host, "br0", addr("10.2.0.1"), addr("fd02::1"))
		start(t, r.host, tap, "port", "10.2.0.", "fd02::", true)
	})
	if lab.Inside() {
		return // the rest asks nothing more of the programs
	}
	t.Run("in jails that look alike", func(t *testing.T) {
		var jailed []*foreign
		for _, n := range []string{"4", "5"} {
			jail := r.beside(t, "jail"+n, "10."+n+".0.", "fd0"+n+"::")
			forward(t, jail)
			batch(t, jail, []string{"nft", "-f", "-"}, "add table inet nat",
				"add chain inet nat out { type nat hook postrouting priority 100; }", "add rule inet nat out oifname jail"+n+" masquerade")
			tap := openTap(t, jail, "tap0")
			configure(t, jail, "tap0", addr("172.16.0.1"), addr("fd16::1"))
			f, _ := start(t, jail, tap, "tap0", "172.16.0.", "fd16::", false)
			jailed = append(jailed, f)
		}
		jailed[0].expectLookups(t)
	})
}

// exercise has a guest look a name up and use it, over TCP in one family and over UDP in the other, and be refused the rest.
func (f *foreign) exercise(t *testing.T, guest *os.File) {
	t.Helper()
	for family, transports := range map[addressSet][]string{v4: {"tcp", "udp"}, v6: {"udp", "tcp"}} {
		if _, err := dial(t, guest, "tcp", family.good, 8000); !errors.Is(err, unix.ECONNREFUSED) {
			t.Fatalf("%s: before the lookup, got %v, want a reset", family.name, err)
		}
		kind := addressType(family.good)
		for _, transport := range transports {
			conn := connect(t, guest, transport, family.other, 53)
			for name, rcode := range map[string]int{"x.a.test": dns.RcodeSuccess, "bad.a.test": dns.RcodeNameError} {
				if answer, err := askOver(conn, question(name, kind)); err != nil || answer.Rcode != rcode {
					t.Fatalf("%s over %s: %s gave %v, %v", family.name, transport, name, answer, err)
				}
			}
			must(t, echo(connect(t, guest, "tcp", family.good, 8000)))
		}
		var lookups int
		var flows []string
		for _, e := range f.take(t) {
			if e.GetLookup() != nil {
				lookups++
			} else if text := describe(e); !strings.HasPrefix(text, "closed") {
				flows = append(flows, text)
			}
		}
		opened := event("opened", tcp, family.good, 8000, "RULE")
		if want := []string{event("refused", tcp, family.good, 8000, "NEVER_LOOKED_UP"), opened, opened}; lookups != 4 || !slices.Equal(flows, want) {
			t.Fatalf("%s: %d lookups and %q, want 4 and %q", family.name, lookups, flows, want)
		}
	}
}

func TestTapsComeAndGo(t *testing.T) {
	r := newRouter(t)
	f := r.newForeign(t, lookupPolicy)
	first := openTap(t, r.host, "first")
	f.guard(t, r.host, &api.LinkSpec{Name: "first"})
	for range 20 {
		tap := openTap(t, r.host, "brief")
		f.guard(t, r.host, &api.LinkSpec{Name: "brief"})
		must(t, tap.Close())
		expectFaults(t, r.enforcer)
	}
	if all, err := f.LinkAddresses(); f.Links() != 1 || len(all) != 1 || err != nil {
		t.Fatalf("%d links are left: %v, %v", f.Links(), all, err)
	}
	must(t, first.Close())
	expectFaults(t, r.enforcer)

	// This one is the first to have resolvers.
	tap := openTap(t, r.host, "late")
	configure(t, r.host, "late", addr("10.1.0.1"), addr("fd01::1"))
	f.guard(t, r.host, &api.LinkSpec{Name: "late"}, v4.other, v6.other)
	guest := boot(t, tap, "10.1.0.", "fd01::")
	f.exercise(t, guest)

	// A tap that is unplugged but not deleted is closed, and free for another sandbox.
	all, err := f.LinkAddresses()
	must(t, err)
	must(t, f.DropLink(all[0].NamespaceCookie, all[0].Index))
	if action := f.hooks(t, r.host).send(t, guestMAC, addr("10.1.0.2")); action != dropped || f.Links() != 0 {
		t.Errorf("a dropped link gave %d, and %d are left", action, f.Links())
	}
	heir := r.newForeign(t, audit)
	heir.guard(t, r.host, &api.LinkSpec{Name: "late"})
	if action := heir.hooks(t, r.host).send(t, otherMAC, addr("10.1.0.9")); action != passed {
		t.Errorf("the next guest's first frame gave %d", action)
	}
	heir.expectPinned(t, otherMAC, "10.1.0.9")
}

func parseMAC(t testing.TB, text string) net.HardwareAddr {
	mac, err := net.ParseMAC(text)
	must(t, err)
	return mac
}
