package launcher

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/exporters"
	"github.com/palisade-sandbox/palisade/sensor"
)

// abandonAfter is how long a run that was cut short waits for the reader of its events.
const abandonAfter = 10 * time.Second

var (
	errAbandoned  = errors.New("gave up waiting for the reader of the events, so they are incomplete")
	errIncomplete = errors.New("the agent did not give the sandbox's last events, so they are incomplete")
)

// follower copies a sandbox's events from the agent's spool to the run's output.
type follower struct {
	// untilEnded ends when the sandbox's last event has been seen.
	untilEnded context.Context
	stop       func()

	done chan struct{} // closed once what follows is final
	seen outcome
	err  error
}

// outcome is what the events say of a sandbox's end.
type outcome struct {
	stopped                bool
	whyStopped, guestFault string
}

// follow starts copying. If it can't go on, it cuts the run short.
func (s *sandbox) follow(cursor uint64) *follower {
	request := &api.EventsRequest{Instance: s.identity.GetInstance(), Cursor: cursor, Follow: true}
	read := func(ctx context.Context, send func(*api.EventsResponse) error) error {
		return s.agent.Events(ctx, request, send)
	}
	return startFollower(read, s.identity, s.out.exporter, s.streams.warn, s.cancel)
}

func startFollower(read func(context.Context, func(*api.EventsResponse) error) error, id *api.Sandbox, out exporters.Exporter, warn func(string), failed func(error)) *follower {
	ctx, stop := context.WithCancel(context.Background())
	untilEnded, ended := context.WithCancel(context.Background())
	f := &follower{untilEnded: untilEnded, stop: stop, done: make(chan struct{})}
	go func() {
		defer close(f.done)
		var writing error
		var discarded uint64
		gaps := sensor.NewAgentStream(func(event *api.Event) {
			event.Sandbox = id
			writing = cmp.Or(writing, out.Export(event))
		})
		err := read(ctx, func(batch *api.EventsResponse) error {
			if skipped := batch.GetSkipped(); skipped > 0 {
				discarded += skipped
				gaps.Lost(skipped, "the spool discarded them before they were read")
			}
			for _, event := range batch.GetEvents() {
				if f.note(event, warn) {
					if totals := event.GetEnded().GetTotals(); totals != nil {
						totals.Lost += discarded
					}
					ended()
				}
				writing = cmp.Or(writing, out.Export(event))
			}
			writing = cmp.Or(writing, out.Flush())
			return writing
		})
		switch {
		case writing != nil:
			f.err = fmt.Errorf("events can't be written, so the sandbox was ended: %w", writing)
		case untilEnded.Err() == nil:
			f.err = errors.Join(errIncomplete, err)
		}
		if f.err != nil {
			failed(f.err)
		}
	}()
	return f
}

// note returns true for the sandbox's last event.
func (f *follower) note(event *api.Event, warn func(string)) bool {
	if change := event.GetChange(); change.GetKind() == api.ChangeKind_CHANGE_KIND_STOP {
		f.seen.whyStopped = cmp.Or(f.seen.whyStopped, change.GetReason(), "no reason was given")
	}
	if finding := event.GetFinding(); finding.GetKind() == api.FindingKind_FINDING_KIND_GUEST_STREAM {
		f.seen.guestFault = cmp.Or(f.seen.guestFault, finding.GetDetail())
	}
	switch event.GetEnded().GetCause() {
	case api.EndCause_END_CAUSE_STOPPED:
		f.seen.stopped = true
	case api.EndCause_END_CAUSE_DETACHED, api.EndCause_END_CAUSE_LOST:
		warn("warning: the agent's enforcement was taken off the sandbox, which runs on without it")
	}
	return event.GetEnded() != nil
}

// wait returns once the last event is written. After ctx has ended it waits only a little longer.
func (f *follower) wait(ctx context.Context) (outcome, error) {
	defer f.stop()
	select {
	case <-f.done:
	case <-ctx.Done():
	}
	select {
	case <-f.done:
		return f.seen, f.err
	case <-time.After(abandonAfter):
		return outcome{}, errAbandoned
	}
}
