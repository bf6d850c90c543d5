package policies

import (
	"maps"
	"path/filepath"
	"slices"
)

// Store is a view of files that doesn't change while LoadDir reads it.
type Store interface {
	// ReadFile returns a file's content, which nobody may change afterwards.
	ReadFile(path string) ([]byte, error)
	// List returns the paths of the policy files in a directory, each joined to dir as by filepath.Join.
	List(dir string) []string
}

// Entry is what a name means in a directory of policies.
type Entry struct {
	Name string
	// Files are the directory's files that claim the name. A shipped profile has none.
	Files []string
	// Either Policy or Err is set. The names of one file share both.
	Policy *Policy
	Err    error
}

// LoadDir loads the shipped profiles and every policy in dir, if that is set, sorted by name.
// A file goes by its own name without the extension, and by the name that it
// declares. A name that two policies claim is an error, also in extends.
func LoadDir(store Store, dir string) []Entry {
	f := &finder{tree: &stored{store, map[string]source{}}, strict: true}
	claims := map[string][]string{}
	for _, name := range f.known(nil) {
		claims[name] = nil
	}
	if dir != "" {
		f.dirs = []string{dir}
		for name, files := range f.declared(dir) {
			claims[name] = slices.Clone(files)
		}
		for _, file := range f.list(dir) {
			claims[stem(file)] = append(claims[stem(file)], file)
		}
	}
	var entries []Entry
	loaded, parsed := map[string]Entry{}, parser{}
	for _, name := range slices.Sorted(maps.Keys(claims)) {
		top, err := f.byName(name, f.dirs, source{})
		entry, ok := loaded[top.identity]
		if err != nil {
			entry = Entry{Err: err}
		} else if !ok {
			entry.Policy, entry.Err = (&loader{finder: f, parser: parsed}).policy(top)
			loaded[top.identity] = entry
		}
		entry.Name, entry.Files = name, sortedSet(claims[name])
		entries = append(entries, entry)
	}
	return entries
}

// stored is the tree of a Store.
type stored struct {
	store   Store
	sources map[string]source
}

func (t *stored) read(file string) (source, error) {
	if _, ok := t.sources[file]; !ok {
		data, err := t.store.ReadFile(file)
		if err != nil {
			return source{}, unreadable(file, err)
		}
		t.sources[file] = portable(file, data)
	}
	return t.sources[file], nil
}

func (t *stored) has(file string) bool { return slices.Contains(t.list(filepath.Dir(file)), file) }

func (t *stored) list(dir string) []string { return t.store.List(dir) }
