package vmm

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"time"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/table"
	"github.com/palisade-sandbox/palisade/internal/wire"
)

// Batch sizes that keep messages within their limits.
const (
	pathsPerMessage = 100
	// maxLinkBytes bounds what the host keeps of the links that a guest reports.
	maxLinkBytes    = 16 << 20
	cellsPerMessage = 64 << 10
)

// Resolution says what paths lead to in the workload's root.
type Resolution struct {
	// Paths maps each path to its form without symbolic links. A tail that
	// doesn't exist is kept as written.
	Paths map[string]string
	// MultiCall holds those of Paths that are one of the many names of a
	// program such as BusyBox.
	MultiCall map[string]string
	// Links says, for those of Paths that lead through symbolic links, where the links lie.
	Links map[string][]string
}

func (s *Session) handshake(ctx context.Context, setup *api.HostMessage_Setup) error {
	reply, err := s.exchange(ctx, "boot")
	if err != nil {
		return err
	}
	hello := reply.GetHello()
	if hello == nil {
		return unexpected(reply)
	}
	if hello.Version != wire.Version {
		return fmt.Errorf("%s speaks protocol %d, not %d; install it together with palisade", s.spec.Guest, hello.Version, wire.Version)
	}
	s.info.Kernel = guestText(hello.KernelRelease)

	setup.ClockUnixNano = time.Now().UnixNano()
	reply, err = s.exchange(ctx, "set up the sandbox", &api.HostMessage{Body: &api.HostMessage_Setup_{Setup: setup}})
	if err != nil {
		return err
	}
	ready := reply.GetReady()
	if ready == nil || len(ready.Users) > wire.MaxUsers {
		return unexpected(reply)
	}
	s.info.Users = make(map[uint32]string, len(ready.Users))
	for uid, name := range ready.Users {
		s.info.Users[uid] = guestText(name[:min(len(name), wire.MaxUserName)])
	}
	if s.spec.Boundary == VM {
		s.clockOffset = time.Until(time.Unix(0, ready.ClockUnixNano))
		if len(ready.LsmError) > 0 {
			s.info.LSM = errors.New(guestText(ready.LsmError))
		}
	}
	return nil
}

// Resolve follows the symbolic links in absolute paths, inside the workload's root.
func (s *Session) Resolve(ctx context.Context, paths []string) (Resolution, error) {
	result := Resolution{Paths: map[string]string{}, MultiCall: map[string]string{}, Links: map[string][]string{}}
	linkBytes := 0
	for batch := range slices.Chunk(paths, pathsPerMessage) {
		request := &api.HostMessage_Resolve{Paths: byteStrings(batch)}
		reply, err := s.exchange(ctx, "resolve the policy's paths", &api.HostMessage{Body: &api.HostMessage_Resolve_{Resolve: request}})
		if err != nil {
			return Resolution{}, err
		}
		answers := reply.GetResolved().GetPaths()
		if len(answers) != len(batch) {
			return Resolution{}, unexpected(reply)
		}
		for i, answer := range answers {
			resolved := string(answer.Path)
			if !path.IsAbs(resolved) || path.Clean(resolved) != resolved || len(resolved) > table.MaxPath || bytes.IndexByte(answer.Path, 0) >= 0 {
				return Resolution{}, fmt.Errorf("%w: it resolved %q to the bad path %s", ErrGuestStream, batch[i], guestText(answer.Path))
			}
			result.Paths[batch[i]] = resolved
			for _, link := range answer.Links {
				if linkBytes += len(link) + 16; linkBytes > maxLinkBytes {
					return Resolution{}, fmt.Errorf("the policy's paths lead through more than %d MiB of links; name their targets", maxLinkBytes>>20)
				}
				result.Links[batch[i]] = append(result.Links[batch[i]], string(link))
			}
			if answer.MultiCall {
				result.MultiCall[batch[i]] = resolved
			}
		}
	}
	return result, nil
}

// Enforce returns once a VM's kernel enforces a compiled policy on everything
// but init. For a Process, confine Spec.WorkloadCgroup instead.
func (s *Session) Enforce(ctx context.Context, compiled []uint64) error {
	switch {
	case s.spec.Boundary != VM:
		return errors.New("only a VM enforces a policy itself")
	case s.info.LSM != nil:
		return fmt.Errorf("the guest kernel can't enforce a policy: %w", s.info.LSM)
	case s.enforcing:
		return errors.New("a policy is already in force")
	case len(compiled) == 0:
		return errors.New("the compiled policy is empty")
	}
	var parts []*api.HostMessage
	for cells := range slices.Chunk(compiled, cellsPerMessage) {
		parts = append(parts, &api.HostMessage{Body: &api.HostMessage_TablePart_{TablePart: &api.HostMessage_TablePart{Cells: cells}}})
	}
	parts[len(parts)-1].GetTablePart().Last = true
	reply, err := s.exchange(ctx, "enforce the policy in the guest", parts...)
	if err != nil {
		return err
	}
	if reply.GetEnforcing() == nil {
		return unexpected(reply)
	}
	s.enforcing = true
	return nil
}

func byteStrings(texts []string) [][]byte {
	result := make([][]byte, len(texts))
	for i, text := range texts {
		result[i] = []byte(text)
	}
	return result
}
