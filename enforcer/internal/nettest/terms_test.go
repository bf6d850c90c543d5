package nettest

import (
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/internal/network"
	"github.com/palisade-sandbox/palisade/internal/table"
)

// only8000 keeps port 8000 of usualPolicy, by a rule in another place.
const only8000 = `egress: {allow: [{cidr: 192.0.2.10/32, ports: [9]}, {cidr: 192.0.2.10/32, ports: [8000]}]}`

func (s *sandbox) rules(t testing.TB, policy string) table.Network {
	return s.rig.compile(t, loadPolicy(t, policy))
}

func (s *sandbox) setTerms(t testing.TB, terms ...table.Terms) {
	t.Helper()
	must(t, s.SetTerms(terms))
}

// await returns once an instant has passed, and the tick in which it did.
func await(i table.Instant) {
	time.Sleep(i.Sub(table.Now()))
	var start, now unix.Timespec
	for _ = unix.ClockGettime(unix.CLOCK_MONOTONIC_COARSE, &start); now.Nano() <= start.Nano(); time.Sleep(time.Millisecond) {
		_ = unix.ClockGettime(unix.CLOCK_MONOTONIC_COARSE, &now)
	}
}

func soon() table.Instant { return table.Now().Add(200 * time.Millisecond) }

func TestTermsFollowEachOther(t *testing.T) {
	s := newRig(t).start(t, network.NewVeth, "")
	serveStream(t, s.rig.servers, v4.good, 80)
	serveStream(t, s.rig.servers, v4.good, 8000)
	nothing, wide, narrow := s.rules(t, ""), s.rules(t, usualPolicy), s.rules(t, only8000)

	past := slices.Repeat([]table.Terms{{Until: table.Now(), Policy: nothing}}, table.MaxTerms-2)
	s.setTerms(t, append(past, table.Terms{Until: table.Now().Add(time.Hour), Policy: wide}, table.Terms{Policy: nothing})...)
	lost, kept := connect(t, s.Namespace(), "tcp", v4.good, 80), connect(t, s.Namespace(), "tcp", v4.good, 8000)
	for _, e := range s.expect(t, event("opened", tcp, v4.good, 80, "RULE"), event("opened", tcp, v4.good, 8000, "RULE")) {
		if tag := e.GetVerdict().GetPolicyTag(); tag != wide.Tag() || tag == 0 {
			t.Errorf("the tag is %#x, want %#x", tag, wide.Tag())
		}
	}
	busy := newBusyFlow(t, s, v4, 1000)
	s.take(t)

	until := soon()
	s.setTerms(t, append(past, table.Terms{Until: until, Policy: wide}, table.Terms{Policy: narrow})...)
	await(until)
	must(t, echo(kept))
	if err := echo(lost); !errors.Is(err, unix.ECONNRESET) {
		t.Errorf("a flow whose terms have ended gave %v, want a reset", err)
	}
	refused := s.expect(t, event("refused", tcp, v4.good, 80, "WRONG_PORT"), event("closed", tcp, v4.good, 80, ""))[0]
	if tag := refused.GetVerdict().GetPolicyTag(); tag != narrow.Tag() {
		t.Errorf("the tag is %#x, want %#x", tag, narrow.Tag())
	}
	if busy.run(t, busy.out) == passed {
		t.Error("a lane outlived its terms")
	}
}

// Each way of cutting a sandbox off holds in audit mode, and for every kind of traffic.
func TestCutOff(t *testing.T) {
	r := newRig(t)
	serveStream(t, r.servers, v4.good, 80)
	s, _ := r.startRelayed(t, network.NewVeth)
	serveStream(t, s.Namespace(), s.address(v4), 3000)
	s.policy = loadPolicy(t, "mode: audit\ningress: {allow: [{cidr: 10.0.0.0/8, ports: [3000]}]}\n"+lookupPolicy)
	open, d := table.Terms{Policy: r.compile(t, s.policy)}, s.dialogue(t, v4)
	for reason, cut := range map[string]func(*testing.T){
		"ISOLATED": func(t *testing.T) {
			must(t, s.Isolate(true))
			s.setTerms(t, table.Terms{Policy: open.Policy, Metered: true})
		},
		"DEADLINE": func(t *testing.T) {
			deadline := soon()
			s.setTerms(t, table.Terms{Policy: open.Policy, Deadline: deadline})
			await(deadline)
		},
		"BYTE_LIMIT": func(t *testing.T) { s.setTerms(t, table.Terms{Policy: open.Policy, MaxBytes: 1}) },
	} {
		t.Run(reason, func(t *testing.T) {
			s.setTerms(t, table.Terms{Policy: open.Policy, Deadline: table.Now().Add(time.Hour)})
			stream, relayed := connect(t, s.Namespace(), "tcp", v4.good, 80), connect(t, s.Namespace(), "tcp", v4.other, 53)
			must(t, echo(connect(t, r.host, "tcp", s.address(v4), 3000)))
			late := question("late.a.test", dns.TypeA)
			d.forward(t, late)

			cut(t)
			if err := echo(stream); !errors.Is(err, unix.ECONNRESET) {
				t.Errorf("an open flow gave %v, want a reset", err)
			}
			if _, err := askOver(relayed, question("x.a.test", dns.TypeA)); !errors.Is(err, unix.ECONNRESET) {
				t.Errorf("DNS over TCP gave %v, want a reset", err)
			}
			s.take(t)
			s.expectReset(t, v4.good, 80, reason)
			if _, err := dial(t, r.host, "tcp", s.address(v4), 3000); !errors.Is(err, unix.ECONNREFUSED) {
				t.Errorf("a connection to the sandbox gave %v, want it refused", err)
			}
			d.respond(t, packed(t, replyTo(t, late, "late.a.test 60 A 198.18.0.1")))
			d.expectLocal(t, question("x.a.test", dns.TypeA), dns.RcodeNameError)
			if v, err := s.JudgeQuery(table.Query{Name: "y.a.test", Type: dns.TypeA}); err != nil || !blocked(v) {
				t.Errorf("a relayed query got %+v, %v", v, err)
			}
			s.expectLookups(t, "x.a.test A DENY "+reason, "y.a.test A DENY "+reason)

			must(t, s.Isolate(false))
			s.setTerms(t, open)
			must(t, echo(connect(t, s.Namespace(), "tcp", v4.good, 80)))
			d.resolve(t, "again.a.test", dns.TypeA)
		})
	}
}

func TestIsolationEndsIdleFlows(t *testing.T) {
	s := newRig(t).start(t, network.NewVeth, usualPolicy+"ingress: {allow: [{cidr: 10.0.0.0/8, ports: [3000]}]}\n", func(l *table.Link) { l.MaxFlows = 2 })
	serveStream(t, s.rig.servers, v4.good, 80)
	serveStream(t, s.Namespace(), s.address(v4), 3000)
	idle := connect(t, s.Namespace(), "tcp", v4.good, 80)
	connect(t, s.rig.host, "tcp", s.address(v4), 3000)
	s.take(t)
	must(t, s.Isolate(true))
	s.expect(t, event("closed", tcp, v4.good, 80, ""), event("closed inbound", tcp, s.address(v4), 3000, ""))
	must(t, s.Isolate(false))
	if err := echo(idle); !errors.Is(err, unix.ECONNRESET) {
		t.Errorf("a flow from before the isolation gave %v, want a reset", err)
	}
	// The one place for an inbound flow is free again.
	must(t, echo(connect(t, s.rig.host, "tcp", s.address(v4), 3000)))
}

func TestBadTermsChangeNothing(t *testing.T) {
	s := newRig(t).start(t, network.NewVeth, usualPolicy)
	serveStream(t, s.rig.servers, v4.good, 80)
	last := table.Terms{Policy: s.rules(t, "")}
	until := func(i table.Instant) table.Terms { return table.Terms{Until: i, Policy: last.Policy} }
	for want, terms := range map[string][]table.Terms{
		"there are 0 terms":  nil,
		"there are 18 terms": append(slices.Repeat([]table.Terms{until(1)}, table.MaxTerms), last),
		"the last terms":     {until(1)},
		"and no others":      {last, last},
		"not in the order":   {until(2), until(1), last},
		"not a compiled one": {until(1), {}},
	} {
		if err := s.SetTerms(terms); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
	must(t, echo(connect(t, s.Namespace(), "tcp", v4.good, 80)))

	bare, err := s.rig.enforcer.NewSandbox()
	must(t, err)
	must(t, bare.Isolate(true))
	if err := bare.GuardLink(s.rig.link(t, network.NewTap).Identity()); err == nil || !strings.Contains(err.Error(), "no terms") {
		t.Errorf("a link before any terms gave %v", err)
	}
	must(t, bare.Remove())
}

// prober keeps trying one allowed and one denied connection, and keeps one flow busy.
type prober struct {
	rounds atomic.Int64
	stop   func()
}

func startProber(t *testing.T, s *sandbox) *prober {
	serveStream(t, s.rig.servers, v4.good, 8000)
	forbidden := serveStream(t, s.rig.servers, v4.other, 8000)
	long := connect(t, s.Namespace(), "tcp", v4.good, 8000)
	var running sync.WaitGroup
	var stopping atomic.Bool
	p := &prober{stop: sync.OnceFunc(func() {
		stopping.Store(true)
		running.Wait()
		if n := forbidden.accepted.Load(); n != 0 {
			t.Errorf("%d denied connections got through", n)
		}
	})}
	running.Go(func() {
		defer stopping.Store(true)
		for ; !stopping.Load(); time.Sleep(time.Millisecond) {
			if err := errors.Join(long.SetDeadline(time.Now().Add(patience)), echo(long), visit(s.Namespace(), v4.good)); err != nil {
				t.Errorf("an allowed action failed: %v", err)
				return
			}
			if err := visit(s.Namespace(), v4.other); !errors.Is(err, unix.ECONNREFUSED) {
				t.Errorf("a denied connection gave %v", err)
				return
			}
			p.rounds.Add(1)
		}
	})
	t.Cleanup(p.stop)
	return p
}

// awaitRound returns when a whole round has run since the call.
func (p *prober) awaitRound(t *testing.T) {
	t.Helper()
	before := p.rounds.Load()
	eventually(t, "the prober has gone round", func() bool { return p.rounds.Load() > before+1 || t.Failed() })
}

func TestSwapsFailNothing(t *testing.T) {
	s := newRig(t).start(t, network.NewVeth, usualPolicy)
	both := []table.Network{s.rules(t, only8000), s.rules(t, usualPolicy)}
	// The rule for port 8000 has another index in each.
	want := map[uint32]uint32{}
	for _, policy := range both {
		must(t, s.setNetwork(policy))
		p := s.probe(t)
		p.run(t, p.to(v4.good, tcp, syn(uint16(1000+len(want)), 8000)))
		want[policy.Tag()] = s.take(t)[0].GetVerdict().GetRuleIndex()
	}
	p := startProber(t, s)
	for i := range 100 {
		must(t, s.setNetwork(both[i%2]))
	}
	p.awaitRound(t)
	p.stop()
	for _, e := range s.take(t) {
		if v := e.GetVerdict(); strings.HasPrefix(describe(e), "opened") && (v.GetRuleIndex() == 0 || want[v.GetPolicyTag()] != v.GetRuleIndex()) {
			t.Fatalf("the verdict %v has a rule of another policy than its tag: %v", v, want)
		}
	}
}
