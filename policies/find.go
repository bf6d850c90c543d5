package policies

import (
	"embed"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/palisade-sandbox/palisade/policies/internal/document"
)

//go:embed profiles/*.yaml
var profiles embed.FS

var extensions = []string{".yaml", ".yml", ".json"}

// source is the content of a policy file.
type source struct {
	file     string // as messages and rules show it
	identity string // the same by whichever name the file is reached
	shipped  bool
	data     []byte
}

// finder turns names and paths into sources.
type finder struct {
	dirs  []string
	names map[string]map[string][]string // by directory: the files that declare each name
}

// find returns what ref means in the extends of from, or on its own if from is nil.
func (f *finder) find(ref string, from *source) (source, error) {
	if strings.Contains(ref, "/") || slices.Contains(extensions, filepath.Ext(ref)) {
		if from == nil {
			return readSource(ref) // It may be a pipe.
		}
		if !filepath.IsAbs(ref) {
			dir, _ := filepath.Split(from.file)
			ref = dir + strings.TrimPrefix(ref, "./") // Not cleaned, as dir may be a link.
		}
		if info, err := os.Stat(ref); err == nil && !info.Mode().IsRegular() {
			return source{}, fmt.Errorf("%q isn't a regular file; name a policy file", ref)
		}
		return readSource(ref)
	}
	dirs := f.dirs
	if from != nil && from.shipped {
		dirs = nil
	} else if from != nil {
		dirs = append([]string{filepath.Dir(from.file)}, dirs...)
	}
	found, err := f.named(ref, dirs, from)
	switch {
	case err != nil:
		return source{}, err
	case len(found) == 1:
		return found[0], nil
	case len(found) > 1:
		return source{}, fmt.Errorf("the name %q means both %s and %s; rename one, or give a path", ref, found[0].file, found[1].file)
	case from != nil && stem(from.file) == ref:
		return *from, nil // The caller reports the cycle.
	case from == nil && isRegular(ref):
		return readSource(ref)
	}
	return source{}, fmt.Errorf("no policy is named %q; %s (a file's path needs a slash or .yaml)", ref, document.Suggest(ref, f.known(dirs)))
}

// named returns the policies of that name other than from: a shipped profile and files
// called NAME.yaml, or if there are none, files that declare the name.
func (f *finder) named(name string, dirs []string, from *source) ([]source, error) {
	var found []source
	add := func(files []string) error {
		for _, file := range files {
			if !isRegular(file) {
				continue
			}
			s, err := readSource(file)
			if err != nil {
				return err
			}
			same := func(other source) bool { return other.identity == s.identity }
			if !slices.ContainsFunc(found, same) && (from == nil || !same(*from)) {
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
		for _, extension := range extensions {
			files = append(files, filepath.Join(dir, name+extension))
		}
	}
	if err := add(files); err != nil || len(found) > 0 {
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
	entries, _ := os.ReadDir(dir) // What can't be read isn't found, and that is reported.
	for _, entry := range entries {
		file := filepath.Join(dir, entry.Name())
		if !slices.Contains(extensions, filepath.Ext(file)) || !isRegular(file) {
			continue
		}
		if s, err := readSource(file); err == nil {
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
	slices.Sort(names)
	return slices.Compact(names)
}

func readSource(file string) (source, error) {
	in, err := os.Open(file)
	if err != nil {
		return source{}, unreadable(file, err)
	}
	defer func() { _ = in.Close() }()
	data, err := io.ReadAll(io.LimitReader(in, document.MaxBytes+1))
	if err != nil {
		return source{}, unreadable(file, err)
	}
	identity := file
	if target, err := filepath.EvalSymlinks(file); err == nil {
		identity = target
	}
	if identity, err = filepath.Abs(identity); err != nil {
		return source{}, unreadable(file, err)
	}
	return source{file: file, identity: identity, data: data}, nil
}

func unreadable(file string, err error) error {
	if cause := errors.Unwrap(err); cause != nil {
		err = cause
	}
	return fmt.Errorf("can't read the policy %q: %w", file, err)
}

func isRegular(file string) bool {
	info, err := os.Stat(file)
	return err == nil && info.Mode().IsRegular()
}

// stem returns a file's name without its directory and extension.
func stem(file string) string { return strings.TrimSuffix(filepath.Base(file), filepath.Ext(file)) }
