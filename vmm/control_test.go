package vmm

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode"

	"google.golang.org/protobuf/encoding/prototext"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/wire"
)

// script encodes guest messages that are written in protobuf's text format.
func script(t testing.TB, messages ...string) []byte {
	var stream bytes.Buffer
	for _, text := range messages {
		message := new(api.GuestMessage)
		check(t, prototext.Unmarshal([]byte(text), message))
		check(t, wire.NewWriter(&stream, wire.MaxGuestMessage).Write(message))
	}
	return stream.Bytes()
}

// scripted returns a session whose guest sends stream and writes no output.
func scripted(t *testing.T, stream []byte) *Session {
	s, guestEnds, err := newSession(Spec{Boundary: VM, Guest: "palisade-guest", BootTimeout: time.Minute})
	check(t, err)
	t.Cleanup(func() { check(t, s.Close()); closeFiles(guestEnds...) })
	if stream != nil {
		s.in = wire.NewReader(bytes.NewReader(stream), wire.MaxGuestMessage)
	}
	for _, output := range guestEnds[wire.Stdio:] {
		check(t, wire.SendChunks(output, strings.NewReader("")))
	}
	return s
}

// drive takes a session through its life, up to the first error.
func drive(t *testing.T, s *Session) (Exit, error) {
	if err := s.handshake(t.Context(), new(api.HostMessage_Setup)); err != nil {
		return Exit{}, err
	}
	if err := s.Start(Command{Argv: []string{"true"}}); err != nil {
		return Exit{}, err
	}
	return s.Wait(t.Context())
}

var goodScript = []string{`hello {version: 2}`, `ready {needs_policy: true}`, `guarded {}`, `exited {signal: 9}`}

func TestGuestMustFollowTheProtocol(t *testing.T) {
	if exit, err := drive(t, scripted(t, script(t, goodScript...))); err != nil || exit.Code != 137 {
		t.Fatalf("good guest: %+v, %v", exit, err)
	}
	for _, test := range []struct {
		at         int
		message    string
		want       string
		streamLost bool
	}{
		{0, `hello {version: 1}`, "speaks protocol 1", false},
		{1, `guarded {}`, "(guarded)", true},
		{1, `failure {reason: "a\033[2J\n\377"}`, `a\x1b[2J\n\xff`, false},
		{2, ``, "(unknown)", true},
		{2, `exited {}`, "(exited)", true},
		{2, `unguarded {}`, "isn't enforcing", false},
		{2, `guarded {}`, "stream ended", true},
		{3, `hello {version: 2}`, "(hello)", true},
		{3, `exited {code: 256}`, "(exited)", true},
	} {
		messages := append(slices.Clone(goodScript[:test.at]), test.message)
		_, err := drive(t, scripted(t, script(t, messages...)))
		if err == nil || !strings.Contains(err.Error(), test.want) || errors.Is(err, ErrGuestStream) != test.streamLost {
			t.Errorf("%s as message %d: got %v, want %q", test.message, test.at, err, test.want)
		}
	}
}

func TestSilentGuestTimesOut(t *testing.T) {
	s := scripted(t, nil)
	s.spec.BootTimeout = time.Millisecond
	if _, err := drive(t, s); !errors.Is(err, ErrGuestStream) || !strings.Contains(err.Error(), "boot: ") {
		t.Errorf("got %v", err)
	}
}

func TestFrozenTimeDoesNotCount(t *testing.T) {
	s := &Session{spec: Spec{Cgroup: t.TempDir()}}
	events := filepath.Join(s.spec.Cgroup, "cgroup.events")
	check(t, os.WriteFile(events, []byte("populated 1\nfrozen 1\n"), 0o600))
	expired := make(chan struct{})
	defer s.afterRunning(time.Millisecond, func() { close(expired) })()
	select {
	case <-expired:
		t.Fatal("the time ran out while it was frozen")
	case <-time.After(100 * time.Millisecond):
	}
	check(t, os.WriteFile(events, []byte("populated 1\nfrozen 0\n"), 0o600))
	<-expired
}

func TestLaunchRefuses(t *testing.T) {
	socket := socketPath(t)
	for want, spec := range map[string]Spec{
		"unknown boundary":          {Boundary: "jail"},
		"needs the vm boundary":     {Boundary: Process, Rootfs: "/"},
		"at least 256 MiB":          {Boundary: VM, MemoryMiB: 64},
		"is not a directory":        {Boundary: VM, SensorSocket: socket, Workspace: os.DevNull},
		"neither a directory nor a": {Boundary: VM, Rootfs: os.DevNull, SensorSocket: socket},
		"not a Linux kernel":        {Boundary: VM, Kernel: "control_test.go", SensorSocket: socket},
		"sensor's socket":           {Boundary: VM},
		"may take 80 bytes":         {Boundary: VM, SensorSocket: socket + strings.Repeat("x", 80)},
		"already in use":            {Boundary: VM, SensorSocket: fileWith(t, nil).Name()},
	} {
		if _, err := Launch(t.Context(), spec); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func FuzzGuestStream(f *testing.F) {
	f.Add(script(f, goodScript...))
	f.Add(script(f, `hello {version: 2 kernel_release: "\033"}`, `failure {reason: "\r"}`))
	f.Fuzz(func(t *testing.T, stream []byte) {
		s := scripted(t, append([]byte{}, stream...))
		exit, err := drive(t, s)
		text := s.Info().Kernel + exit.Message
		if err != nil {
			text += err.Error()
		}
		if strings.ContainsFunc(text, unicode.IsControl) || exit.Code < 0 || exit.Code > 255 {
			t.Errorf("exit code %d, text %q", exit.Code, text)
		}
	})
}
