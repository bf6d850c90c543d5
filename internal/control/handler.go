package control

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"runtime/debug"
	"sync"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/api/apiconnect"
)

const (
	// maxRequestBytes holds the largest policy, also as base64 in JSON.
	maxRequestBytes = 32 << 20
	// drainTime is how long a reader of events has, once the server is stopping.
	drainTime = 3 * time.Second
)

type peerKey struct{}

func peerOf(ctx context.Context) *peer {
	return ctx.Value(peerKey{}).(*peer) //nolint:errcheck // Serve puts one in every context
}

// handler carries the calls of admitted peers to a Service.
type handler struct {
	Service
	// serving ends when the server is to stop.
	serving context.Context
	routes  http.Handler
	errors  *connect.ErrorWriter
	// inUse is held for reading by each call.
	inUse  sync.RWMutex
	closed bool
}

func newHandler(serving context.Context, service Service) *handler {
	h := &handler{Service: service, serving: serving, errors: connect.NewErrorWriter()}
	_, h.routes = apiconnect.NewAgentHandler(h,
		connect.WithReadMaxBytes(maxRequestBytes),
		connect.WithCodec(strictJSON("json")), connect.WithCodec(strictJSON("json; charset=utf-8")),
		connect.WithCompressMinBytes(maxRequestBytes), // not worth its cost on a local socket
		connect.WithRecover(reportPanic),
		connect.WithInterceptors(connect.UnaryInterceptorFunc(admitUnary)))
	return h
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	h.inUse.RLock()
	defer h.inUse.RUnlock()
	err := peerOf(r.Context()).refused()
	if h.closed {
		err = stoppingError()
	} else if err != nil {
		// A peer that is still sending would see a broken pipe, and not the answer. It has only refusalTime.
		_, _ = io.CopyN(io.Discard, r.Body, maxRequestBytes)
	}
	if err != nil {
		_ = h.errors.Write(w, r, err) // the peer may have gone
		return
	}
	if r.URL.Path == apiconnect.AgentEventsProcedure {
		// A reader that has stalled must not hold up the agent's stop.
		done := make(chan struct{})
		cancel := context.AfterFunc(h.serving, func() {
			defer close(done)
			_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(drainTime))
		})
		defer func() {
			if !cancel() {
				<-done
			}
		}()
	}
	// Connect reads on past its own limit, to learn the size.
	r.Body = http.MaxBytesReader(w, r.Body, maxRequestBytes+1024)
	h.routes.ServeHTTP(w, r)
}

// close waits for the calls in flight, and lets no other begin.
func (h *handler) close() {
	h.inUse.Lock()
	defer h.inUse.Unlock()
	h.closed = true
}

func stoppingError() error {
	return connect.NewError(connect.CodeUnavailable, errors.New("the agent is stopping"))
}

func reportPanic(_ context.Context, spec connect.Spec, _ http.Header, cause any) error {
	log.Printf("panic in %s: %v\n%s", spec.Procedure, cause, debug.Stack())
	return connect.NewError(connect.CodeInternal, fmt.Errorf("the agent failed: %v; see its log", cause))
}

// admit checks a request that has arrived in full, and returns a context with its caller.
func admit(ctx context.Context, request proto.Message) (context.Context, error) {
	caller, err := peerOf(ctx).admit()
	if err != nil {
		return nil, err
	}
	if err := refuseUnknownFields(request); err != nil {
		return nil, connect.NewError(connect.CodeInvalidArgument, err)
	}
	return WithCaller(ctx, caller), nil
}

func admitUnary(next connect.UnaryFunc) connect.UnaryFunc {
	return func(ctx context.Context, request connect.AnyRequest) (connect.AnyResponse, error) {
		message, _ := request.Any().(proto.Message)
		ctx, err := admit(ctx, message)
		if err != nil {
			return nil, err
		}
		return next(ctx, request)
	}
}

// Events takes the place of the Service's, in the form that Connect asks for.
func (h *handler) Events(ctx context.Context, request *api.EventsRequest, stream *connect.ServerStream[api.EventsResponse]) error {
	ctx, err := admit(ctx, request)
	if err != nil {
		return err
	}
	rest, ended := proto.CloneOf(request), false
	send := func(batch *api.EventsResponse) error {
		if _, err := peerOf(ctx).admit(); err != nil {
			return err
		}
		if err := stream.Send(batch); err != nil {
			return err
		}
		rest.Cursor = batch.Cursor
		if n := len(batch.Events); n > 0 && request.Instance != "" {
			ended = batch.Events[n-1].GetEnded() != nil
		}
		return nil
	}
	reading, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(h.serving, cancel)()
	if err := h.Service.Events(reading, request, send); h.serving.Err() == nil || err == nil && !request.Follow {
		return err
	}

	// After an unload no agent comes back, so this is a reader's only chance at the last events.
	draining, cancel := context.WithTimeout(ctx, drainTime)
	defer cancel()
	rest.Follow = false
	if ended || h.Service.Events(draining, rest, send) == nil && (ended || !request.Follow) {
		return nil
	}
	return stoppingError()
}
