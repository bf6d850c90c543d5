package agent

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/exporters/redact"
	"github.com/palisade-sandbox/palisade/policies"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func load(t *testing.T, body string) *policies.Policy {
	t.Helper()
	name := filepath.Join(t.TempDir(), "p.yaml")
	check(t, os.WriteFile(name, []byte("apiVersion: palisade/v1\nname: p\n"+body), 0o600))
	policy, err := policies.Load(name)
	check(t, err)
	return policy
}

func TestEveryEnforcedKeyIsARealKey(t *testing.T) {
	base := filepath.Join(t.TempDir(), "base.yaml")
	check(t, os.WriteFile(base, []byte("apiVersion: palisade/v1\nname: base\n"), 0o600))
	policy := load(t, "extends: ["+base+`]
mode: enforce
risk: low
match: {a: b}
files: {mode: audit, read: [/a], write: [/b/**], readOnly: [/b/c], deny: [/b/d], kill: [/b/e]}
exec: {mode: audit, allow: [/f/**], deny: [/f/g], kill: [/f/h]}
syscalls: {mode: audit, deny: [mount], kill: [kexec]}
trace: {files: all, ignore: [/b/i], syscalls: [ioctl]}
egress:
  mode: audit
  allow: [{cidr: 0.0.0.0/0, ports: [1], protocol: udp, private: true}, {host: a.test, ports: [1], inspect: tls}]
  deny: [{cidr: 192.0.2.0/24, ports: [1], protocol: udp}, {host: b.test}]
  proxies: ["192.0.2.10:3128"]
ingress:
  mode: audit
  allow: [{cidr: 0.0.0.0/0, ports: [1], protocol: udp}]
  deny: [{cidr: 192.0.2.0/24, ports: [1], protocol: udp}]
limits: {duration: 1m, egressBytes: 1MiB, processes: 5, denials: 5}
onBreach: freeze
onSilence: stop
devices: {vfio: ["10de:*"], max: 1}
`)
	check(t, CheckKeys(policy))
	if used := keysAmong(policy, enforcedKeys...); len(used) != len(enforcedKeys) {
		t.Errorf("of %q, the policy uses only %s", enforcedKeys, describeKeys(used))
	}
}

func TestUnenforcedNamesOutermostKeys(t *testing.T) {
	var got []string
	for _, key := range Unenforced(load(t, "limits: {duration: 1m, tokens: 5}\negress:\n  allow: [{host: a.test, ports: [443], inspect: tls}]\ncredentials: [{name: a, url: \"https://a.test\", header: x, secret: a}]\n")) {
		got = append(got, key.Path+" "+filepath.Base(key.Where))
	}
	slices.Sort(got)
	if want := []string{"credentials p.yaml:6", "limits.tokens p.yaml:3"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestTapsWithoutAVMAreNoticed(t *testing.T) {
	var tap, veth link
	tap.Place.Kind, veth.Place.Kind = "tuntap", "veth"
	for r, want := range map[*record]bool{
		{Boundary: "process", Links: []link{tap}}:         true,
		{VM: &machine{}, Links: []link{tap}}:              false,
		{Boundary: "container", Links: []link{tap, veth}}: false,
		{Boundary: "process"}:                             false,
	} {
		if r.hasTapsWithoutVM() != want {
			t.Errorf("a %s with %d links: want %t", r.Boundary, len(r.Links), want)
		}
	}
}

func FuzzLabels(f *testing.F) {
	for _, seed := range []string{"a=b", "a=", "=b", "a", "a=b=c", "a=\x1b[2J", "a=\xff", "a=" + strings.Repeat("b", maxLabelBytes)} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, pair string) {
		labels, _ := ParseLabels([]string{pair})
		for key, value := range labels {
			if key == "" || key+"="+value != pair || len(pair) > maxLabelBytes || strings.ContainsAny(pair, "\x00\n\x1b") || strings.ToValidUTF8(pair, "") != pair {
				t.Errorf("%q was accepted as %q", pair, labels)
			}
		}
	})
}

func TestStartEventComesFirstAndEarlyOverflowIsLoss(t *testing.T) {
	var events []*api.Event
	r := newReporter(&api.Sandbox{Id: "s"}, func(e *api.Event) { events = append(events, e) }, redact.New(true, nil))
	const generated = maxEarlyEvents + 7
	for range generated {
		r.fromHost(&api.Event{Body: &api.Event_Connection{Connection: &api.Connection{}}})
	}
	r.start(&api.Started{})
	r.account(api.Source_SOURCE_HOST, generated, 0, true)
	r.end(&api.Ended{})
	if first, last := events[0], events[len(events)-1]; first.GetStarted() == nil || last.GetEnded().GetTotals().GetLost() != 7 {
		t.Errorf("first %v, last %v", first, last)
	}
}
