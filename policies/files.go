package policies

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/palisade-sandbox/palisade/api"
)

const maxPath = 4095

// Names returns the policy that a name in extends stands for, be it a shipped
// profile, or an error that says why there is none.
type Names func(name string) (*Policy, error)

// Gather reads a policy file, and the files that it extends by path or finds
// beside it by name, for LoadFiles on another machine or in another process.
// Other names are left to that call.
func Gather(file string) ([]*api.PolicyFile, error) {
	top, err := readSource(file)
	if err != nil {
		return nil, err
	}
	l := loader{finder: &finder{tree: byPath{}}, elsewhere: func(string) (*Policy, error) { return nil, nil }}
	gathered := parcel{portable(file, top.data)}
	l.followed = func(s source) {
		if sent, err := gathered.read(s.file); !s.shipped && (err != nil || !bytes.Equal(sent.data, s.data)) {
			gathered = append(gathered, s)
		}
	}
	if _, err := l.load(gathered[0], nil); err != nil {
		return nil, err
	}
	files := make([]*api.PolicyFile, len(gathered))
	for i, s := range gathered {
		files[i] = &api.PolicyFile{Path: s.file, Content: s.data}
	}
	return files, nil
}

// LoadFiles is Load for the first of files, and opens nothing. A name in
// extends means one of files in the same directory, or else what names returns.
// If names is nil, only the shipped profiles are left.
func LoadFiles(files []*api.PolicyFile, names Names) (*Policy, error) {
	if len(files) == 0 || len(files) > maxFiles {
		return nil, fmt.Errorf("a policy needs from 1 to %d files, and %d were given", maxFiles, len(files))
	}
	var sent parcel
	size := 0
	for _, file := range files {
		path := file.GetPath()
		switch size += len(file.GetContent()); {
		case path == "" || len(path) > maxPath || strings.Contains(path, "\x00"):
			return nil, fmt.Errorf("%.120q can't be the path of a policy file; give one like policy.yaml", path)
		case slices.ContainsFunc(sent, func(s source) bool { return s.file == path }):
			return nil, fmt.Errorf("the policy file %q is given twice; remove one", path)
		case size > maxTotalBytes:
			return nil, errTooLarge
		}
		sent = append(sent, portable(path, bytes.Clone(file.GetContent())))
	}
	return (&loader{finder: &finder{tree: sent}, elsewhere: names}).policy(sent[0])
}

// portable returns a source whose identity doesn't depend on a disk.
func portable(file string, data []byte) source {
	return source{file: file, identity: fmt.Sprintf("%x %s", sha256.Sum256(data), filepath.Clean(file)), data: data}
}

// byPath is the disk as a parcel will show it, where a file that is reached by two paths is two files.
type byPath struct{ disk }

func (t byPath) read(file string) (source, error) {
	s, err := t.disk.read(file)
	if err != nil {
		return source{}, err
	}
	return portable(file, s.data), nil
}

// parcel is the tree of the files that a caller sent.
type parcel []source

func (t parcel) read(file string) (source, error) {
	i := slices.IndexFunc(t, func(s source) bool { return s.file == file })
	if i < 0 {
		i = slices.IndexFunc(t, func(s source) bool { return filepath.Clean(s.file) == filepath.Clean(file) })
	}
	if i < 0 {
		return source{}, unreadable(file, errors.New("it wasn't sent with the file that extends it; send both, or extend a name"))
	}
	s := t[i]
	s.file = file
	return s, nil
}

func (t parcel) has(file string) bool {
	_, err := t.read(file)
	return err == nil
}

func (t parcel) list(dir string) []string {
	var files []string
	for _, s := range t {
		if filepath.Dir(s.file) == filepath.Clean(dir) {
			files = append(files, filepath.Clean(s.file))
		}
	}
	return files
}
