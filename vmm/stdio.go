package vmm

import (
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/wire"
)

// silenceLimit is how long init may keep the host waiting for something that
// it has no reason to delay.
const silenceLimit = 30 * time.Second

// stdio is the host's side of the workload's standard streams.
type stdio struct {
	// files are copies of the caller's. Go would end the program for a broken
	// pipe on descriptor 1 or 2 itself.
	files    [3]*os.File
	terminal [3]bool
	// closing becomes readable when the session ends.
	closing *os.File

	ending  atomic.Bool
	drained chan struct{} // closed when output has ended, and err is set
	err     error
}

func newStdio(files ...*os.File) (*stdio, error) {
	fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("eventfd: %w", err)
	}
	s := &stdio{closing: os.NewFile(uintptr(fd), "eventfd"), drained: make(chan struct{})}
	for i, file := range files {
		if file == nil {
			s.files[i], err = os.OpenFile(os.DevNull, os.O_RDWR, 0)
		} else {
			var copied int
			if copied, err = unix.FcntlInt(file.Fd(), unix.F_DUPFD_CLOEXEC, 3); err == nil {
				s.files[i], s.terminal[i] = os.NewFile(uintptr(copied), file.Name()), term.IsTerminal(copied)
			}
		}
		if err != nil {
			s.close()
			return nil, fmt.Errorf("standard stream %d: %w", i, err)
		}
	}
	return s, nil
}

// withFD calls f with file's descriptor, which stays open meanwhile.
func withFD(file *os.File, f func(fd int) error) error {
	raw, err := file.SyscallConn()
	if err != nil {
		return err
	}
	var inner error
	outer := raw.Control(func(fd uintptr) { inner = f(int(fd)) })
	return errors.Join(outer, inner)
}

func (s *stdio) close() {
	_, _ = s.closing.Write([]byte{1, 0, 0, 0, 0, 0, 0, 0})
	closeFiles(s.closing)
	closeFiles(s.files[:]...)
}

// Read reads standard input, unless the session ends first: a read left
// blocking would take input that is meant for the next program.
func (s *stdio) Read(p []byte) (int, error) {
	err := withFD(s.closing, func(closing int) error {
		return withFD(s.files[0], func(input int) error {
			polls := []unix.PollFd{{Fd: int32(closing), Events: unix.POLLIN}, {Fd: int32(input), Events: unix.POLLIN}}
			_, err := unix.Poll(polls, -1)
			for errors.Is(err, unix.EINTR) {
				_, err = unix.Poll(polls, -1)
			}
			if polls[0].Revents != 0 {
				return io.EOF
			}
			return err
		})
	})
	if err != nil {
		return 0, err
	}
	return s.files[0].Read(p)
}

// wiring says how one of the standard streams reaches the workload. The caller's
// terminal is never handed over, as input can be forged through it.
func (s *Session) wiring(descriptor int, wantTerminal bool) api.HostMessage_Wiring {
	switch isTerminal := s.stdio.terminal[descriptor]; {
	case wantTerminal && (descriptor != 2 || isTerminal):
		return api.HostMessage_WIRING_TERMINAL
	case s.spec.Boundary == Process && !isTerminal:
		return api.HostMessage_WIRING_DIRECT
	default:
		return api.HostMessage_WIRING_PIPE
	}
}

func (s *Session) relayStdio(wiring []api.HostMessage_Wiring) {
	if wiring[0] != api.HostMessage_WIRING_DIRECT {
		// A stream that breaks is noticed on the way out.
		go func() { _ = wire.SendChunks(s.streams[wire.Stdio], s.stdio) }()
	}
	var (
		outputs              sync.WaitGroup
		stdoutErr, stderrErr error
	)
	if wiring[1] != api.HostMessage_WIRING_DIRECT {
		outputs.Go(func() { stdoutErr = s.relayOutput(1, s.streams[wire.Stdio]) })
	}
	if wiring[2] == api.HostMessage_WIRING_PIPE {
		outputs.Go(func() { stderrErr = s.relayOutput(2, s.streams[wire.Stderr]) })
	}
	go func() {
		outputs.Wait()
		s.stdio.err = errors.Join(stdoutErr, stderrErr)
		close(s.stdio.drained)
	}()
}

// relayOutput copies stream to a descriptor. If that fails, the workload's own
// end is closed, so that it sees a broken pipe.
func (s *Session) relayOutput(descriptor uint32, stream *os.File) error {
	var writeErr error
	err := wire.ReceiveChunks(&output{s, stream}, func(data []byte) {
		if writeErr == nil {
			if _, writeErr = s.stdio.files[descriptor].Write(data); writeErr != nil {
				_ = s.send(&api.HostMessage{Body: &api.HostMessage_CloseOutput_{CloseOutput: &api.HostMessage_CloseOutput{Descriptor_: descriptor}}})
			}
		}
	})
	hungUp := errors.Is(writeErr, syscall.EPIPE) || s.stdio.terminal[descriptor] && errors.Is(writeErr, syscall.EIO)
	switch {
	case err != nil:
		return fmt.Errorf("%w: the workload's output: %w", ErrGuestStream, err)
	case writeErr != nil && !hungUp:
		return fmt.Errorf("pass on the workload's output: %w", writeErr)
	}
	return nil
}

// output reads an output stream. Once the workload has ended, a sandbox that
// runs may not withhold the rest.
type output struct {
	session *Session
	stream  *os.File
}

func (o *output) Read(p []byte) (int, error) {
	for silent := time.Duration(0); ; {
		if err := o.stream.SetReadDeadline(time.Now().Add(patienceStep)); err != nil {
			return 0, err
		}
		n, err := o.stream.Read(p)
		if !errors.Is(err, os.ErrDeadlineExceeded) || silent >= silenceLimit {
			return n, err
		}
		if o.session.stdio.ending.Load() && !o.session.frozen() {
			silent += patienceStep
		}
	}
}
