package vmm

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/wire"
	"github.com/palisade-sandbox/palisade/vmm/internal/child"
)

const maxGuestText = 2048

// exchange sends requests and returns the one reply. After an error the stream
// is of no further use.
func (s *Session) exchange(ctx context.Context, step string, requests ...*api.HostMessage) (*api.GuestMessage, error) {
	if s.started.Load() {
		return nil, fmt.Errorf("%s: the workload has started", step)
	}
	timeout := fmt.Errorf("%w: no answer in %s", ErrGuestStream, s.spec.BootTimeout)
	limited, cancel := context.WithTimeoutCause(ctx, s.spec.BootTimeout, timeout)
	defer cancel()
	stop := context.AfterFunc(limited, func() { _ = s.streams[wire.Control].SetDeadline(time.Now()) })

	for _, request := range requests {
		if err := s.out.Write(request); errors.Is(err, syscall.EPIPE) {
			break // the reply says why
		} else if err != nil && limited.Err() == nil {
			stop()
			return nil, fmt.Errorf("%s: %w", step, err)
		}
	}
	reply, err := s.receive()
	if !stop() {
		err = context.Cause(limited)
	}
	if err != nil {
		return nil, s.explain(fmt.Errorf("%s: %w", step, err))
	}
	return reply, nil
}

// receive returns the next message, or the failure that it reports.
func (s *Session) receive() (*api.GuestMessage, error) {
	message := new(api.GuestMessage)
	switch err := s.in.Read(message); {
	case errors.Is(err, os.ErrClosed):
		return nil, errors.New("the sandbox was closed")
	case errors.Is(err, io.EOF), errors.Is(err, syscall.ECONNRESET):
		return nil, fmt.Errorf("%w: its stream ended", ErrGuestStream)
	case err != nil:
		return nil, fmt.Errorf("%w: %w", ErrGuestStream, err)
	case message.GetFailure() != nil:
		return nil, errors.New(guestText(message.GetFailure().Reason))
	}
	return message, nil
}

// follow reads the stream from Start to its end.
func (s *Session) follow() (*api.GuestMessage_Exited, error) {
	for {
		message, err := s.receive()
		if err != nil {
			return nil, err
		}
		switch exited := message.GetExited(); {
		case message.GetEvent() != nil && s.enforcing:
			if s.spec.OnEvent != nil {
				s.spec.OnEvent(message.GetEvent())
			}
		case message.GetCounts() != nil && s.enforcing:
			s.count(message.GetCounts(), false)
		case exited != nil && exited.Code <= 255 && exited.Signal <= maxSignal && (exited.Counts != nil) == s.enforcing:
			if s.enforcing {
				s.count(exited.Counts, true)
			}
			return exited, nil
		default:
			return nil, unexpected(message)
		}
	}
}

func (s *Session) count(counts *api.GuestMessage_Counts, final bool) {
	if s.spec.OnCounts != nil {
		s.spec.OnCounts(counts.Generated, counts.Dropped, final)
	}
}

// explain adds the console to an error that init could not explain itself.
func (s *Session) explain(err error) error {
	if !errors.Is(err, ErrGuestStream) || len(s.children) == 0 {
		return err
	}
	select { // last words may still be on their way
	case <-s.children[len(s.children)-1].Done():
	case <-time.After(500 * time.Millisecond):
	}
	var reports strings.Builder
	for _, process := range s.children {
		reports.WriteString(process.Report())
	}
	return fmt.Errorf("%w%s", err, reports.String())
}

func unexpected(message *api.GuestMessage) error {
	reflected := message.ProtoReflect()
	kind := "unknown"
	if field := reflected.WhichOneof(reflected.Descriptor().Oneofs().ByName("body")); field != nil {
		kind = string(field.Name())
	}
	return fmt.Errorf("%w: it sent a bad or untimely message (%s)", ErrGuestStream, kind)
}

// guestText makes a guest's text short and safe to print.
func guestText(text []byte) string {
	if len(text) > maxGuestText {
		return child.Escape(string(text[:maxGuestText])) + "..."
	}
	return child.Escape(string(text))
}
