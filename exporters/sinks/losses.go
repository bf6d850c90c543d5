package sinks

import (
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/exporters/sinks/internal/transport"
)

// ownPrefix starts the uid of a finding that a sink makes for its receiver. No other has a letter past f there.
const ownPrefix = "s-"

// maxRefused is how many rejected findings keep their sandboxes.
const maxRefused = 256

// loss is some events that a sink's receiver will never have.
type loss struct {
	// sandbox is nil if they had none, or it is unknown.
	sandbox *api.Sandbox
	stage   api.LossStage
	notices bool
	events  uint64
	cause   string
}

// unnamed is a batch of which the receiver rejected some.
type unnamed struct {
	batch []*transport.Message
	*transport.Partial
}

func isOwn(event *api.Event) bool { return strings.HasPrefix(event.Uid, ownPrefix) }

// lose counts a loss, and has the next batch tell of it.
func (l *ledger) lose(lost loss) {
	if lost.events == 0 {
		return
	}
	if lost.notices {
		l.Notices.Lost += lost.events
	} else {
		l.Actions.Lost += lost.events
	}
	l.tell(lost)
}

// tell joins the losses of one sandbox, under the first's cause.
func (l *ledger) tell(lost loss) {
	i := slices.IndexFunc(l.losses, func(other loss) bool {
		return other.sandbox.GetInstance() == lost.sandbox.GetInstance() && other.stage == lost.stage && other.notices == lost.notices
	})
	if i < 0 {
		l.losses = append(l.losses, lost)
	} else {
		l.losses[i].events += lost.events
	}
}

// retell has the next batch tell again of what the receiver would not hear.
func (l *ledger) retell() {
	for i, event := range l.refused {
		finding := event.GetFinding()
		_, cause, _ := strings.Cut(finding.GetDetail(), ": ")
		lost := loss{event.Sandbox, finding.GetStage(), finding.GetOfNotices(), finding.GetLost(), cause}
		if i >= maxRefused {
			lost.sandbox = nil
		}
		l.tell(lost)
	}
	l.refused = nil
}

// closeBatch puts the findings before the pending events, as a sandbox's end must be its last.
func (l *ledger) closeBatch() {
	findings := make([]*api.Event, len(l.losses))
	for i, lost := range l.losses {
		what := "events"
		if lost.notices {
			what = "notices"
		}
		findings[i] = &api.Event{
			Uid: ownPrefix + strings.ToLower(rand.Text()), TimeUnixNano: time.Now().UnixNano(), Source: api.Source_SOURCE_HOST, Sandbox: lost.sandbox,
			Body: &api.Event_Finding{Finding: &api.Finding{
				Kind: api.FindingKind_FINDING_KIND_LOSS, Stage: lost.stage, Sink: l.sink, OfNotices: lost.notices, Lost: lost.events,
				Detail: strings.ToValidUTF8(fmt.Sprintf("sink %s lost %d of the %s: %s", l.sink, lost.events, what, lost.cause), "?"),
			}},
		}
		l.source.OnLoss(l.sink, findings[i])
	}
	l.pending, l.losses = slices.Insert(l.pending, 0, findings...), nil
}

// settle counts the pending events, once the receiver has had its say on each.
func (l *ledger) settle(messages []*transport.Message, partial []unnamed) {
	for _, m := range messages {
		event := m.Event
		switch outcomes := l.outcomesOf(event); {
		case isOwn(event) && m.Rejected != "":
			l.refused = append(l.refused, event)
		case isOwn(event):
		case m.Rejected == "":
			outcomes.Delivered++
		default:
			l.lose(loss{event.Sandbox, api.LossStage_LOSS_STAGE_SINK, outcomes == &l.Notices, 1, m.Rejected})
			if finding := event.GetFinding(); finding.GetLost() > 0 {
				l.tell(loss{event.Sandbox, finding.Stage, false, finding.Lost, "the finding that told of them was rejected"})
			}
		}
	}
	for _, p := range partial {
		l.settleUnnamed(p)
	}
	l.pending = nil
}

// settleUnnamed takes the rejected events for actions as far as the batch had any, and names their sandbox if it had just one.
func (l *ledger) settleUnnamed(p unnamed) {
	left := p.Rejected
	for _, outcomes := range []*outcomes{&l.Actions, &l.Notices} {
		lost := loss{stage: api.LossStage_LOSS_STAGE_SINK, notices: outcomes == &l.Notices, cause: p.Reason}
		for _, m := range p.batch {
			if isOwn(m.Event) || l.outcomesOf(m.Event) != outcomes {
				continue
			}
			if lost.events++; lost.events == 1 {
				lost.sandbox = m.Event.Sandbox
			} else if m.Event.Sandbox.GetInstance() != lost.sandbox.GetInstance() {
				lost.sandbox = nil
			}
		}
		lost.events = min(lost.events, left)
		left, outcomes.Delivered = left-lost.events, outcomes.Delivered-lost.events
		l.lose(lost)
	}
}
