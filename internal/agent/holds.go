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
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/enforcer"
	"github.com/palisade-sandbox/palisade/internal/statedir"
)

const (
	maxHolds    = 4096
	holdsSuffix = ".holds"
)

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

	writing sync.Mutex
	// unwritten is set while the file is out of date.
	unwritten atomic.Bool
}

type holdList struct {
	Serial int64  `json:"serial"`
	Holds  []hold `json:"holds"`
}

// load takes the holds of the host's agent if this is a private one, which finds them by that agent's socket.
func (h *holds) load(notes *enforcer.Enforcer, options Options) error {
	h.notes, h.file = notes, filepath.Join(options.StateDir, holdsName)
	source := h.file
	if options.Private {
		source = options.Socket + holdsSuffix
		if _, err := os.Lstat(source); err != nil && filepath.Dir(source) == runtimeDir {
			source = filepath.Join(DefaultStateDir, holdsName) // no agent has run since the boot
		}
	}
	data, err := notes.Note(holdsNote)
	h.unwritten.Store(err == nil)
	if errors.Is(err, fs.ErrNotExist) {
		data, err = os.ReadFile(source)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return fmt.Errorf("read the holds: %w", err)
	}
	h.list, err = decode[holdList](source, data)
	return err
}

// publish leaves a link beside the socket, so that a run still meets the holds while this agent is down.
func (h *holds) publish(socket string) error {
	file, err := filepath.Abs(h.file)
	if target, _ := os.Readlink(socket + holdsSuffix); err != nil || target == file {
		return err
	}
	if err := os.Remove(socket + holdsSuffix); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return os.Symlink(file, socket+holdsSuffix)
}

// all returns the holds, which the caller must not change.
func (h *holds) all() []hold {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.list.Holds
}

func (h *holds) matching(r *record) (matching []hold) {
	for _, held := range h.all() {
		if r.matches(held.selector()) {
			matching = append(matching, held)
		}
	}
	return matching
}

func serials(holds []hold) (numbers []int64) {
	for _, h := range holds {
		numbers = append(numbers, h.Serial)
	}
	return numbers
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
	h.list = next
	h.unwritten.Store(true)
	return nil
}

// write brings the file up to date.
func (h *holds) write() error {
	h.writing.Lock()
	defer h.writing.Unlock()
	if !h.unwritten.Swap(false) {
		return nil
	}
	h.mu.Lock()
	list := h.list
	h.mu.Unlock()
	if err := statedir.Replace(h.file, encode(list)); err != nil {
		h.unwritten.Store(true)
		return fmt.Errorf("the latest change to the holds would not survive a reboot: %w", err)
	}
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
	lifted := slices.DeleteFunc(slices.Clone(a.holds.all()), func(h hold) bool { return !named(h) })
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
}

// meetHolds applies the holds that match the sandbox and that it has not met.
func (s *sandbox) meetHolds() (err error) {
	if !s.holdsDue {
		return nil
	}
	holds := s.agent.holds.matching(s.now())
	for _, h := range holds {
		r := s.now()
		done := r.Stopped != "" || r.Frozen && h.Action == api.ChangeKind_CHANGE_KIND_FREEZE || r.Isolated && h.Action == api.ChangeKind_CHANGE_KIND_ISOLATE
		if !done && !slices.Contains(r.HoldsMet, h.Serial) {
			err = errors.Join(err, s.act(h.Action, motive{caller: h.Caller, reason: strings.TrimSuffix(h.describe()+": "+h.Reason, ": ")}))
		}
	}
	if met := serials(holds); err == nil && !s.ended && !slices.Equal(met, s.now().HoldsMet) {
		err = s.store(func(r *record) { r.HoldsMet = met })
	}
	s.holdsDue = err != nil
	return err
}
