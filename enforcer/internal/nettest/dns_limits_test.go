package nettest

import (
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"github.com/miekg/dns"

	"github.com/palisade-sandbox/palisade/internal/lab"
	"github.com/palisade-sandbox/palisade/internal/network"
)

func TestLookupStages(t *testing.T) {
	h := newDNSHarness(t)
	run := func(name string, test func(*testing.T, *dnsHarness)) {
		t.Run(name, func(t *testing.T) { test(t, h) })
	}
	run("queries have a quota and a lifetime", queriesHaveAQuota)
	run("mutations are read as miekg reads them", mutationsAreReadAlike)
	run("an answer that can't be granted is truncated", ungrantedAnswerIsTruncated)
	run("local answers are rationed", localAnswersAreRationed)
}

func (h *dnsHarness) expectAction(t *testing.T, f addressSet, port uint16, m *dns.Msg, want uint32) []byte {
	t.Helper()
	action, out := h.pass(t, f, m.Response, port, packed(t, m))
	h.takeReported(t)
	if action != want {
		t.Fatalf("on port %d, action %d and not %d for\n%v", port, action, want, m)
	}
	return out
}

// setDeadlines moves the deadline of every awaited query, in nanoseconds since boot.
func (h *dnsHarness) setDeadlines(t *testing.T, deadline uint64) {
	queries := h.table(t, "query_tables")
	var keys [][]byte
	for key, err := queries.NextKeyBytes(nil); key != nil || err != nil; key, err = queries.NextKeyBytes(key) {
		must(t, err)
		keys = append(keys, key)
	}
	for _, key := range keys {
		must(t, queries.Update(key, deadline, ebpf.UpdateExist))
	}
}

// repeat runs a query from n ports in turn, and counts the times that it gets an action.
func (h *dnsHarness) repeat(t *testing.T, n int, query *dns.Msg, want uint32) (count int) {
	frame := h.to(v4.other, udp, datagram(0, 53, string(packed(t, query))))
	options := runOptions(frame, h.Identity().Index)
	in(t, h.rig.host, func() error {
		for port := range uint16(n) {
			be.PutUint16(frame[transportAt(v4.other):], port+1)
			if action, err := h.program.Run(options); err != nil {
				return err
			} else if action == want {
				count++
			}
		}
		return nil
	})
	h.takeReported(t)
	return count
}

func queriesHaveAQuota(t *testing.T, h *dnsHarness) {
	const quota = 1024
	neighbour := h.rig.start(t, network.NewTap, lookupPolicy, withResolvers).probe(t)
	query := question("www.a.test", dns.TypeTXT)
	answer := replyTo(t, query)
	if n := h.repeat(t, quota, query, passed); n != quota {
		t.Fatalf("%d queries left, want %d", n, quota)
	}
	h.setDeadlines(t, 1<<63)
	if got := unpacked(t, h.expectAction(t, v4, quota+1, query, answered)); got.Rcode != dns.RcodeServerFailure {
		t.Errorf("past the quota, the answer is\n%v", got)
	}
	h.expectAction(t, v4, 1, query, passed) // a retransmission

	// Another sandbox has a quota of its own, and neither its queries nor another resolver's answers count here.
	if action := neighbour.run(t, neighbour.to(v4.other, udp, datagram(quota+1, 53, string(packed(t, query))))); action != passed {
		t.Errorf("another sandbox's query gets action %d", action)
	}
	h.expectAction(t, v4, quota+1, answer, dropped)
	h.expectAction(t, v6, 1, answer, dropped)
	h.expectAction(t, v4, 1, answer, passed)
	h.expectAction(t, v4, quota+1, query, passed)

	h.setDeadlines(t, 1)
	h.expectAction(t, v4, 2, answer, dropped)
	h.expectAction(t, v4, quota+2, query, passed)
}

func ungrantedAnswerIsTruncated(t *testing.T, h *dnsHarness) {
	query := question("www.a.test", dns.TypeA)
	h.expectAction(t, v4, 1, query, passed)
	must(t, mapOf(t, h.answerStage, "grant_queues").Delete(h.Number()))
	got := unpacked(t, h.expectAction(t, v4, 1, replyTo(t, query, addressRecord("www.a.test", v4.good)), passed))
	if !got.Truncated || len(got.Answer) != 0 {
		t.Errorf("the client got\n%v", got)
	}
}

func localAnswersAreRationed(t *testing.T, h *dnsHarness) {
	const perSecond = 10000
	queries := 5 * perSecond
	if lab.Inside() { // where the limit is out of reach
		queries = 10
	}
	start := time.Now()
	n := h.repeat(t, queries, question("nota.test", dns.TypeA), answered)
	if allowance := perSecond * (1 + time.Since(start).Seconds()); n == 0 || float64(n) > allowance+1 {
		t.Errorf("%d of %d queries were answered, with an allowance of %.0f", n, queries, allowance)
	}
}
