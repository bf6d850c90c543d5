package launcher

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"syscall"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/agent"
	"github.com/palisade-sandbox/palisade/internal/control"
	"github.com/palisade-sandbox/palisade/internal/network"
	"github.com/palisade-sandbox/palisade/vmm"
)

// sandbox is what a run builds. Its life is execute, finish and dismantle.
type sandbox struct {
	*run
	agent     control.Service
	footprint footprint

	// These are set as execute gets to them.
	netns    *os.File
	link     *network.Link
	session  *vmm.Session
	identity *api.Sandbox
	events   *follower
	// exited is set if the workload ran to its end, and lost if the sandbox's init didn't.
	exited bool
	lost   error
}

// execute returns the workload's exit code.
func (s *sandbox) execute(ctx context.Context) (int, error) {
	if err := s.launch(ctx); err != nil {
		return 0, err
	}
	// Errors in passing a signal or a size on are dropped: Wait reports a broken session.
	command := s.spec.Command
	if s.streams.window() != nil {
		restore, err := s.streams.lend(func(size vmm.WindowSize) { _ = s.session.Resize(size) })
		if err != nil {
			return 0, err
		}
		defer restore()
		command.Terminal = s.streams.window()
	}
	start := func() error {
		if err := context.Cause(ctx); err != nil {
			return err
		}
		return s.session.Start(command)
	}
	if err := s.signals.connect(start, func(number syscall.Signal) { _ = s.session.Signal(number) }); err != nil {
		return 0, err
	}

	exit, err := s.session.Wait(ctx)
	var ownOutput *fs.PathError
	if s.exited = err == nil; !s.exited && ctx.Err() == nil && !errors.As(err, &ownOutput) {
		s.lost = err
	}
	if s.exited && exit.Message != "" {
		s.streams.warn(exit.Message)
	}
	return exit.Code, err
}

// finish tells the agent how the sandbox ended, waits for its last event, and returns the run's result.
func (s *sandbox) finish(ctx context.Context, code int, failure error) (int, error) {
	if s.identity == nil {
		return code, failure
	}
	request := &api.FinishRequest{Id: s.identity.GetId(), Instance: s.identity.GetInstance(), ExitCode: int32(code), CutShort: !s.exited}
	if failure != nil {
		request.ExitCode = ExitFailure
	}
	if s.lost != nil {
		request.Failure = s.lost.Error()
	}
	if s.events == nil {
		_, err := s.agent.Finish(context.WithoutCancel(ctx), request)
		return code, errors.Join(failure, err)
	}
	// The sandbox may have ended already, by an unload that took the agent with it.
	_, err := s.agent.Finish(s.events.untilEnded, request)
	if err != nil && s.events.untilEnded.Err() == nil {
		s.events.stop()
		return code, errors.Join(failure, errIncomplete, err)
	}
	seen, err := s.events.wait(ctx)
	if errors.Is(failure, err) {
		err = nil
	}
	switch {
	case seen.stopped:
		s.streams.warn("the sandbox was stopped: " + seen.whyStopped)
		if s.lost != nil {
			failure = nil
		}
		code = agent.KilledCode
	case failure == nil && seen.guestFault != "":
		failure = errors.New(seen.guestFault)
	}
	return code, errors.Join(failure, err)
}

// dismantle ends the sandbox's processes and removes its link.
func (s *sandbox) dismantle() (err error) {
	if s.session != nil {
		err = s.session.Close()
	}
	err = errors.Join(err, s.footprint.group.Kill())
	if s.link != nil {
		err = errors.Join(err, s.link.Close())
	}
	if s.netns != nil {
		err = errors.Join(err, s.netns.Close())
	}
	return err
}
