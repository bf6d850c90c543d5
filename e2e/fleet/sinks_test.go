package fleet

import (
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/palisade-sandbox/palisade/e2e/daemon"
	"github.com/palisade-sandbox/palisade/e2e/harness"
	"github.com/palisade-sandbox/palisade/internal/lab/ocsftest"
	"github.com/palisade-sandbox/palisade/internal/lab/siem"
)

// awaitLine returns the first event in a file that has this code and this text.
func (w *world) awaitLine(file, code, text string) (found ocsftest.Event) {
	w.t.Helper()
	w.Until(code+" in "+file, func() bool {
		lines, _ := os.ReadFile(file) // it may not be there yet
		for _, found = range daemon.WithCode(ocsftest.Read(w.t, lines[:strings.LastIndexByte(string(lines), '\n')+1]), code) {
			if strings.Contains(found.Line, text) {
				return true
			}
		}
		return false
	})
	return found
}

func TestADeadSinkIsSeenAndHoldsUpNothing(t *testing.T) {
	t.Parallel()
	w, file := newWorld(t), filepath.Join(t.TempDir(), "events")
	dead := w.newReceiver("otlp")
	dead.down.Store(true)
	w.configure(fmt.Sprintf("metrics: %s\nheartbeat: 1s\nsinks: [{type: otlp, url: %q}, {type: file, path: %s}]\n", metricsAddress, dead.url, file))
	w.StartAgent()
	b := w.attach("job", "base")
	b.deny(1000, 3)
	w.awaitLine(file, "connection.denied", `"port":1002`)
	siem.Detects(t, "degraded", w.awaitLine(file, "finding.degraded", "sink otlp can't deliver"))
	w.awaitLine(file, "agent.heartbeat", `"sandboxes":1,"sinks":[{"name":"otlp","failure":`)

	_, text := w.get("/metrics")
	siem.Promtool(t, text, "check", "metrics")
	holds(t, text, `palisade_sink_up{sink="otlp"} 0`, `palisade_sink_up{sink="file"} 1`, `palisade_events_total{code="connection.denied"} 3`,
		`palisade_policy_denials_total{policy="base"} 3`, `state="running"} 1`)
	for _, path := range []string{"/healthz", "/readyz"} {
		if status, body := w.get(path); status != http.StatusOK {
			t.Errorf("%s: %d %s", path, status, body)
		}
	}
	b.reaches(open)
	dead.down.Store(false)
	w.Until("the sink to recover", func() bool { return counted(w.metrics(), "otlp", "delivered") >= 3 })

	w.Do("unload")
	siem.Detects(t, "enforcement-removed", w.awaitLine(file, "agent.unloaded", ""))
	siem.Detects(t, "enforcement-removed", w.awaitLine(file, "sandbox.detached", ""))
}

func TestEventsThatEndWithTheAgentAreToldOf(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	harness.Must(t, errors.Join(os.Mkdir(w.StateDir, 0o700), syscall.Mount("small", w.StateDir, "tmpfs", 0, "size=4m,mode=0700")))
	slow, filler := w.newReceiver("otlp"), filepath.Join(w.StateDir, "filler")
	slow.down.Store(true)
	w.configure(fmt.Sprintf("metrics: %s\nsinks: [{type: otlp, url: %q}]\n", metricsAddress, slow.url))
	w.StartAgent()
	w.Until("the sink to be stuck", func() bool { return slow.requests.Load() > 0 })
	if err := os.WriteFile(filler, make([]byte, 4<<20), 0o600); !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("filling the disk: %v", err)
	}
	const denials = 100
	w.attach("brief", "base").deny(1000, denials)
	w.Do("detach", "brief")
	w.KillAgent()
	harness.Must(t, os.Remove(filler))
	slow.down.Store(false)
	w.StartAgent()
	w.Until("the loss to be counted", func() bool {
		metrics := w.metrics()
		return counted(metrics, "otlp", "delivered")+int(metrics[`palisade_sink_events_total{kind="notice",outcome="lost",sink="otlp"}`]) >= denials
	})
}

func TestASinkThatCannotWorkStopsTheStart(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.configure("sinks: [{type: splunk, url: 'https://hec.test', tokenFile: /no/token}]\n")
	w.LaunchAgent().Fails("agent.yaml: sink splunk", "/no/token")
}

func TestNoSecretReachesTheDisk(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	const secret = "0a1b2c3d4e5f"
	w.configure("redact: {patterns: {corp: 'ck-[0-9a-f]{12}'}}\n")
	w.StartAgent()
	if w.attach("job", "base").lookUp("ck-"+secret+".test") == nil {
		t.Error("the name was allowed")
	}
	w.Do("stop", "job", "--reason", "it used https://ann:"+secret+"@git.test")
	holds(t, w.Do("events", "job"), "[redacted:corp].test", "https://ann:[redacted:password]@git.test")
	w.StopAgent()
	harness.Must(t, filepath.WalkDir(w.StateDir, func(path string, entry fs.DirEntry, err error) error {
		if data, _ := os.ReadFile(path); entry.Type().IsRegular() && strings.Contains(string(data), secret) {
			t.Errorf("%s has the secret", path)
		}
		return err
	}))
}
