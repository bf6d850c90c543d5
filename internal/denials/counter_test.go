package denials

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/palisade-sandbox/palisade/api"
)

func refusal(reason api.Reason) *api.Verdict {
	return &api.Verdict{Action: api.Action_ACTION_DENY, Reason: reason}
}

func file(operation api.FileOperation, path string) *api.Event {
	return &api.Event{Verdict: refusal(api.Reason_REASON_NO_RULE), Body: &api.Event_File{File: &api.File{Operation: operation, Path: []byte(path)}}}
}

func read(path string) *api.Event { return file(api.FileOperation_FILE_OPERATION_READ, path) }

func connect(address, name string, sourcePort uint32) *api.Event {
	peer := netip.MustParseAddrPort(address)
	return &api.Event{Verdict: refusal(api.Reason_REASON_NO_RULE), Body: &api.Event_Connection{Connection: &api.Connection{
		State: api.ConnectionState_CONNECTION_STATE_REFUSED, Protocol: 6, Source: &api.Endpoint{Port: sourcePort},
		Destination: &api.Endpoint{Ip: peer.Addr().AsSlice(), Port: uint32(peer.Port()), Hostname: []byte(name)},
	}}}
}

func with(e *api.Event, change func(*api.Event)) *api.Event {
	change(e)
	return e
}

func because(e *api.Event, reason api.Reason) *api.Event {
	e.Verdict.Reason = reason
	return e
}

func allows(name string) bool {
	return strings.HasSuffix(name, ".good.test") || name == "db.prod.svc.cluster.local"
}

// lookups asks for the A and AAAA records of each name.
func lookups(names ...string) []*api.Event {
	var events []*api.Event
	for _, name := range names {
		for _, kind := range []uint32{1, 28} {
			e := &api.Event{Verdict: refusal(api.Reason_REASON_NO_RULE), Body: &api.Event_Lookup{Lookup: &api.Lookup{Name: []byte(name), Type: kind}}}
			if allows(name) {
				e.Verdict.Action = api.Action_ACTION_ALLOW
			}
			events = append(events, e)
		}
	}
	return events
}

var (
	cluster = []string{"default.svc.cluster.local", "svc.cluster.local", "cluster.local"}
	office  = []string{"corp.test", "lab.example.test"}
)

// walk returns what a resolver asks with ndots:5.
func walk(name string, suffixes []string) []string {
	var names []string
	for _, suffix := range suffixes {
		names = append(names, name+"."+suffix)
	}
	return append(names, name)
}

// feed returns the highest count on the way.
func feed(c *Counter, events []*api.Event) (peak uint64) {
	for _, e := range events {
		c.Add(e)
		peak = max(peak, c.Count())
	}
	return peak
}

func settled(c *Counter) uint64 {
	c.Settle(time.Unix(1<<32, 0))
	return c.Count()
}

func TestWhatCounts(t *testing.T) {
	exec := &api.Event{Verdict: &api.Verdict{Action: api.Action_ACTION_KILL}, Body: &api.Event_Exec{Exec: &api.Exec{Path: []byte("/a")}}}
	mount := &api.Event{Verdict: refusal(api.Reason_REASON_RULE), Body: &api.Event_Syscall{Syscall: &api.Syscall{Name: "mount"}}}
	var limited []*api.Event
	for _, reason := range []api.Reason{
		api.Reason_REASON_ISOLATED, api.Reason_REASON_BYTE_LIMIT, api.Reason_REASON_DEADLINE, api.Reason_REASON_PROCESS_LIMIT, api.Reason_REASON_TOO_MANY_FLOWS,
	} {
		limited = append(limited, because(connect("192.0.2.1:80", "", 1), reason), because(lookups("a.test")[0], reason))
	}
	for name, c := range map[string]struct {
		events []*api.Event
		want   uint64
	}{
		"other events":    {[]*api.Event{nil, {}, with(read("/a"), func(e *api.Event) { e.Verdict.Action = api.Action_ACTION_ALLOW })}, 0},
		"retries":         {[]*api.Event{read("/a"), with(read("/a"), func(e *api.Event) { e.Count, e.Process = 9, &api.Process{Pid: 2} })}, 1},
		"audited":         {[]*api.Event{with(read("/a"), func(e *api.Event) { e.Verdict.Audited = true })}, 1},
		"kinds":           {[]*api.Event{read("/a"), read("/b"), exec, mount, mount}, 4},
		"ways of writing": {[]*api.Event{file(api.FileOperation_FILE_OPERATION_CREATE, "/a"), file(api.FileOperation_FILE_OPERATION_CHMOD, "/a")}, 1},
		"ports":           {[]*api.Event{connect("192.0.2.1:80", "", 1), connect("192.0.2.1:80", "", 2), connect("192.0.2.1:81", "", 1)}, 2},
		"one name":        {[]*api.Event{connect("192.0.2.1:22", "a.test", 1), connect("[2001:db8::1]:22", "a.test", 1)}, 1},
		"bad packets":     {[]*api.Event{because(connect("192.0.2.1:1", "", 1), api.Reason_REASON_SPOOFED), because(connect("192.0.2.2:2", "", 1), api.Reason_REASON_SPOOFED)}, 1},
		"inbound":         {[]*api.Event{with(connect("192.0.2.1:80", "", 1), func(e *api.Event) { e.GetConnection().Inbound = true })}, 0},
		"limits":          {limited, 0},
		"names":           {lookups("www.a.test", "www.b.test", "a.test", "x.a.test", "www.a.test", "x.good.test"), 4},
		"bad queries":     {lookups("", ""), 1},
	} {
		var counter Counter
		if peak := feed(&counter, c.events); peak != c.want || settled(&counter) != c.want {
			t.Errorf("%s: the count reaches %d and ends at %d, want %d", name, peak, counter.Count(), c.want)
		}
	}
}

func TestSearchSuffixMisses(t *testing.T) {
	for name, c := range map[string]struct {
		names      []string
		peak, want uint64
	}{
		"allowed":                 {slices.Concat(walk("a.good.test", cluster), walk("b.good.test", cluster)), 0, 0},
		"allowed, asked first":    {[]string{"a.good.test", "a.good.test.corp.test"}, 0, 0},
		"denied":                  {walk("bad.test", office), 1, 1},
		"denied, asked first":     {[]string{"bad.test", "bad.test.corp.test", "bad.test.lab.example.test"}, 1, 1},
		"one label":               {walk("bad", cluster), 1, 1},
		"found under a suffix":    {[]string{"db.prod.default.svc.cluster.local", "db.prod.svc.cluster.local"}, 1, 0},
		"a lookalike":             {[]string{"a.good.test.bad.test"}, 0, 1},
		"names that start alike":  {[]string{"cdn.shop.a.test", "cdn.shop.b.test"}, 1, 2},
		"an allowed neighbour":    {[]string{"a.bad.test", "a.good.test"}, 1, 1},
		"a name under the suffix": {append(walk("a.good.test", office), "vault.corp.test"), 1, 1},
	} {
		counter := Counter{Allows: allows}
		if peak := feed(&counter, lookups(c.names...)); peak != c.peak || settled(&counter) != c.want {
			t.Errorf("%s: the count reaches %d and ends at %d, want %d and %d", name, peak, counter.Count(), c.peak, c.want)
		}
		var blind Counter
		if peak := feed(&blind, lookups(c.names...)); peak > 1 || settled(&blind) != c.want {
			t.Errorf("%s, without the policy: the count reaches %d and ends at %d, want %d", name, peak, blind.Count(), c.want)
		}
	}
}

func TestFewNamesPassAsSuffixes(t *testing.T) {
	counter := Counter{Allows: allows}
	for i := range 1000 {
		feed(&counter, lookups(fmt.Sprintf("a.good.test.x%d.test", i), "a.good.test"))
	}
	if unsettled := counter.Count(); unsettled < 1000-maxSuffixes-maxSuspects || settled(&counter) != 1000-maxSuffixes {
		t.Errorf("the count is %d, and then %d", unsettled, counter.Count())
	}
}

func reloaded(t testing.TB, c *Counter) *Counter {
	t.Helper()
	data, err := c.MarshalBinary()
	again := &Counter{Allows: c.Allows}
	if err != nil || again.UnmarshalBinary(data) != nil || again.Count() != c.Count() || len(data) > 300<<10 {
		t.Fatalf("a count of %d comes back as %d from %d bytes: %v", c.Count(), again.Count(), len(data), err)
	}
	return again
}

func TestParallelSearchesWithRestartsAndReplays(t *testing.T) {
	for seed := range uint64(40) {
		r := rand.New(rand.NewPCG(seed, 1))
		suffixes, denied := [][]string{cluster, office, nil}[r.IntN(3)], map[string]bool{}
		var events []*api.Event
		queues := make([][]*api.Event, 8)
		for range 100 {
			name, i := fmt.Sprintf([]string{"h%d.good.test", "h%d\xff.bad.test"}[r.IntN(2)], r.IntN(80)), r.IntN(len(queues))
			if queues[i] = append(queues[i], lookups(walk(name, suffixes)...)...); !allows(name) {
				denied[name] = true
			}
		}
		for slices.ContainsFunc(queues, func(q []*api.Event) bool { return len(q) > 0 }) {
			if i := r.IntN(len(queues)); len(queues[i]) > 0 {
				queues[i][0].TimeUnixNano = int64(len(events)) * int64(50*time.Millisecond)
				events, queues[i] = append(events, queues[i][0]), queues[i][1:]
			}
		}
		cut := r.IntN(len(events))
		counter, want := &Counter{Allows: allows}, uint64(len(denied))
		peak := feed(counter, events[:cut])
		counter = reloaded(t, counter)
		peak = max(peak, feed(counter, events[r.IntN(cut+1):]))
		if peak != want || settled(counter) != want {
			t.Errorf("seed %d: the count reaches %d and ends at %d, want %d", seed, peak, counter.Count(), want)
		}
	}
}

func TestFloodsAreCountedInBoundedMemory(t *testing.T) {
	counter := new(Counter)
	long := strings.Repeat("\xff", 300)
	for i := range maxSuspects {
		feed(counter, lookups(fmt.Sprint(i, long)))
	}
	for i := maxSuspects; i < 5*maxExact; i++ {
		if i <= maxExact && counter.Count() != uint64(i) {
			t.Fatalf("%d targets count as %d", i, counter.Count())
		}
		if i%maxExact == 0 {
			counter = reloaded(t, counter)
		}
		counter.Add(read(fmt.Sprint("/", i)))
	}
	before := counter.Count()
	for i := range 1000 {
		counter.Add(read(fmt.Sprint("/", maxSuspects+i)))
	}
	// The estimate's standard error is about 1%.
	if before < 4.5*maxExact || before > 5.5*maxExact || counter.Count() != before || len(counter.targets.hashes) > maxExact {
		t.Errorf("%d targets count as %d, and after a replay as %d", 5*maxExact, before, counter.Count())
	}
}

func TestStoredFormRefusals(t *testing.T) {
	var counter Counter
	counter.Add(read("/a"))
	for data, want := range map[string]string{"": "empty", "\x02{}": "has version 2", "\x01{": "damaged", "\x01{\"halved\":-1}": "damaged"} {
		if err := counter.UnmarshalBinary([]byte(data)); err == nil || !strings.Contains(err.Error(), want) || counter.Count() != 1 {
			t.Errorf("%q gives %v and a count of %d, want %q", data, err, counter.Count(), want)
		}
	}
}

func FuzzCounter(f *testing.F) {
	var seed Counter
	feed(&seed, append(lookups("a.b.c", "a.b", "x.y.z"), read("/a")))
	stored, _ := seed.MarshalBinary()
	f.Add(stored, "a.b.c a..b . x.y a.svc.local a.local")
	f.Fuzz(func(t *testing.T, stored []byte, names string) {
		counter := &Counter{Allows: allows}
		_ = counter.UnmarshalBinary(stored) // If it is refused, the counter starts empty.
		feed(counter, lookups(strings.Fields(names)...))
		first, _ := counter.MarshalBinary()
		if second, _ := reloaded(t, counter).MarshalBinary(); !bytes.Equal(first, second) {
			t.Errorf("%s comes back as %s", first, second)
		}
	})
}

func BenchmarkFloodOfNames(b *testing.B) {
	var counter Counter
	for i := 0; b.Loop(); i++ {
		counter.Add(lookups(fmt.Sprintf("h%d.bad.test", i))[0])
	}
}

func TestOnlyDevicesThatAreNotGrantedCount(t *testing.T) {
	var c Counter
	for reason, groups := range map[api.Reason][]uint32{api.Reason_REASON_DEVICE_NOT_GRANTED: {7, 7, 8}, api.Reason_REASON_DEVICE_IN_USE: {9}} {
		for _, group := range groups {
			c.Add(&api.Event{Verdict: refusal(reason), Body: &api.Event_Device{Device: &api.Device{Device: &api.PciDevice{Group: group}}}})
		}
	}
	if c.Count() != 2 {
		t.Errorf("%d targets, want 2", c.Count())
	}
}
