package monitor

import (
	"errors"
	"fmt"
	"time"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/resolve"
	"github.com/palisade-sandbox/palisade/internal/table"
)

// maxErrorText keeps a verifier's log from outgrowing a message.
const maxErrorText = 4096

// answer carries out a request, and replies unless more of it is to come.
func (s *stream) answer(request *api.AgentMessage) {
	reply, err := s.carryOut(request)
	if reply == nil {
		return
	}
	s.writing.Lock()
	defer s.writing.Unlock()
	if request.GetEnforce() != nil && err == nil {
		_ = s.queue(s.status()) // so that the host knows by the reply whether flows are claimed
	}
	message := &api.SensorMessage{Body: &api.SensorMessage_Reply_{Reply: reply}}
	if err == nil {
		err = s.queue(message)
	}
	if err != nil {
		reply.Paths, reply.Failure = nil, errorText(err)
		_ = s.queue(message) // it is small
	}
	s.flush()
}

// carryOut ignores a host that has been replaced, whose request could undo its successor's.
func (s *stream) carryOut(request *api.AgentMessage) (reply *api.SensorMessage_Reply, err error) {
	s.turn.Lock()
	defer s.turn.Unlock()
	if !s.isCurrent() {
		return nil, nil
	}
	reply = &api.SensorMessage_Reply{Request: request.Request}
	switch part := request.GetEnforce(); {
	case request.GetWaive() != nil:
		if s.options.LSM != nil && s.options.OnWaived != nil {
			s.options.OnWaived()
		}
		return nil, nil
	case request.GetResolve() != nil:
		reply.Paths, err = s.resolve(request.GetResolve().Paths)
	case part == nil:
		err = errors.New("this palisade-guest doesn't know the request")
	case part.Processes == nil:
		s.addPart(part)
		return nil, nil
	default:
		s.addPart(part)
		err = s.enforce(part.Processes)
	}
	reply.PolicyTag = s.tag
	return reply, err
}

func (s *stream) resolve(paths [][]byte) ([]*api.SensorMessage_ResolvedPath, error) {
	names := make([]string, len(paths))
	for i, path := range paths {
		names[i] = string(path)
	}
	found, err := resolve.In(s.options.Root, names)
	if err != nil {
		return nil, err
	}
	answers := make([]*api.SensorMessage_ResolvedPath, len(names))
	for i, name := range names {
		answers[i] = &api.SensorMessage_ResolvedPath{Path: []byte(found.Paths[name]), MultiCall: found.MultiCall[name] != ""}
		for _, link := range found.Links[name] {
			answers[i].Links = append(answers[i].Links, []byte(link))
		}
	}
	return answers, nil
}

// addPart leaves the table empty after a gap, so that no part of one is ever enforced.
func (s *stream) addPart(part *api.AgentMessage_Enforce) {
	switch part.FirstCell {
	case 0:
		s.table = part.Cells
	case uint64(len(s.table)):
		s.table = append(s.table, part.Cells...)
	default:
		s.table = nil
	}
}

func (s *stream) enforce(processes *api.AgentMessage_Processes) error {
	compiled := s.table
	s.table = nil
	switch {
	case s.options.LSM != nil:
		return fmt.Errorf("its kernel can't enforce a policy: %w", s.options.LSM)
	case len(compiled) < table.HeaderCells:
		return errors.New("the compiled policy is incomplete")
	}
	limit := table.ProcessLimit{Max: processes.Max, Audited: processes.Audited}
	if processes.RaisedForNanos > 0 {
		limit.Raised, limit.RaisedUntil = processes.Raised, table.Now().Add(time.Duration(processes.RaisedForNanos))
	}
	if err := s.options.Kernel.Enforce(compiled, limit); err != nil {
		return err
	}
	s.tag = compiled.Tag()
	if s.options.OnEnforced != nil {
		s.options.OnEnforced()
	}
	return nil
}

func errorText(err error) []byte {
	text := err.Error()
	return []byte(text[:min(len(text), maxErrorText)])
}
