package wire

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"

	"google.golang.org/protobuf/proto"
)

// A delimited message and its checksum are COBS-encoded: cut into runs without
// a zero byte, each led by its length plus one. A run shorter than maxRun stands
// for itself and a zero, except for the last. That frees zero to be the delimiter.
const (
	maxRun       = 254
	checksumSize = 4
)

// ErrDamaged is wrapped by the error for a delimited message that is cut short,
// too long or malformed. The next one can still be read.
var ErrDamaged = errors.New("a damaged message")

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// AppendDelimited appends m to stream, so that a Scanner finds it whatever came
// before. It refuses a message of more than limit bytes.
func AppendDelimited(stream []byte, m proto.Message, limit int) ([]byte, error) {
	body, err := proto.Marshal(m)
	if err != nil {
		return stream, err
	}
	if len(body) > limit {
		return stream, fmt.Errorf("a message of %d bytes is over the limit of %d", len(body), limit)
	}
	body = binary.BigEndian.AppendUint32(body, crc32.Checksum(body, castagnoli))
	stream = append(stream, 0)
	for {
		run, _, foundZero := bytes.Cut(body[:min(len(body), maxRun)], []byte{0})
		stream, body = append(append(stream, byte(len(run)+1)), run...), body[len(run):]
		if foundZero {
			body = body[1:]
		} else if len(run) < maxRun {
			return append(stream, 0), nil
		}
	}
}

// Scanner reads delimited messages.
type Scanner struct {
	in    *bufio.Reader
	limit int
	// skipping is set within a message that was refused as too long.
	skipping bool
}

// NewScanner returns a Scanner that refuses messages of more than limit bytes.
func NewScanner(r io.Reader, limit int) *Scanner {
	return &Scanner{in: bufio.NewReaderSize(r, 32<<10), limit: limit}
}

// Read decodes the next message into m, without the fields it doesn't know.
// Errors other than ErrDamaged are the stream's.
func (s *Scanner) Read(m proto.Message) error {
	encoded, err := s.next()
	if err != nil {
		return err
	}
	body := unstuff(encoded)
	size := len(body) - checksumSize
	if size < 0 || size > s.limit || binary.BigEndian.Uint32(body[size:]) != crc32.Checksum(body[:size], castagnoli) {
		return ErrDamaged
	}
	if err := unmarshal(body[:size], m); err != nil {
		return fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	return nil
}

// next returns what lies before the next delimiter. It is good until the next call.
func (s *Scanner) next() ([]byte, error) {
	var start []byte
	for {
		piece, err := s.in.ReadSlice(0)
		switch whole := err == nil; {
		case !whole && !errors.Is(err, bufio.ErrBufferFull):
			return nil, err
		case s.skipping:
			s.skipping = !whole
		case len(start)+len(piece) > s.limit+s.limit/maxRun+2*checksumSize:
			s.skipping = !whole
			return nil, fmt.Errorf("%w: it is over the limit of %d bytes", ErrDamaged, s.limit)
		case !whole:
			start = append(start, piece...)
		case len(start) > 0:
			return append(start, piece[:len(piece)-1]...), nil
		case len(piece) > 1:
			return piece[:len(piece)-1], nil
		}
	}
}

// unstuff decodes in place. It returns nil if the last run is cut short.
func unstuff(encoded []byte) []byte {
	body := encoded[:0]
	for len(encoded) > 0 {
		end := int(encoded[0])
		if end > len(encoded) {
			return nil
		}
		body, encoded = append(body, encoded[1:end]...), encoded[end:]
		if end <= maxRun && len(encoded) > 0 {
			body = append(body, 0)
		}
	}
	return body
}
