package policies

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
)

const savedVersion = 1

// saved is the stored form of a policy.
type saved struct {
	Version int         `json:"version"`
	Files   []keptFile  `json:"files"`
	Grants  []keptGrant `json:"grants,omitempty"`
}

// keptFile is one file of a policy, with its extends already followed.
type keptFile struct {
	Path    []byte `json:"path"` // It need not be UTF-8.
	Content []byte `json:"content"`
	// Parents are the places of the files that it extends, which come before it.
	Parents []int `json:"parents,omitempty"`
}

func keep(layers []*layer) []keptFile {
	files := make([]keptFile, len(layers))
	for i, l := range layers {
		files[i] = keptFile{Path: []byte(l.file), Content: l.data}
		for _, parent := range l.parents {
			files[i].Parents = append(files[i].Parents, slices.Index(layers, parent))
		}
	}
	return files
}

// Save returns all that p was made from, shipped profiles and grants included,
// for Restore. Equal policies give equal bytes. What DistrustLinks did is left
// out, as it belongs to one sandbox's root.
func (p *Policy) Save() []byte {
	data, _ := json.Marshal(saved{savedVersion, p.files, p.grants}) // These types always encode.
	return data
}

// Restore returns the policy that Save was called on. It opens nothing.
func Restore(data []byte) (*Policy, error) {
	var s saved
	err := json.Unmarshal(data, &s)
	switch {
	case s.Version != savedVersion && s.Version != 0:
		return nil, fmt.Errorf("the saved policy has version %d, and this build reads version %d; use the build that saved it", s.Version, savedVersion)
	case err != nil:
		return nil, fmt.Errorf("the saved policy is damaged: %w", err)
	case s.Version == 0 || len(s.Files) == 0:
		return nil, errors.New("the saved policy is damaged: it has no version or no files")
	}
	var l loader
	if _, err := l.include(s.Files, nil); err != nil {
		return nil, fmt.Errorf("the saved policy is invalid: %w", err)
	}
	p, err := merge(l.layers)
	if err == nil {
		p, _, err = p.withGrants(s.Grants)
	}
	if err != nil {
		return nil, fmt.Errorf("the saved policy is invalid: %w", err)
	}
	return p, nil
}

// include adds the files of a whole policy, which the last file of chain extends, and returns its own.
func (l *loader) include(files []keptFile, chain []source) (*layer, error) {
	var layers []*layer
	for _, file := range files {
		s := portable(string(file.Path), file.Content)
		s.identity = "kept " + s.identity // It is complete, so it can't close a cycle.
		if err := l.admit(s, chain); err != nil {
			return nil, err
		}
		parsed, err := l.parse(s)
		if err != nil {
			return nil, err
		}
		for _, place := range file.Parents {
			if place < 0 || place >= len(layers) {
				return nil, fmt.Errorf("%s extends a file that is missing", s.file)
			}
			parsed.parents = append(parsed.parents, layers[place])
		}
		added := l.add(parsed)
		if added == parsed {
			l.bytes += len(s.data)
		}
		layers = append(layers, added)
	}
	return layers[len(layers)-1], nil
}
