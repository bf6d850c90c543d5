package control

import (
	"context"
	"errors"
	"io"
	"slices"
	"time"

	"connectrpc.com/connect"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/exporters/spool"
)

// ReadEvents answers an Events call from a spool. A follow begins with an empty
// response, so that its caller knows that it was accepted. It stops at the first
// error from send, and returns it.
func ReadEvents(ctx context.Context, stored *spool.Spool, request *api.EventsRequest, send func(*api.EventsResponse) error) error {
	if request.Since != nil && !request.Since.IsValid() {
		return connect.NewError(connect.CodeInvalidArgument, errors.New("since is not a valid time"))
	}
	isLast := func(e *api.Event) bool { return request.Instance != "" && e.GetEnded() != nil }
	reader := stored.Read(request.Cursor, spool.Filter{
		Instance: request.Instance,
		Match:    func(e *api.Event) bool { return isLast(e) || selects(request, e) },
	})
	defer reader.Close()
	if request.Follow {
		if err := send(&api.EventsResponse{Cursor: request.Cursor}); err != nil {
			return err
		}
	}
	for {
		batch, err := reader.Next(ctx, request.Follow)
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil && ctx.Err() != nil:
			return ctx.Err()
		case err != nil:
			return connect.NewError(connect.CodeInternal, err)
		}
		last := slices.IndexFunc(batch.Events, isLast)
		if last >= 0 && !selects(request, batch.Events[last]) {
			batch.Events = slices.Delete(batch.Events, last, last+1)
		}
		if err := send(batch); err != nil || last >= 0 {
			return err
		}
	}
}

func selects(request *api.EventsRequest, e *api.Event) bool {
	action := e.GetVerdict().GetAction()
	switch {
	case request.Denied && action != api.Action_ACTION_DENY && action != api.Action_ACTION_KILL:
		return false
	case request.Since != nil && time.Unix(0, e.TimeUnixNano).Before(request.Since.AsTime()):
		return false
	}
	return Matches(request.Selector, e.Sandbox)
}
