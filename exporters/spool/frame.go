package spool

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"slices"
	"syscall"
)

// A file is a series of frames, in little-endian order:
//
//	0   2  marker, from the file's salt
//	2   4  CRC-32C of the rest, seeded from the salt
//	6   4  kind<<24 | the payload's length
//	10  8  cursor; in an identity, the owner
//	18  4  the number of an identity, or 0
//	22     payload
//
// After damage, a scanner searches for the next frame. The salt is secret, so
// that it can't find one that a sandbox wrote into a path or an argument.
const (
	headerBytes = 22
	maxPayload  = 4 << 20
	readBytes   = 32 << 10
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

type salt uint64

func (s salt) marker() uint16           { return uint16(s >> 32) }
func (s salt) checksum(b []byte) uint32 { return crc32.Update(uint32(s), castagnoli, b) }

type frame struct {
	kind    kind
	cursor  uint64
	number  uint32
	payload []byte
}

func (f frame) appendTo(b []byte, salt salt) []byte {
	start := len(b)
	b = binary.LittleEndian.AppendUint16(b, salt.marker())
	b = binary.LittleEndian.AppendUint32(b, 0)
	b = binary.LittleEndian.AppendUint32(b, uint32(f.kind)<<24|uint32(len(f.payload)))
	b = binary.LittleEndian.AppendUint64(b, f.cursor)
	b = binary.LittleEndian.AppendUint32(b, f.number)
	b = append(b, f.payload...)
	binary.LittleEndian.PutUint32(b[start+2:], salt.checksum(b[start+6:]))
	return b
}

// scanner finds the intact frames in the first size bytes of a file. The size
// may be raised as the file grows.
type scanner struct {
	file    io.ReaderAt
	salt    salt
	size    int64
	offset  int64 // the end of the last frame found
	damaged bool  // bytes were passed over before offset

	window   []byte
	windowAt int64
}

// next returns a frame that is valid until the next call, or io.EOF. It does not
// pass a bad tail, which may be a frame that is still being written.
func (s *scanner) next() (frame, error) {
	for at := s.offset; at+headerBytes <= s.size; at++ {
		b, err := s.peek(at, headerBytes)
		if err != nil {
			return frame{}, err
		}
		length := headerBytes + int64(binary.LittleEndian.Uint32(b[6:])&(1<<24-1))
		if binary.LittleEndian.Uint16(b) != s.salt.marker() || length > headerBytes+maxPayload || at+length > s.size {
			continue
		}
		if b, err = s.peek(at, length); err != nil {
			return frame{}, err
		}
		if binary.LittleEndian.Uint32(b[2:]) != s.salt.checksum(b[6:]) {
			continue
		}
		s.damaged = s.damaged || at != s.offset
		s.offset = at + length
		return frame{kind(b[9]), binary.LittleEndian.Uint64(b[10:]), binary.LittleEndian.Uint32(b[18:]), b[headerBytes:]}, nil
	}
	return frame{}, io.EOF
}

// peek returns io.EOF if the file has shrunk.
func (s *scanner) peek(at, length int64) ([]byte, error) {
	if at < s.windowAt || at+length > s.windowAt+int64(len(s.window)) {
		want := int(min(max(length, readBytes), s.size-at))
		if cap(s.window) > 2*max(want, readBytes) {
			s.window = nil
		}
		s.window = slices.Grow(s.window[:0], want)[:want]
		n, err := s.file.ReadAt(s.window, at)
		if errors.Is(err, syscall.EIO) {
			// A bad sector reads as zeros, and so costs only its own frames.
			bad := int64(n) + blockBytes - (at+int64(n))%blockBytes
			clear(s.window[n:])
			n, err = min(int(max(length, bad)), want), nil
		}
		s.window, s.windowAt = s.window[:n], at
		if err != nil && (!errors.Is(err, io.EOF) || int64(n) < length) {
			return nil, err
		}
	}
	return s.window[at-s.windowAt:][:length], nil
}
