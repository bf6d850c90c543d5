package agent

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/enforcer"
	"github.com/palisade-sandbox/palisade/internal/workload"
)

// adopt takes over the sandboxes in the kernel, delivers what they did while no
// agent ran, and finishes whatever the last agent was in the middle of.
func (a *Agent) adopt() error {
	records, blanks := map[*enforcer.Sandbox]*record{}, map[string]*reporter{}
	for _, kernel := range a.enforcer.Sandboxes() {
		r, err := a.readRecord(kernel.Number())
		if records[kernel] = r; err == nil && r != nil {
			blanks[r.Instance], err = a.blankReporter(kernel.Number(), r)
		}
		if err != nil {
			return fmt.Errorf("adopt the sandboxes, whose rules stay in force: %w", err)
		}
	}
	reporters, rebooted, err := a.recollect(blanks)
	if err != nil {
		return err
	}
	if err := a.openSinks(reporters); err != nil {
		return err
	}
	for kernel, r := range records {
		if r == nil {
			// Its record comes before its first rule, and goes after its last.
			err = kernel.Remove()
		} else {
			err = a.register(kernel, r, reporters[r.Instance])
			delete(reporters, r.Instance)
		}
		if err != nil {
			return fmt.Errorf("adopt the sandboxes, whose rules stay in force: %w", err)
		}
	}
	a.reportStart(len(blanks))
	for _, report := range reporters {
		a.reportLost(report, rebooted)
	}
	if err := errors.Join(a.clearNotes(), a.listen()); err != nil {
		return err
	}
	// A sandbox's times never go back, so what happened meanwhile precedes anything new.
	if err := a.ring.Sync(a.life); err != nil {
		return err
	}
	a.resume()
	return nil
}

// readRecord returns nil for a sandbox that has none.
func (a *Agent) readRecord(number uint32) (*record, error) {
	name := noteName(recordNote, number)
	data, err := a.enforcer.Note(name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	r, err := decode[*record](name, data)
	if err == nil {
		r.policy, err = a.bundles.restore(r.Policy)
	}
	if err == nil && r.Previous != "" {
		r.previous, err = a.bundles.restore(r.Previous)
	}
	return r, err
}

// blankReporter returns a sandbox's reporter as it was before its first event.
func (a *Agent) blankReporter(number uint32, r *record) (*reporter, error) {
	report, name := newReporter(r.identity(), a.store, a.redactor), noteName(olderNote, number)
	data, err := a.enforcer.Note(name)
	if errors.Is(err, fs.ErrNotExist) {
		return report, nil
	} else if err != nil {
		return nil, err
	}
	older, err := decode[[]*api.Process](name, data)
	report.stream.Know(older)
	return report, err
}

// register makes a sandbox ready for its records in the ring.
func (a *Agent) register(kernel *enforcer.Sandbox, r *record, report *reporter) error {
	w, err := a.workloads.Open(r.Workload)
	if err != nil {
		return err
	}
	var holder *workload.Workload
	if r.Launch != nil {
		if holder, err = a.workloads.Open(r.Launch.Holder); err != nil {
			return errors.Join(err, w.Close())
		}
	}
	s := a.newSandbox(kernel, r, w, holder, report)
	if s.machine, err = a.openMachine(r); err != nil {
		return errors.Join(err, s.letGo())
	}
	s.wiring.missing, s.unrestrained = true, true
	if r.Change != nil && !report.changed.Before(r.Change.At) {
		s.reported = r.Change
	}
	a.sandboxes.add(s)

	if s.paths, err = a.readPaths(kernel.Number()); err != nil {
		return err
	}
	report.stream.SetIdentity(r.identity())
	if r.previous != nil {
		s.cite(r.previous.Policy, r.previous.rules)
	}
	s.cite(r.policy.Policy, r.policy.rules)
	for i := range r.Grants {
		if _, err := s.granted(r, r.Grants[i:]); err != nil {
			return err
		}
	}
	if r.hasMembers() {
		s.nameProcesses()
	}
	if r.VM != nil && r.hasMembers() {
		_, err = s.vmmPolicy()
	}
	return err
}

func (a *Agent) reportStart(adopted int) {
	detail := fmt.Sprintf("%d sandboxes were adopted", adopted)
	if a.enforcer.Upgraded() {
		detail += ", and the programs were upgraded"
	}
	a.own.Host(changeEvent(api.ChangeKind_CHANGE_KIND_AGENT_START, motive{caller: workload.Self()}, detail))
}

// reportLost ends the stream of a sandbox that the kernel no longer knows.
func (a *Agent) reportLost(report *reporter, rebooted bool) {
	if report.stream.Ended() {
		return
	}
	if !rebooted {
		const detail = "its pins were removed while no agent ran, so nothing confines its processes, if it has any; attach it again"
		report.finding(api.FindingKind_FINDING_KIND_TAMPERING, detail)
		a.options.Warn(fmt.Sprintf("sandbox %s: %s", report.stream.Identity().GetId(), detail))
	}
	report.end(&api.Ended{Cause: api.EndCause_END_CAUSE_LOST})
}

// clearNotes deletes those that a crash left behind.
func (a *Agent) clearNotes() error {
	names, err := a.enforcer.NoteNames()
	for _, name := range names {
		kind := name[:strings.IndexByte(name, '-')+1]
		number, _ := strconv.ParseUint(name[len(kind):], 10, 32)
		if kind == policyNote && !a.bundles.uses(name) || slices.Contains(sandboxNotes, kind) && a.sandboxes.numbered(uint32(number)) == nil {
			err = errors.Join(err, a.enforcer.DeleteNote(name))
		}
	}
	return err
}

// resume puts every record in force again, and starts the watches.
func (a *Agent) resume() {
	// Faults are looked for first, as what follows would mend some in silence.
	faults := a.enforcer.Repair()
	inParallel(a.sandboxes.all(), func(s *sandbox) error {
		return s.locked(func() error {
			if err := s.resume(); err != nil && !s.ended {
				// Its rules are still in the kernel, so it may run on. The watch tries again, and reports a failure.
				s.warn(fmt.Sprintf("not all of its state could be adopted: %v", err))
			}
			if !s.ended {
				s.tend()
			}
			return nil
		})
	})
	a.reportFaults(faults)
	a.commit()
}

func (s *sandbox) resume() error {
	r := s.now()
	if !r.Attached {
		return s.undoAttach(nil)
	}
	s.trackMembers()
	if r.hasGuest() {
		s.dialGuest()
	}
	s.announce(nil)
	switch {
	case r.Ending != 0:
		return s.end(&api.Ended{})
	case r.Stopped != "":
		return s.stop()
	}
	return s.look()
}

// reconnect puts the record's rules in force, and serves its links again.
func (s *sandbox) reconnect() error {
	links, err := s.now().relocate()
	if err != nil {
		return err
	}
	defer closeLinks(links)
	if r := s.now(); len(links) < len(r.Links) && !r.findsTaps() {
		s.unplugged.CompareAndSwap(nil, new(time.Now()))
	}
	if err := errors.Join(s.wiring.close(), s.watchAddresses(links)); err != nil {
		return err
	}
	if err := s.refresh(); err != nil {
		return err
	}
	err = s.guard(links)
	s.wiring.missing = err != nil
	return err
}
