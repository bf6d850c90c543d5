package policies

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/palisade-sandbox/palisade/policies/internal/document"
)

// The limits of a policy with all that it extends.
const (
	maxRules      = 50_000
	maxExtends    = 16 // files in one chain
	maxFiles      = 128
	maxTotalBytes = 4 * document.MaxBytes
)

// Load reads a policy and merges it with all that it extends.
//
// An argument with a slash, or that ends in .yaml, .yml or .json, is a file.
// Any other is the name of a shipped profile, or of a policy in searchDirs.
// The error has a line for each problem, most of them starting with FILE:LINE.
func Load(nameOrFile string, searchDirs ...string) (*Policy, error) {
	l := loader{finder: finder{dirs: searchDirs}, loaded: map[string]*layer{}}
	top, err := l.find(nameOrFile, nil)
	if err != nil {
		return nil, err
	}
	if _, err := l.load(top, nil); err != nil {
		return nil, err
	}
	return merge(l.layers)
}

//go:generate go run ./internal/genschema ../schema/policy.schema.json

// Schema returns a JSON Schema of policy files, for editors.
func Schema() ([]byte, error) { return document.Schema() }

// layer is one parsed file of a policy.
type layer struct {
	source
	*document.Document
	keys    []document.Key
	parents []*layer
}

func (l *layer) where(line int) string { return fmt.Sprintf("%s:%d", l.file, line) }

// loader follows extends.
type loader struct {
	finder
	loaded map[string]*layer // by identity
	layers []*layer          // each once, and after all that it extends
	bytes  int
}

// load parses s and all that it extends. The chain of files leads to s.
func (l *loader) load(s source, chain []source) (*layer, error) {
	doc, keys, err := document.Parse(s.file, s.data)
	if err != nil {
		return nil, err
	}
	doc.Name = cmp.Or(doc.Name, document.Name(stem(s.file)))
	child := &layer{source: s, Document: doc, keys: keys}
	chain = append(slices.Clip(chain), s)
	l.bytes += len(s.data)
	seen := map[document.Text]bool{}
	for _, entry := range doc.Extends {
		if seen[entry.Value] {
			continue
		}
		seen[entry.Value] = true
		next, err := l.find(string(entry.Value), &s)
		if err == nil {
			err = l.admit(next, chain)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: extends: %w", child.where(entry.Line), err)
		}
		parent := l.loaded[next.identity]
		if parent == nil {
			if parent, err = l.load(next, chain); err != nil {
				return nil, err
			}
		}
		child.parents = append(child.parents, parent)
	}
	l.loaded[s.identity] = child
	l.layers = append(l.layers, child)
	return child, nil
}

// admit checks that the last file of chain may extend next.
func (l *loader) admit(next source, chain []source) error {
	if i := slices.IndexFunc(chain, func(s source) bool { return s.identity == next.identity }); i >= 0 {
		var files []string
		for _, s := range chain[i:] {
			files = append(files, s.file)
		}
		return fmt.Errorf("the files form a cycle, %s -> %s; remove one of its links", strings.Join(files, " -> "), next.file)
	}
	switch {
	case l.loaded[next.identity] != nil:
		return nil
	case len(chain) == maxExtends:
		return fmt.Errorf("the chain is longer than the limit of %d files; list the files side by side", maxExtends)
	case len(l.layers)+len(chain) >= maxFiles:
		return fmt.Errorf("the policy has more than the limit of %d files; join some", maxFiles)
	case l.bytes+len(next.data) > maxTotalBytes:
		return fmt.Errorf("the files together are larger than the limit of %d MiB; replace lists of paths by globs", maxTotalBytes>>20)
	}
	return nil
}
