package agent

import (
	"context"
	"fmt"
	"time"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/control"
)

// maxReasonBytes bounds the reason that a caller gives.
const maxReasonBytes = 1024

// motive is who wants a change, and why. Without a caller it is the agent.
type motive struct {
	caller *api.Caller
	reason string
}

// motiveOf returns who makes a call, and the reason that they gave.
func motiveOf(ctx context.Context, reason string) (motive, error) {
	if len(reason) > maxReasonBytes || !isPlainText(reason) {
		return motive{}, invalid(fmt.Errorf("the reason must be one line of at most %d bytes, without control characters", maxReasonBytes))
	}
	return motive{caller: control.Caller(ctx), reason: reason}, nil
}

// change is an event that is stored with the edit that it tells of, so that a crash can't part the two.
type change struct {
	Kind   api.ChangeKind `json:"kind"`
	Caller *api.Caller    `json:"caller,omitempty"`
	Reason string         `json:"reason,omitempty"`
	Detail string         `json:"detail,omitempty"`
	At     time.Time      `json:"at"`
}

// because says what the edit that is being made is, and why.
func (r *record) because(kind api.ChangeKind, why motive, detail string) {
	r.Change = &change{Kind: kind, Caller: why.caller, Reason: why.reason, Detail: detail, At: time.Now().Round(0)}
}

// reportChange sends the event of the record's latest change, which has taken effect, unless that has been sent.
func (s *sandbox) reportChange() {
	if c := s.now().Change; c != s.reported {
		s.reported = c
		s.report.fromHost(changeEvent(c.Kind, motive{caller: c.Caller, reason: c.Reason}, c.Detail))
	}
}

func changeEvent(kind api.ChangeKind, why motive, detail string) *api.Event {
	return &api.Event{Body: &api.Event_Change{Change: &api.Change{Kind: kind, Caller: why.caller, Reason: why.reason, Detail: detail}}}
}
