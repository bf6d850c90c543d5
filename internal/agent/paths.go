package agent

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/internal/resolve"
	"github.com/palisade-sandbox/palisade/internal/table"
)

// maxKnownPaths bounds what is remembered of a sandbox's earlier policies.
const maxKnownPaths = 1 << 15

// paths is what the rules' literal prefixes lead to in a sandbox's root. Each is
// resolved once, so that a workload can't move a rule by changing a symbolic link.
type paths struct {
	// Root identifies the root directory, for a workload on this kernel.
	Root [2]uint64 `json:"root"`
	// Resolved and Planted hold bytes, as a path need not be UTF-8.
	Resolved map[string][]byte `json:"resolved,omitempty"`
	// Planted lists, for a prefix, the links on its way that a workload could have made.
	Planted map[string][][]byte `json:"planted,omitempty"`
	// Writable starts every path that one of its policies has let it write.
	Writable [][]byte `json:"writable,omitempty"`
	// Policy is the note of the last policy that all this covers.
	Policy string `json:"policy"`
}

// readPaths returns what is stored for a sandbox, which may be nothing.
func (a *Agent) readPaths(number uint32) (paths, error) {
	name := noteName(pathsNote, number)
	data, err := a.enforcer.Note(name)
	if errors.Is(err, fs.ErrNotExist) {
		return paths{}, nil
	} else if err != nil {
		return paths{}, err
	}
	return decode[paths](name, data)
}

// compileTasks compiles files, exec, syscalls and trace for the sandbox's root.
func (s *sandbox) compileTasks(r *record, resolver func([]string) (resolve.Resolution, error)) (rules taskRules, warnings []string, err error) {
	fresh := s.paths.Policy != r.Policy
	if fresh {
		if warnings, err = s.learnPaths(r, resolver); err != nil {
			return rules, nil, err
		}
	}
	resolved, planted := s.paths.of(r.policy.Prefixes())
	policy, distrusted := r.policy.DistrustLinks(planted, func(string) bool { return true })
	if fresh {
		warnings = append(warnings, distrusted...)
	}
	rules.key, rules.limit = digest(fmt.Appendf(nil, "%s %q %q", r.Policy, resolved, planted)), r.processLimit()
	rules.table, err = s.agent.tables.get(rules.key, func() (table.Table, error) { return policy.Compile(resolved) })
	return rules, warnings, err
}

func (p *paths) of(prefixes []string) (resolved map[string]string, planted map[string][]string) {
	resolved, planted = map[string]string{}, map[string][]string{}
	for _, prefix := range prefixes {
		if target, ok := p.Resolved[prefix]; ok {
			resolved[prefix] = string(target)
		}
		for _, link := range p.Planted[prefix] {
			planted[prefix] = append(planted[prefix], string(link))
		}
	}
	return resolved, planted
}

// learnPaths resolves the prefixes that the sandbox's earlier policies didn't have.
func (s *sandbox) learnPaths(r *record, resolver func([]string) (resolve.Resolution, error)) (warnings []string, err error) {
	prefixes := r.policy.Prefixes()
	unknown := slices.DeleteFunc(slices.Clone(prefixes), func(prefix string) bool { return s.paths.Resolved[prefix] != nil })
	var found resolve.Resolution
	if len(unknown) > 0 {
		if found, err = resolver(unknown); err != nil {
			return nil, fmt.Errorf("resolve the rules' paths in the sandbox's root: %w", err)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(found.MultiCall)) {
		warnings = append(warnings, fmt.Sprintf("%q is %q, one program with many names, so its rule covers them all", name, found.MultiCall[name]))
	}

	next := paths{Root: s.paths.Root, Policy: r.Policy, Resolved: map[string][]byte{}, Planted: map[string][][]byte{}}
	for prefix, target := range s.paths.Resolved {
		if _, needed := slices.BinarySearch(prefixes, prefix); needed || len(s.paths.Resolved) < maxKnownPaths {
			next.Resolved[prefix] = target
			if links := s.paths.Planted[prefix]; links != nil {
				next.Planted[prefix] = links
			}
		}
	}
	for prefix, target := range found.Paths {
		next.Resolved[prefix] = []byte(target)
	}
	resolved, _ := next.of(prefixes)
	plantable := s.paths.plantable(r, resolved)
	for prefix, links := range found.Links {
		for _, link := range links {
			if plantable(link) {
				next.Planted[prefix] = append(next.Planted[prefix], []byte(link))
			}
		}
	}
	next.Writable = widen(s.paths.Writable, r, resolved)
	if err := s.agent.enforcer.SetNote(noteName(pathsNote, s.kernel.Number()), encode(next)); err != nil {
		return nil, err
	}
	s.paths = next
	return warnings, nil
}

// plantable returns a test of whether a workload, or its predecessor or author,
// could have put a symbolic link at a path. That is so anywhere in the workspace,
// wherever it could write so far and, where changes outlast the sandbox, wherever
// a grant lets it write.
func (p *paths) plantable(r *record, resolved map[string]string) func(link string) bool {
	lasting := r.VM == nil && r.policy.Section("files").Allowlist
	evaluator := r.policy.Evaluator(resolved)
	known := map[string]bool{}
	return func(link string) bool {
		if r.Launch != nil && r.Launch.Workspace != "" && strings.HasPrefix(link, r.Launch.Workspace+"/") {
			return true
		}
		writable, ok := known[link]
		if !ok {
			writable = lasting && evaluator.Decide(link, table.Write).Action == table.Allow ||
				slices.ContainsFunc(p.Writable, func(start []byte) bool { return strings.HasPrefix(link, string(start)) })
			known[link] = writable
		}
		return writable
	}
}

// widen adds to writable the starts of the paths that r's policy lets a workload write.
func widen(writable [][]byte, r *record, resolved map[string]string) [][]byte {
	everything := [][]byte{[]byte("/")}
	if files := r.policy.Section("files"); !files.Allowlist || files.Audited {
		return everything
	}
	starts := map[string]bool{}
	for _, start := range writable {
		starts[string(start)] = true
	}
	for _, rule := range r.policy.RuleStatements() {
		if rule.Key != "files.write" {
			continue
		}
		start, _, wild := strings.Cut(rule.Value, "*")
		if wild {
			start = start[:max(strings.LastIndexByte(start, '/'), 0)]
		}
		starts[start] = true
		if target, ok := resolved[start]; ok {
			starts[target] = true
		}
	}
	if starts[""] || starts["/"] || len(starts) > maxKnownPaths {
		return everything
	}
	writable = nil
	for _, start := range slices.Sorted(maps.Keys(starts)) {
		writable = append(writable, []byte(start))
	}
	return writable
}

// resolveOnHost resolves paths in the root of a workload on this kernel.
func (s *sandbox) resolveOnHost(prefixes []string) (resolve.Resolution, error) {
	root, err := s.hostRoot()
	if err != nil {
		return resolve.Resolution{}, err
	}
	return resolve.In(root, prefixes)
}

// hostRoot returns a path to the root that the workload started with. A sandbox
// that was attached while empty is taken to have the agent's.
func (s *sandbox) hostRoot() (string, error) {
	candidates := []string{"/"}
	if pid := s.rootPID(); pid != 0 {
		candidates = []string{fmt.Sprintf("/proc/%d/root", pid), "/"}
	}
	for _, root := range candidates {
		var stat unix.Stat_t
		if unix.Stat(root, &stat) != nil {
			continue
		}
		if id := [2]uint64{stat.Dev, stat.Ino}; s.paths.Root == id || s.paths.Root == [2]uint64{} {
			s.paths.Root = id
			return root, nil
		}
	}
	return "", errors.New("its eldest process has left the root that it started with")
}

// rootPID is a process whose root is the workload's, or 0 if there is none yet.
func (s *sandbox) rootPID() int {
	if s.holder != nil {
		return s.holder.Leader()
	}
	return s.workload.Leader()
}
