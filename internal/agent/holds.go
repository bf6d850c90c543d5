package agent

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/enforcer"
	"github.com/palisade-sandbox/palisade/internal/statedir"
)

const maxHolds = 4096

// hold is an action that also meets later arrivals. It names one ID, or labels.
type hold struct {
	Serial int64             `json:"serial"`
	Action api.ChangeKind    `json:"action"`
	ID     string            `json:"id,omitempty"`
	Labels map[string]string `json:"labels,omitempty"`
	Reason string            `json:"reason,omitempty"`
	Caller *api.Caller       `json:"caller,omitempty"`
	Since  time.Time         `json:"since"`
}

func (h hold) selector() *api.Selector {
	if h.ID != "" {
		return &api.Selector{Ids: []string{h.ID}}
	}
	return &api.Selector{Labels: h.Labels}
}

// namedBy reports whether selector is the one that made the hold, or one of the same IDs.
func (h hold) namedBy(selector *api.Selector) bool {
	return slices.Contains(selector.GetIds(), h.ID) || h.ID == "" && maps.Equal(h.Labels, selector.GetLabels())
}

func (h hold) describe() string {
	terms := []string{h.ID}
	if h.ID == "" {
		terms = nil
		for _, key := range slices.Sorted(maps.Keys(h.Labels)) {
			terms = append(terms, key+"="+h.Labels[key])
		}
	}
	return fmt.Sprintf("%s hold on %s", verb(h.Action), strings.Join(terms, ", "))
}

func (h hold) message() *api.Hold {
	return &api.Hold{Action: h.Action, Selector: h.selector(), Reason: h.Reason, Caller: h.Caller, Since: timestamppb.New(h.Since)}
}

// holds are kept twice: in a note, which a full disk can't lose, and in a file, which a reboot can't.
type holds struct {
	notes *enforcer.Enforcer
	file  string

	mu   sync.Mutex
	list holdList
	// unwritten is set while the file is out of date.
	unwritten bool
}

type holdList struct {
	Serial int64  `json:"serial"`
	Holds  []hold `json:"holds"`
}

func (h *holds) load(notes *enforcer.Enforcer, stateDir string) error {
	h.notes, h.file = notes, filepath.Join(stateDir, holdsName)
	data, err := notes.Note(holdsNote)
	h.unwritten = err == nil
	if errors.Is(err, fs.ErrNotExist) {
		data, err = os.ReadFile(h.file)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return fmt.Errorf("read the holds: %w", err)
	}
	h.list, err = decode[holdList](h.file, data)
	return err
}

// since returns the holds that are newer than serial.
func (h *holds) since(serial int64) []hold {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(h.list.Holds), func(held hold) bool { return held.Serial <= serial })
}

// edit changes the holds, unless they can't be stored in the kernel.
func (h *holds) edit(change func(*holdList) error) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	next := holdList{Serial: h.list.Serial, Holds: slices.Clone(h.list.Holds)}
	if err := change(&next); err != nil {
		return err
	}
	if err := h.notes.SetNote(holdsNote, encode(next)); err != nil {
		return fmt.Errorf("store the holds: %w", err)
	}
	h.list, h.unwritten = next, true
	return nil
}

// write brings the file up to date.
func (h *holds) write() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.unwritten {
		return nil
	}
	if err := statedir.Replace(h.file, encode(h.list)); err != nil {
		return fmt.Errorf("the latest change to the holds would not survive a reboot: %w", err)
	}
	h.unwritten = false
	return nil
}

func (a *Agent) addHold(action api.ChangeKind, selector *api.Selector, why motive) error {
	var added []hold
	for _, id := range selector.GetIds() {
		added = append(added, hold{ID: id})
	}
	if added == nil {
		added = []hold{{Labels: selector.GetLabels()}}
	}
	err := a.holds.edit(func(list *holdList) error {
		list.Holds = slices.DeleteFunc(list.Holds, func(h hold) bool { return h.Action == action && h.namedBy(selector) })
		if len(list.Holds)+len(added) > maxHolds {
			return fmt.Errorf("no hold was made, as there can be at most %d; release some", maxHolds)
		}
		for i := range added {
			list.Serial++
			h := &added[i]
			h.Serial, h.Action, h.Reason, h.Caller, h.Since = list.Serial, action, why.reason, why.caller, time.Now()
		}
		list.Holds = append(list.Holds, added...)
		return nil
	})
	if err == nil {
		a.reportHolds(api.ChangeKind_CHANGE_KIND_HOLD, added, why)
	}
	return err
}

func (a *Agent) liftHolds(selector *api.Selector, why motive, dryRun bool) (messages []*api.Hold, err error) {
	named := func(h hold) bool { return h.namedBy(selector) }
	lifted := slices.DeleteFunc(a.holds.since(0), func(h hold) bool { return !named(h) })
	for _, h := range lifted {
		messages = append(messages, h.message())
	}
	if dryRun || len(lifted) == 0 {
		return messages, nil
	}
	if err := a.holds.edit(func(list *holdList) error { list.Holds = slices.DeleteFunc(list.Holds, named); return nil }); err != nil {
		return nil, err
	}
	a.reportHolds(api.ChangeKind_CHANGE_KIND_HOLD_LIFTED, lifted, why)
	return messages, nil
}

func (a *Agent) reportHolds(kind api.ChangeKind, changed []hold, why motive) {
	for _, h := range changed {
		a.own.Host(changeEvent(kind, why, h.describe()))
	}
	a.complain("holds", a.holds.write())
}

// meetHolds applies the holds that the sandbox has not yet been compared with.
func (s *sandbox) meetHolds() error {
	unmet := s.agent.holds.since(s.now().HoldsMet)
	if len(unmet) == 0 {
		return nil
	}
	if err := s.submit(unmet); err != nil || s.ended {
		return err
	}
	return s.store(func(r *record) { r.HoldsMet = unmet[len(unmet)-1].Serial })
}

// meetHoldsAfter applies the holds that a change of labels has brought the sandbox under.
func (s *sandbox) meetHoldsAfter(before *record) error {
	return s.submit(slices.DeleteFunc(s.agent.holds.since(0), func(h hold) bool { return before.matches(h.selector()) }))
}

func (s *sandbox) submit(holds []hold) (err error) {
	for _, h := range holds {
		r := s.now()
		done := r.Stopped != "" || r.Frozen && h.Action == api.ChangeKind_CHANGE_KIND_FREEZE || r.Isolated && h.Action == api.ChangeKind_CHANGE_KIND_ISOLATE
		if !done && r.matches(h.selector()) {
			err = errors.Join(err, s.act(h.Action, motive{caller: h.Caller, reason: strings.TrimSuffix(h.describe()+": "+h.Reason, ": ")}))
		}
	}
	return err
}
