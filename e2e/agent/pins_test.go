package agent

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/e2e/daemon"
	"github.com/palisade-sandbox/palisade/e2e/harness"
	"github.com/palisade-sandbox/palisade/internal/lab/ocsftest"
)

func hookPins(t *testing.T, h *daemon.Host) []string {
	t.Helper()
	pins, err := filepath.Glob(filepath.Join(h.StateDir, "pins/v1/tasks/programs/*/hook_*"))
	harness.Must(t, err)
	return pins
}

// loadedPrograms returns the kernel's digest of each hook's program.
func loadedPrograms(t *testing.T, h *daemon.Host) map[string]string {
	t.Helper()
	tags := map[string]string{}
	for _, pin := range hookPins(t, h) {
		hook, err := link.LoadPinnedLink(pin, nil)
		harness.Must(t, err)
		attached, err := hook.Info()
		harness.Must(t, errors.Join(err, hook.Close()))
		program, err := ebpf.NewProgramFromID(attached.Program)
		harness.Must(t, err)
		info, err := program.Info()
		harness.Must(t, errors.Join(err, program.Close()))
		if name := filepath.Base(pin); tags[name] != "" {
			t.Errorf("%s is attached twice", name)
		}
		tags[filepath.Base(pin)] = info.Tag
	}
	if len(tags) == 0 {
		t.Fatal("no hook is pinned")
	}
	return tags
}

// ownLines returns the events that have no sandbox.
func ownLines(t *testing.T, h *daemon.Host) (events []ocsftest.Event) {
	t.Helper()
	for _, event := range stored(t, h, &api.EventsRequest{}) {
		if event.GetSandbox() == nil {
			events = append(events, ocsftest.Check(t, event))
		}
	}
	return events
}

func removedPin(t *testing.T, h *daemon.Host) {
	secret, policy := secretPolicy(t)
	box := h.NewCgroup("pinned")
	sh := h.Shell(box.Start, busyBox(t, "sh"))
	attach(t, h, box, policy)
	removePin := func() {
		for _, pin := range hookPins(t, h) {
			if strings.HasSuffix(pin, "/hook_file_open") {
				harness.Must(t, os.Remove(pin))
				return
			}
		}
		t.Fatalf("file_open is not among %q", hookPins(t, h))
	}
	awaitReports := func(n int) {
		h.Until("a report of tampering", func() bool { return len(daemon.WithCode(lines(t, h, box.ID), "finding.tampering")) == n })
	}

	// The agent holds the hook too, so nothing gets through.
	removePin()
	sh.Denied("cat " + secret)
	awaitReports(1)
	h.KillAgent()
	sh.Denied("cat " + secret)

	// With no agent, the hook is off until the next one starts.
	removePin()
	h.Until("the kernel to take the hook off", func() bool { _, status := sh.Try("cat " + secret); return status == 0 })
	h.StartAgent()
	sh.Denied("cat " + secret)
	awaitReports(2)
	if got := denials(t, h, box.ID, secret); len(got) < 3 {
		t.Errorf("want three denials or more, got %s", got)
	}
}
