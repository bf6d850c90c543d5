package nettest

import (
	"fmt"
	"net/netip"
	"sync"
	"testing"
	"time"

	"github.com/palisade-sandbox/palisade/internal/network"
	"github.com/palisade-sandbox/palisade/internal/table"
)

func TestGrantQuota(t *testing.T) {
	const quota, namesPerAddress = 32, 16
	r := newRig(t)
	pool := r.servePool(t)
	limit := func(l *table.Link) { l.MaxGrants = quota }
	greedy, modest := r.start(t, network.NewVeth, namesPolicy, withResolvers, limit), r.start(t, network.NewVeth, namesPolicy, withResolvers, limit)
	grant := func(t *testing.T, s *sandbox, name string, a netip.Addr) netip.Addr {
		must(t, s.Grant(name, a, time.Hour))
		return a
	}

	t.Run("the oldest goes, and only the sandbox's own", func(t *testing.T) {
		neighbours := grant(t, modest, "www.a.test", pool.fresh(v4))
		var all []netip.Addr
		for i := range 3 * quota {
			all = append(all, grant(t, greedy, "www.a.test", pool.fresh([]addressSet{v4, v6}[i%2])))
		}
		greedy.expectReach(t, false, all[0], all[2*quota-1], neighbours)
		greedy.expectReach(t, true, all[2*quota], all[3*quota-1])
		modest.expectReach(t, true, neighbours)
	})

	t.Run("asking again uses no quota, and keeps a grant", func(t *testing.T) {
		quiet, busy := grant(t, greedy, "www.a.test", pool.fresh(v4)), pool.fresh(v4)
		for range 2 * quota {
			grant(t, greedy, "www.a.test", busy)
		}
		greedy.expectReach(t, true, quiet)
		for range 5 {
			grant(t, greedy, "www.a.test", busy)
			for range quota / 2 {
				grant(t, greedy, "www.a.test", pool.fresh(v4))
			}
			greedy.expectReach(t, true, busy)
		}
		greedy.expectReach(t, false, quiet)
	})

	t.Run("an address keeps the names that last longest", func(t *testing.T) {
		shared := grant(t, greedy, "www.a.test", pool.fresh(v4))
		for i := range namesPerAddress {
			greedy.expectReach(t, true, shared)
			grant(t, greedy, fmt.Sprintf("n%d.test", i), shared)
		}
		greedy.expectReach(t, false, shared)
	})

	t.Run("grants are made while flows are judged", func(t *testing.T) {
		steady := pool.fresh(v4)
		var granting sync.WaitGroup
		defer granting.Wait()
		grant(t, modest, "www.a.test", steady)
		granting.Go(func() {
			for i := range sized(2000, 50) {
				if err := modest.Grant(fmt.Sprintf("n%d.test", i%4), steady, time.Hour); err != nil {
					t.Error(err)
				}
			}
		})
		for range sized(100, 5) {
			modest.expectReach(t, true, steady)
		}
	})
}
