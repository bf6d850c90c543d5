package sinks

import (
	"cmp"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/exporters"
	"github.com/palisade-sandbox/palisade/internal/config"
	"github.com/palisade-sandbox/palisade/internal/eventcode"
)

// keptEnded is how many accounts outlast their sandboxes. An agent that is killed on a full disk ends some again.
const keptEnded = 256

// place is all that a sink knows. Every event up to Cursor is pending, or in its counts.
type place struct {
	Cursor uint64 `json:"cursor"`
	// Accounts are by the sandboxes' instances. Ended has those that are over, oldest first.
	Accounts map[string]account `json:"accounts"`
	Ended    []string           `json:"ended,omitempty"`
	// Unexplained counts the events that the spool skipped, and that no sandbox's tally has owned up to.
	Unexplained uint64   `json:"unexplained,omitempty"`
	Actions     outcomes `json:"actions"`
	Notices     outcomes `json:"notices"`

	// Lapse is the last cursor of the spool's last lapse that has been told of.
	Lapse uint64 `json:"lapse,omitempty"`

	pending []*api.Event
	// refused are findings of the sink's own that the receiver rejected. They are tried again with the next events.
	refused []*api.Event
}

type outcomes struct {
	Delivered uint64 `json:"delivered"`
	Filtered  uint64 `json:"filtered"`
	Lost      uint64 `json:"lost"`
}

func (o outcomes) message() *api.Outcomes {
	return &api.Outcomes{Delivered: o.Delivered, Filtered: o.Filtered, Lost: o.Lost}
}

// account counts those of a sandbox's events that the sink has read, or told of as lost.
//
// Host and Guest can be ahead of the sandbox's own tally: an agent that is killed on a full disk forgets
// events that a sink has had. It later reports them as lost, and the sink then leaves them out of that count.
type account struct {
	Host    uint64 `json:"host,omitempty"`
	Guest   uint64 `json:"guest,omitempty"`
	Notices uint64 `json:"notices,omitempty"`
	// Stored counts only those that were given to the spool.
	Stored uint64 `json:"stored,omitempty"`
}

func accountOf(t *api.Tally) account {
	return account{
		Host: t.GetHostActions() + t.GetHostLost(), Guest: t.GetGuestActions() + t.GetGuestLost(),
		Notices: t.GetNotices(), Stored: t.GetHostActions() + t.GetGuestActions() + t.GetNotices(),
	}
}

// beyond returns by how much a exceeds b, or 0.
func beyond(a, b uint64) uint64 { return a - min(a, b) }

// ledger keeps a sink's place true: what a sandbox generated is what the sink delivered, filtered and reported as lost.
type ledger struct {
	*place
	sink   string
	source Source
	// wanted has the event codes that pass the filter. It is nil if all do.
	wanted map[[2]string]bool
	// losses are for the next batch's findings.
	losses []loss
	census *census
}

func newLedger(c config.Sink, source Source, saved *place) *ledger {
	l := &ledger{place: cmp.Or(saved, &place{Cursor: source.Start}), sink: c.Name, source: source, wanted: selected(c.Events)}
	if l.Accounts == nil {
		l.Accounts = map[string]account{}
	}
	if saved == nil {
		for _, s := range source.AtStart {
			l.Accounts[s.Sandbox.GetInstance()] = accountOf(s.Tally)
		}
	}
	return l
}

// noteLapse tells of the events that the last agent took with it. Their tallies are gone too, so it
// can't be known which of them live sandboxes will go on to report as their kernels' loss.
func (l *ledger) noteLapse() {
	if events, last := l.source.Spool.Lapse(max(l.Cursor, l.Lapse)); events > 0 {
		l.Lapse = last
		l.lose(loss{nil, api.LossStage_LOSS_STAGE_SPOOL, true, events, "the agent ended while the spool could not store them; that count includes any actions which a sandbox's own findings tell of"})
		l.closeBatch()
	}
}

func (l *ledger) outcomesOf(event *api.Event) *outcomes {
	if event.Tally == nil || event.Tally.IsNotice {
		return &l.Notices
	}
	return &l.Actions
}

// admit takes in what the spool has next.
func (l *ledger) admit(batch *api.EventsResponse) {
	l.Cursor, l.Unexplained = batch.Cursor, l.Unexplained+batch.Skipped
	l.retell()
	for _, event := range batch.Events {
		outcomes := l.outcomesOf(event)
		if event = l.note(event); event != nil && l.passes(event) {
			l.pending = append(l.pending, event)
		} else {
			outcomes.Filtered++
		}
	}
}

// passes lets a receiver hear of loss and of life whatever the filter says. What the spool
// says of its own loss is left out, as the sink reports just the part that it missed.
func (l *ledger) passes(event *api.Event) bool {
	subject, what := exporters.Code(event)
	if finding := event.GetFinding(); finding.GetKind() == api.FindingKind_FINDING_KIND_LOSS {
		return finding.Stage != api.LossStage_LOSS_STAGE_SPOOL
	}
	return subject != "" && (l.wanted == nil || l.wanted[[2]string{subject, what}] || event.GetChange().GetKind() == api.ChangeKind_CHANGE_KIND_HEARTBEAT)
}

// note enters an event in its sandbox's account, and returns it as it is to be delivered, if it is.
func (l *ledger) note(event *api.Event) *api.Event {
	tally, sandbox := event.Tally, event.Sandbox
	if tally == nil {
		return event
	}
	have, want := l.Accounts[sandbox.GetInstance()], accountOf(tally)
	switch have.Stored++; {
	case tally.IsNotice:
		have.Notices++
	case event.Source == api.Source_SOURCE_GUEST:
		have.Guest++
	default:
		have.Host++
	}
	if event.GetEnded() != nil {
		defer l.end(sandbox.GetInstance())
	}
	switch event.GetFinding().GetStage() {
	case api.LossStage_LOSS_STAGE_RING:
		event = l.takeLoss(event, &have.Host, want.Host)
	case api.LossStage_LOSS_STAGE_GUEST:
		event = l.takeLoss(event, &have.Guest, want.Guest)
	default:
	}
	have = l.balance(sandbox, have, want)
	have.Notices, have.Stored = want.Notices, want.Stored
	l.Accounts[sandbox.GetInstance()] = have
	return event
}

// takeLoss enters a kernel's loss, as far as the sink really lacks those events.
func (l *ledger) takeLoss(event *api.Event, have *uint64, want uint64) *api.Event {
	told := event.GetFinding().Lost
	lost := min(told, beyond(want, *have))
	*have, l.Actions.Lost = *have+lost, l.Actions.Lost+lost
	if lost == 0 {
		return nil
	} else if lost < told {
		event = proto.CloneOf(event)
		finding := event.GetFinding()
		finding.Lost, finding.Sink, finding.Detail = lost, l.sink, finding.Detail+", of which this sink had some"
	}
	return event
}

// balance reports what an account lacks as lost, and returns it with that entered.
func (l *ledger) balance(sandbox *api.Sandbox, have, want account) account {
	const cause = "the spool had discarded them, or could not store them"
	l.lose(loss{sandbox, api.LossStage_LOSS_STAGE_SPOOL, false, beyond(want.Host, have.Host) + beyond(want.Guest, have.Guest), cause})
	l.lose(loss{sandbox, api.LossStage_LOSS_STAGE_SPOOL, true, beyond(want.Notices, have.Notices), cause})
	explained := beyond(want.Stored, have.Stored)
	if l.Unexplained = beyond(l.Unexplained, explained); l.census != nil {
		l.census.unexplained = beyond(l.census.unexplained, explained)
	}
	return account{max(have.Host, want.Host), max(have.Guest, want.Guest), max(have.Notices, want.Notices), max(have.Stored, want.Stored)}
}

func (l *ledger) end(instance string) {
	if l.census != nil {
		delete(l.census.live, instance)
	}
	if slices.Contains(l.Ended, instance) {
		return
	}
	if l.Ended = append(l.Ended, instance); len(l.Ended) > keptEnded {
		delete(l.Accounts, l.Ended[0])
		l.Ended = slices.Delete(l.Ended, 0, 1)
	}
}

// census is where the sandboxes stood at some cursor. It finds the loss of one that has been quiet since.
type census struct {
	cursor uint64
	live   map[string]Standing
	// gone had an account, and weren't live.
	gone        []string
	unexplained uint64
}

// reconcile finds out whose the unexplained events were. Those of no live sandbox are reported without one.
func (l *ledger) reconcile() {
	if l.census == nil && l.Unexplained > 0 {
		c := &census{live: map[string]Standing{}, unexplained: l.Unexplained}
		for _, s := range l.source.Live() {
			c.live[s.Sandbox.GetInstance()] = s
		}
		for instance := range l.Accounts {
			if _, ok := c.live[instance]; !ok {
				c.gone = append(c.gone, instance)
			}
		}
		c.cursor, l.census = l.source.Spool.End(), c
	}
	c := l.census
	if c == nil || l.Cursor < c.cursor {
		return
	}
	for _, instance := range slices.Sorted(maps.Keys(c.live)) {
		s := c.live[instance]
		l.Accounts[instance] = l.balance(s.Sandbox, l.Accounts[instance], accountOf(s.Tally))
	}
	for _, instance := range c.gone {
		if _, ok := l.Accounts[instance]; ok {
			l.end(instance)
		}
	}
	l.Unexplained, l.census = beyond(l.Unexplained, c.unexplained), nil
	l.lose(loss{nil, api.LossStage_LOSS_STAGE_SPOOL, true, c.unexplained, "the spool had discarded them; they were the agent's own, or those of sandboxes whose ends are gone too"})
}

func selected(selectors []string) map[[2]string]bool {
	if len(selectors) == 0 {
		return nil
	}
	wanted := map[[2]string]bool{}
	for _, code := range eventcode.All {
		wanted[code.Halves()] = slices.ContainsFunc(selectors, func(selector string) bool { return eventcode.Selects(selector, code.Name) })
	}
	return wanted
}
