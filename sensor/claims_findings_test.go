package sensor

import (
	"net/netip"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/api"
)

func TestUnreportedTraffic(t *testing.T) {
	const unreported, degraded = api.FindingKind_FINDING_KIND_UNREPORTED_TRAFFIC, api.FindingKind_FINDING_KIND_DEGRADED
	k := tcp(1)
	for name, test := range map[string]struct {
		act  func(r *checkRig)
		want api.FindingKind
	}{
		"allowed":      {func(r *checkRig) { r.see(k, opened); r.see(k, closed) }, unreported},
		"refused":      {func(r *checkRig) { r.see(k, refused) }, unreported},
		"another port": {func(r *checkRig) { r.Claim(claimOf(tcp(2), curl)); r.see(k, opened) }, unreported},
		"stale claim":  {func(r *checkRig) { r.Claim(claimOf(k, curl)); r.beats(claimLife); r.see(k, opened) }, unreported},
		"after drops":  {func(r *checkRig) { r.status.Dropped++; r.beats(2); r.see(k, opened) }, unreported},
		"among drops":  {func(r *checkRig) { r.see(k, opened); r.status.Dropped++ }, degraded},
		"claim pushed out": {func(r *checkRig) {
			for port := range uint16(maxFlows + 1) {
				r.Claim(claimOf(tcp(1+port), curl))
			}
			r.see(k, opened)
		}, degraded},
		"stopped watching": {func(r *checkRig) { r.see(k, opened); r.status = &api.ClaimStatus{Failure: []byte("broken")} }, degraded},
		"never resumed":    {func(r *checkRig) { r.ExpectClaims(); r.status = nil; r.beats(restartBeats) }, degraded},

		"claimed late": {act: func(r *checkRig) { r.see(k, opened); r.beats(claimBeats - 1); r.Claim(claimOf(k, task{})) }},
		"paused": {act: func(r *checkRig) {
			r.see(k, opened)
			r.clock += int64(time.Hour)
			r.beats(1)
			r.Claim(claimOf(k, curl))
		}},
		"reconnected":    {act: func(r *checkRig) { r.see(k, opened); r.ExpectClaims() }},
		"sensor restart": {act: func(r *checkRig) { r.ExpectClaims(); r.Heartbeat(nil); r.see(k, opened) }},
		"before watching": {act: func(r *checkRig) {
			record := r.record(k, opened)
			r.ExpectClaims()
			r.beats(1)
			r.read(record)
		}},
		"buffered heartbeats": {act: func(r *checkRig) {
			r.see(k, opened)
			for range 100 {
				r.Heartbeat(r.status)
			}
			r.Claim(claimOf(k, curl))
		}},
		"ring far behind": {act: func(r *checkRig) {
			r.Claim(claimOf(k, curl))
			record := r.record(k, opened)
			r.beats(claimLife)
			r.read(record)
		}},
		"straggler": {act: func(r *checkRig) { r.Claim(claimOf(k, curl)); r.see(k, opened); r.see(k, closed); r.see(k, opened) }},
		"long flow cut": {act: func(r *checkRig) {
			r.Claim(claimOf(k, curl))
			r.see(k, opened)
			r.beats(10 * claimLife)
			r.see(k, refused)
		}},
		"older flow cut by a reply": {act: func(r *checkRig) { r.see(k, refused); r.see(k, closed) }},
		"screened": {act: func(r *checkRig) {
			record := r.record(k, refused)
			record.Event.Verdict = &api.Verdict{Action: api.Action_ACTION_DENY, Reason: api.Reason_REASON_SPOOFED}
			r.read(record)
		}},
		"dhcp": {act: func(r *checkRig) {
			r.see(flowKey{netip.MustParseAddrPort("192.0.2.10:67"), dhcpClientPort, unix.IPPROTO_UDP}, refused)
		}},
		"repeated record": {act: func(r *checkRig) {
			first, repeat := r.record(k, closed), r.record(tcp(2), opened)
			first.Event.Offset, repeat.Event.Offset = 16, 8
			r.read(first)
			r.read(repeat)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			r := newCheckRig()
			test.act(r)
			r.beats(claimBeats)
			if got := r.End(nil).Findings; got > 1 || (got == 1) != (test.want != 0) || got == 1 && len(r.findings(test.want)) != 1 {
				t.Errorf("want %v, got %q and %q", test.want, r.findings(unreported), r.findings(degraded))
			}
		})
	}
}

func TestUnreportedFlowsAreGathered(t *testing.T) {
	r := newCheckRig()
	for second := range uint16(100) {
		r.see(tcp(1+second), refused)
		r.beats(1)
	}
	r.beats(claimBeats)
	r.End(nil)
	const rest = " that the guest's sensor never reported, such as tcp to 192.0.2.10:443"
	want := "the host saw 1 flow" + rest + "\nthe host saw 48 flows" + rest + "\nthe host saw 49 flows" + rest + "\nthe host saw 2 flows" + rest
	if got := strings.Join(r.findings(api.FindingKind_FINDING_KIND_UNREPORTED_TRAFFIC), "\n"); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func TestCrossCheckSaysWhyThereIsNone(t *testing.T) {
	r := newStreamRig()
	r.Host(&api.Event{Body: &api.Event_Started{Started: &api.Started{}}})
	if r.Heartbeat(&api.ClaimStatus{}); r.CrossCheck() == nil {
		t.Error("a guest that has said nothing is cross-checked")
	}
	r.Heartbeat(&api.ClaimStatus{Failure: []byte("no\x1b\xff" + strings.Repeat("x", 1<<16))})
	if err := r.CrossCheck(); err == nil || !strings.Contains(err.Error(), `no\x1b\xff`) || len(err.Error()) > 2*maxFailureBytes || len(r.events) != 1 {
		t.Errorf("got %.400q, and %d events", err, len(r.events))
	}
	r.Heartbeat(&api.ClaimStatus{Watching: true})
	if r.ExpectClaims(); r.CrossCheck() != nil {
		t.Errorf("a guest that watches and is dialled again: %v", r.CrossCheck())
	}
}

func TestFloodsLeaveTablesBoundedAndStillShow(t *testing.T) {
	r := newCheckRig()
	r.Claim(claimOf(tcp(0), curl))
	r.see(tcp(0), opened)
	r.Claim(claimOf(tcp(0), wget))
	for port := range uint16(3 * maxFlows) {
		r.see(toWeb(unix.IPPROTO_UDP, port), refused)
	}
	if got := r.see(tcp(0), closed); got != "3:/curl 2:/sh" {
		t.Errorf("the open flow was claimed for %q", got)
	}
	for port := range uint16(3 * maxFlows) {
		r.Claim(claimOf(tcp(port), curl))
		r.see(tcp(port), opened)
	}
	if c := &r.check; len(c.flows.byKey) > 2*maxFlows || len(c.suspects.byKey) > maxSuspects {
		t.Errorf("%d flows and %d suspects", len(c.flows.byKey), len(c.suspects.byKey))
	}
	if r.beats(claimLife); r.Totals().Findings == 0 || r.check.flows.others.Len() != 0 {
		t.Errorf("totals %v, and %d flows are left that aren't open", r.Totals(), r.check.flows.others.Len())
	}
}
