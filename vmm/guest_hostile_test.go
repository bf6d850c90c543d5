package vmm

import (
	"bytes"
	"errors"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"unicode"

	"google.golang.org/protobuf/encoding/prototext"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/resolve"
	"github.com/palisade-sandbox/palisade/internal/wire"
)

const sensorHello = `hello {version: 1 nonce: 1}`

// sensorScript encodes sensor messages that are written in protobuf's text format.
func sensorScript(t testing.TB, messages ...string) (stream []byte) {
	for _, text := range messages {
		message := new(api.SensorMessage)
		check(t, prototext.Unmarshal([]byte(text), message))
		var err error
		stream, err = wire.AppendDelimited(stream, message, wire.MaxGuestMessage)
		check(t, err)
	}
	return stream
}

// hear has a Guest read one connection, whose Open had the nonce 1.
func hear(stream []byte) (*witness, error) {
	w := new(witness)
	g := &Guest{options: w.options(), changed: make(chan struct{})}
	c := &guestConnection{acknowledgements: make(chan uint64, 1), replies: make(chan *api.SensorMessage_Reply, 1)}
	in := wire.NewScanner(bytes.NewReader(stream), wire.MaxGuestMessage)
	if err := g.greet(in, c, 1); err != nil {
		return w, err
	}
	return w, g.follow(in, c)
}

func TestSensorMustFollowTheProtocol(t *testing.T) {
	for want, stream := range map[string][]byte{
		"another protocol (2": sensorScript(t, `hello {version: 2 nonce: 1}`),
		"(hello)":             sensorScript(t, sensorHello, sensorHello),
		"(unknown)":           sensorScript(t, sensorHello, ``),
		"(event)":             sensorScript(t, sensorHello, `event {offset: 2}`, `event {offset: 2}`),
		"message (event)":     sensorScript(t, sensorHello, `status {final: true}`, `event {offset: 1}`),
		"damaged":             append(sensorScript(t, sensorHello), "rubbish\x00"...),
		"over the limit":      append(sensorScript(t, sensorHello), bytes.Repeat([]byte{1}, 2*wire.MaxGuestMessage)...),
	} {
		_, err := hear(stream)
		wantError(t, err, want)
	}
}

func TestWhatCameBeforeHelloIsSkipped(t *testing.T) {
	stale := sensorScript(t, `event {offset: 8}`, `hello {version: 1 nonce: 2}`, `event {offset: 9}`, `status {final: true}`)
	w, err := hear(slices.Concat(stale[3:len(stale)-3], stale, sensorScript(t, sensorHello, `event {offset: 1}`, `batch {offset: 1}`)))
	wantOffsets(t, w.committed, 1, 1)
	if !errors.Is(err, io.EOF) || len(w.hellos) != 1 || w.finals != 0 {
		t.Errorf("%v, %d hellos, %d final counts", err, len(w.hellos), w.finals)
	}
}

func TestBadAnswersAreRefused(t *testing.T) {
	for _, bad := range []string{"", "a", "/a/../b", "/a\x00", "/" + strings.Repeat("a", 5000)} {
		wantError(t, addAnswers(new(resolve.Builder), []string{"/a"}, []*api.SensorMessage_ResolvedPath{{Path: []byte(bad)}}), "bad path")
	}
	wantError(t, addAnswers(new(resolve.Builder), []string{"/a"}, nil), "0 answers")
	tangle := &api.SensorMessage_ResolvedPath{Path: []byte("/a"), Links: slices.Repeat([][]byte{make([]byte, 4096)}, 4096)}
	wantError(t, addAnswers(new(resolve.Builder), []string{"/a"}, []*api.SensorMessage_ResolvedPath{tangle}), "too many links")
}

// answerOpen accepts a connection, and greets it in some version.
func answerOpen(t *testing.T, listener net.Listener, version uint32) net.Conn {
	peer, err := listener.Accept()
	check(t, err)
	t.Cleanup(func() { _ = peer.Close() })
	open := new(api.AgentMessage)
	check(t, wire.NewScanner(peer, wire.MaxAgentMessage).Read(open))
	hello := &api.SensorMessage_Hello{Version: version, Nonce: open.GetOpen().Nonce}
	data, err := wire.AppendDelimited(nil, &api.SensorMessage{Body: &api.SensorMessage_Hello_{Hello: hello}}, wire.MaxGuestMessage)
	check(t, err)
	_, err = peer.Write(data)
	check(t, err)
	return peer
}

func TestSensorOfAnotherVersionIsRefused(t *testing.T) {
	socket := socketPath(t)
	listener, g := listenAt(t, socket), dialGuest(t, socket, GuestOptions{})
	answerOpen(t, listener, 99)
	_, err := g.Await(patient(t))
	wantError(t, err, "another protocol (99")
}

// The guest reads none of the acknowledgements, which far outgrow a socket's buffer.
func TestGuestThatDoesNotReadStallsNothing(t *testing.T) {
	socket, w := socketPath(t), new(witness)
	listener, g := listenAt(t, socket), dialGuest(t, socket, w.options())
	flood := bytes.Repeat(sensorScript(t, `batch {offset: 1}`, `reply {}`), 20_000)
	_, err := answerOpen(t, listener, wire.SensorVersion).Write(append(flood, sensorScript(t, `status {final: true}`)...))
	check(t, errors.Join(err, g.Drain(patient(t)), g.Close()))
	if w.finals != 1 {
		t.Errorf("%d final counts", w.finals)
	}
}

// The input is a series of messages, each led by its length. They are given
// their checksums here, which a fuzzer would never find.
func FuzzSensorStream(f *testing.F) {
	f.Add([]byte("\x04\x12\x02\x50\x01\x04\x1a\x02\x08\x01\x04\x22\x02\x20\x01"), []byte("\x1b"))
	f.Add([]byte("\x05\x22\x03\x2a\x01\x1b\x04\x2a\x02\x08\x01"), []byte("\x00\x03a"))
	f.Fuzz(func(t *testing.T, messages, text []byte) {
		text = text[:min(len(text), 1<<16)]
		hello := &api.SensorMessage_Hello{Version: 1, Nonce: 1, KernelRelease: text, LsmError: text, Users: map[uint32][]byte{0: text}}
		stream, err := wire.AppendDelimited(slices.Clone(text), &api.SensorMessage{Body: &api.SensorMessage_Hello_{Hello: hello}}, wire.MaxGuestMessage)
		check(t, err)
		for len(messages) > 0 {
			end := min(1+int(messages[0]), len(messages))
			raw := new(api.SensorMessage)
			raw.ProtoReflect().SetUnknown(messages[1:end])
			stream, err = wire.AppendDelimited(stream, raw, wire.MaxGuestMessage)
			check(t, err)
			messages = messages[end:]
		}
		w, err := hear(append(stream, text...))
		for _, info := range w.hellos {
			w.faults = append(w.faults, info.LSM, errors.New(info.Kernel+info.Users[0]))
		}
		for _, err := range append(w.faults, err) {
			if err != nil && strings.ContainsFunc(err.Error(), unicode.IsControl) {
				t.Errorf("got %q", err)
			}
		}
		last := uint64(0)
		for _, event := range w.events {
			if event.Offset <= last {
				t.Errorf("offset %d follows %d", event.Offset, last)
			}
			last = event.Offset
		}
		if w.finals > 1 || w.finals == 1 && len(w.committed) != len(w.events) {
			t.Errorf("%d final counts, with %d of %d events committed", w.finals, len(w.committed), len(w.events))
		}
	})
}
