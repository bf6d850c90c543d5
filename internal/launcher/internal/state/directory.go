// Package state keeps, for each sandbox, what is needed to clean up after an
// owner that died: a record, a lock that dies with the owner, and a private bpffs.
package state

import (
	"crypto/rand"
	"encoding/hex"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/internal/statedir"
)

const (
	// An entry has this prefix until it is locked, so that it is never taken for abandoned.
	draftPrefix = ".new-"
	// draftPatience is how long an owner gets to lock its draft.
	draftPatience = time.Minute
	idBytes       = 6
)

var entryName = regexp.MustCompile(`^(\.new-)?[0-9a-f]{12}$`)

// Directory holds the entries of any number of owners.
type Directory struct{ path string }

// Open makes the directory if it is missing. It must be the caller's alone,
// as its records say which processes to kill.
func Open(path string) (*Directory, error) {
	if err := statedir.Make(path); err != nil {
		return nil, err
	}
	return &Directory{path: path}, nil
}

// Create makes an entry with a new ID, locked until Remove, Release or this process's end.
func (d *Directory) Create() (*Entry, error) {
	var random [idBytes]byte
	_, _ = rand.Read(random[:]) // documented never to fail
	id := hex.EncodeToString(random[:])
	draft := filepath.Join(d.path, draftPrefix+id)
	if err := os.Mkdir(draft, 0o700); err != nil {
		return nil, err
	}
	entry, err := claim(draft)
	if err != nil {
		return nil, errors.Join(err, os.Remove(draft))
	}
	final := filepath.Join(d.path, id)
	if err := os.Rename(draft, final); err != nil {
		return nil, errors.Join(err, entry.Remove())
	}
	entry.path = final
	return entry, nil
}

// Abandoned locks and returns the entries whose owners are gone. It returns
// those it could claim even with an error.
func (d *Directory) Abandoned() ([]*Entry, error) {
	listing, err := os.ReadDir(d.path)
	var entries []*Entry
	for _, item := range listing {
		if !item.IsDir() || !entryName.MatchString(item.Name()) || isFreshDraft(item) {
			continue
		}
		entry, claimErr := claim(filepath.Join(d.path, item.Name()))
		switch {
		case claimErr == nil:
			entries = append(entries, entry)
		case !errors.Is(claimErr, unix.EWOULDBLOCK) && !errors.Is(claimErr, fs.ErrNotExist):
			err = errors.Join(err, claimErr)
		}
	}
	return entries, err
}

func isFreshDraft(item fs.DirEntry) bool {
	if !strings.HasPrefix(item.Name(), draftPrefix) {
		return false
	}
	info, err := item.Info()
	return err != nil || time.Since(info.ModTime()) < draftPatience
}

// claim locks the directory itself, so that there is no lock file to remove last.
func claim(path string) (*Entry, error) {
	lock, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		return nil, errors.Join(&fs.PathError{Op: "lock", Path: path, Err: err}, lock.Close())
	}
	// The owner may have finished between the open and the lock.
	if _, err := os.Lstat(path); err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	return &Entry{path: path, lock: lock}, nil
}
