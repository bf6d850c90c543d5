package spool

import (
	"encoding/binary"
	"io"
)

// decoder turns the frames of one file into entries. Its events and gaps account
// for every cursor in order: what damage took appears as a gap.
type decoder struct {
	scanner
	last       uint64 // the last cursor accounted for
	only       owner  // if set, events of other owners come without their identity
	identities map[uint32]*identity
	held       entry // follows the gap that was just returned
}

// foreign stands for each identity that a decoder was told to pass over.
var foreign = &identity{owner: minorOwners}

func newDecoder(file io.ReaderAt, size int64, name segmentName) *decoder {
	return &decoder{
		scanner:    scanner{file: file, salt: name.salt, size: size},
		last:       name.base,
		identities: map[uint32]*identity{},
	}
}

// next returns an entry whose data is valid until the next call, or io.EOF.
func (d *decoder) next() (entry, error) {
	e := d.held
	d.held.kind = 0
	for e.kind == 0 {
		f, err := d.scanner.next()
		if err != nil {
			return entry{}, err
		}
		e = d.interpret(f)
	}
	if e.kind == kindTally {
		return e, nil
	}
	if gap, ok := d.missingUpTo(e.cursor - e.count); ok {
		d.held = e
		return gap, nil
	}
	d.last = e.cursor
	return e, nil
}

// missingUpTo returns a gap if the file should have reached cursor, and has not.
func (d *decoder) missingUpTo(cursor uint64) (entry, bool) {
	count := between(d.last, cursor)
	if count == 0 {
		return entry{}, false
	}
	d.last, d.damaged = cursor, true
	return entry{kind: kindGap, cursor: cursor, count: count, damaged: true}, true
}

// interpret returns the zero entry for an identity, and for a frame of no use.
func (d *decoder) interpret(f frame) entry {
	e := entry{kind: f.kind, cursor: f.cursor}
	switch {
	case f.kind == kindIdentity:
		if d.only != 0 && d.only != owner(f.cursor) {
			d.identities[f.number] = foreign
		} else if d.identities[f.number] == nil {
			d.identities[f.number] = &identity{owner: owner(f.cursor), encoded: string(f.payload)}
		}
		return entry{}
	case f.kind.isEvent():
		e.count, e.data = 1, f.payload
		if f.number == 0 {
			break
		}
		if e.who = d.identities[f.number]; e.who == nil {
			e = entry{kind: kindGap, cursor: f.cursor, count: 1, damaged: true}
			d.damaged = true
			break
		}
		e.owner = e.who.owner
	case f.kind == kindGap && len(f.payload) == 8:
		e.count = binary.LittleEndian.Uint64(f.payload)
	case f.kind == kindTally && len(f.payload) == 16:
		e.count, e.owner = binary.LittleEndian.Uint64(f.payload), owner(binary.LittleEndian.Uint64(f.payload[8:]))
		return e
	}
	if e.count == 0 || e.cursor <= d.last || e.count > e.cursor-d.last {
		d.damaged = true
		return entry{}
	}
	return e
}
