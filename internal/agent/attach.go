package agent

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/enforcer"
	"github.com/palisade-sandbox/palisade/internal/control"
	"github.com/palisade-sandbox/palisade/internal/resolve"
	"github.com/palisade-sandbox/palisade/internal/table"
)

// Attach implements control.Service.
func (a *Agent) Attach(ctx context.Context, request *api.AttachRequest) (*api.AttachResponse, error) {
	if err := checkAttach(request); err != nil {
		return nil, invalid(err)
	}
	if err := a.enter(); err != nil {
		return nil, err
	}
	defer a.calls.RUnlock()
	for {
		if rival := a.sandboxes.named(request.GetId()); rival != nil {
			if response, err := rival.contest(request); !errors.Is(err, errEnded) {
				return response, err
			}
		}
		response, rival, err := a.attach(ctx, request, nil)
		if rival == nil {
			return response, refused(err)
		}
		if response, err := rival.contest(request); !errors.Is(err, errEnded) {
			return response, err
		}
	}
}

// contest answers a request that wants the ID, processes or links of s. The
// error is errEnded if s has made way, as it does when its processes are gone.
func (s *sandbox) contest(request *api.AttachRequest) (response *api.AttachResponse, err error) {
	err = s.locked(func() error {
		if err := s.reap(); err != nil {
			return internal(err)
		}
		switch r := s.now(); {
		case s.ended:
			return errEnded
		case r.yields() && (request.GetPid() == r.PID || request.GetCgroup() != "" && r.ID != request.GetId() && s.inCgroup(request.GetCgroup())):
			return cmp.Or(internal(s.handOver(request.GetId())), errEnded)
		case r.ID != request.GetId():
			return refused(fmt.Errorf("those processes or links belong to sandbox %s; detach it first", r.ID))
		case r.Request != requestDigest(request):
			return coded(connect.CodeAlreadyExists,
				fmt.Errorf("sandbox %s exists, and was attached by a different request; update changes its policy and labels", r.ID))
		case r.Stopped != "":
			return refused(fmt.Errorf("sandbox %s was stopped: %s", r.ID, r.Stopped))
		}
		links, err := s.now().relocate()
		if closeLinks(links); err != nil {
			return internal(err)
		} else if len(links) < len(s.now().Links) && !s.now().findsTaps() {
			return refused(fmt.Errorf("sandbox %s exists, but %s", s.now().ID, linkDeleted))
		}
		response = &api.AttachResponse{Sandbox: s.status(), Cursor: s.now().Cursor}
		return nil
	})
	return response, err
}

func requestDigest(request *api.AttachRequest) string {
	request = proto.CloneOf(request)
	request.Wait = nil
	data, _ := proto.MarshalOptions{Deterministic: true}.Marshal(request) // it arrived as protobuf
	return digest(data)
}

// attach makes a sandbox, or returns the one that is in its way.
func (a *Agent) attach(ctx context.Context, request *api.AttachRequest, by *discovery) (_ *api.AttachResponse, rival *sandbox, err error) {
	found, err := a.survey(ctx, request, by != nil)
	if err != nil {
		return nil, nil, err
	}
	defer closeLinks(found.links)
	r := found.record
	r.Instance, r.Request, r.Cursor = strings.ToLower(rand.Text()), requestDigest(request), a.spool.End()
	if r.policy, err = a.bundles.store(found.policy); err != nil {
		return nil, nil, errors.Join(err, found.close())
	}
	r.Policy = r.policy.note
	kernel, err := a.enforcer.NewSandbox()
	if err != nil {
		a.bundles.drop(r.policy)
		return nil, nil, errors.Join(coded(connect.CodeResourceExhausted, err), found.close())
	}

	s := a.newSandbox(kernel, r, found.workload, found.holder, newReporter(r.identity(), a.store, a.redactor))
	s.machine = found.machine
	ctx, s.abort = context.WithCancelCause(ctx)
	defer s.abort(nil)
	defer context.AfterFunc(s.life, func() { s.abort(unavailable(context.Cause(s.life))) })()
	s.mu.Lock()
	defer s.mu.Unlock()
	if rival := a.sandboxes.claim(s); rival != nil {
		err := kernel.Remove()
		s.discard()
		return nil, rival, err
	}
	warnings, err := s.establish(ctx, request, found.links)
	if err != nil {
		return nil, nil, errors.Join(err, s.undoAttach(context.Cause(ctx)))
	}
	defer a.commit()
	s.announce(control.Caller(ctx))
	s.announceAddresses()
	s.tend()
	s.follow(directoryChanged)
	if err := s.arrive(); err != nil {
		return nil, nil, err
	}
	if by != nil {
		if err := s.admitDiscovered(by.problem); err != nil {
			return nil, nil, err
		}
	}
	return &api.AttachResponse{Sandbox: s.status(), Warnings: append(found.warnings, warnings...), Cursor: r.Cursor}, nil, nil
}

// establish puts the rules in force.
func (s *sandbox) establish(ctx context.Context, request *api.AttachRequest, links []table.Link) (warnings []string, err error) {
	if err := s.store(func(r *record) { r.Started, r.Since = time.Now(), table.Now() }); err != nil {
		return nil, err
	}
	if err := s.watchAddresses(links); err != nil {
		return nil, err
	}
	r := s.now()
	rules, warnings, err := s.compile(r)
	if err != nil {
		return nil, err
	}
	if err := s.install(hostRules{terms: rules.terms}); err != nil {
		return nil, err
	}
	if err := s.guard(links); err != nil {
		return nil, err
	}
	switch {
	case r.VM != nil:
		warnings, err = s.establishVM(ctx, request)
	case r.onHost():
		err = cmp.Or(s.grantDevices(r), s.confine(rules.tasks, request.GetLaunch().GetProtect()))
	}
	if err = cmp.Or(err, context.Cause(ctx)); err != nil {
		return nil, err
	}
	if err := s.describeProcesses(); err != nil {
		return nil, err
	}
	// Waiting for a guest, or for programs to load, is not running time.
	settle := func(r *record) { r.Attached, r.Started, r.Since = true, time.Now(), table.Now() }
	if r.limit(duration, nil) == 0 {
		return warnings, s.store(settle)
	}
	_, err = s.change(settle)
	return warnings, err
}

// confine makes the workload's tasks members, those that exist and those to come.
func (s *sandbox) confine(rules taskRules, protect []string) error {
	for _, path := range protect {
		if err := s.kernel.Protect(path); err != nil {
			return err
		}
	}
	if err := s.kernel.SetProcessLimit(rules.limit); err != nil {
		return err
	}
	scope := enforcer.Scope{Cgroup: s.workload.CgroupDir(), PID: int(s.now().PID), RootPID: s.rootPID()}
	if err := s.kernel.Confine(scope, rules.table); err != nil {
		return err
	}
	s.tableKey = rules.key
	return nil
}

// describeProcesses tells the stream of the processes that are older than the
// sandbox. No event does that, so a note keeps them for an agent that has no checkpoint.
func (s *sandbox) describeProcesses() error {
	if !s.now().hasMembers() {
		return nil
	}
	s.nameProcesses()
	older := s.workload.Describe()
	if len(older) == 0 {
		return nil
	}
	s.report.tell(older) // which redacts them
	return s.agent.enforcer.SetNote(noteName(olderNote, s.kernel.Number()), encode(older))
}

func (s *sandbox) nameProcesses() {
	if s.now().onHost() {
		if root, err := s.hostRoot(); err == nil {
			s.report.stream.SetUsers(resolve.Users(root))
		}
	}
	s.report.know(s.workload.Describe)
}

// trackMembers has stops and freezes reach a process wherever it has moved.
func (s *sandbox) trackMembers() {
	if s.now().hasMembers() {
		s.workload.SetMembers(s.kernel.Members)
	}
}

// undoAttach leaves things as they were before an attach that failed. cause is why it was cut short, if it was.
func (s *sandbox) undoAttach(cause error) (err error) {
	switch {
	case errors.Is(cause, errStopped):
		s.trackMembers()
		err = s.kill()
		s.cutShort = new(err)
	case s.now().StartedVM:
		err = s.unstartVM()
	default:
		err = s.kernel.RestoreLinks()
	}
	err = errors.Join(err, s.disconnect(), s.kernel.Remove())
	s.discard()
	return err
}

// announce sends the start event, unless it has been sent.
func (s *sandbox) announce(caller *api.Caller) {
	r := s.now()
	if !s.report.start(&api.Started{Manifest: s.manifest(), Caller: caller}) {
		return
	}
	if shortfall, _ := r.riskShortfall(r.policy.Policy); shortfall != "" && r.AcceptWeaker {
		s.report.finding(api.FindingKind_FINDING_KIND_WEAKER_BOUNDARY, shortfall)
	}
	s.reportDevices(nil, r.Devices)
}

// arrive applies the holds to a new sandbox. It is an error if one stops it.
func (s *sandbox) arrive() error {
	if err := s.meetHolds(); err != nil {
		s.degrade(err)
		return err
	}
	if r := s.now(); r.Stopped != "" {
		// Its caller hears of this, and so starts nothing that would have to be waited for.
		return errors.Join(fmt.Errorf("sandbox %s was stopped on arrival: %s", r.ID, r.Stopped), s.end(&api.Ended{}))
	}
	return nil
}
