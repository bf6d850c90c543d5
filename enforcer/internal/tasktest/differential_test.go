package tasktest

import (
	"cmp"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/palisade-sandbox/palisade/internal/lab"
	"github.com/palisade-sandbox/palisade/internal/lab/actor"
	"github.com/palisade-sandbox/palisade/internal/lab/policytest"
)

type kind int

const (
	absent kind = iota
	regular
	directory
	symlink
)

// world is a random tree of files, each of which is a script for the actor.
type world struct {
	policytest.Generator
	t           *testing.T
	interpreter string
}

// state describes every file, so that any change shows, and gives each path's kind.
func (w world) state() (string, map[string]kind) {
	var text strings.Builder
	kinds := map[string]kind{}
	must(w.t, filepath.WalkDir(w.Root, func(path string, entry fs.DirEntry, err error) error {
		must(w.t, err)
		var stat syscall.Stat_t
		must(w.t, syscall.Lstat(path, &stat))
		fmt.Fprintln(&text, path, stat.Ino, stat.Mode, stat.Uid, stat.Size, stat.Mtim, stat.Ctim)
		kinds[path] = map[fs.FileMode]kind{0: regular, fs.ModeDir: directory, fs.ModeSymlink: symlink}[entry.Type()]
		return nil
	}))
	return text.String(), kinds
}

func (w world) script(path string) {
	must(w.t, os.WriteFile(path, []byte("#!"+w.interpreter+" nop\n"), 0o755))
}

func (w world) populate() {
	for range 14 {
		if path := w.Path(); os.MkdirAll(filepath.Dir(path), 0o755) == nil {
			if _, err := os.Lstat(path); err != nil {
				w.script(path)
			}
		}
	}
}

// step is an operation that would succeed if nothing confined it.
type step struct {
	name   string
	action actor.Action
	want   prediction
	// mutates is set if success always shows in the world's state.
	mutates bool
}

// draw returns a random step, or false if the one that it drew doesn't suit the tree.
func (w world) draw(m model, kinds map[string]kind, serial int) (step, bool) {
	// A path whose directory exists.
	place := func() string {
		for {
			if path := w.Path(); kinds[filepath.Dir(path)] == directory {
				return path
			}
		}
	}
	a, b := place(), place()
	is, other := kinds[a], kinds[b]
	plain, leaf := is == regular || is == directory, is == regular || is == symlink
	movable := is != absent && !strings.HasPrefix(a+"/", b+"/") && !strings.HasPrefix(b+"/", a+"/")
	empty := func() bool { children, _ := os.ReadDir(a); return len(children) == 0 }
	operations := strings.Fields("read write create mkdir symlink unlink rmdir truncate chmod chown touch setxattr run " +
		"link link rename rename exchange exchange")
	op := operations[w.Rand.IntN(len(operations))]
	made := func(action actor.Action, want prediction, mutates bool) (step, bool) {
		return step{fmt.Sprint(op, " ", a, " (", b, ")"), action, want, mutates}, true
	}
	switch {
	case op == "read" && plain:
		return made(actor.Read(a), m.read(a), false)
	case op == "write" && is == regular:
		return made(actor.Write(a), m.change("write", a), false)
	case op == "create" && is == absent:
		return made(actor.Create(a), m.change("create", a), true)
	case op == "mkdir" && is == absent:
		return made(actor.Mkdir(a), m.change("create", a), true)
	case op == "symlink" && is == absent:
		return made(actor.Symlink("/nowhere", a), m.change("symlink", a), true)
	case op == "unlink" && leaf:
		return made(actor.Unlink(a), m.change("remove", a), true)
	case op == "rmdir" && is == directory && empty():
		return made(actor.Rmdir(a), m.change("remove", a), true)
	case op == "truncate" && is == regular:
		return made(actor.Truncate(a, 1000+serial), m.change("truncate", a), true)
	case op == "chmod" && plain:
		return made(actor.Chmod(a, 0o700+serial%64), m.change("chmod", a), false)
	case op == "chown" && plain:
		return made(actor.Chown(a, 1000+serial), m.change("chown", a), true)
	case op == "touch" && plain:
		return made(actor.Touch(a), m.change("set_times", a), false)
	case op == "setxattr" && plain:
		return made(actor.SetXattr(a, "trusted.x", "y"), m.change("set_attributes", a), false)
	case op == "run" && is == regular:
		w.script(a) // The actor makes empty files.
		return made(actor.Exec(a), m.run(a, w.interpreter), false)
	case op == "link" && leaf && other == absent:
		return made(actor.Link(a, b), m.move("link", is, absent, a, b), true)
	case op == "rename" && movable && other == absent:
		return made(actor.Rename(a, b), m.move("rename", is, absent, a, b), true)
	case op == "exchange" && movable && other != absent:
		return made(actor.Exchange(a, b), m.move("rename", is, other, a, b), false)
	}
	return step{}, false
}

func TestRandomOperationsMatchTheReferenceEvaluator(t *testing.T) {
	const policyCount, stepsEach = 30, 40
	seen := map[string]int{}
	for seed := range uint64(policyCount) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) { differ(t, seed, stepsEach, seen) })
	}
	t.Log(seen)
	for _, outcome := range []string{
		"file.allowed", "file.denied", "file.killed", "file.audited", "exec.allowed", "exec.denied",
		"rule", "no_rule", "changes_rules", "shadows_rule", "gains_access",
	} {
		if seen[outcome] == 0 {
			t.Errorf("no operation gave %s, so the test says nothing about it", outcome)
		}
	}
}

func differ(t *testing.T, seed uint64, count int, seen map[string]int) {
	program := lab.Binary(t, "actor")
	w := world{t: t, interpreter: program, Generator: policytest.Generator{
		Rand: rand.New(rand.NewPCG(seed, 1)), Root: t.TempDir(), Names: []string{"x", "xy", "z.k"}, Depth: 3,
		Read: []string{program}, Exec: []string{program}, NoSyscalls: true,
	}}
	if seed%2 == 0 {
		w.Write = []string{w.Root + "/**"} // Otherwise few moves get as far as the rules for moves.
	}
	trace := []string{"changes", "all", "denied"}[seed%3]
	files := []string{w.Policy(), w.Policy(), "apiVersion: palisade/v1\nname: traced\ntrace: {files: " + trace + "}\n"}[seed/2%2:]
	policy := policytest.Load(t, files...)
	m := model{policy.Evaluator(nil), policy.Rules(), trace == "all", trace != "denied"}
	w.populate()
	s := confine(t, policy)
	act := s.actor()

	steps := map[uint32]step{}
	for len(steps) < count {
		_, kinds := w.state()
		next, ok := step{}, false
		for !ok {
			next, ok = w.draw(m, kinds, len(steps))
		}
		before, _ := w.state()
		got := act(next.action)
		after, _ := w.state()
		steps[got.PID] = next
		if got.Errno != next.want.errno || got.Killed() != next.want.killed {
			t.Errorf("%s: got %v, want %+v", next.name, got, next.want)
		}
		if failed := got.Errno != 0 || got.Killed(); failed && before != after || !failed && next.mutates && before == after {
			t.Errorf("%s: got %v, but the files went from\n%sto\n%s", next.name, got, before, after)
		}
	}

	events := map[uint32][]string{}
	for _, event := range s.events() {
		if event.ActionID != 0 {
			pid := cmp.Or(event.Process.PID, event.Actor.Process.PID)
			events[pid] = append(events[pid], describe(event))
			seen[event.Metadata.EventCode]++
			seen[event.StatusDetail]++
		}
	}
	for pid, step := range steps {
		if !slices.Equal(events[pid], step.want.events) {
			t.Errorf("%s: got events %q, want %q", step.name, events[pid], step.want.events)
		}
	}
	if t.Failed() {
		t.Log(strings.Join(files, "---\n"))
	}
}
