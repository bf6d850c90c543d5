package agent

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/policies"
	"github.com/palisade-sandbox/palisade/sensor"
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
`)
	check(t, CheckKeys(policy))
	if used := keysAmong(policy, enforcedKeys...); len(used) != len(enforcedKeys) {
		t.Errorf("of %q, the policy uses only %s", enforcedKeys, describeKeys(used))
	}
}

func TestUnenforcedNamesOutermostKeys(t *testing.T) {
	var got []string
	for _, key := range Unenforced(load(t, "limits: {duration: 1m, denials: 5}\negress:\n  allow: [{host: a.test, ports: [443], inspect: tls}]\nonBreach: stop\n")) {
		got = append(got, key.Path+" "+filepath.Base(key.Where))
	}
	slices.Sort(got)
	if want := []string{"limits p.yaml:3", "onBreach p.yaml:6"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestRiskServedByEachClass(t *testing.T) {
	for class, served := range map[string]string{
		"process": "low", "emulated-vm": "low medium", "microvm": "low medium", "microvm-unsafe-dma": "low", "unheard-of": "low",
	} {
		for _, risk := range []string{"low", "medium", "high"} {
			if shortfall, _ := riskShortfall(load(t, "risk: "+risk+"\n"), class); (shortfall == "") != strings.Contains(served, risk) {
				t.Errorf("%s in %s: %q", risk, class, shortfall)
			}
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

func TestEnvironment(t *testing.T) {
	t.Setenv("PALISADE_TEST_SET", "here")
	got, err := ParseEnvironment([]string{"A=1", "PALISADE_TEST_SET", "PALISADE_TEST_UNSET", "B=", "A=2=3"})
	if want := []string{"A=2=3", "PALISADE_TEST_SET=here", "B="}; err != nil || !slices.Equal(got, want) {
		t.Errorf("got %q, %v; want %q", got, err, want)
	}
}

func TestEventsFileFollowsNoLinkOutOfWorkspace(t *testing.T) {
	workspace, outside := t.TempDir(), t.TempDir()
	precious := filepath.Join(outside, "precious")
	check(t, os.WriteFile(precious, []byte("kept"), 0o600))
	check(t, errors.Join(os.Symlink(precious, filepath.Join(workspace, "file")), os.Symlink(outside, filepath.Join(workspace, "dir"))))
	for _, name := range []string{"file", "dir/precious"} {
		if _, err := openOutput(filepath.Join(workspace, name), workspace, nil); err == nil {
			t.Errorf("%s was opened", name)
		}
	}
	if content, err := os.ReadFile(precious); string(content) != "kept" {
		t.Errorf("the file outside holds %q (%v)", content, err)
	}
	out, err := openOutput(filepath.Join(workspace, "plain"), workspace, nil)
	check(t, err)
	check(t, out.close())
}

// gatedExporter takes an event for each value sent on it, and returns that value.
type gatedExporter chan error

func (g gatedExporter) Export(*api.Event) error { return <-g }
func (gatedExporter) Flush() error              { return nil }

func TestOutboxHoldsSendersBackUntilAbandoned(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gate := make(gatedExporter)
		box := newOutbox(gate, func(err error) { t.Error(err) })
		var sent atomic.Int64
		go func() {
			for range 10 * outboxDepth {
				box.send(&api.Event{})
				sent.Add(1)
			}
		}()
		synctest.Wait()
		if sent.Load() != outboxDepth+1 {
			t.Errorf("%d events were taken in", sent.Load())
		}
		box.abandon()
		synctest.Wait()
		if err := box.close(); !errors.Is(err, errAbandoned) {
			t.Errorf("got %v", err)
		}
		close(gate)
	})
}

func TestStartEventComesFirstAndEarlyOverflowIsLoss(t *testing.T) {
	var events []*api.Event
	r := &reporter{stream: sensor.NewStream(&api.Sandbox{Id: "s"}, func(e *api.Event) { events = append(events, e) })}
	const generated = maxEarlyEvents + 7
	for range generated {
		r.fromHost(&api.Event{Body: &api.Event_Connection{Connection: &api.Connection{}}})
	}
	r.start(&api.Manifest{})
	r.account(api.Source_SOURCE_HOST, generated, 0, true)
	r.end(0)
	if first, last := events[0], events[len(events)-1]; first.GetStarted() == nil || last.GetEnded().GetTotals().GetLost() != 7 {
		t.Errorf("first %v, last %v", first, last)
	}
}

func TestOnlyInsistenceKills(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var forwarded []syscall.Signal
		causes := make(chan error, 1)
		r := &relay{cancel: func(err error) { causes <- err }, warn: func(string) {}}
		check(t, r.connect(func() error { return nil }, func(s syscall.Signal) { forwarded = append(forwarded, s) }))
		for range killAfter + 1 {
			time.Sleep(insistWindow + time.Second)
			r.handle(syscall.SIGINT, time.Now())
		}
		r.handle(syscall.SIGHUP, time.Now())
		r.handle(syscall.SIGTERM, time.Now())
		r.handle(syscall.SIGTERM, time.Now())
		want := append(slices.Repeat([]syscall.Signal{syscall.SIGINT}, killAfter+1), syscall.SIGHUP, syscall.SIGTERM, syscall.SIGKILL)
		if !slices.Equal(forwarded, want) {
			t.Errorf("forwarded %v, want %v", forwarded, want)
		}
		if cause := <-causes; !errors.Is(cause, interruption(syscall.SIGKILL)) {
			t.Errorf("a guest that doesn't answer is ended by %v", cause)
		}
	})
}
