package vmm

import (
	"context"
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/wire"
)

const (
	maxSignal = 64
	// abandonAfter is how long an interrupted workload's output may take to drain.
	abandonAfter = 2 * time.Second
)

// Command is a workload.
type Command struct {
	// Argv's first element is looked up in the workload's PATH.
	Argv []string
	// Env holds K=V pairs. PATH and HOME, and TERM with a terminal, have defaults.
	Env []string
	// User is USER[:GROUP], each a number or a name known in the sandbox. The default is root.
	User string
	// Terminal, if set, gives the workload a terminal of its own, in place of
	// Stdin, Stdout and, if that is a terminal too, Stderr. The caller should
	// put its own terminal in raw mode.
	Terminal *WindowSize
}

// WindowSize is a terminal's size in characters.
type WindowSize struct{ Rows, Columns uint16 }

// Exit is how a workload ended.
type Exit struct {
	// Code is as a shell gives it: the exit status, 128 plus Signal, 126 for a
	// command that could not be executed, or 127 for one that wasn't found. It
	// is 125 if the sandbox doesn't know the user or group.
	Code int
	// Signal is the signal that ended it, or 0.
	Signal syscall.Signal
	// Message says why it could not be executed.
	Message string
}

// Start starts the workload. A VM with a working BPF LSM refuses until
// Guest.Enforce has put a policy in force.
func (s *Session) Start(command Command) error {
	switch {
	case len(command.Argv) == 0:
		return errors.New("no command to run")
	case s.started.Load():
		return errors.New("the workload has already started")
	}
	start := &api.HostMessage_Start{Argv: byteStrings(command.Argv), Env: byteStrings(command.Env), User: []byte(command.User)}
	if command.Terminal != nil {
		start.Window = command.Terminal.message()
	}
	for i := range s.stdio.files {
		start.Stdio = append(start.Stdio, s.wiring(i, command.Terminal != nil))
	}
	if err := s.sendStart(&api.HostMessage{Body: &api.HostMessage_Start_{Start: start}}); err != nil {
		return err
	}
	s.started.Store(true)
	s.relayStdio(start.Stdio)
	go func() {
		defer close(s.finished)
		s.exit, s.failure = s.follow()
	}()
	return nil
}

func (s *Session) sendStart(start *api.HostMessage) error {
	const step = "start the workload"
	if !s.needsPolicy {
		if err := s.send(start); err != nil {
			return fmt.Errorf("%s: %w", step, err)
		}
		return nil
	}
	// Guarded is usually waiting here already, so a frozen VM delays nothing.
	switch reply, err := s.exchange(context.Background(), step, start); {
	case err != nil:
		return err
	case reply.GetUnguarded() != nil:
		return errors.New("the guest isn't enforcing a policy yet")
	case reply.GetGuarded() == nil:
		return unexpected(reply)
	}
	return nil
}

// Signal sends a signal to the workload's main process, or for SIGINT and
// SIGQUIT to its process group, as a terminal would.
func (s *Session) Signal(signal syscall.Signal) error {
	if signal < 1 || signal > maxSignal {
		return fmt.Errorf("no signal has the number %d", signal)
	}
	if !s.started.Load() {
		return errors.New("the workload has not started")
	}
	s.signals.Or(1 << (signal - 1))
	select {
	case <-s.finished:
		if signal == syscall.SIGINT || signal == syscall.SIGTERM || signal == syscall.SIGHUP || signal == syscall.SIGQUIT {
			select {
			case s.signalled <- struct{}{}:
			default:
			}
		}
		return nil
	default:
		return s.send(&api.HostMessage{Body: &api.HostMessage_Signal_{Signal: &api.HostMessage_Signal{Number: uint32(signal)}}})
	}
}

// Resize changes the size of the workload's terminal, if it has one.
func (s *Session) Resize(size WindowSize) error {
	if !s.started.Load() {
		return errors.New("the workload has not started")
	}
	return s.send(&api.HostMessage{Body: &api.HostMessage_Resize_{Resize: size.message()}})
}

func (w WindowSize) message() *api.HostMessage_Resize {
	return &api.HostMessage_Resize{Rows: uint32(w.Rows), Columns: uint32(w.Columns)}
}

// send sends a message that has no reply, without waiting long for a sandbox
// that has stopped reading.
func (s *Session) send(message *api.HostMessage) error {
	if err := s.streams[wire.Control].SetWriteDeadline(time.Time{}); err != nil {
		return err
	}
	defer s.afterRunning(silenceLimit, func() { _ = s.streams[wire.Control].SetWriteDeadline(time.Now()) })()
	return s.out.Write(message)
}

// Wait returns when the workload's main process has ended, the others have been
// killed, and all their output has been delivered. A VM stays up until Close, for Guest.Drain.
// If a signal from
// Signal ended it, output that nobody reads is given up after two seconds.
func (s *Session) Wait(ctx context.Context) (Exit, error) {
	if !s.started.Load() {
		return Exit{}, errors.New("the workload has not started")
	}
	select {
	case <-s.finished:
	case <-ctx.Done():
		return Exit{}, context.Cause(ctx)
	}
	if s.failure != nil {
		return Exit{}, s.explain(s.failure)
	}
	exit := Exit{Code: int(s.exit.Code), Signal: syscall.Signal(s.exit.Signal), Message: guestText(s.exit.ExecError)}
	var abandon <-chan time.Time
	if exit.Signal != 0 {
		exit.Code = 128 + int(exit.Signal)
		if s.signals.Load()&(1<<(exit.Signal-1)) != 0 {
			abandon = time.After(abandonAfter)
		}
	}
	s.stdio.ending.Store(true)
	for {
		select {
		case <-s.stdio.drained:
			return exit, s.stdio.err
		case <-s.signalled:
			if abandon == nil {
				abandon = time.After(abandonAfter)
			}
		case <-abandon:
			return exit, nil
		case <-ctx.Done():
			return exit, context.Cause(ctx)
		}
	}
}

func byteStrings(texts []string) [][]byte {
	result := make([][]byte, len(texts))
	for i, text := range texts {
		result[i] = []byte(text)
	}
	return result
}
