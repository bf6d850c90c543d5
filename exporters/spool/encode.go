package spool

import "encoding/binary"

// An identity is written twice before its first event in a file, and again after
// this many events, so that damage to it costs few events or none.
const identityRepeat = 64

// encoder turns entries into the frames of one file.
type encoder struct {
	salt       salt
	last       uint64 // the last cursor accounted for
	usage      usage
	identities map[string]*numbered
}

type numbered struct{ number, uses uint32 }

func newEncoder(salt salt, base uint64) *encoder {
	return &encoder{salt: salt, last: base, usage: usage{}, identities: map[string]*numbered{}}
}

// append adds e to b. Events that are absent before it become a gap.
func (c *encoder) append(b []byte, e *entry) []byte {
	switch e.kind {
	case kindGap:
		c.last = e.cursor
		return frame{kind: kindGap, cursor: e.cursor, payload: binary.LittleEndian.AppendUint64(nil, e.count)}.appendTo(b, c.salt)
	case kindTally:
		payload := binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(nil, e.count), uint64(e.owner))
		return frame{kind: kindTally, cursor: e.cursor, payload: payload}.appendTo(b, c.salt)
	}
	if absent := between(c.last, e.cursor-1); absent > 0 {
		b = c.append(b, &entry{kind: kindGap, cursor: e.cursor - 1, count: absent})
	}
	start := len(b)
	var number uint32
	if e.who != nil {
		b, number = c.introduce(b, e.who)
	}
	b = frame{e.kind, e.cursor, number, e.data}.appendTo(b, c.salt)
	c.last = e.cursor
	c.usage[e.account()] += int64(len(b) - start)
	return b
}

func (c *encoder) introduce(b []byte, who *identity) ([]byte, uint32) {
	copies := 0
	known := c.identities[who.encoded]
	if known == nil {
		known = &numbered{number: uint32(len(c.identities) + 1)}
		c.identities[who.encoded] = known
		copies = 2
	} else if known.uses%identityRepeat == 0 {
		copies = 1
	}
	known.uses++
	for range copies {
		b = frame{kindIdentity, uint64(who.owner), known.number, []byte(who.encoded)}.appendTo(b, c.salt)
	}
	return b, known.number
}
