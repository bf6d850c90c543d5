package network

import (
	"fmt"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/palisade-sandbox/palisade/internal/network/namespace"
)

// watch subscribes as an agent in this namespace. latest returns what it last learned.
func (s space) watch(w *HostWatcher, links space, then func()) (latest func() string, stop func()) {
	var told atomic.Value
	must(s, namespace.Do(s.ns, func() (err error) {
		var now []netip.Prefix
		now, stop, err = w.Watch(links.ns, func(own []netip.Prefix, err error) { told.Store(fmt.Sprint(own, err)); then() })
		told.CompareAndSwap(nil, fmt.Sprint(now, nil))
		return err
	}))
	s.Cleanup(stop)
	return func() string { return strings.TrimSuffix(fmt.Sprint(told.Load()), " <nil>") }, stop
}

func TestWatchUnitesTwoNamespaces(t *testing.T) {
	agent, links := newSpace(t), newSpace(t)
	agent.ip("link add br0 type bridge", "address add 192.0.2.1/32 dev br0", "address add 10.0.0.1/32 dev br0")
	var w HostWatcher
	var calls atomic.Int32
	both, stopBoth := agent.watch(&w, links, func() { calls.Add(1) })
	own, stopOwn := agent.watch(&w, space{}, func() {})
	blocked := make(chan struct{})
	defer close(blocked)
	slow, stopSlow := agent.watch(&w, links, func() { <-blocked })
	if got := both(); got != "[192.0.2.1/32]" || len(w.watches) != 2 {
		t.Fatalf("%d watches began with %s", len(w.watches), got)
	}
	expect := func(latest func() string, want string) {
		t.Helper()
		eventually(t, want, func() bool { return latest() == want })
	}

	links.sandbox("out")
	links.ip("address add 10.9.0.1/24 dev out", "address add 2001:db8::1/64 dev out nodad")
	expect(both, "[192.0.2.1/32 2001:db8::1/128]")
	expect(slow, "[192.0.2.1/32 2001:db8::1/128]")
	agent.ip("route add local 198.51.100.0/24 dev br0")
	expect(own, "[192.0.2.1/32 198.51.100.0/24]")
	expect(both, "[192.0.2.1/32 198.51.100.0/24 2001:db8::1/128]")
	links.ip("link delete out")
	expect(both, "[192.0.2.1/32 198.51.100.0/24]")
	if got := calls.Load(); got > 3 {
		t.Errorf("%d calls for 3 changes", got)
	}

	stopSlow()
	stopBoth()
	eventually(t, "the links' namespace is let go", func() bool { return links.timesOpen() == 0 })
	agent.ip("address delete 192.0.2.1/32 dev br0")
	expect(own, "[198.51.100.0/24]")
	expect(both, "[192.0.2.1/32 198.51.100.0/24]")
	stopOwn()
	eventually(t, "the agent's namespace is let go", func() bool { return agent.timesOpen() == 0 })
}

func TestWatchKeepsUpWithABurst(t *testing.T) {
	agent := newSpace(t)
	latest, _ := agent.watch(new(HostWatcher), agent, func() {})
	commands := []string{"link set lo up"}
	const count = 1000
	for i := range count {
		commands = append(commands, fmt.Sprintf("route add local 2001:db8::%x dev lo", i+1), fmt.Sprintf("route add local fd00::%x dev lo", i+1))
	}
	agent.ip(commands...)
	eventually(t, "all are known", func() bool { return strings.Count(latest(), "2001:db8::") == count })
	if strings.Contains(latest(), "fd00") {
		t.Error("private addresses are listed")
	}
}

func TestCheckResolverGoesByTheLinksNamespace(t *testing.T) {
	host := newSpace(t)
	routed, resolver := host.sandbox("out"), netip.MustParseAddr("10.9.0.53")
	must(t, CheckResolverIn(routed.ns, resolver))
	if err := CheckResolverIn(host.ns, resolver); err == nil || !strings.Contains(err.Error(), "no route") {
		t.Errorf("with no route, got %v", err)
	}
}
