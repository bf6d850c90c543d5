package client

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"connectrpc.com/connect"
	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"
)

// repetition says whether a call that may have taken effect can be sent again.
type repetition bool

const (
	repeatable repetition = true
	atMostOnce repetition = false
)

// maxRequestBytes is the agent's limit. It hangs up on a larger request, which would look like a crash.
const maxRequestBytes = 32 << 20

// checkRequest must come before any call. When Connect can't encode a request it
// sends an empty one, which the agent would carry out.
func checkRequest(request proto.Message) error {
	if size := proto.Size(request); size > maxRequestBytes {
		return plain(connect.CodeResourceExhausted, fmt.Errorf("the request has %d bytes, and the limit is %d MiB", size, maxRequestBytes>>20))
	}
	if _, err := proto.Marshal(request); err != nil {
		return plain(connect.CodeInvalidArgument, fmt.Errorf("encode the request: %w", err))
	}
	return nil
}

func call[Request proto.Message, Response any](ctx context.Context, c *Client, repeat repetition,
	method func(context.Context, Request) (*Response, error), request Request,
) (*Response, error) {
	if err := checkRequest(request); err != nil {
		return nil, err
	}
	var wait backoff
	var cut error // set once a try may have taken effect
	for {
		attemptCtx, a := newAttempt(ctx)
		response, err := method(attemptCtx, request)
		if err == nil {
			return response, nil
		}
		how, err := classify(ctx, a, err)
		if how == final || how == busy && repeat == atMostOnce {
			return nil, err
		}
		if how == broken {
			cut = plain(connect.CodeUnavailable, fmt.Errorf("%w; the call may have taken effect", err))
		}
		if how == broken && repeat == atMostOnce || wait.spent() >= c.patience || !wait.pause(ctx) {
			if cut != nil {
				err = cut
			}
			if ctx.Err() != nil {
				err = fmt.Errorf("%w (%w)", err, ctx.Err())
			}
			return nil, err
		}
	}
}

// failure is how a try failed.
type failure int

const (
	// final is the agent's answer, or something else that waiting won't mend.
	final failure = iota
	// absent is an agent that took no connection.
	absent
	// broken is a connection that ended before the answer did.
	broken
	// busy is the answer UNAVAILABLE, as from an agent that is stopping.
	busy
)

func classify(ctx context.Context, a *attempt, err error) (failure, error) {
	var dialing dialError
	var answer *connect.Error
	switch cause := a.failure(); {
	case errors.As(cause, &dialing) && ctx.Err() == nil:
		// EAGAIN is a full queue of connections.
		if errors.Is(dialing.error, ErrNoAgent) || errors.Is(dialing.error, unix.EAGAIN) {
			return absent, unreachable(dialing.error)
		}
		return final, unreachable(dialing.error)
	case cause != nil && ctx.Err() == nil && !connect.IsWireError(err):
		return broken, plain(connect.CodeUnavailable, fmt.Errorf("the connection to the agent broke: %w", cause))
	case errors.As(err, &answer):
		// The agent learns of the deadline, and may be the first to see it pass.
		if deadline, ok := ctx.Deadline(); ok && !time.Now().Before(deadline) {
			return final, plain(connect.CodeDeadlineExceeded, context.DeadlineExceeded)
		}
		if answer.Code() == connect.CodeUnavailable && connect.IsWireError(err) {
			return busy, plainError{answer}
		}
		return final, plainError{answer}
	}
	return final, err
}

// plainError is a Connect error whose text doesn't start with its code.
type plainError struct{ coded *connect.Error }

func plain(code connect.Code, err error) error { return plainError{connect.NewError(code, err)} }

func (e plainError) Unwrap() error { return e.coded }

func (e plainError) Error() string {
	if message := e.coded.Message(); message != "" {
		return message
	}
	return e.coded.Error()
}

// unreachable gives a code to an error from dial.
func unreachable(err error) error {
	if errors.Is(err, unix.EACCES) {
		return plain(connect.CodePermissionDenied, err)
	}
	return plain(connect.CodeUnavailable, err)
}

// backoff spaces the tries of one call. The zero value has not waited yet.
type backoff struct {
	began time.Time
	step  time.Duration
}

// spent returns how long ago the first pause began.
func (b *backoff) spent() time.Duration {
	if b.began.IsZero() {
		return 0
	}
	return time.Since(b.began)
}

// pause reports false if ctx ends first. Its length varies, so that hundreds of clients don't return at once.
func (b *backoff) pause(ctx context.Context) bool {
	if b.began.IsZero() {
		b.began = time.Now()
	}
	b.step = min(max(2*b.step, 10*time.Millisecond), 500*time.Millisecond)
	select {
	case <-ctx.Done():
		return false
	case <-time.After(b.step/2 + rand.N(b.step/2)):
		return true
	}
}
