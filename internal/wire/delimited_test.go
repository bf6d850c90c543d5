package wire

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/iotest"

	"google.golang.org/protobuf/proto"

	"github.com/palisade-sandbox/palisade/api"
)

func delimited(t testing.TB, data []byte) []byte {
	t.Helper()
	stream, err := AppendDelimited(nil, &api.Chunk{Data: data}, MaxGuestMessage)
	if err != nil {
		t.Fatal(err)
	}
	return stream
}

// scan returns the messages in a stream, and how many more were damaged.
func scan(t *testing.T, stream io.Reader, limit int) (messages [][]byte, damaged int) {
	t.Helper()
	for in := NewScanner(stream, limit); ; {
		var chunk api.Chunk
		switch err := in.Read(&chunk); {
		case errors.Is(err, io.EOF):
			return messages, damaged
		case errors.Is(err, ErrDamaged):
			damaged++
		case err != nil:
			t.Fatal(err)
		default:
			messages = append(messages, chunk.Data)
		}
	}
}

func TestDelimitedMessagesSurviveAnyContents(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	sizes := []int{32 << 10, 100 << 10}
	for size := range 3 * maxRun {
		sizes = append(sizes, size)
	}
	for _, oneIn := range []int{1, 3, maxRun, 1 << 30} { // how rare zeros are
		var stream []byte
		var want [][]byte
		for _, size := range sizes {
			data := make([]byte, size)
			for i := range data {
				data[i] = byte(min(random.IntN(oneIn), 1+i%255))
			}
			stream, want = append(stream, delimited(t, data)...), append(want, data)
		}
		got, damaged := scan(t, iotest.HalfReader(bytes.NewReader(stream)), MaxGuestMessage)
		if damaged > 0 || !slices.EqualFunc(got, want, bytes.Equal) {
			t.Errorf("one zero in %d: got %d of %d messages, and %d damaged", oneIn, len(got), len(want), damaged)
		}
	}
}

func TestScannerRecoversFromAnyCut(t *testing.T) {
	torn, next := delimited(t, bytes.Repeat([]byte("torn\x00message"), 40)), delimited(t, []byte("next"))
	for at := 2; at < len(torn)-1; at++ {
		for name, piece := range map[string][]byte{"head": torn[:at], "tail": torn[at:]} {
			got, damaged := scan(t, bytes.NewReader(slices.Concat(piece, next)), MaxGuestMessage)
			if len(got) != 1 || string(got[0]) != "next" || damaged != 1 {
				t.Fatalf("after the %s of a cut at %d: %q, and %d damaged", name, at, got, damaged)
			}
		}
	}
}

func TestDelimitedLimit(t *testing.T) {
	const limit = 100 << 10
	fits := bytes.Repeat([]byte{1}, limit-4) // its field's header takes the rest
	stream := slices.Concat(delimited(t, append(fits, 1)), delimited(t, make([]byte, 9*limit)), delimited(t, fits))
	if got, damaged := scan(t, bytes.NewReader(stream), limit); len(got) != 1 || !bytes.Equal(got[0], fits) || damaged != 2 {
		t.Errorf("got %d messages, and %d damaged", len(got), damaged)
	}
	if stream, err := AppendDelimited(nil, &api.Chunk{Data: append(fits, 1)}, limit); err == nil || len(stream) > 0 {
		t.Errorf("wrote %d bytes, error %v", len(stream), err)
	}
}

// Whatever comes first, the message after it is read whole.
func FuzzScanner(f *testing.F) {
	f.Add(delimited(f, []byte("a\x00b")), []byte("\x00\x00"))
	f.Add([]byte("\xff\x01\x00\x05"), bytes.Repeat([]byte{7}, maxRun))
	f.Fuzz(func(t *testing.T, rubbish, data []byte) {
		limit := proto.Size(&api.Chunk{Data: data})
		got, _ := scan(t, bytes.NewReader(slices.Concat(rubbish, delimited(t, data))), limit)
		if len(got) == 0 || !bytes.Equal(got[len(got)-1], data) {
			t.Errorf("got %q, want %q last", got, data)
		}
	})
}
