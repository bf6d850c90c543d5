package wire

import (
	"errors"
	"io"

	"github.com/palisade-sandbox/palisade/api"
)

const maxChunkMessage = MaxChunk + 8

// SendChunks copies data to stream until reading fails, for whatever reason,
// and then marks the end. Its errors are the stream's.
func SendChunks(stream io.Writer, data io.Reader) error {
	out := NewWriter(stream, maxChunkMessage)
	buffer := make([]byte, MaxChunk)
	for {
		n, readErr := data.Read(buffer)
		if n > 0 {
			if err := out.Write(&api.Chunk{Data: buffer[:n]}); err != nil {
				return err
			}
		}
		if readErr != nil {
			return out.Write(&api.Chunk{})
		}
	}
}

// ReceiveChunks passes what SendChunks sent to deliver, up to the end mark.
func ReceiveChunks(stream io.Reader, deliver func([]byte)) error {
	in := NewReader(stream, maxChunkMessage)
	for {
		var chunk api.Chunk
		if err := in.Read(&chunk); errors.Is(err, io.EOF) {
			return io.ErrUnexpectedEOF
		} else if err != nil {
			return err
		}
		if len(chunk.Data) == 0 {
			return nil
		}
		deliver(chunk.Data)
	}
}
