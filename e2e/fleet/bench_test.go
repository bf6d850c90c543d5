package fleet

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/palisade-sandbox/palisade/e2e/daemon"
	"github.com/palisade-sandbox/palisade/e2e/harness"
)

// BenchmarkAttach times the call, with a policy that is already compiled, and the making of a veth pair in turns.
func BenchmarkAttach(b *testing.B) {
	const rounds = 50
	h := daemon.New(b)
	h.WritePolicy("base", allow(open))
	h.StartAgent()
	var attaches, pairs []float64
	timed := func(f func() error) float64 {
		start := time.Now()
		harness.Must(b, f())
		return time.Since(start).Seconds() * 1000
	}
	for b.Loop() {
		for range rounds {
			n := len(pairs)
			request := h.NewSandbox(fmt.Sprint("job", n)).Request("base")
			attaches = append(attaches, timed(func() error { _, err := h.Client.Attach(b.Context(), request); return err }))
			pairs = append(pairs, timed(func() error { return h.Net.Do(func() error { return makePair(n) }) }))
		}
	}
	median := func(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }
	b.ReportMetric(0, "ns/op") // hides it
	b.ReportMetric(median(attaches), "attach-ms")
	b.ReportMetric(median(pairs), "veth-ms")
}

// makePair makes a veth pair, and gives each end an address and brings it up.
func makePair(n int) error {
	wire := netlink.NewVeth(netlink.NewLinkAttrs())
	wire.Name, wire.PeerName = fmt.Sprint("near", n), fmt.Sprint("far", n)
	err := netlink.LinkAdd(wire)
	for end, name := range []string{wire.Name, wire.PeerName} {
		link := &netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: name}}
		address := &net.IPNet{IP: net.IPv4(10, byte(128+end), byte(n>>8), byte(n)), Mask: net.CIDRMask(32, 32)}
		err = errors.Join(err, netlink.AddrAdd(link, &netlink.Addr{IPNet: address}), netlink.LinkSetUp(link))
	}
	return err
}
