package fleet

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/palisade-sandbox/palisade/e2e/harness"
)

const byteLimit = 20_000

// spend sends the sink twice the byte limit.
func (b *box) spend() {
	conn, err := b.dial("udp", address(sink))
	harness.Must(b.world.t, err)
	defer conn.Close()
	for range 2 * byteLimit / 1000 {
		_, _ = conn.Write(make([]byte, 1000-udpHeaders)) // a refusal comes back as an error
	}
}

func TestEachLimitWithEachResponse(t *testing.T) {
	for _, limit := range []struct {
		key, value, raised string
		reach              func(*box)
		// cuts is whether the kernel cuts the network off by itself.
		cuts bool
	}{
		{"duration", "1s", "1h", func(*box) {}, true},
		{"egressBytes", fmt.Sprint(byteLimit), "1MiB", (*box).spend, true},
		{"denials", "3", "100", func(b *box) { b.refused(1); b.refused(2); b.refused(3) }, false},
	} {
		t.Run(limit.key, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t)
			body := fmt.Sprintf("%s%slimits: {%s: %s}\n", allow(open), allowSink, limit.key, limit.value)
			responses := map[string]string{"stop": stopped, "freeze": frozen, "isolate": isolated, "alert": running, "audit": running}
			for response := range responses {
				w.WritePolicy(response, body+"onBreach: "+response+"\n")
			}
			w.WritePolicy("stop", body)
			w.WritePolicy("audit", body+"mode: audit\n")
			w.StartAgent()
			bystander, boxes := w.attach("bystander", "base"), map[string]*box{}
			for response := range responses {
				boxes[response] = w.attach(response, response)
				limit.reach(boxes[response])
			}
			for response, state := range responses {
				if breach := w.AwaitEvent("finding.breach", response); breach.Unmapped.Limit != limit.key {
					t.Errorf("the wrong limit in %s", breach)
				}
				if state != running {
					holds(t, w.AwaitEvent("sandbox."+state, response).Unmapped.Reason, "limits."+limit.key)
				} else if response == "alert" && limit.cuts {
					state = isolated
				}
				if state == stopped {
					w.ended(response, "stopped")
				}
				are(state, boxes[response])
			}
			are(running, bystander)

			// A breach is answered once, and only a grant lifts the kernel's part.
			w.Do("release", "freeze", "isolate")
			w.KillAgent()
			w.StartAgent()
			for _, id := range []string{"freeze", "isolate", "alert"} {
				are(map[bool]string{true: isolated, false: running}[limit.cuts], boxes[id])
				w.Do("grant", id, "--limit", limit.key+"="+limit.raised, "--for", "1h", "--reason", "more")
				are(running, boxes[id])
				w.only("finding.breach", id)
			}
			w.Do("revoke", "freeze", "g1")
			if limit.cuts {
				limit.reach(boxes["freeze"])
			}
			w.Until("a second freeze", func() bool { return boxes["freeze"].state() == frozen })
		})
	}
}

func TestDenialsCountDistinctTargets(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.WritePolicy("counted", allow(open)+"limits: {denials: 4}\n")
	w.StartAgent()
	b := w.attach("job", "counted")
	for range 10 {
		b.reaches(open)
		if err := b.lookUp("bad.test"); !errors.Is(err, errNoSuchName) {
			t.Fatalf("the lookup: %v", err)
		}
	}
	w.Events("job")
	w.KillAgent()
	w.StartAgent()
	if budget := b.status().GetBudgets()[0]; budget.GetUsed() != 3 || budget.GetBreached() {
		t.Errorf("want 3 targets, got %v", budget)
	}
	w.KillAgent()
	b.refused(1)
	are(running, b)
	w.StartAgent()
	w.ended("job", "stopped")
}

func TestTheByteLimitHoldsWithNoAgent(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.WritePolicy("metered", fmt.Sprintf("%s%slimits: {egressBytes: %d}\n", allow(open), allowSink, byteLimit))
	w.StartAgent()
	b := w.attach("job", "metered")
	w.KillAgent()
	b.spend()
	b.reaches()
	w.Until("the permitted bytes", func() bool { return w.sunk.Load() >= byteLimit })
	w.StartAgent()
	events := w.ended("job", "stopped")
	if sent := events[len(events)-1].Unmapped.Totals.EgressBytes; sent == nil || *sent != byteLimit || w.sunk.Load() != byteLimit {
		t.Errorf("%d bytes arrived, and the end was %s", w.sunk.Load(), events[len(events)-1])
	}
}

func TestTheDeadlineHoldsWithNoAgent(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	const lasts = 3 * time.Second
	w.WritePolicy("brief", fmt.Sprintf("%slimits: {duration: %s}\nonBreach: alert\n", allow(open), lasts))
	w.StartAgent()
	b := w.newBox("job")
	kept, before := b.connect(open), time.Now()
	b.Attach("brief").Succeeds()
	w.KillAgent()
	w.Until("the deadline", func() bool { return exchange(kept) != nil })
	if ran := time.Since(before); ran < lasts {
		t.Errorf("cut off after %s", ran)
	}
	b.reaches()
	w.StartAgent()
	w.AwaitEvent("finding.breach", "job")
}

func TestFrozenTimeIsNotRunningTime(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.WritePolicy("timed", allow(open)+"limits: {duration: 1h}\n")
	w.StartAgent()
	b := w.attach("job", "timed")
	used := func() uint64 { return b.status().GetBudgets()[0].GetUsed() }
	w.Do("freeze", "job")
	before := used()
	w.KillAgent()
	w.StartAgent()
	equal(t, "running time", []uint64{used()}, before)
	w.Do("release", "job")
	if after := used(); after <= before {
		t.Errorf("the running time went from %d to %d", before, after)
	}
}
