package enforcer

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"regexp"
	"slices"
	"sync"

	"github.com/cilium/ebpf"
)

const (
	maxNoteBytes = 16 << 20
	noteDir      = "notes/"
	// A note is a map of one value: a length of this size, and the data.
	noteHeader = 4
)

// The Enforcer's own notes have names that this doesn't match.
var noteName = regexp.MustCompile(`^[a-z0-9-]{1,200}$`)

type noteSet struct {
	mu     sync.Mutex
	byName map[string]*ebpf.Map
}

func (e *Enforcer) adoptNotes() error {
	e.notes.byName = map[string]*ebpf.Map{}
	names, err := e.pins.list(noteDir)
	if err != nil {
		return err
	}
	for _, name := range names {
		note, err := ebpf.LoadPinnedMap(e.pins.path(noteDir+name), nil)
		if err != nil {
			return fmt.Errorf("open the note %s: %w", e.pins.path(noteDir+name), err)
		}
		e.pins.adopt(noteDir+name, note)
		e.notes.byName[name] = note
	}
	return nil
}

func checkNoteName(name string) error {
	if !noteName.MatchString(name) {
		return fmt.Errorf("%.220q can't name a note: use 1 to 200 lower-case letters, digits and hyphens", name)
	}
	return nil
}

// SetNote keeps up to 16 MiB beside the pins, in kernel memory, until Unload. It replaces
// a note of that name in one step. A name has lower-case letters, digits and hyphens.
func (e *Enforcer) SetNote(name string, data []byte) error {
	if err := checkNoteName(name); err != nil {
		return err
	}
	return e.setNote(name, data)
}

func (e *Enforcer) setNote(name string, data []byte) error {
	if len(data) > maxNoteBytes {
		return fmt.Errorf("the note %s has %d bytes, and the limit is %d", name, len(data), maxNoteBytes)
	}
	value := append(binary.LittleEndian.AppendUint32(nil, uint32(len(data))), data...)
	note, err := ebpf.NewMap(&ebpf.MapSpec{Name: "note", Type: ebpf.Array, KeySize: 4, ValueSize: uint32(len(value)), MaxEntries: 1})
	if err != nil {
		return fmt.Errorf("make room for the note %s: %w", name, err)
	}
	if err := note.Put(uint32(0), value); err != nil {
		return errors.Join(fmt.Errorf("write the note %s: %w", name, err), note.Close())
	}
	e.notes.mu.Lock()
	defer e.notes.mu.Unlock()
	if err := e.pins.put(noteDir+name, note); err != nil {
		return err
	}
	e.notes.byName[name] = note
	return nil
}

// Note returns what SetNote kept. The error wraps fs.ErrNotExist if there is no such note.
func (e *Enforcer) Note(name string) ([]byte, error) {
	if err := checkNoteName(name); err != nil {
		return nil, err
	}
	return e.note(name)
}

func (e *Enforcer) note(name string) ([]byte, error) {
	e.notes.mu.Lock()
	defer e.notes.mu.Unlock()
	note := e.notes.byName[name]
	if note == nil {
		return nil, fmt.Errorf("read the note %s: %w", name, fs.ErrNotExist)
	}
	value, err := note.LookupBytes(uint32(0))
	if err != nil {
		return nil, fmt.Errorf("read the note %s: %w", name, err)
	}
	if len(value) < noteHeader || int(binary.LittleEndian.Uint32(value)) != len(value)-noteHeader {
		return nil, fmt.Errorf("%s is not a note", e.pins.path(noteDir+name))
	}
	return value[noteHeader:], nil
}

// NoteNames lists the notes in order.
func (e *Enforcer) NoteNames() ([]string, error) {
	e.notes.mu.Lock()
	defer e.notes.mu.Unlock()
	return slices.DeleteFunc(slices.Sorted(maps.Keys(e.notes.byName)), func(name string) bool { return !noteName.MatchString(name) }), nil
}

// DeleteNote removes a note, if there is one.
func (e *Enforcer) DeleteNote(name string) error {
	if err := checkNoteName(name); err != nil {
		return err
	}
	e.notes.mu.Lock()
	defer e.notes.mu.Unlock()
	delete(e.notes.byName, name)
	return e.pins.drop(noteDir + name)
}
