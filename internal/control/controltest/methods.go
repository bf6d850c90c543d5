package controltest

import (
	"context"

	"github.com/palisade-sandbox/palisade/api"
)

// Prepare is recorded, and answered by Answer.
func (a *Agent) Prepare(ctx context.Context, request *api.PrepareRequest) (*api.PrepareResponse, error) {
	return answer(ctx, a, "Prepare", request, &api.PrepareResponse{})
}

// Attach is recorded, and answered by Answer.
func (a *Agent) Attach(ctx context.Context, request *api.AttachRequest) (*api.AttachResponse, error) {
	return answer(ctx, a, "Attach", request, &api.AttachResponse{})
}

// Update is recorded, and answered by Answer.
func (a *Agent) Update(ctx context.Context, request *api.UpdateRequest) (*api.UpdateResponse, error) {
	return answer(ctx, a, "Update", request, &api.UpdateResponse{})
}

// Detach is recorded, and answered by Answer.
func (a *Agent) Detach(ctx context.Context, request *api.DetachRequest) (*api.DetachResponse, error) {
	return answer(ctx, a, "Detach", request, &api.DetachResponse{})
}

// Finish is recorded, and answered by Answer.
func (a *Agent) Finish(ctx context.Context, request *api.FinishRequest) (*api.FinishResponse, error) {
	return answer(ctx, a, "Finish", request, &api.FinishResponse{})
}

// Unload is recorded, and answered by Answer.
func (a *Agent) Unload(ctx context.Context, request *api.UnloadRequest) (*api.UnloadResponse, error) {
	return answer(ctx, a, "Unload", request, &api.UnloadResponse{})
}

// List is recorded, and answered by Answer.
func (a *Agent) List(ctx context.Context, request *api.ListRequest) (*api.ListResponse, error) {
	return answer(ctx, a, "List", request, &api.ListResponse{})
}

// Inspect is recorded, and answered by Answer.
func (a *Agent) Inspect(ctx context.Context, request *api.InspectRequest) (*api.InspectResponse, error) {
	return answer(ctx, a, "Inspect", request, &api.InspectResponse{})
}

// Stop is recorded, and answered by Answer.
func (a *Agent) Stop(ctx context.Context, request *api.ActRequest) (*api.ActResponse, error) {
	return answer(ctx, a, "Stop", request, &api.ActResponse{})
}

// Freeze is recorded, and answered by Answer.
func (a *Agent) Freeze(ctx context.Context, request *api.ActRequest) (*api.ActResponse, error) {
	return answer(ctx, a, "Freeze", request, &api.ActResponse{})
}

// Isolate is recorded, and answered by Answer.
func (a *Agent) Isolate(ctx context.Context, request *api.ActRequest) (*api.ActResponse, error) {
	return answer(ctx, a, "Isolate", request, &api.ActResponse{})
}

// Release is recorded, and answered by Answer.
func (a *Agent) Release(ctx context.Context, request *api.ActRequest) (*api.ActResponse, error) {
	return answer(ctx, a, "Release", request, &api.ActResponse{})
}

// Grant is recorded, and answered by Answer.
func (a *Agent) Grant(ctx context.Context, request *api.GrantRequest) (*api.GrantResponse, error) {
	return answer(ctx, a, "Grant", request, &api.GrantResponse{})
}

// Revoke is recorded, and answered by Answer.
func (a *Agent) Revoke(ctx context.Context, request *api.RevokeRequest) (*api.RevokeResponse, error) {
	return answer(ctx, a, "Revoke", request, &api.RevokeResponse{})
}
