package vmm

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/wire"
	"github.com/palisade-sandbox/palisade/vmm/internal/child"
)

// ErrGuestStream is wrapped by the error for a sandbox whose init broke the
// protocol, fell silent before Start, or vanished.
var ErrGuestStream = errors.New("lost the sandbox's init")

// Info describes a launched sandbox.
type Info struct {
	// Class is the boundary class, leaving devices aside: "microvm", "emulated-vm" or "process".
	Class string
	// Kernel is the release of the kernel that runs the workload.
	Kernel string
}

// Session is a launched sandbox. Signal, Resize and Close may be called from any
// goroutine at any time; the other methods take turns.
type Session struct {
	spec     Spec
	info     Info
	children []*child.Process
	// listens is set once the sensor's socket is this session's to remove.
	listens bool

	streams [wire.Streams]*os.File
	in      *wire.Reader
	out     *wire.Writer
	stdio   *stdio

	// needsPolicy is set until the guest has said that one is in force.
	needsPolicy bool
	started     atomic.Bool
	// signals holds one bit for each signal that was passed on.
	signals   atomic.Uint64
	signalled chan struct{}

	// finished is closed when the control stream has ended, and exit or failure is set.
	finished chan struct{}
	exit     *api.GuestMessage_Exited
	failure  error

	closeOnce sync.Once
}

// Launch starts a sandbox and sets it up. No workload runs in it yet. ctx
// covers only the launch.
func Launch(ctx context.Context, spec Spec) (*Session, error) {
	if err := spec.complete(); err != nil {
		return nil, err
	}
	s, guestEnds, err := newSession(spec)
	if err != nil {
		return nil, err
	}
	setup := spec.setup()
	if spec.Boundary == VM {
		err = s.startVM(ctx, guestEnds, setup)
	} else {
		err = s.startProcess(guestEnds, setup)
	}
	closeFiles(guestEnds...)
	if err == nil {
		err = s.handshake(ctx, setup)
	}
	if err != nil {
		_ = s.Close()
		return nil, err
	}
	return s, nil
}

// newSession returns a session with nothing behind it, and its streams' other ends.
func newSession(spec Spec) (*Session, []*os.File, error) {
	stdio, err := newStdio(spec.Stdin, spec.Stdout, spec.Stderr)
	if err != nil {
		return nil, nil, err
	}
	s := &Session{spec: spec, stdio: stdio, signalled: make(chan struct{}, 1), finished: make(chan struct{})}
	var guestEnds []*os.File
	for i := range s.streams {
		pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
		if err != nil {
			closeFiles(guestEnds...)
			_ = s.Close()
			return nil, nil, fmt.Errorf("make a socket pair: %w", err)
		}
		s.streams[i] = os.NewFile(uintptr(pair[0]), wire.PortNames[i])
		guestEnds = append(guestEnds, os.NewFile(uintptr(pair[1]), wire.PortNames[i]))
	}
	s.in = wire.NewReader(s.streams[wire.Control], wire.MaxGuestMessage)
	s.out = wire.NewWriter(s.streams[wire.Control], wire.MaxHostMessage)
	return s, guestEnds, nil
}

// Info describes the sandbox.
func (s *Session) Info() Info { return s.info }

// PID identifies the VMM, or the init of a Process, in the caller's PID namespace.
func (s *Session) PID() int { return s.children[len(s.children)-1].PID() }

// Close kills the sandbox and waits until its processes are gone. Output that
// Wait has not delivered is lost.
func (s *Session) Close() error {
	s.closeOnce.Do(func() {
		closeFiles(s.streams[:]...)
		for _, process := range slices.Backward(s.children) {
			process.Stop()
		}
		if s.listens {
			_ = os.Remove(s.spec.SensorSocket) // its directory may have gone first
		}
		s.stdio.close()
		if s.started.Load() {
			<-s.finished
		}
	})
	return nil
}

// closeFiles closes files that hold no unwritten data. Any may be nil.
func closeFiles(files ...*os.File) {
	for _, file := range files {
		_ = file.Close()
	}
}
