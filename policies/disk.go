package policies

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/palisade-sandbox/palisade/internal/strictyaml"
	"github.com/palisade-sandbox/palisade/policies/internal/document"
)

// disk is the tree of this process's files.
type disk struct{}

func (disk) read(file string) (source, error) {
	if info, err := os.Stat(file); err == nil && !info.Mode().IsRegular() {
		return source{}, fmt.Errorf("%q isn't a regular file; name a policy file", file)
	}
	return readSource(file)
}

func (disk) has(file string) bool {
	info, err := os.Stat(file)
	return err == nil && info.Mode().IsRegular()
}

func (disk) list(dir string) []string {
	var files []string
	entries, _ := os.ReadDir(dir) // What can't be read isn't found, and that is reported.
	for _, entry := range entries {
		if strictyaml.IsListed(entry.Name()) {
			files = append(files, filepath.Join(dir, entry.Name()))
		}
	}
	return files
}

// readSource reads a file, which may be a pipe.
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
	if inPath := new(os.PathError); errors.As(err, &inPath) {
		err = inPath.Err
	}
	return fmt.Errorf("can't read the policy %q: %w", file, err)
}
