package sensor

import (
	"math/rand/v2"
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/lab/ocsftest"
)

const (
	opened  = api.ConnectionState_CONNECTION_STATE_OPENED
	refused = api.ConnectionState_CONNECTION_STATE_REFUSED
	closed  = api.ConnectionState_CONNECTION_STATE_CLOSED
)

// curl and wget are children of a shell in the guest.
var curl, wget = task{3, 2, 2, 30}, task{4, 2, 3, 40}

func toWeb(protocol uint8, port uint16) flowKey {
	key := flowKey{netip.MustParseAddrPort("192.0.2.10:443"), port, protocol}
	if !key.hasPorts() {
		key.destination = netip.AddrPortFrom(key.destination.Addr(), 0)
	}
	return key
}

func tcp(port uint16) flowKey { return toWeb(unix.IPPROTO_TCP, port) }

// checkRig is a stream whose guest watches its flows.
type checkRig struct {
	*streamRig
	status *api.ClaimStatus
}

func newCheckRig() *checkRig {
	r := &checkRig{streamRig: newStreamRig(), status: &api.ClaimStatus{Watching: true}}
	r.Host(&api.Event{Body: &api.Event_Started{Started: &api.Started{}}})
	r.ExpectClaims()
	r.beats(1)
	r.Guest(execEvent(task{2, 1, 0, 20}, 1, "/sh"))
	r.Guest(execEvent(task{3, 2, 1, 30}, 2, "/curl"))
	r.Guest(execEvent(task{4, 2, 1, 40}, 3, "/wget"))
	return r
}

func (r *checkRig) beats(n int) {
	for range n {
		r.clock += int64(time.Second)
		r.Heartbeat(r.status)
	}
}

func (r *checkRig) record(key flowKey, state api.ConnectionState) Record {
	c := &api.Connection{
		State: state, Protocol: uint32(key.protocol), Source: &api.Endpoint{Ip: []byte{10, 0, 0, 2}},
		Destination: &api.Endpoint{Ip: key.destination.Addr().AsSlice(), Port: uint32(key.destination.Port())},
	}
	record := Record{Event: &api.Event{TimeUnixNano: r.clock, Body: &api.Event_Connection{Connection: c}}}
	if key.hasPorts() {
		c.Source.Port = uint32(key.sourcePort)
	} else {
		record.echo = key.sourcePort
	}
	return record
}

// read has the stream take a record that is too old to wait, and returns the lineage of its claimant.
func (r *checkRig) read(record Record) string {
	r.clock += int64(claimWait)
	return r.await(record)
}

func (r *checkRig) await(record Record) string {
	r.AwaitClaim(record)
	r.Host(record.Event)
	return lineage(record.Event.GetConnection().ClaimedBy)
}

func (r *checkRig) see(key flowKey, state api.ConnectionState) string {
	return r.read(r.record(key, state))
}

func claimOf(key flowKey, by task) *api.Claim {
	return &api.Claim{
		Protocol: uint32(key.protocol), SourcePort: uint32(key.sourcePort), Process: taskEvent(by).Process,
		Destination: key.destination.Addr().AsSlice(), DestinationPort: uint32(key.destination.Port()),
	}
}

func repeatOf(key flowKey, by task) *api.Claim {
	claim := claimOf(key, by)
	claim.Repeat = true
	return claim
}

// findings returns the details of those of one kind.
func (r *checkRig) findings(kind api.FindingKind) (details []string) {
	for _, e := range r.events {
		if e.GetFinding().GetKind() == kind {
			details = append(details, e.GetFinding().Detail)
		}
	}
	return details
}

func TestClaimsNameProcesses(t *testing.T) {
	const byCurl, byWget = "3:/curl 2:/sh", "4:/wget 2:/sh"
	udp, ping, otherPing := toWeb(unix.IPPROTO_UDP, 1), toWeb(unix.IPPROTO_ICMP, 1), toWeb(unix.IPPROTO_ICMP, 2)
	// A step is a claim, an event of the guest, or an event of the host with the lineage that it must get.
	type step struct {
		claim *api.Claim
		guest *api.Event
		key   flowKey
		state api.ConnectionState
		want  string
	}
	claim := func(key flowKey, by task) step { return step{claim: claimOf(key, by)} }
	see := func(key flowKey, state api.ConnectionState, want string) step {
		return step{key: key, state: state, want: want}
	}
	k := tcp(1)
	for name, steps := range map[string][]step{
		"in time":    {claim(k, curl), see(k, opened, byCurl), see(tcp(2), opened, ""), see(k, refused, byCurl), see(k, closed, byCurl)},
		"late":       {see(k, opened, ""), claim(k, curl), see(k, closed, byCurl)},
		"after exit": {claim(k, curl), {guest: exitEvent(curl)}, see(k, opened, byCurl)},
		"forked":     {claim(k, task{9, 3, 2, 90}), see(k, opened, "9:/curl "+byCurl)},
		"no member":  {claim(k, task{9, 1, 0, 90}), see(k, opened, "9:")},
		"no process": {claim(k, task{}), see(k, opened, "")},
		"ahead of its exec": {
			claim(k, task{9, 2, 7, 90}), see(k, opened, "9: 2:/sh"),
			{guest: execEvent(task{9, 2, 1, 90}, 7, "/git")}, see(k, closed, "9:/git 2:/sh"),
		},
		"port reused ahead of the close": {
			claim(k, curl), see(k, opened, byCurl), claim(k, wget), see(k, closed, byCurl), see(k, opened, byWget),
		},
		"port reused, claim late": {
			claim(k, curl), see(k, opened, byCurl), see(k, closed, byCurl), {claim: repeatOf(k, curl)},
			see(k, opened, ""), claim(k, wget), see(k, closed, byWget),
		},
		"repeat without a process": {claim(k, curl), see(k, opened, byCurl), claim(k, task{}), see(k, closed, byCurl)},
		"opened before a restart":  {{claim: repeatOf(k, curl)}, see(k, closed, byCurl)},
		"refused datagrams":        {claim(udp, curl), see(udp, refused, byCurl), see(udp, refused, byCurl), claim(udp, wget), see(udp, refused, byWget)},
		"two pings":                {claim(ping, curl), claim(otherPing, wget), see(ping, opened, byCurl), see(otherPing, opened, byWget)},
	} {
		t.Run(name, func(t *testing.T) {
			r := newCheckRig()
			for i, step := range steps {
				switch {
				case step.claim != nil:
					r.Claim(step.claim)
				case step.guest != nil:
					r.Guest(step.guest)
				default:
					if got := r.see(step.key, step.state); got != step.want {
						t.Errorf("step %d: got %q, want %q", i, got, step.want)
					}
				}
			}
		})
	}
}

func TestClaimantHasTheIdentifierOfItsEvents(t *testing.T) {
	r, forked := newCheckRig(), task{9, 3, 2, 90}
	r.Claim(claimOf(tcp(1), forked))
	r.see(tcp(1), opened)
	claimed := r.last().GetConnection().ClaimedBy
	if r.Guest(taskEvent(forked)); !proto.Equal(claimed, r.last().Process) {
		t.Errorf("claimed for %v, whose event has %v", claimed, r.last().Process)
	}
}

func TestLateClaimOfARefusedFlowIsAnEvent(t *testing.T) {
	r := newCheckRig()
	snapshot, stored := r.Snapshot(), len(r.events)
	r.see(tcp(1), refused)
	r.Claim(claimOf(tcp(1), curl))
	late := r.last()
	if r.Claim(claimOf(tcp(1), curl)); r.last() != late {
		t.Errorf("a second claim gave %v", r.last())
	}
	e := ocsftest.Check(t, late)
	if e.Metadata.EventCode != "connection.claimed" || e.Unmapped.Source != "guest" || e.Unmapped.ActorClaimedBy != "guest" ||
		e.Actor.Process.File.Path != "/curl" || e.SrcEndpoint.IP != "10.0.0.2" || e.DstEndpoint.Port != 443 {
		t.Errorf("got %s", e)
	}

	// It is not among the guest's numbered records, so it hides the loss of none.
	restored, err := RestoreStream(snapshot, func(*api.Event) {})
	if err != nil {
		t.Fatal(err)
	}
	for _, event := range r.events[stored:] {
		restored.Replay(event)
	}
	for _, s := range []*Stream{r.Stream, restored} {
		if s.Account(api.Source_SOURCE_GUEST, 4, 0, true); s.Totals().Lost != 1 || s.Totals().Denied != 0 {
			t.Errorf("of 4 records 3 came, and the totals are %v", s.Totals())
		}
	}
}

func TestWaitingForClaims(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newCheckRig()
		wait := func(what string, record Record, want time.Duration) {
			t.Helper()
			began := time.Now()
			if r.await(record); time.Since(began) != want {
				t.Errorf("%s: waited %v, want %v", what, time.Since(began), want)
			}
		}
		udp := toWeb(unix.IPPROTO_UDP, 1)
		time.AfterFunc(10*time.Millisecond, func() { r.Claim(claimOf(tcp(99), wget)) })
		time.AfterFunc(30*time.Millisecond, func() { r.Claim(claimOf(udp, curl)) })
		wait("a claim on its way", r.record(udp, refused), 30*time.Millisecond)
		if got := lineage(r.last().GetConnection().ClaimedBy); got != "3:/curl 2:/sh" {
			t.Errorf("claimed for %q", got)
		}
		wait("the next datagram", r.record(udp, refused), 0)
		wait("an unknown flow's close", r.record(tcp(1), closed), 0)
		inbound := r.record(tcp(2), opened)
		inbound.Event.GetConnection().Inbound = true
		wait("an inbound flow", inbound, 0)

		aged := r.record(tcp(3), opened)
		r.clock += int64(200 * time.Millisecond)
		wait("an older event", aged, 50*time.Millisecond)
		future := r.record(tcp(4), opened)
		future.Event.TimeUnixNano += int64(time.Hour)
		wait("after the clock was set back", future, claimWait)
		wait("no claim", r.record(tcp(5), opened), claimWait)
		wait("a guest that keeps missing", r.record(tcp(6), opened), 0)
		r.beats(maxMisses)
		wait("one that was forgiven", r.record(tcp(7), opened), claimWait)
		r.clock += 2 * quietGuest
		wait("a silent guest", r.record(tcp(8), opened), 0)

		r = &checkRig{streamRig: newStreamRig()}
		if wait("no guest", r.record(tcp(1), opened), 0); len(r.check.flows.byKey) != 0 {
			t.Error("a sandbox without a guest keeps flows")
		}
	})
}

// However the two kernels' reports interleave, an honest guest causes no finding, and each flow's process is named.
func TestHonestGuestInAnyOrder(t *testing.T) {
	for seed := range uint64(300) {
		r, random := newCheckRig(), rand.New(rand.NewPCG(seed, 0))
		type hostEvent struct {
			key   flowKey
			state api.ConnectionState
		}
		var host []hostEvent
		var claims []*api.Claim
		want := map[uint32]uint32{}
		for port := range uint16(1 + random.IntN(8)) {
			key := toWeb([]uint8{unix.IPPROTO_TCP, unix.IPPROTO_UDP}[random.IntN(2)], port)
			by := []task{curl, wget}[random.IntN(2)]
			claims, want[uint32(port)] = append(claims, claimOf(key, by), repeatOf(key, by)), by.pid
			lives := [][]api.ConnectionState{{refused}, {refused, refused}, {opened, closed}, {opened, refused, closed}, {opened, closed, opened, closed}}
			for _, state := range lives[random.IntN(len(lives))] {
				host = append(host, hostEvent{key, state})
			}
		}
		for len(host)+len(claims) > 0 {
			if len(claims) == 0 || len(host) > 0 && random.IntN(3) > 0 {
				r.see(host[0].key, host[0].state)
				host = host[1:]
			} else {
				r.Claim(claims[0])
				claims = claims[1:]
			}
		}
		r.beats(2 * claimBeats)
		named := map[uint32]bool{}
		for _, e := range r.events {
			if c := e.GetConnection(); c.GetClaimedBy() != nil {
				if named[c.Source.Port] = true; c.ClaimedBy.Pid != want[c.Source.Port] {
					t.Fatalf("seed %d: want process %d: %v", seed, want[c.Source.Port], e)
				}
			}
		}
		if len(named) != len(want) || r.Totals().Findings != 0 {
			t.Fatalf("seed %d: named %v of %v, with totals %v", seed, named, want, r.Totals())
		}
	}
}

func FuzzClaim(f *testing.F) {
	for _, by := range []task{curl, {}, {2, 2, 1, 20}} {
		claim, _ := proto.Marshal(claimOf(tcp(1), by))
		f.Add(claim, []byte("\x1a\x02\xff\x00"))
	}
	f.Fuzz(func(t *testing.T, rawClaim, rawStatus []byte) {
		claim, r := &api.Claim{}, newCheckRig()
		if proto.Unmarshal(rawClaim, claim) != nil || proto.Unmarshal(rawStatus, r.status) != nil {
			return
		}
		first := len(r.events)
		r.see(tcp(1), refused)
		r.Claim(claim)
		r.Claim(claim)
		r.see(tcp(1), opened)
		r.beats(claimBeats)
		for _, e := range r.events[first:] {
			p := e.GetConnection().GetClaimedBy()
			if data, err := proto.Marshal(e); err != nil || len(data) > 2048 || e.Sandbox.Id != "box" || p != nil && p.User != "" {
				t.Fatalf("got %v (%v)", e, err)
			}
			ocsftest.Check(t, e)
		}
	})
}
