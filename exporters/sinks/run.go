package sinks

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/palisade-sandbox/palisade/exporters/sinks/internal/transport"
	"github.com/palisade-sandbox/palisade/exporters/spool"
)

const (
	firstBackOff = 250 * time.Millisecond
	lastBackOff  = 30 * time.Second
	// maxRetryAfter keeps one answer from silencing a sink for good.
	maxRetryAfter = 10 * time.Minute
)

// Run delivers events until finish ends. It then delivers what is left, until an attempt fails or ctx ends.
//
// Each batch is recorded before it is sent. So a sink that is killed sends the very
// same again, and never takes an event for lost that the receiver had got.
func (s *Sink) Run(ctx, finish context.Context) {
	l := s.ledger
	reader := s.source.Spool.Read(l.Cursor, spool.Filter{})
	defer reader.Close()
	// end is where the spool ended before the last read.
	for end := s.source.Spool.End(); ; {
		if len(l.pending) > 0 && !s.deliver(ctx, finish) {
			return
		}
		l.reconcile()
		l.closeBatch()
		if s.save(); len(l.pending) > 0 {
			continue
		} else if l.Cursor >= end {
			sleep(finish, s.config.BatchWait)
		}
		end = s.source.Spool.End()
		wait, follow := finish, finish.Err() == nil
		if !follow {
			wait = ctx
		}
		switch batch, err := reader.Next(wait, follow); {
		case err == nil:
			l.admit(batch)
			l.closeBatch()
			s.save()
		case !follow && errors.Is(err, io.EOF):
			return
		case follow && finish.Err() != nil:
		case !s.backOff(finish, err):
			return
		}
	}
}

// deliver returns once each pending event is accepted or rejected, or false if the sink must stop first.
func (s *Sink) deliver(ctx, finish context.Context) bool {
	var settled []*transport.Message
	var partial []unnamed
	var batch []*transport.Message
	send := func() bool {
		rejections, ok := s.send(ctx, finish, slices.Clone(batch))
		for _, m := range batch {
			m.Line = nil
		}
		partial, batch = append(partial, rejections...), batch[:0]
		return ok
	}
	s.lines = s.lines[:0]
	for _, event := range s.ledger.pending {
		m, start := &transport.Message{Event: event}, len(s.lines)
		settled = append(settled, m)
		var fits bool
		if s.lines, fits = s.encode(s.lines, event); !fits {
			m.Rejected = fmt.Sprintf("it can't be cut to %d bytes", s.config.MaxEventBytes)
			continue
		}
		// The sink's own findings go apart, so that a receiver which rejects them takes no event with them.
		if len(batch) > 0 && (len(s.lines) > s.config.BatchBytes || isOwn(event) != isOwn(batch[0].Event)) {
			if !send() {
				return false
			}
			s.lines, start = append(s.lines[:0], s.lines[start:]...), 0
		}
		m.Line, batch = s.lines[start:], append(batch, m)
	}
	if !send() {
		return false
	}
	if cap(s.lines) > 2*s.config.BatchBytes {
		s.lines = nil
	}
	s.ledger.settle(settled, partial)
	return true
}

// send tries until the receiver has had its say on each message.
func (s *Sink) send(ctx, finish context.Context, batch []*transport.Message) (rejections []unnamed, ok bool) {
	for len(batch) > 0 {
		err := s.attempt(ctx, batch)
		if partial, is := errors.AsType[*transport.Partial](err); is {
			if err = nil; partial.Rejected < uint64(len(batch)) {
				rejections = append(rejections, unnamed{batch, partial})
			} else {
				transport.Reject(batch, partial.Reason)
			}
		}
		if err == nil {
			if slices.ContainsFunc(batch, func(m *transport.Message) bool { return m.Rejected == "" }) {
				s.report(nil)
			} else {
				// A receiver that takes nothing must not drain the spool at full speed.
				s.backOff(finish, errors.New(batch[0].Rejected))
			}
			break
		}
		batch = slices.DeleteFunc(batch, func(m *transport.Message) bool { return m.Accepted || m.Rejected != "" })
		switch {
		case errors.Is(err, transport.ErrResend):
		case errors.Is(err, transport.ErrSplit) && len(batch) == 1:
			batch[0].Rejected = err.Error()
			return rejections, true
		case errors.Is(err, transport.ErrSplit):
			first, ok := s.send(ctx, finish, slices.Clone(batch[:len(batch)/2]))
			if !ok {
				return nil, false
			}
			rejections, batch = append(rejections, first...), batch[len(batch)/2:]
		default:
			// A new sender reads the certificates again.
			if s.dropSender(); !s.backOff(finish, err) {
				return nil, false
			}
		}
	}
	return rejections, true
}

func (s *Sink) attempt(ctx context.Context, batch []*transport.Message) error {
	if s.sender == nil {
		sender, err := s.open()
		if err != nil {
			return err
		}
		s.sender = sender
	}
	return s.sender.Send(ctx, batch)
}

// backOff reports a failure, and returns whether to try again.
func (s *Sink) backOff(finish context.Context, err error) bool {
	pause := min(firstBackOff<<min(s.failures, 16), lastBackOff)
	pause = pause/2 + rand.N(pause/2)
	if throttled, ok := errors.AsType[*transport.Throttled](err); ok {
		pause = max(pause, min(throttled.For, maxRetryAfter))
	}
	s.report(err)
	return sleep(finish, pause)
}

func (s *Sink) report(err error) {
	s.mu.Lock()
	if s.failures++; err == nil {
		s.failures, s.status.Failure = 0, ""
	} else {
		s.status.Failure = err.Error()
	}
	s.mu.Unlock()
	s.source.OnAttempt(s.config.Name, err)
}

// sleep returns false if ctx ends first.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
