package client

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/palisade-sandbox/palisade/api"
)

// ErrSkipped is wrapped by the error that Events yields at a gap.
var ErrSkipped = errors.New("the agent discarded events before they were read")

// Events yields the events that request selects, each once and in order, also
// across restarts of the agent. A request that follows waits for an absent agent
// until ctx ends, once it has had a first answer.
//
// An error ends the sequence, except for ErrSkipped: it marks a place where
// selected events may be missing, and the loop can go on.
func (c *Client) Events(ctx context.Context, request *api.EventsRequest) iter.Seq2[*api.Event, error] {
	return func(yield func(*api.Event, error) bool) {
		// What had aged out before a reading from the start is no gap in it.
		begun := request.GetCursor() != 0
		for batch, err := range c.Batches(ctx, request) {
			if err != nil {
				yield(nil, err)
				return
			}
			if begun && batch.Skipped > 0 && !yield(nil, fmt.Errorf("%w: %d of them", ErrSkipped, batch.Skipped)) {
				return
			}
			begun = begun || batch.Cursor != 0
			for _, event := range batch.Events {
				if !yield(event, nil) {
					return
				}
			}
		}
	}
}

// Batches is Events with the cursors, for a caller that resumes after a restart
// of its own. A batch may be empty. Any error ends the sequence.
func (c *Client) Batches(ctx context.Context, request *api.EventsRequest) iter.Seq2[*api.EventsResponse, error] {
	return func(yield func(*api.EventsResponse, error) bool) {
		rest := &api.EventsRequest{}
		proto.Merge(rest, request)
		var wait backoff
		answered := false
		for {
			how, err := c.read(ctx, rest, func(batch *api.EventsResponse) bool {
				if batch.Cursor != rest.Cursor {
					wait = backoff{}
				}
				rest.Cursor, answered = batch.Cursor, true
				last := rest.Instance != "" && slices.ContainsFunc(batch.Events, func(e *api.Event) bool { return e.GetEnded() != nil })
				return yield(batch, nil) && !last
			})
			if err == nil {
				return
			}
			patient := rest.Follow && answered || wait.spent() < c.patience
			if how == final || !patient {
				yield(nil, err)
				return
			}
			if !wait.pause(ctx) {
				yield(nil, ctx.Err())
				return
			}
		}
	}
}

// read makes one call, and passes its responses to take until that returns false.
func (c *Client) read(ctx context.Context, request *api.EventsRequest, take func(*api.EventsResponse) bool) (failure, error) {
	if err := checkRequest(request); err != nil {
		return final, err
	}
	attemptCtx, a := newAttempt(ctx)
	attemptCtx, cancel := context.WithCancel(attemptCtx)
	defer cancel()
	stream, err := c.agent.Events(attemptCtx, proto.CloneOf(request))
	if err != nil {
		return classify(ctx, a, err)
	}
	defer func() {
		cancel() // or Close would wait for the rest of the stream
		stream.Close()
	}()
	for stream.Receive() {
		if !take(stream.Msg()) {
			return final, nil
		}
	}
	if err = stream.Err(); err == nil {
		return final, nil
	}
	return classify(ctx, a, err)
}
