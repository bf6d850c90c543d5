package main

import (
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/palisade-sandbox/palisade/e2e/harness"
	"github.com/palisade-sandbox/palisade/internal/lab"
	"github.com/palisade-sandbox/palisade/internal/lab/ocsftest"
)

func TestMain(m *testing.M) { lab.Main(m, harness.Binaries(), lab.OnlyNatively()) }

func TestDemoFitsAScreenAndChecksItself(t *testing.T) {
	t.Setenv("PALISADE_STATE_DIR", t.TempDir())
	t.Setenv("PALISADE_SOCKET", t.TempDir()+"/agent.sock")
	d := demo{palisade: lab.Binary(t, "palisade"), policy: "../../examples/demo.yaml", events: filepath.Join(t.TempDir(), "events")}
	var screen strings.Builder
	if err := d.show(t.Context(), &screen); err != nil || strings.Count(screen.String(), "\n") > 22 {
		t.Fatalf("error %v after:\n%s", err, &screen)
	}
	lines, err := os.ReadFile(d.events)
	harness.Must(t, err)
	ocsftest.Read(t, lines)

	events, err := readEvents(d.events)
	harness.Must(t, err)
	var transcript string
	for _, step := range steps {
		transcript += step.ending + "\n"
	}
	harness.Must(t, narrate(io.Discard, transcript, events))
	if narrate(io.Discard, strings.Replace(transcript, "[exit 137]", "[exit 1]", 1), events) == nil {
		t.Error("a process that wasn't killed went unnoticed")
	}
	for _, step := range steps {
		others := slices.DeleteFunc(slices.Clone(events), func(e event) bool { return e.Metadata.EventCode == step.code })
		if narrate(io.Discard, transcript, others) == nil {
			t.Errorf("a missing %s event went unnoticed", step.code)
		}
	}
}
