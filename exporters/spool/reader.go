package spool

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/palisade-sandbox/palisade/api"
)

const (
	batchBytes = 256 << 10
	// How often a follower looks at a spool that another process writes.
	pollInterval = 200 * time.Millisecond
)

// Filter selects events. The zero Filter selects all.
type Filter struct {
	// Instance selects one sandbox. The events of others are not decoded.
	Instance string
	// Match, if set, must also return true.
	Match func(*api.Event) bool
}

// Reader reads events in the order in which they were appended. It is for one
// goroutine at a time, and never holds up the writer.
type Reader struct {
	source source
	filter Filter
	cursor uint64
	until  uint64 // where reading without follow ends, once it has begun
	closed bool
}

// Read returns a reader of the events after cursor. The caller must close it.
func (s *Spool) Read(cursor uint64, filter Filter) *Reader {
	r := &Reader{source: source{spool: s}, filter: filter, cursor: cursor}
	if !s.readOnly {
		// A cursor from another spool must not hide events that are yet to come.
		r.cursor = min(cursor, s.End())
	}
	if filter.Instance != "" {
		r.source.only = ownerOf(&api.Sandbox{Instance: filter.Instance})
	}
	return r
}

// Next returns about 256 KiB of events at most, and the cursor to resume from.
// Events share their Sandbox, which must not be changed.
//
// With follow it waits until there is an event or a skip to report. Without, it
// returns io.EOF once it has passed what the spool held at the first such call,
// and the batch before that may have only a cursor.
//
// Skipped counts the events that were evicted or lost since the last cursor. With
// Filter.Instance it counts only that sandbox's evicted ones. Those are tallied
// for each file, so that count is an estimate if the cursor lies among them.
func (r *Reader) Next(ctx context.Context, follow bool) (*api.EventsResponse, error) {
	if r.closed {
		return nil, errClosed
	}
	if !follow && r.until == 0 {
		r.until = r.source.spool.End()
	} else if !follow && r.cursor >= r.until {
		r.until = 0
		return nil, io.EOF
	}
	start := r.cursor
	for {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		stopped := r.source.spool.stopped()
		batch := &api.EventsResponse{}
		err := r.fill(ctx, batch)
		batch.Cursor = r.cursor
		switch {
		case len(batch.Events) > 0 || batch.Skipped > 0:
			return batch, nil // An error that lasts is met by the next call.
		case !errors.Is(err, io.EOF):
			return nil, fmt.Errorf("read the spool: %w", err)
		case !follow && r.cursor > start:
			return batch, nil
		case !follow:
			r.until = 0
			return nil, io.EOF
		case stopped:
			return nil, errClosed
		}
		r.wait(ctx)
	}
}

func (r *Reader) wait(ctx context.Context) {
	var poll <-chan time.Time
	if r.source.spool.readOnly {
		poll = time.After(pollInterval)
	}
	select {
	case <-ctx.Done():
	case <-r.source.spool.stop:
	case <-r.source.changed:
	case <-poll:
	}
}

// fill returns nil if the batch is full.
func (r *Reader) fill(ctx context.Context, batch *api.EventsResponse) error {
	var size int64
	for seen := 1; size < batchBytes; seen++ {
		e, err := r.source.next(r.cursor)
		if err != nil {
			return err
		}
		if e.cursor <= r.cursor {
			continue
		}
		all := r.source.only == 0
		if e.kind == kindTally {
			if !all && e.owner == r.source.only {
				batch.Skipped += min(e.count, e.cursor-r.source.entered)
			}
			continue
		}
		ahead := min(e.count, e.cursor-r.cursor)
		r.cursor = e.cursor
		if e.kind == kindGap && all {
			batch.Skipped += ahead
		} else if e.kind.isEvent() && (all || e.owner == r.source.only) {
			if event, err := e.event(); err != nil {
				batch.Skipped++
			} else if r.filter.Match == nil || r.filter.Match(event) {
				batch.Events = append(batch.Events, event)
				size += e.weight()
			}
		}
		if seen%1024 == 0 && ctx.Err() != nil {
			return ctx.Err()
		}
	}
	return nil
}

// Close releases the reader's file.
func (r *Reader) Close() error {
	r.source.close()
	r.closed = true
	return nil
}

func (e *entry) event() (*api.Event, error) {
	event := &api.Event{}
	err := proto.Unmarshal(e.data, event)
	if err == nil && e.who != nil {
		event.Sandbox, err = e.who.decode()
	}
	return event, err
}
