package testbed

import (
	"io"
	"net"
	"net/http"
	"sync/atomic"
	"time"
)

// Server is a web server in the servers' namespace that counts who reached it.
type Server struct {
	http        http.Server
	connections atomic.Int64
}

// Serve answers every request to address, which is HOST:PORT, with body.
func (b *Bed) Serve(address, body string) (*Server, error) {
	var listener net.Listener
	err := within(b.servers, func() (err error) {
		listener, err = net.Listen("tcp", address)
		return err
	})
	if err != nil {
		return nil, err
	}
	server := &Server{}
	server.http.ReadHeaderTimeout = time.Minute
	server.http.Handler = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, body)
	})
	server.http.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			server.connections.Add(1)
		}
	}
	go func() { _ = server.http.Serve(listener) }() // returns at Close
	return server, nil
}

// Connections returns how many connections the server has accepted.
func (s *Server) Connections() int { return int(s.connections.Load()) }

// Close stops the server and ends its connections.
func (s *Server) Close() error { return s.http.Close() }
