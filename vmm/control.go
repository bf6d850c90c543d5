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

	"google.golang.org/protobuf/proto"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/wire"
	"github.com/palisade-sandbox/palisade/vmm/internal/child"
)

const maxGuestText = 2048

func (s *Session) handshake(ctx context.Context, setup *api.HostMessage_Setup) error {
	reply, err := s.exchange(ctx, "boot", nil)
	if err != nil {
		return err
	}
	hello := reply.GetHello()
	if hello == nil {
		return unexpected(reply)
	}
	if hello.Version != wire.Version {
		return fmt.Errorf("%s speaks protocol %d, not %d; install it together with palisade", s.spec.Guest, hello.Version, wire.Version)
	}
	s.info.Kernel = guestText(hello.KernelRelease)

	setup.ClockUnixNano = time.Now().UnixNano()
	reply, err = s.exchange(ctx, "set up the sandbox", &api.HostMessage{Body: &api.HostMessage_Setup_{Setup: setup}})
	if err != nil {
		return err
	}
	if reply.GetReady() == nil {
		return unexpected(reply)
	}
	s.needsPolicy = reply.GetReady().NeedsPolicy
	return nil
}

// exchange sends request, unless it is nil, and returns the next message. After
// an error the stream is of no further use.
func (s *Session) exchange(ctx context.Context, step string, request *api.HostMessage) (*api.GuestMessage, error) {
	limited, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer s.afterRunning(s.spec.BootTimeout, func() { cancel(fmt.Errorf("%w: no answer in %s", ErrGuestStream, s.spec.BootTimeout)) })()
	stop := context.AfterFunc(limited, func() { _ = s.streams[wire.Control].SetDeadline(time.Now()) })

	if request != nil {
		// After a broken pipe, the reply says why.
		if err := s.out.Write(request); err != nil && !errors.Is(err, syscall.EPIPE) && limited.Err() == nil {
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
	message, err := s.receive()
	if err != nil {
		return nil, err
	}
	exited := message.GetExited()
	if exited == nil || exited.Code > 255 || exited.Signal > maxSignal {
		return nil, unexpected(message)
	}
	return exited, nil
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

func unexpected(message proto.Message) error {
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
