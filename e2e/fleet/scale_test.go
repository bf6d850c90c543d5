package fleet

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/e2e/daemon"
	"github.com/palisade-sandbox/palisade/e2e/harness"
	"github.com/palisade-sandbox/palisade/internal/lab"
)

// atOnce calls f for all the boxes together.
func atOnce(t *testing.T, boxes []*box, f func(int, *box) error) {
	t.Helper()
	errs := make([]error, len(boxes))
	var all sync.WaitGroup
	for i, b := range boxes {
		all.Go(func() { errs[i] = f(i, b) })
	}
	all.Wait()
	for i, err := range errs {
		if err != nil {
			t.Fatalf("%s: %v", boxes[i].ID, err)
		}
	}
}

// isConfined has it use the open port, and be refused the second.
func (b *box) isConfined() error {
	if !b.refused(second) {
		return errors.New("a denied port was not refused")
	}
	return b.try(open)
}

func (b *box) selected() *api.ActRequest {
	return &api.ActRequest{Selector: &api.Selector{Ids: []string{b.ID}}}
}

func (b *box) grant(grant *api.Grant) error {
	grant.Reason = "a test"
	_, err := b.world.Client.Grant(b.world.t.Context(), &api.GrantRequest{Id: b.ID, Grant: grant, Duration: durationpb.New(time.Hour)})
	return err
}

func TestFiveHundredAtOnce(t *testing.T) {
	w := start(t)
	boxes := make([]*box, 500)
	for i := range boxes {
		boxes[i] = w.newBox(fmt.Sprintf("job-%03d", i))
	}
	step := func(what string, f func()) {
		began := time.Now()
		f()
		t.Logf("%s took %s", what, time.Since(began).Round(time.Millisecond))
	}
	first := w.attach("first", "base").status().GetSandbox().GetPolicyVersion()
	// The policy changes while most attaches are under way, and none may miss that.
	edit := sync.OnceFunc(func() { w.WritePolicy("base", allow(open)+allowSink) })
	step("attaching", func() {
		atOnce(t, boxes, func(i int, b *box) error {
			request := b.Request("base")
			request.Labels = map[string]string{"tenant": fmt.Sprint(i % 5)}
			if i%2 == 0 {
				request.Links = nil
			}
			_, err := w.Client.Attach(t.Context(), request)
			edit()
			return errors.Join(err, b.isConfined())
		})
	})
	w.Until("the edited policy everywhere", func() bool {
		return !slices.ContainsFunc(w.list().GetSandboxes(), func(s *api.SandboxStatus) bool { return s.GetSandbox().GetPolicyVersion() == first })
	})
	w.KillAgent()
	atOnce(t, boxes, func(_ int, b *box) error { return b.isConfined() })
	step("adopting", func() { w.StartAgent() })
	step("reloading", func() {
		w.WritePolicy("base", allow(open, third))
		for _, b := range boxes {
			w.Until("the new policy", func() bool { return !b.refused(third) })
		}
	})
	step("stopping 100", func() { w.Do("stop", "--label", "tenant=3") })
	for i, b := range boxes {
		are(map[bool]string{true: stopped, false: running}[i%5 == 3], b)
	}

	denials := map[string]uint64{}
	for _, event := range w.stored(&api.EventsRequest{Denied: true}) {
		if flow := event.GetConnection(); flow.GetDestination().GetPort() == second {
			denials[event.GetSandbox().GetId()+" "+net.IP(flow.GetSource().GetIp()).String()] += max(event.GetCount(), 1)
		}
	}
	for _, b := range boxes {
		if count := denials[b.ID+" "+b.Address.String()]; count != 2 {
			t.Fatalf("%s has %d of its 2 denials", b.ID, count)
		}
	}
	w.hasNoFindings()
	step("unloading", func() { w.Do("unload") })
	atOnce(t, boxes[:3], func(_ int, b *box) error { return b.try(second) })
}

// sendFromOnePort sends the sink a datagram, always as the same flow. If it is to be refused, it waits for that.
func (b *box) sendFromOnePort(refused bool) error {
	return b.Do(func() error {
		conn, err := net.DialUDP("udp", &net.UDPAddr{Port: 4000}, &net.UDPAddr{IP: net.ParseIP(server), Port: sink})
		if err != nil {
			return err
		}
		defer conn.Close()
		if _, err = conn.Write(nil); err != nil || !refused {
			return err
		}
		_ = conn.SetReadDeadline(time.Now().Add(daemon.Patience))
		if _, err = conn.Read(make([]byte, 1)); !errors.Is(err, syscall.EHOSTUNREACH) {
			return fmt.Errorf("the datagram was not refused: %w", err)
		}
		return nil
	})
}

func TestReuseInheritsNothing(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.WritePolicy("reused", allow(open)+allowNames+"limits: {egressBytes: 1MiB, denials: 100}\n")
	w.StartAgent()
	b, rounds := w.newBox("job"), lab.Count(30, 500)
	for round := range rounds {
		attached, err := w.Client.Attach(t.Context(), b.Request("reused"))
		harness.Must(t, err)
		for _, budget := range attached.GetSandbox().GetBudgets() {
			if budget.GetUsed() != 0 {
				t.Fatalf("round %d inherited %v", round, budget)
			}
		}
		// The last one left a grant, a name, a flow, and sometimes its isolation or a freeze.
		b.reaches(open)
		harness.Must(t, b.sendFromOnePort(true))
		harness.Must(t, b.grant(&api.Grant{Cidr: server + "/32", Ports: []string{fmt.Sprint(sink)}, Protocol: "udp"}))
		harness.Must(t, errors.Join(b.lookUp("a.good.test"), b.try(third), b.sendFromOnePort(false)))
		switch round % 5 {
		case 0:
			_, err = w.Client.Isolate(t.Context(), b.selected())
		case 1:
			_, err = w.Client.Freeze(t.Context(), b.selected())
		}
		harness.Must(t, err)
		// The next attach may come before the agent has noticed this end. Each third one finds the same link.
		if round%3 == 0 {
			_, err = w.Client.Stop(t.Context(), b.selected())
			harness.Must(t, err)
		} else {
			b.Recreate()
		}
		b.process = b.Idle()
	}

	w.Until("the last end", func() bool { return len(w.live()) == 0 })
	denials := map[string]uint64{}
	for _, event := range w.stored(&api.EventsRequest{Denied: true}) {
		if event.GetVerdict().GetReason() != api.Reason_REASON_ISOLATED {
			denials[event.GetSandbox().GetInstance()]++
		}
	}
	for instance, count := range denials {
		if count != 3 || len(denials) != rounds {
			t.Fatalf("want 3 denials for each of %d instances; %s has %d, and is one of %d", rounds, instance, count, len(denials))
		}
	}
	w.hasNoFindings()
}
