package control

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"time"

	"github.com/palisade-sandbox/palisade/api"
)

// shutdownTime is how long calls in flight have to finish, before their contexts end.
const shutdownTime = 10 * time.Second

// ServerOptions says where the API is served, and to whom.
type ServerOptions struct {
	Socket string
	// Group, a name or a number, may use the socket as its owner may.
	Group string
	// Admit identifies a peer, or says why it is refused. It is asked for each
	// connection, each call and each batch of events, from many goroutines.
	Admit func(*net.UnixConn) (*api.Caller, error)
}

// Server serves the API by Connect, gRPC and gRPC-Web.
type Server struct {
	lock *os.File
	gate *gate
}

// Listen makes the socket, in place of a stale one. Callers wait on it until Serve.
func Listen(options ServerOptions) (*Server, error) {
	if options.Admit == nil {
		return nil, errors.New("the API can't be served without a check of its callers")
	}
	lock, err := lockSocket(options.Socket)
	if err != nil {
		return nil, fmt.Errorf("listen on %s: %w", options.Socket, err)
	}
	listener, err := bindSocket(options.Socket, options.Group)
	if err != nil {
		lock.Close()
		return nil, fmt.Errorf("listen on %s: %w", options.Socket, err)
	}
	return &Server{lock: lock, gate: newGate(listener, options.Admit)}, nil
}

// Close removes the socket of a server that won't Serve. After Serve it does nothing.
func (s *Server) Close() error {
	defer s.lock.Close()
	return s.gate.Close()
}

// Serve answers calls until ctx ends. It then removes the socket, lets calls in
// flight finish, and ends each follow after the events that are stored by then.
// When it returns, service is no longer in use.
func (s *Server) Serve(ctx context.Context, service Service) error {
	defer s.Close()
	calls, abort := context.WithCancel(context.WithoutCancel(ctx))
	defer abort()
	h := newHandler(ctx, service)
	server := &http.Server{
		Handler:     h,
		BaseContext: func(net.Listener) context.Context { return calls },
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return context.WithValue(ctx, peerKey{}, conn)
		},
		Protocols:         new(http.Protocols),
		HTTP2:             &http.HTTP2Config{MaxConcurrentStreams: 1024},
		MaxHeaderBytes:    16 << 10,
		ReadHeaderTimeout: 30 * time.Second,
		IdleTimeout:       5 * time.Minute,
		// A refused peer could fill the log with protocol errors. The handler reports panics itself.
		ErrorLog: log.New(io.Discard, "", 0),
	}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetUnencryptedHTTP2(true)

	s.gate.open()
	served := make(chan error, 1)
	go func() { served <- server.Serve(s.gate) }()
	var err error
	select {
	case err = <-served:
		err = fmt.Errorf("serve the API: %w", err)
	case <-ctx.Done():
	}
	grace, cancel := context.WithTimeout(calls, shutdownTime)
	defer cancel()
	if server.Shutdown(grace) != nil {
		server.Close()
	}
	abort()
	h.close()
	return err
}
