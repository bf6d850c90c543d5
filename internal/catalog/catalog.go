// Package catalog holds the agent's policies: the shipped profiles, and a directory that it follows.
package catalog

import (
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/strictyaml"
	"github.com/palisade-sandbox/palisade/policies"
)

// inlinePath stands for the file of a policy that was given as text.
const inlinePath = "inline.yaml"

// Catalog is safe for concurrent use. Load never waits for the disk.
type Catalog struct {
	dir    string
	checks []func(*policies.Policy) error

	reloading sync.Mutex
	current   atomic.Pointer[edition]
}

// Problem is a reason why the files' latest text is not in force.
type Problem struct {
	// Names are the policies that it affects, sorted. Each keeps its last good version, if it has one.
	Names []string
	Err   error
}

// edition is the catalog at one moment. Only its cache changes.
type edition struct {
	snapshot *snapshot
	entries  map[string]entry
	sent     *cache
}

// entry is what a name means.
type entry struct {
	policy *policies.Policy // the last good version, or nil
	file   string           // that policy's, or "" for a shipped profile
	err    error            // why the latest version isn't good
}

// Open reads dir, which may be "" for the shipped profiles alone. It fails only
// if the directory itself can't be read. A policy in it is good if it is valid,
// compiles, and passes the checks.
func Open(dir string, checks ...func(*policies.Policy) error) (*Catalog, []Problem, error) {
	if dir != "" {
		dir = filepath.Clean(dir)
		if err := readDir(dir).err; err != nil {
			return nil, nil, err
		}
	}
	c := &Catalog{dir: dir, checks: checks}
	// The shipped profiles are there even if the directory never comes to rest.
	first := &edition{snapshot: newSnapshot("", nil), sent: new(cache)}
	first.entries = c.judge(policies.LoadDir(first.snapshot, ""), nil)
	first.snapshot = newSnapshot(dir, &snapshot{dirs: map[string]listing{dir: {}}})
	c.current.Store(first)
	_, problems := c.Reload()
	return c, problems, nil
}

// Load returns the policy that source means. It returns the same pointer for
// a name until that policy changes, and for the same text while that is cached.
func (c *Catalog) Load(source *api.PolicySource) (*policies.Policy, error) {
	e := c.current.Load()
	name, text, files := source.GetName(), source.GetYaml(), source.GetFiles()
	switch {
	case name != "" && text == "" && len(files) == 0:
		return e.named(name)
	case name == "" && text != "" && len(files) == 0:
		files = []*api.PolicyFile{{Path: inlinePath, Content: []byte(text)}}
	case name == "" && text == "" && len(files) > 0:
	default:
		return nil, errors.New("give the policy in exactly one way: its name, its text, or its files")
	}
	return e.sent.load(files, e.named)
}

// Problem returns why the latest text of a named policy is not in force, or nil.
func (c *Catalog) Problem(name string) error { return c.current.Load().entries[name].err }

func (e *edition) named(name string) (*policies.Policy, error) {
	switch found, ok := e.entries[name]; {
	case !ok:
		return nil, fmt.Errorf("no policy is named %.120q; %s", name, strictyaml.Suggest(name, slices.Sorted(maps.Keys(e.entries))))
	case found.policy == nil:
		return nil, found.err
	default:
		return found.policy, nil
	}
}

// problems joins the names that suffer from the same fault.
func (e *edition) problems() []Problem {
	var problems []Problem
	places := map[string]int{}
	if err := e.snapshot.dirs[e.snapshot.dir].err; err != nil {
		problems, places[err.Error()] = append(problems, Problem{Err: err}), 0
	}
	for _, name := range slices.Sorted(maps.Keys(e.entries)) {
		err := e.entries[name].err
		if err == nil {
			continue
		}
		if _, ok := places[err.Error()]; !ok {
			places[err.Error()], problems = len(problems), append(problems, Problem{Err: err})
		}
		p := &problems[places[err.Error()]]
		p.Names = append(p.Names, name)
	}
	return problems
}
