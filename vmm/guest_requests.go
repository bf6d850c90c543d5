package vmm

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"path"
	"slices"
	"strings"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/resolve"
	"github.com/palisade-sandbox/palisade/internal/table"
	"github.com/palisade-sandbox/palisade/internal/wire"
)

// Batch sizes that keep messages within their limits.
const (
	pathsPerMessage = 100
	cellsPerMessage = 64 << 10
)

var errConnectionEnded = errors.New("the connection ended")

// Resolve follows the symbolic links in absolute paths, inside the workload's root.
func (g *Guest) Resolve(ctx context.Context, paths []string) (resolve.Resolution, error) {
	var result resolve.Builder
	for batch := range slices.Chunk(paths, pathsPerMessage) {
		request := &api.AgentMessage{Body: &api.AgentMessage_Resolve_{Resolve: &api.AgentMessage_Resolve{Paths: byteStrings(batch)}}}
		reply, err := g.call(ctx, slices.Values([]*api.AgentMessage{request}))
		if err == nil {
			err = addAnswers(&result, batch, reply.Paths)
		}
		if err != nil {
			return resolve.Resolution{}, fmt.Errorf("resolve the policy's paths in the guest: %w", err)
		}
	}
	return result.Resolution, nil
}

func addAnswers(result *resolve.Builder, paths []string, answers []*api.SensorMessage_ResolvedPath) error {
	if len(answers) != len(paths) {
		return fmt.Errorf("%w: it gave %d answers for %d paths", ErrGuestStream, len(answers), len(paths))
	}
	for i, answer := range answers {
		resolved := string(answer.Path)
		if !path.IsAbs(resolved) || path.Clean(resolved) != resolved || len(resolved) > table.MaxPath || strings.Contains(resolved, "\x00") {
			return fmt.Errorf("%w: it resolved %q to the bad path %s", ErrGuestStream, paths[i], guestText(answer.Path))
		}
		var links []string
		for _, link := range answer.Links {
			links = append(links, string(link))
		}
		if err := result.Add(paths[i], resolved, links, answer.MultiCall); err != nil {
			return err
		}
	}
	return nil
}

// Enforce returns once the guest's kernel enforces a compiled policy and a limit,
// in place of any others, on everything but its init. RaisedUntil is by the host's
// clock. If ctx ends first they may still take effect, but never after those of a
// later call.
func (g *Guest) Enforce(ctx context.Context, compiled []uint64, limit table.ProcessLimit) error {
	if len(compiled) == 0 {
		return errors.New("the compiled policy is empty")
	}
	_, err := g.call(ctx, func(yield func(*api.AgentMessage) bool) {
		for first := 0; first < len(compiled); first += cellsPerMessage {
			end := min(first+cellsPerMessage, len(compiled))
			part := &api.AgentMessage_Enforce{FirstCell: uint64(first), Cells: compiled[first:end]}
			if end == len(compiled) {
				part.Processes = &api.AgentMessage_Processes{Max: limit.Max, Audited: limit.Audited}
				if now := table.Now(); limit.RaisedUntil > now {
					part.Processes.Raised, part.Processes.RaisedForNanos = limit.Raised, int64(limit.RaisedUntil.Sub(now))
				}
			}
			if !yield(&api.AgentMessage{Body: &api.AgentMessage_Enforce_{Enforce: part}}) {
				return
			}
		}
	})
	if err != nil {
		return fmt.Errorf("enforce the policy in the guest: %w", err)
	}
	return nil
}

// call sends a request, again on each new connection, until it has the reply.
func (g *Guest) call(ctx context.Context, parts iter.Seq[*api.AgentMessage]) (*api.SensorMessage_Reply, error) {
	select {
	case g.turn <- struct{}{}:
		defer func() { <-g.turn }()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	g.requests++
	for {
		state, err := g.await(ctx, func(s guestState) bool { return s.connection != nil })
		if err != nil {
			return nil, err
		}
		switch reply, err := state.connection.call(ctx, g.requests, parts); {
		case errors.Is(err, errConnectionEnded):
			if _, err := g.await(ctx, func(s guestState) bool { return s.connection != state.connection }); err != nil {
				return nil, err
			}
		case len(reply.GetFailure()) > 0:
			return nil, errors.New(guestText(reply.Failure))
		default:
			return reply, err
		}
	}
}

func (c *guestConnection) call(ctx context.Context, request uint64, parts iter.Seq[*api.AgentMessage]) (*api.SensorMessage_Reply, error) {
	c.awaited.Store(request)
	defer c.awaited.Store(0)
	for part := range parts {
		part.Request = request
		data, err := wire.AppendDelimited(nil, part, wire.MaxAgentMessage)
		if err != nil {
			return nil, err
		}
		select {
		case c.requests <- data:
		case <-c.ended:
			return nil, errConnectionEnded
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
	for {
		select {
		case reply := <-c.replies:
			if reply.Request == request { // the others' callers gave up
				return reply, nil
			}
		case <-c.ended:
			return nil, errConnectionEnded
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}
