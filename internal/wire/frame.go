package wire

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"google.golang.org/protobuf/proto"
)

const (
	headerSize = 4
	// maxDepth bounds nesting, which only a process's ancestors need.
	maxDepth = 32
)

// Reader reads length-prefixed messages.
type Reader struct {
	in    *bufio.Reader
	limit int
	body  []byte
}

// NewReader returns a Reader that refuses messages of more than limit bytes.
func NewReader(r io.Reader, limit int) *Reader {
	return &Reader{in: bufio.NewReaderSize(r, 64<<10), limit: limit}
}

// Read decodes the next message into m, without the fields it doesn't know. It
// returns io.EOF only between messages.
func (r *Reader) Read(m proto.Message) error {
	var header [headerSize]byte
	if _, err := io.ReadFull(r.in, header[:]); err != nil {
		return err
	}
	size := int(binary.BigEndian.Uint32(header[:]))
	if size > r.limit {
		return fmt.Errorf("a message of %d bytes is over the limit of %d", size, r.limit)
	}
	r.body = slices.Grow(r.body[:0], size)[:size]
	if _, err := io.ReadFull(r.in, r.body); errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	} else if err != nil {
		return err
	}
	return unmarshal(r.body, m)
}

func unmarshal(body []byte, m proto.Message) error {
	if err := (proto.UnmarshalOptions{DiscardUnknown: true, RecursionLimit: maxDepth}).Unmarshal(body, m); err != nil {
		return fmt.Errorf("malformed message: %w", err)
	}
	return nil
}

// Writer writes length-prefixed messages. It is safe for concurrent use.
type Writer struct {
	limit int

	mu    sync.Mutex
	out   io.Writer
	frame []byte
}

// NewWriter returns a Writer that refuses messages of more than limit bytes.
func NewWriter(w io.Writer, limit int) *Writer { return &Writer{out: w, limit: limit} }

// Write sends m.
func (w *Writer) Write(m proto.Message) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	frame, err := proto.MarshalOptions{}.MarshalAppend(append(w.frame[:0], 0, 0, 0, 0), m)
	if err != nil {
		return err
	}
	size := len(frame) - headerSize
	if size > w.limit {
		return fmt.Errorf("a message of %d bytes is over the limit of %d", size, w.limit)
	}
	binary.BigEndian.PutUint32(frame, uint32(size))
	w.frame = frame
	_, err = w.out.Write(frame)
	return err
}
