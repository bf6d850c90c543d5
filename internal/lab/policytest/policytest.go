// Package policytest makes random policies and paths for differential tests.
package policytest

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/palisade-sandbox/palisade/internal/table"
	"github.com/palisade-sandbox/palisade/policies"
)

// Generator draws rules and paths from the same few names, so that they meet often.
type Generator struct {
	// Rand is the only source of chance.
	Rand *rand.Rand
	// Root is the directory that paths and anchored rules lie in. Empty is "/".
	Root string
	// Names are the components of paths. They are ASCII and need no escape in a glob.
	Names []string
	// Depth is the most components below Root. Zero is 4.
	Depth int

	// Read, Write and Exec are added to each allowlist of that kind. They keep
	// a real workload, whose own files lie outside Root, running.
	Read, Write, Exec []string
	// Anchored keeps every rule inside Root. Otherwise some start with "**".
	Anchored bool
	// NoKill leaves out kill rules, and NoSyscalls the syscalls section.
	NoKill, NoSyscalls bool
}

// Path returns a path below Root.
func (g Generator) Path() string { return g.Root + g.Suffix() }

// Suffix returns one or more names, each after a slash.
func (g Generator) Suffix() string {
	var suffix string
	for range 1 + g.Rand.IntN(g.depth()) {
		suffix += "/" + g.name()
	}
	return suffix
}

func (g Generator) depth() int {
	if g.Depth == 0 {
		return 4
	}
	return g.Depth
}

func (g Generator) name() string { return g.Names[g.Rand.IntN(len(g.Names))] }

func (g Generator) oneIn(n int) bool { return g.Rand.IntN(n) == 0 }

// Glob returns the pattern of a path rule.
func (g Generator) Glob() string {
	glob := g.Root
	if !g.Anchored && g.oneIn(6) {
		glob = "**"
	}
	components := g.Rand.IntN(g.depth())
	if glob == "**" {
		components++ // Alone, it would also cover a real workload's own files.
	}
	for i := range components {
		if glob == "**" && i == 0 {
			glob += []string{"/", "/*"}[g.Rand.IntN(2)] + g.name()
		} else {
			glob += "/" + g.component()
		}
	}
	if g.oneIn(2) {
		glob += "/**"
	}
	if glob == "" {
		return "/"
	}
	return glob
}

func (g Generator) component() string {
	name := g.name()
	cut := g.Rand.IntN(len(name) + 1)
	switch g.Rand.IntN(12) {
	case 0:
		return "**"
	case 1:
		return "*"
	case 2:
		return name[:cut] + "*"
	case 3:
		return "*" + name[cut:]
	case 4:
		return name[:cut] + "*" + name[cut:]
	case 5:
		return "*" + name[cut/2:max(cut, 1)] + "*"
	}
	return name
}

// Policy returns the YAML of a valid policy, with each rule on a line of its own.
func (g Generator) Policy() string {
	text := "apiVersion: palisade/v1\nname: random\n"
	if g.oneIn(8) {
		text += "mode: audit\n"
	}
	kill := func(entry func() string) string {
		if g.NoKill || !g.oneIn(3) {
			return ""
		}
		return g.list("kill", 1, entry, nil)
	}
	if !g.oneIn(8) {
		text += "files:\n" + g.mode()
		if g.oneIn(2) {
			text += g.list("read", 3, g.Glob, g.Read) + g.list("write", 4, g.Glob, g.Write)
		}
		text += g.list("readOnly", 2, g.Glob, nil) + g.list("deny", 2, g.Glob, nil) + kill(g.Glob)
	}
	if g.oneIn(2) {
		text += "exec:\n" + g.mode()
		if g.oneIn(2) {
			text += g.list("allow", 3, g.Glob, g.Exec)
		}
		text += g.list("deny", 2, g.Glob, nil) + kill(g.Glob)
	}
	if !g.NoSyscalls && g.oneIn(2) {
		operation := func() string { return table.OperationNames[g.Rand.IntN(len(table.OperationNames))] }
		text += "syscalls:\n" + g.mode() + g.list("deny", 5, operation, nil) + kill(operation)
	}
	if g.oneIn(3) {
		text += "trace:\n" + g.list("ignore", 2, g.Glob, nil)
	}
	return text
}

func (g Generator) mode() string {
	return []string{"  mode: audit\n", "  mode: enforce\n", "", "", "", ""}[g.Rand.IntN(6)]
}

// list returns a key with up to most random entries, and the fixed ones.
func (g Generator) list(key string, most int, entry func() string, fixed []string) string {
	var lines strings.Builder
	for range g.Rand.IntN(most + 1) {
		lines.WriteString("    - " + strconv.Quote(entry()) + "\n")
	}
	for _, text := range fixed {
		lines.WriteString("    - " + strconv.Quote(text) + "\n")
	}
	if lines.Len() == 0 {
		return "  " + key + ": []\n"
	}
	return "  " + key + ":\n" + lines.String()
}

// Load loads a policy from the YAML of one or more files, each of which is
// made to extend the one before it. That is how one section gets both modes.
func Load(t testing.TB, files ...string) *policies.Policy {
	t.Helper()
	dir, last := t.TempDir(), ""
	for i, text := range files {
		if i > 0 {
			text += "\nextends: [" + filepath.Base(last) + "]\n"
		}
		last = filepath.Join(dir, fmt.Sprintf("policy%d.yaml", i))
		if err := os.WriteFile(last, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	p, err := policies.Load(last)
	if err != nil {
		t.Fatalf("%v\n%.4000s", err, strings.Join(files, "---\n"))
	}
	return p
}
