package policies

import (
	"bytes"
	"errors"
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

var errTooLarge = fmt.Errorf("the files together are larger than the limit of %d MiB; replace lists of paths by globs", maxTotalBytes>>20)

// Load reads a policy and merges it with all that it extends.
//
// An argument with a slash, or that ends in .yaml, .yml or .json, is a file.
// Any other is the name of a shipped profile, or of a policy in searchDirs.
// The error has a line for each problem, most of them starting with FILE:LINE.
func Load(nameOrFile string, searchDirs ...string) (*Policy, error) {
	f := &finder{tree: disk{}, dirs: searchDirs}
	var top source
	var err error
	if !isPath(nameOrFile) {
		top, err = f.byName(nameOrFile, searchDirs, source{})
	}
	if isPath(nameOrFile) || errors.As(err, new(unknownName)) && f.has(nameOrFile) {
		top, err = readSource(nameOrFile)
	}
	if err != nil {
		return nil, err
	}
	return (&loader{finder: f}).policy(top)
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

// parser parses each file once, however many policies extend it.
type parser map[string]layer

func (p parser) parse(s source) (*layer, error) {
	l, ok := p[s.identity]
	if !ok {
		var err error
		if l.Document, l.keys, err = document.Parse(s.file, s.data); err != nil {
			return nil, err
		}
		if p != nil {
			p[s.identity] = l
		}
	}
	l.source = s
	return &l, nil
}

// loader follows the extends of one policy.
type loader struct {
	*finder
	parser // may be nil
	// elsewhere, if set, is asked for a name that no file of the tree has. With no policy and no error, the entry is passed over.
	elsewhere Names
	// followed, if set, is told each source that an entry of extends leads to.
	followed func(source)

	loaded map[string]*layer // by identity
	layers []*layer          // each once, and after all that it extends
	bytes  int
}

func (l *loader) policy(top source) (*Policy, error) {
	if _, err := l.load(top, nil); err != nil {
		return nil, err
	}
	return merge(l.layers)
}

// load parses s and all that it extends. The chain of files leads to s.
func (l *loader) load(s source, chain []source) (*layer, error) {
	child, err := l.parse(s)
	if err != nil {
		return nil, err
	}
	chain = append(slices.Clip(chain), s)
	l.bytes += len(s.data)
	seen := map[document.Text]bool{}
	for _, entry := range child.Extends {
		if seen[entry.Value] {
			continue
		}
		seen[entry.Value] = true
		next, parent, err := l.follow(string(entry.Value), chain)
		if err != nil {
			return nil, fmt.Errorf("%s: extends: %w", child.where(entry.Line), err)
		}
		if parent == nil && next.file != "" {
			if parent, err = l.load(next, chain); err != nil {
				return nil, err
			}
		}
		if parent != nil {
			child.parents = append(child.parents, parent)
		}
	}
	return l.add(child), nil
}

// follow returns what the last file of chain means by ref: a layer if that is loaded, or else a source.
func (l *loader) follow(ref string, chain []source) (source, *layer, error) {
	from := chain[len(chain)-1]
	next, err := l.find(ref, from)
	notBeside := next.shipped || errors.As(err, new(unknownName)) || !isPath(ref) && next.identity == from.identity
	if l.elsewhere != nil && !from.shipped && notBeside {
		named, err := l.elsewhere(ref)
		if named == nil || err != nil {
			return source{}, nil, err
		}
		parent, err := l.include(named.files, chain)
		return source{}, parent, err
	}
	if err == nil {
		err = l.admit(next, chain)
	}
	if err == nil && l.followed != nil {
		l.followed(next)
	}
	return next, l.loaded[next.identity], err
}

// add returns the layer that stands for a parsed file. Copies that extend the
// same count as one, since only on a disk can links be told from copies.
func (l *loader) add(parsed *layer) *layer {
	i := slices.IndexFunc(l.layers, func(other *layer) bool {
		return bytes.Equal(other.data, parsed.data) && slices.Equal(other.parents, parsed.parents)
	})
	if i < 0 {
		i, l.layers = len(l.layers), append(l.layers, parsed)
	}
	if l.loaded == nil {
		l.loaded = map[string]*layer{}
	}
	l.loaded[parsed.identity] = l.layers[i]
	return l.layers[i]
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
	case max(len(l.loaded), len(l.layers))+len(chain) >= maxFiles:
		return fmt.Errorf("the policy has more than the limit of %d files; join some", maxFiles)
	case l.bytes+len(next.data) > maxTotalBytes:
		return errTooLarge
	}
	return nil
}
