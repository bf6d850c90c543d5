package nettest

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/enforcer"
	"github.com/palisade-sandbox/palisade/internal/lab/ocsftest"
	"github.com/palisade-sandbox/palisade/internal/network"
	"github.com/palisade-sandbox/palisade/internal/table"
	"github.com/palisade-sandbox/palisade/policies"
	"github.com/palisade-sandbox/palisade/sensor"
)

// usualPolicy opens a few ports of the good server. Each family's rules are on lines of their own.
const usualPolicy = `egress:
  allow:
    - {cidr: 192.0.2.10/32, ports: [80, 8000-8100]}
    - {cidr: 192.0.2.10/32, ports: [7], protocol: udp}
    - {cidr: 192.0.2.10/32, protocol: icmp}
    - {cidr: "2001:db8::10/128", ports: [80, 8000-8100]}
    - {cidr: "2001:db8::10/128", ports: [7], protocol: udp}
    - {cidr: "2001:db8::10/128", protocol: icmp}
  deny:
    - {cidr: 192.0.2.0/24, ports: [8050]}
    - {cidr: "2001:db8::/64", ports: [8050]}
`

func writePolicy(t testing.TB, path, body string) {
	name := strings.TrimSuffix(filepath.Base(path), ".yaml")
	must(t, os.WriteFile(path, []byte("apiVersion: palisade/v1\nname: "+name+"\n"+body), 0o600))
}

func loadPolicy(t testing.TB, body string) *policies.Policy {
	t.Helper()
	path := filepath.Join(t.TempDir(), "test.yaml")
	writePolicy(t, path, body)
	p, err := policies.Load(path)
	must(t, err)
	return p
}

// rig is a world with an enforcer.
type rig struct {
	world
	enforcer *enforcer.Enforcer
	// recorder is nil if the test has an enforcer of its own.
	*recorder
}

// recorder keeps the events of an enforcer, by sandbox.
type recorder struct {
	source *enforcer.Enforcer
	mu     sync.Mutex
	events map[uint32][]*api.Event
	err    error
}

// sharedRecorder has the programs loaded once for all tests, as that is slow under emulation.
// Nothing is pinned, so they go when the process ends.
var sharedRecorder = sync.OnceValues(func() (*recorder, error) {
	e, err := enforcer.New(enforcer.Options{RingBytes: 1 << 22})
	if err != nil {
		return nil, err
	}
	ring, err := sensor.NewRing(e.Events())
	if err != nil {
		return nil, err
	}
	r := &recorder{source: e, events: map[uint32][]*api.Event{}}
	go func() {
		err := ring.Run(func(record sensor.Record) {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.events[record.Sandbox] = append(r.events[record.Sandbox], record.Event)
		}, nil)
		r.mu.Lock()
		defer r.mu.Unlock()
		r.err = err
	}()
	return r, nil
})

func newRig(t testing.TB) *rig {
	r, err := sharedRecorder()
	must(t, err)
	return &rig{world: newWorld(t), enforcer: r.source, recorder: r}
}

// sandbox is a guarded link that is up.
type sandbox struct {
	*enforcer.Sandbox
	*network.Link
	rig    *rig
	policy *policies.Policy
	taken  int
}

func (r *rig) start(t testing.TB, newLink func(string) (*network.Link, error), policy string, adjust ...func(*table.Link)) *sandbox {
	t.Helper()
	s := &sandbox{rig: r, policy: loadPolicy(t, policy), Link: r.link(t, newLink)}
	var err error
	s.Sandbox, err = r.enforcer.NewSandbox()
	must(t, err)
	if r.recorder != nil {
		t.Cleanup(func() { must(t, s.Remove()) })
	}
	identity := s.Identity()
	for _, f := range adjust {
		f(&identity)
	}
	must(t, s.setNetwork(r.compile(t, s.policy)))
	must(t, s.GuardLink(identity))
	must(t, s.Up())
	return s
}

func (s *sandbox) setNetwork(policy table.Network) error {
	return s.SetTerms([]table.Terms{{Policy: policy}})
}

func (w world) link(t testing.TB, newLink func(string) (*network.Link, error)) (link *network.Link) {
	dir := t.TempDir()
	in(t, w.host, func() (err error) { link, err = newLink(dir); return err })
	t.Cleanup(func() { must(t, link.Close()) })
	return link
}

func (w world) compile(t testing.TB, p *policies.Policy) table.Network {
	var host policies.Host
	in(t, w.host, func() (err error) { host.Addresses, err = network.HostAddresses(); return err })
	compiled, err := p.Network(host)
	must(t, err)
	return compiled
}

func (s *sandbox) address(f addressSet) netip.Addr {
	if f.host.Is4() {
		return s.Addresses().IPv4.Addr()
	}
	return s.Addresses().IPv6.Addr()
}

// take returns every event that the kernel has made since the last call, and validates the first of them as OCSF.
func (s *sandbox) take(t testing.TB) (events []*api.Event) {
	t.Helper()
	counts, err := s.Counts()
	must(t, err)
	if counts.Dropped != 0 {
		t.Fatalf("%d events were lost", counts.Dropped)
	}
	eventually(t, "the events arrive", func() bool {
		s.rig.mu.Lock()
		defer s.rig.mu.Unlock()
		must(t, s.rig.err)
		events = slices.Clone(s.rig.events[s.Number()][s.taken:])
		return s.taken+len(events) >= int(counts.Generated)
	})
	s.taken += len(events)
	identity := &api.Sandbox{Id: "test", PolicyName: s.policy.Name(), PolicyVersion: s.policy.Version()}
	for _, event := range events[:min(len(events), sized(1000, 4))] {
		// A stream of its own for each, so that none is folded into another.
		stream := sensor.NewStream(identity, func(e *api.Event) { ocsftest.Check(t, e) })
		stream.AddPolicy(s.policy.Tag(), s.policy.Name(), s.policy.Version(), s.policy.Rules())
		stream.Host(event)
	}
	return events
}

// describe gives an event as "STATE PROTOCOL DESTINATION", followed by any verdict's reason.
func describe(e *api.Event) string {
	c := e.GetConnection()
	ip, _ := netip.AddrFromSlice(c.GetDestination().GetIp())
	state := strings.ToLower(strings.TrimPrefix(c.GetState().String(), "CONNECTION_STATE_"))
	if c.GetInbound() {
		state += " inbound"
	}
	text := fmt.Sprintf("%s %d %s", state, c.GetProtocol(), netip.AddrPortFrom(ip, uint16(c.GetDestination().GetPort())))
	if v := e.GetVerdict(); v != nil {
		text += " " + strings.TrimPrefix(v.GetReason().String(), "REASON_")
		if v.GetAudited() {
			text += " audited"
		}
	}
	return text
}

func event(state string, protocol uint8, to netip.Addr, port uint16, verdict string) string {
	return strings.TrimSpace(fmt.Sprintf("%s %d %s %s", state, protocol, netip.AddrPortFrom(to, port), verdict))
}

// expect fails unless exactly these events come next, in any order.
func (s *sandbox) expect(t testing.TB, want ...string) (events []*api.Event) {
	t.Helper()
	eventually(t, fmt.Sprintf("there are the events %q", want), func() bool {
		events = append(events, s.take(t)...)
		return len(events) >= len(want)
	})
	var got []string
	for _, e := range events {
		got = append(got, describe(e))
	}
	slices.Sort(got)
	if want = slices.Sorted(slices.Values(want)); !slices.Equal(got, want) {
		t.Fatalf("events:\n got %q\nwant %q", got, want)
	}
	return events
}
