package agent

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/control"
	"github.com/palisade-sandbox/palisade/internal/statedir"
	"github.com/palisade-sandbox/palisade/internal/workload"
)

// Unload implements control.Service. Only Close may follow it.
func (a *Agent) Unload(ctx context.Context, request *api.UnloadRequest) (*api.UnloadResponse, error) {
	why, err := motiveOf(ctx, request.GetReason())
	if err != nil {
		return nil, err
	}
	a.closing.Lock()
	defer a.closing.Unlock()
	response, err := a.detachAll(why)
	if err != nil {
		return nil, err
	}
	err = errors.Join(a.quiesce(), a.holds.write(), a.enforcer.Unload())
	if err == nil && a.config.Pins == "" {
		err = statedir.RemovePins(filepath.Join(a.options.StateDir, statedir.PinsName))
	}
	if err != nil {
		return nil, internal(err)
	}
	a.own.Host(changeEvent(api.ChangeKind_CHANGE_KIND_UNLOAD, why, fmt.Sprintf("%d sandboxes were detached", len(response.GetIds()))))
	a.commit()
	return response, nil
}

// detachAll ends the agent's life if it succeeds.
func (a *Agent) detachAll(why motive) (*api.UnloadResponse, error) {
	for _, s := range a.sandboxes.all() {
		s.abort(unavailable(errUnloaded))
	}
	a.calls.Lock()
	defer a.calls.Unlock()
	if cause := context.Cause(a.life); cause != nil {
		return nil, unavailable(cause)
	}
	response, sandboxes := &api.UnloadResponse{}, a.sandboxes.selected(nil)
	for i, err := range inParallel(sandboxes, func(s *sandbox) error { return s.locked(func() error { return s.detach(why) }) }) {
		if id := sandboxes[i].now().ID; err == nil {
			response.Ids = append(response.Ids, id)
		} else if !errors.Is(err, errEnded) {
			return nil, internal(fmt.Errorf("detach %s: %w", id, err))
		}
	}
	a.leave(errUnloaded)
	return response, nil
}

// Unload takes off the enforcement that an agent, which is not running, left in a state directory.
func Unload(ctx context.Context, options Options, request *api.UnloadRequest) (*api.UnloadResponse, error) {
	if _, err := os.Stat(options.StateDir); err != nil {
		return nil, fmt.Errorf("no agent is running, and none has left its state: %w; give --state-dir if it is elsewhere", err)
	}
	options.unloading = true
	a, err := Open(options)
	if err != nil {
		return nil, err
	}
	response, err := a.Unload(control.WithCaller(ctx, workload.Self()), request)
	return response, errors.Join(err, a.Close())
}
