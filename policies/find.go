package policies

import (
	"embed"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/palisade-sandbox/palisade/internal/strictyaml"
	"github.com/palisade-sandbox/palisade/policies/internal/document"
)

//go:embed profiles/*.yaml
var profiles embed.FS

// source is the content of a policy file.
type source struct {
	file     string // as messages and rules show it
	identity string // the same by whichever name the file is reached
	shipped  bool
	data     []byte
}

// tree is where policy files lie.
type tree interface {
	// read refuses what isn't a regular file.
	read(file string) (source, error)
	has(file string) bool
	// list returns the paths of the policy files in dir.
	list(dir string) []string
}

// finder turns names and paths into sources.
type finder struct {
	tree
	dirs []string
	// strict makes a name ambiguous even if one file is called so and another only declares it.
	strict bool
	names  map[string]map[string][]string // by directory: the files that declare each name
}

// unknownName is the error for a name that no policy has.
type unknownName struct{ error }

func isPath(ref string) bool {
	return strings.Contains(ref, "/") || strictyaml.HasExtension(ref)
}

// find returns what ref means in the extends of from.
func (f *finder) find(ref string, from source) (source, error) {
	if isPath(ref) {
		if !filepath.IsAbs(ref) {
			dir, _ := filepath.Split(from.file)
			ref = dir + strings.TrimPrefix(ref, "./") // Not cleaned, as dir may be a link.
		}
		return f.read(ref)
	}
	var dirs []string
	if !from.shipped {
		dirs = append([]string{filepath.Dir(from.file)}, f.dirs...)
	}
	return f.byName(ref, dirs, from)
}

// byName returns the one policy of that name. from is zero unless a file asks.
func (f *finder) byName(name string, dirs []string, from source) (source, error) {
	found, err := f.named(name, dirs, from)
	switch {
	case err != nil:
		return source{}, err
	case len(found) == 1:
		return found[0], nil
	case len(found) > 1:
		return source{}, fmt.Errorf("the name %q means both %s and %s; rename one, or give a path", name, found[0].file, found[1].file)
	case from.file != "" && stem(from.file) == name:
		return from, nil // The caller reports the cycle.
	}
	return source{}, unknownName{fmt.Errorf("no policy is named %q; %s (a file's path needs a slash or .yaml)", name, strictyaml.Suggest(name, f.known(dirs)))}
}

// named returns the policies of that name other than from: a shipped profile and files
// called NAME.yaml, or if there are none, files that declare the name.
func (f *finder) named(name string, dirs []string, from source) ([]source, error) {
	var found []source
	add := func(files []string) error {
		for _, file := range files {
			if !f.has(file) {
				continue
			}
			s, err := f.read(file)
			if err != nil {
				return err
			}
			same := func(other source) bool { return other.identity == s.identity }
			if !slices.ContainsFunc(found, same) && !same(from) {
				found = append(found, s)
			}
		}
		return nil
	}
	file := "profiles/" + name + ".yaml"
	if data, err := profiles.ReadFile(file); err == nil {
		found = append(found, source{file: file, identity: "shipped " + name, shipped: true, data: data})
	}
	var files []string
	for _, dir := range dirs {
		for _, extension := range strictyaml.Extensions() {
			files = append(files, filepath.Join(dir, name+extension))
		}
	}
	if err := add(files); err != nil || len(found) > 0 && !f.strict {
		return found, err
	}
	files = nil
	for _, dir := range dirs {
		files = append(files, f.declared(dir)[name]...)
	}
	err := add(files)
	return found, err
}

// declared lists the policies in dir by their names.
func (f *finder) declared(dir string) map[string][]string {
	if names, ok := f.names[dir]; ok {
		return names
	}
	names := map[string][]string{}
	for _, file := range f.list(dir) {
		// What can't be read isn't found, and that is reported.
		if s, err := f.read(file); err == nil {
			if name := document.DeclaredName(s.data); name != "" {
				names[name] = append(names[name], file)
			}
		}
	}
	if f.names == nil {
		f.names = map[string]map[string][]string{}
	}
	f.names[dir] = names
	return names
}

// known lists the names that could have been meant.
func (f *finder) known(dirs []string) []string {
	var names []string
	shipped, _ := fs.Glob(profiles, "profiles/*.yaml") // Only a bad pattern fails.
	for _, file := range shipped {
		names = append(names, stem(file))
	}
	for _, dir := range dirs {
		for name := range f.declared(dir) {
			names = append(names, name)
		}
	}
	return sortedSet(names)
}

// stem returns a file's name without its directory and extension.
func stem(file string) string { return strings.TrimSuffix(filepath.Base(file), filepath.Ext(file)) }
