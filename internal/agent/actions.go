package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/table"
)

// actionPatience is how long processes get to die or to freeze. One that is stuck in the kernel can take longer.
const actionPatience = time.Minute

// errStopped cuts an attach short.
var errStopped = errors.New("the sandbox was stopped while it was being attached")

// Stop implements control.Service.
func (a *Agent) Stop(ctx context.Context, request *api.ActRequest) (*api.ActResponse, error) {
	return a.act(ctx, api.ChangeKind_CHANGE_KIND_STOP, request)
}

// Freeze implements control.Service.
func (a *Agent) Freeze(ctx context.Context, request *api.ActRequest) (*api.ActResponse, error) {
	return a.act(ctx, api.ChangeKind_CHANGE_KIND_FREEZE, request)
}

// Isolate implements control.Service.
func (a *Agent) Isolate(ctx context.Context, request *api.ActRequest) (*api.ActResponse, error) {
	return a.act(ctx, api.ChangeKind_CHANGE_KIND_ISOLATE, request)
}

// Release implements control.Service.
func (a *Agent) Release(ctx context.Context, request *api.ActRequest) (*api.ActResponse, error) {
	if request.GetHold() {
		return nil, invalid(errors.New("a release can't be held"))
	}
	return a.act(ctx, api.ChangeKind_CHANGE_KIND_RELEASE, request)
}

func checkSelector(selector *api.Selector) error {
	if (len(selector.GetIds()) == 0) == (len(selector.GetLabels()) == 0) {
		return errors.New("select sandboxes either by ID or by label")
	}
	if i := slices.IndexFunc(selector.GetIds(), func(id string) bool { return !validID.MatchString(id) }); i >= 0 {
		return fmt.Errorf("%.140q can't be a sandbox's ID", selector.GetIds()[i])
	}
	return checkLabels(selector.GetLabels())
}

// act goes on if its caller gives up: half a stop is worse than a late one.
func (a *Agent) act(ctx context.Context, action api.ChangeKind, request *api.ActRequest) (*api.ActResponse, error) {
	selector := request.GetSelector()
	why, err := motiveOf(ctx, request.GetReason())
	if err = cmp.Or(err, checkSelector(selector)); err != nil {
		return nil, invalid(err)
	}
	if err := a.enter(); err != nil {
		return nil, err
	}
	defer a.calls.RUnlock()
	defer a.commit()

	response, holdErr := &api.ActResponse{}, error(nil)
	if action == api.ChangeKind_CHANGE_KIND_RELEASE {
		response.Lifted, holdErr = a.liftHolds(selector, why, request.GetDryRun())
	} else if request.GetHold() && !request.GetDryRun() {
		holdErr = a.addHold(action, selector, why)
	}
	sandboxes := a.sandboxes.selected(selector)
	var errs []error
	if !request.GetDryRun() {
		errs = inParallel(sandboxes, func(s *sandbox) error { return s.obey(action, selector, why) })
	}
	// This waits for the disk, so it comes last.
	a.complain("holds", a.holds.write())
	var failures []error
	for i, s := range sandboxes {
		if errs == nil || errs[i] == nil {
			response.Ids = append(response.Ids, s.now().ID)
		} else if !errors.Is(errs[i], errEnded) {
			failures = append(failures, fmt.Errorf("%s: %w", s.now().ID, errs[i]))
		}
	}
	if len(failures) > 0 {
		holdErr = errors.Join(fmt.Errorf("%s took effect on %d of %d sandboxes", verb(action), len(response.Ids), len(response.Ids)+len(failures)),
			errors.Join(failures[:min(len(failures), 10)]...), holdErr)
	}
	if holdErr != nil {
		return nil, refused(holdErr)
	}
	return response, nil
}

func verb(action api.ChangeKind) string {
	return strings.ToLower(strings.TrimPrefix(action.String(), "CHANGE_KIND_"))
}

// obey carries out an operator's action.
func (s *sandbox) obey(action api.ChangeKind, selector *api.Selector, why motive) error {
	if action == api.ChangeKind_CHANGE_KIND_STOP {
		s.abort(errStopped)
		s.stopAsked(errors.New("it is being stopped"))
	}
	err := s.locked(func() error {
		if action == api.ChangeKind_CHANGE_KIND_RELEASE {
			return s.release(why, len(selector.GetIds()) > 0)
		}
		return s.act(action, why)
	})
	if errors.Is(err, errEnded) && action == api.ChangeKind_CHANGE_KIND_STOP && s.cutShort != nil {
		s.agent.own.Host(changeEvent(action, why, fmt.Sprintf("%s, which was being attached", s.now().ID)))
		return *s.cutShort
	}
	if err == nil && action == api.ChangeKind_CHANGE_KIND_RELEASE {
		// A guest takes now what changed while it was frozen.
		if _, err := s.awaitGuest(s.life); s.life.Err() == nil {
			return err
		}
	}
	return err
}

// act stops, freezes or isolates the sandbox. It does so even if the record can't
// be stored, and if it fails, the watch tries again.
func (s *sandbox) act(action api.ChangeKind, why motive) error {
	if r := s.now(); action == api.ChangeKind_CHANGE_KIND_ISOLATE && r.beyondIsolation() != "" {
		return fmt.Errorf("it has no link to cut: %s; freeze or stop it", r.beyondIsolation())
	}
	stored := s.store(func(r *record) {
		r.because(action, why, "")
		r.Halted = false
		switch action {
		case api.ChangeKind_CHANGE_KIND_STOP:
			r.Stopped = cmp.Or(r.Stopped, why.reason, "no reason was given")
		case api.ChangeKind_CHANGE_KIND_FREEZE:
			r.setFrozen(true)
		default:
			r.Isolated = true
		}
	})
	if s.now().Stopped != "" {
		return errors.Join(s.stop(), stored)
	}
	if err := s.restrain(); err != nil {
		return errors.Join(err, stored)
	}
	s.reportChange()
	return stored
}

// stop cuts the sandbox off and kills it. Only then does it report that, which can wait for the disk.
func (s *sandbox) stop() (err error) {
	if s.now().hasMembers() {
		// With no forks, nothing can outrun the kill.
		err = s.kernel.SetProcessLimit(table.ProcessLimit{Max: 1})
	}
	err = errors.Join(err, s.kernel.CloseLinks())
	err = errors.Join(err, s.killIfAlive())
	s.reportChange()
	return errors.Join(err, s.reap())
}

// release thaws and reconnects the sandbox. Unless it was named, it stays as the remaining holds want it.
func (s *sandbox) release(why motive, named bool) error {
	r := s.now()
	if r.Stopped != "" {
		return errEnded
	}
	var frozen, isolated bool
	var kept []string
	holds := s.agent.holds.matching(r)
	for _, h := range holds {
		if !named {
			frozen = frozen || r.Frozen && h.Action == api.ChangeKind_CHANGE_KIND_FREEZE
			isolated = isolated || r.Isolated && h.Action == api.ChangeKind_CHANGE_KIND_ISOLATE
			kept = append(kept, "still under the "+h.describe())
		}
	}
	// The deadline moves before anything runs.
	_, err := s.change(func(r *record) {
		r.because(api.ChangeKind_CHANGE_KIND_RELEASE, why, strings.Join(kept, "; "))
		r.setFrozen(frozen)
		r.Isolated, r.HoldsMet, r.Halted = isolated, serials(holds), false
	})
	if err = cmp.Or(err, s.restrain()); err != nil {
		return err
	}
	s.degraded.Store(nil)
	s.reportChange()
	return nil
}

// restrain makes the sandbox as frozen and as isolated as its record says.
func (s *sandbox) restrain() (err error) {
	defer func() { s.unrestrained = err != nil }()
	r := s.now()
	if r.NoLink == "" {
		err = s.kernel.Isolate(r.Isolated)
	}
	if !r.Frozen {
		return errors.Join(err, s.thaw())
	}
	if err = errors.Join(err, s.freeze()); err == nil && r.limit(duration, nil) != 0 {
		err = s.refresh() // its deadline is off while it is frozen
	}
	return err
}

func (s *sandbox) freeze() error {
	var stored error
	if !s.now().Froze {
		stored = errors.Join(s.store(func(r *record) { r.Froze = true }), s.pauseVM())
	}
	ctx, cancel := context.WithTimeout(s.agent.life, actionPatience)
	defer cancel()
	return errors.Join(s.workload.Freeze(ctx), stored)
}

// thaw undoes freeze. It leaves alone a cgroup that its owner has frozen.
func (s *sandbox) thaw() error {
	if !s.now().Froze {
		return nil
	}
	if err := s.workload.Thaw(); err != nil {
		return err
	}
	if err := s.resumeVM(); err != nil {
		return err
	}
	return s.store(func(r *record) { r.Froze, r.Paused = false, false })
}

func (s *sandbox) kill() error {
	ctx, cancel := context.WithTimeout(s.agent.life, actionPatience)
	defer cancel()
	return s.workload.Kill(ctx)
}
