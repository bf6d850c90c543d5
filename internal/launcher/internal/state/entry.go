package state

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/palisade-sandbox/palisade/internal/statedir"
)

// Version is the layout of entries that this package reads and writes.
const Version = 1

const recordName = "record.json"

// Record names what a sandbox holds outside its entry. It is saved before those things are made.
type Record struct {
	Version int `json:"version"`
	// PID is the owner's, for people who look; the lock is what says that it lives.
	PID int `json:"pid"`
	// CgroupParent is the cgroup in which the sandbox's own is made.
	CgroupParent string `json:"cgroupParent"`
}

// Entry is one sandbox's locked directory.
type Entry struct {
	path string
	lock *os.File
}

// ID identifies the sandbox.
func (e *Entry) ID() string { return filepath.Base(e.path) }

// Path is the entry's directory. Files put there go with it.
func (e *Entry) Path() string { return e.path }

// Save replaces the record atomically.
func (e *Entry) Save(record Record) error {
	record.Version, record.PID = Version, os.Getpid()
	text, err := json.Marshal(record)
	if err != nil {
		return err
	}
	name := filepath.Join(e.path, recordName)
	if err := os.WriteFile(name+".new", append(text, '\n'), 0o600); err != nil {
		return err
	}
	return os.Rename(name+".new", name)
}

// Load reads the record. The error is fs.ErrNotExist if none was saved.
func (e *Entry) Load() (Record, error) {
	name := filepath.Join(e.path, recordName)
	text, err := os.ReadFile(name)
	if err != nil {
		return Record{}, err
	}
	var record Record
	if err := json.Unmarshal(text, &record); err != nil {
		return Record{}, fmt.Errorf("%s: %w", name, err)
	}
	if record.Version != Version {
		return Record{}, fmt.Errorf("%s has version %d and this build reads version %d; run the build that wrote it", name, record.Version, Version)
	}
	return record, nil
}

// Remove drops the pins, deletes the entry and releases it.
func (e *Entry) Remove() error {
	err := statedir.RemovePins(filepath.Join(e.path, statedir.PinsName))
	if err == nil {
		err = os.RemoveAll(e.path)
	}
	return errors.Join(err, e.Release())
}

// Release unlocks the entry and leaves it for a later cleanup.
func (e *Entry) Release() error { return e.lock.Close() }
