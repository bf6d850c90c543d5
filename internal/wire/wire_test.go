package wire

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"strings"
	"testing"
	"testing/iotest"

	"google.golang.org/protobuf/proto"

	"github.com/palisade-sandbox/palisade/api"
)

func TestChunksSurviveAnySplit(t *testing.T) {
	random := rand.NewChaCha8([32]byte{1})
	for _, size := range []int{0, 1, MaxChunk - 1, MaxChunk, MaxChunk + 1, 3*MaxChunk + 7} {
		data := make([]byte, size)
		_, _ = random.Read(data)
		var stream bytes.Buffer
		if err := SendChunks(&stream, iotest.DataErrReader(bytes.NewReader(data))); err != nil {
			t.Fatal(err)
		}
		var got []byte
		err := ReceiveChunks(iotest.OneByteReader(bytes.NewReader(stream.Bytes())), func(p []byte) { got = append(got, p...) })
		if err != nil || !bytes.Equal(got, data) {
			t.Errorf("%d bytes: got %d, error %v", size, len(got), err)
		}
		unmarked := bytes.NewReader(stream.Bytes()[:stream.Len()-headerSize])
		if err := ReceiveChunks(unmarked, func([]byte) {}); !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Errorf("%d bytes without the end mark: %v", size, err)
		}
	}
}

func TestReaderRefuses(t *testing.T) {
	process := new(api.Process)
	for range maxDepth {
		process = &api.Process{Parent: process}
	}
	var deep bytes.Buffer
	if err := NewWriter(&deep, MaxGuestMessage).Write(&api.SensorMessage{Body: &api.SensorMessage_Event{Event: &api.Event{Process: process}}}); err != nil {
		t.Fatal(err)
	}
	for name, test := range map[string]struct{ stream, want string }{
		"too long":     {"\x00\x10\x00\x01", "over the limit"},
		"cut header":   {"\x00\x00", "unexpected EOF"},
		"missing body": {"\x00\x00\x00\x02", "unexpected EOF"},
		"not protobuf": {"\x00\x00\x00\x01\xff", "malformed"},
		"too deep":     {deep.String(), "malformed"},
	} {
		err := NewReader(strings.NewReader(test.stream), MaxGuestMessage).Read(new(api.SensorMessage))
		if err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%s: got %v, want %q", name, err, test.want)
		}
	}
}

func TestWriterRefusesWithoutWriting(t *testing.T) {
	var stream bytes.Buffer
	if err := NewWriter(&stream, 8).Write(&api.Chunk{Data: make([]byte, 7)}); err == nil || stream.Len() != 0 {
		t.Errorf("wrote %d bytes, error %v", stream.Len(), err)
	}
}

// Whatever is accepted must mean the same when it is sent on.
func FuzzReader(f *testing.F) {
	f.Add([]byte("\x00\x00\x00\x04\x0a\x02\x08\x01\x00\x00\x00\x00"))
	f.Add([]byte("\x00\x00\x00\x06\x2a\x04\x42\x02\x52\x00"))
	f.Add([]byte("\xff\xff\xff\xff"))
	f.Fuzz(func(t *testing.T, stream []byte) {
		in := NewReader(bytes.NewReader(stream), 4096)
		for first, second := new(api.GuestMessage), new(api.GuestMessage); in.Read(first) == nil; {
			var again bytes.Buffer
			if err := errors.Join(NewWriter(&again, MaxGuestMessage).Write(first), NewReader(&again, MaxGuestMessage).Read(second)); err != nil {
				t.Fatal(err)
			}
			if !proto.Equal(first, second) {
				t.Fatalf("%v became %v", first, second)
			}
		}
	})
}
