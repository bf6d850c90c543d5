package fleet

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"testing"
	"time"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/e2e/harness"
)

// spray sends count datagrams to the server, each to the next of 20,000 ports from first.
func (b *box) spray(first, count int) error {
	return b.Do(func() error {
		socket, err := net.ListenUDP("udp4", nil)
		if err != nil {
			return err
		}
		defer socket.Close()
		for i := 0; i < count && err == nil; i++ {
			_, err = socket.WriteToUDPAddrPort(nil, netip.AddrPortFrom(netip.MustParseAddr(server), uint16(first+i%20_000)))
		}
		return err
	})
}

func TestAFloodCostsAnotherSandboxNothing(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	const allowedPorts, deniedPorts = 10_000, 40_000
	w.WritePolicy("shared", allow(open)+allowNames+"    - {cidr: "+server+"/32, ports: [10000-29999], protocol: udp}\n")
	w.StartAgent()
	flooder, victim := w.attach("flooder", "shared"), w.attach("victim", "shared")
	harness.Must(t, victim.lookUp("early.good.test"))
	early := victim.connect(third)

	// Each of the victim's denials has a port of its own, so none is folded into another.
	var denied int
	during := func(flood func() error) {
		t.Helper()
		act := func() {
			denied++
			if err := errors.Join(victim.try(open), victim.try(third)); err != nil || !victim.refused(denied+100) {
				t.Errorf("step %d of the victim: %v", denied, err)
			}
		}
		var flooding sync.WaitGroup
		over := make(chan struct{})
		flooding.Go(func() {
			defer close(over)
			if err := flood(); err != nil {
				t.Error(err)
			}
		})
		for range 100 {
			act()
			select {
			case <-over:
			case <-time.After(5 * time.Millisecond):
			}
		}
		flooding.Wait()
		// This is when the flooder has the most.
		for range 20 {
			act()
		}
		harness.Must(t, victim.lookUp(fmt.Sprint("n", denied, ".good.test")))
		early.goesOn()
	}
	during(func() (err error) {
		for n := 0; n < 20_000/manyAddresses && err == nil; n++ {
			err = flooder.lookUp(fmt.Sprint("many-", n, ".good.test"))
		}
		return err
	})
	during(func() error { return flooder.spray(allowedPorts, 20_000) })
	if !flooder.refused(open) {
		t.Error("the flooder's table of flows is not full")
	}
	during(func() error { return flooder.spray(deniedPorts, 20_000) })
	// With no reader the ring is sure to fill.
	w.KillAgent()
	during(func() error { return flooder.spray(deniedPorts, 130_000) })
	w.StartAgent()

	w.Until("the flooder's loss", func() bool { return flooder.status().GetTotals().GetLost() > 0 })
	t.Logf("the flooder's totals: %v", flooder.status().GetTotals())
	events := w.stored(&api.EventsRequest{Selector: victim.selected().GetSelector(), Denied: true})
	for i, event := range events {
		if event.GetConnection().GetDestination().GetPort() != uint32(i+101) {
			t.Fatalf("want the victim's denial of port %d, got %v", i+101, event)
		}
	}
	equal(t, "the victim's denials", []int{len(events)}, denied)
}
