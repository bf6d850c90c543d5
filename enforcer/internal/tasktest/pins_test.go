package tasktest

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/palisade-sandbox/palisade/enforcer"
)

// maxTasks is the room that a pinned Enforcer has for tasks.
const maxTasks = 512

// pinned is an Enforcer that a test restarts.
type pinned struct {
	*enforcer.Enforcer
	t   *testing.T
	dir string
}

func newPinned(t *testing.T) *pinned {
	p := &pinned{t: t, dir: "/sys/fs/bpf/" + t.Name()}
	p.open()
	t.Cleanup(func() {
		if p.Enforcer != nil {
			must(t, errors.Join(p.Unload(), os.Remove(p.dir)))
		}
	})
	return p
}

func (p *pinned) open() {
	p.t.Helper()
	var err error
	p.Enforcer, err = enforcer.New(enforcer.Options{PinDir: p.dir, MaxTasks: maxTasks})
	must(p.t, err)
}

func (p *pinned) restart() {
	p.t.Helper()
	must(p.t, p.Close())
	p.open()
}

func (p *pinned) expectFault(words string) {
	p.t.Helper()
	if faults := p.Repair(); len(faults) != 1 || faults[0].Err != nil || !strings.Contains(faults[0].What, words) {
		p.t.Errorf("got %+v, want one repaired fault that says %q", faults, words)
	}
	if faults := p.Repair(); len(faults) != 0 {
		p.t.Errorf("after the repair: %+v", faults)
	}
}

func TestNotesAndNumbersOutliveTheEnforcer(t *testing.T) {
	p := newPinned(t)
	notes := map[string][]byte{"empty": {}, "a-1": []byte("text"), "largest": bytes.Repeat([]byte("12345678"), 2<<20)}
	for name, data := range notes {
		must(t, errors.Join(p.SetNote(name, []byte("replaced")), p.SetNote(name, data)))
	}
	must(t, errors.Join(p.SetNote("gone", nil), p.DeleteNote("gone"), p.DeleteNote("gone"), p.Protect(t.TempDir())))
	expectError(t, p.SetNote("largest", make([]byte, 16<<20+1)), "limit")
	for _, name := range []string{"", "../events", "protected_paths", strings.Repeat("a", 201)} {
		expectError(t, p.SetNote(name, nil), "can't name")
		expectError(t, p.DeleteNote(name), "can't name")
	}
	kept, err := p.NewSandbox()
	must(t, err)
	removed, err := p.NewSandbox()
	must(t, err)
	must(t, removed.Remove())

	must(t, os.RemoveAll(p.dir))
	p.expectFault("missing")
	p.restart()
	if names, err := p.NoteNames(); err != nil || !slices.Equal(names, []string{"a-1", "empty", "largest"}) {
		t.Errorf("the notes are %v: %v", names, err)
	}
	for name, want := range notes {
		if got, err := p.Note(name); err != nil || !bytes.Equal(got, want) {
			t.Errorf("the note %s has %.20q: %v", name, got, err)
		}
	}
	if _, err := p.Note("gone"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a deleted note: %v", err)
	}
	if all := p.Sandboxes(); len(all) != 1 || all[0].Number() != kept.Number() || p.Upgraded() {
		t.Errorf("adopted %d sandboxes; upgraded: %v", len(all), p.Upgraded())
	}
	if next, err := p.NewSandbox(); err != nil || next.Number() <= removed.Number() {
		t.Errorf("a number was used again: %v", err)
	}

	must(t, p.Unload())
	if p.open(); len(p.Sandboxes()) != 0 {
		t.Error("something outlived Unload")
	}
}

func TestUnusablePinDirectories(t *testing.T) {
	_, err := enforcer.New(enforcer.Options{PinDir: t.TempDir()})
	expectError(t, err, "not on a BPF file system")
	const dir = "/sys/fs/bpf/later"
	must(t, os.MkdirAll(dir+"/v2", 0o700))
	_, err = enforcer.New(enforcer.Options{PinDir: dir})
	expectError(t, err, "layout v2")
	must(t, errors.Join(os.Remove(dir+"/v2"), os.Remove(dir)))
}
