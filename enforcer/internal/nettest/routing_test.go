package nettest

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/google/nftables"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/internal/network"
	"github.com/palisade-sandbox/palisade/internal/network/namespace"
)

// state lists all that a run may change in the host's namespace.
func (w world) state(t *testing.T) map[string]string {
	state := map[string]string{}
	in(t, w.host, func() error {
		for _, pattern := range []string{"*forwarding", "accept_r[ae]*"} {
			paths, _ := filepath.Glob("/proc/sys/net/ipv?/conf/*/" + pattern)
			for _, path := range paths {
				value, err := os.ReadFile(path)
				must(t, err)
				state[path] = string(value)
			}
		}
		tables, err := new(nftables.Conn).ListTables()
		for _, table := range tables {
			state["table "+table.Name] = "present"
		}
		return err
	})
	return state
}

func (w world) expectState(t *testing.T, want map[string]string) {
	t.Helper()
	got := w.state(t)
	all := maps.Clone(want)
	maps.Copy(all, got)
	for key := range all {
		if got[key] != want[key] {
			t.Errorf("%s is %q, want %q", key, got[key], want[key])
		}
	}
}

func TestConcurrentLinksLeaveNothing(t *testing.T) {
	w := newWorld(t)
	serveStream(t, w.servers, v4.good, 80)
	serveStream(t, w.servers, v6.good, 80)
	before := w.state(t)

	links, dirs, errs := make([]*network.Link, 8), make([]string, 8), make([]error, 8)
	var wg sync.WaitGroup
	for i := range links {
		dirs[i] = t.TempDir()
		wg.Go(func() {
			errs[i] = namespace.Do(w.host, func() (err error) {
				if links[i], err = network.NewVeth(dirs[i]); err != nil {
					return err
				}
				return links[i].Up()
			})
		})
	}
	wg.Wait()
	must(t, errors.Join(errs...))

	// The first to start need not be the last to end.
	addresses := map[netip.Prefix]bool{}
	for i, link := range links {
		addresses[link.Addresses().IPv4], addresses[link.Addresses().IPv6] = true, true
		must(t, echo(connect(t, link.Namespace(), "tcp", v4.good, 80)))
		must(t, echo(connect(t, link.Namespace(), "tcp", v6.good, 80)))
		must(t, link.Close())
		if left, err := os.ReadDir(dirs[i]); err != nil || len(left) > 0 {
			t.Errorf("the state directory holds %v: %v", left, err)
		}
	}
	if len(addresses) != 2*len(links) {
		t.Errorf("%d links have the addresses %v", len(links), addresses)
	}
	w.expectState(t, before)
}

func TestLinkStaysDownUntilUp(t *testing.T) {
	w := newWorld(t)
	for _, newLink := range []func(string) (*network.Link, error){network.NewTap, network.NewVeth} {
		index := w.link(t, newLink).Identity().Index
		in(t, w.host, func() error {
			device, err := netlink.LinkByIndex(index)
			if err == nil && device.Attrs().Flags&net.FlagUp != 0 {
				t.Errorf("a new %s is up", device.Type())
			}
			return err
		})
	}
}

func TestFailedLinkLeavesNothing(t *testing.T) {
	w := newWorld(t)
	before := w.state(t)
	err := namespace.Do(w.host, func() error { _, err := network.NewTap(filepath.Join(t.TempDir(), "missing")); return err })
	if !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("without a state directory: %v", err)
	}
	w.expectState(t, before)
}

// addNeighbour wires a machine to the host, which it takes for its router.
func (w world) addNeighbour(t *testing.T) *os.File {
	neighbour := newNamespace(t)
	wire(t, "lan", w.host, neighbour)
	gateways := []netip.Addr{addr("198.51.100.1"), addr("2001:db8:1::1")}
	configure(t, w.host, "lan", gateways...)
	for _, gateway := range gateways {
		configure(t, neighbour, "lan", gateway.Next())
		in(t, neighbour, func() error { return netlink.RouteAdd(&netlink.Route{Gw: gateway.AsSlice()}) })
		// Having talked to the host, the neighbour holds no packet back to look for it.
		serveStream(t, w.host, gateway, 80)
		must(t, echo(connect(t, neighbour, "tcp", gateway, 80)))
	}
	setSysctl(t, w.servers, "ipv4/conf/all/rp_filter", "0")
	setSysctl(t, w.servers, "ipv4/conf/uplink/rp_filter", "0")
	return neighbour
}

func TestHostRoutesForSandboxesOnly(t *testing.T) {
	w := newWorld(t)
	neighbour, link := w.addNeighbour(t), w.link(t, network.NewVeth)
	must(t, link.Up())
	inBothFamilies(t, func(t *testing.T, f addressSet) {
		server := listenUDP(t, w.servers, f.good, 7)
		say(t, connect(t, neighbour, "udp", f.good, 7), "from a neighbour")
		say(t, connect(t, link.Namespace(), "udp", f.good, 7), "from a sandbox")
		expectDatagram(t, server, "from a sandbox")
	})
}

func TestRouterStaysARouter(t *testing.T) {
	for _, when := range []string{"before", "during"} {
		t.Run(when, func(t *testing.T) {
			w := newWorld(t)
			neighbour, families := w.addNeighbour(t), []addressSet{v4}
			if when == "before" {
				setSysctl(t, w.host, "ipv4/ip_forward", "1")
				setSysctl(t, w.host, "ipv6/conf/all/forwarding", "1")
				families = append(families, v6)
			}
			link := w.link(t, network.NewVeth)
			must(t, link.Up())
			routes := func(port uint16) {
				for _, f := range families {
					server := listenUDP(t, w.servers, f.good, port)
					say(t, connect(t, neighbour, "udp", f.good, port), "routed")
					expectDatagram(t, server, "routed")
				}
			}
			if when == "before" {
				routes(7)
			}
			setSysctl(t, w.host, "ipv4/ip_forward", "1")
			must(t, link.Close())
			routes(8)
		})
	}
}

// advertise has the servers' side announce itself as a router, with an MTU by which to tell that it was heard.
func (w world) advertise(t *testing.T, mtu uint32) {
	message := be.AppendUint32([]byte{134, 0, 0, 0, 64, 0, 7, 8, 0, 0, 0, 0, 0, 0, 0, 0, 5, 1, 0, 0}, mtu)
	eventually(t, "the host heeds a router advertisement", func() bool {
		in(t, w.servers, func() error {
			fd, err := unix.Socket(unix.AF_INET6, unix.SOCK_RAW, unix.IPPROTO_ICMPV6)
			must(t, err)
			must(t, unix.SetsockoptInt(fd, unix.IPPROTO_IPV6, unix.IPV6_MULTICAST_HOPS, 255))
			must(t, unix.BindToDevice(fd, "uplink"))
			return errors.Join(unix.Sendto(fd, message, 0, &unix.SockaddrInet6{Addr: addr("ff02::1").As16()}), unix.Close(fd))
		})
		return sysctl(t, w.host, "ipv6/conf/uplink/mtu") == fmt.Sprint(mtu)
	})
}

func TestRouterAdvertisementsStillCount(t *testing.T) {
	w := newWorld(t)
	w.advertise(t, 1490)
	link := w.link(t, network.NewVeth)
	for i, change := range []func() error{link.Up, link.Close} {
		must(t, change())
		in(t, w.host, func() error {
			routes, err := netlink.RouteList(nil, netlink.FAMILY_V6)
			if !slices.ContainsFunc(routes, func(r netlink.Route) bool { return r.Protocol == unix.RTPROT_RA }) {
				t.Errorf("after step %d the advertised route is gone from %v", i, routes)
			}
			return err
		})
		w.advertise(t, uint32(1480-i))
	}
}
