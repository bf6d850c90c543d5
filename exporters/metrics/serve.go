package metrics

import (
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/net/netutil"
)

const (
	// maxConnections keeps whoever can reach the port from using up the agent's descriptors.
	maxConnections = 64
	patience       = 10 * time.Second
)

// Health says what is wrong with the agent, if anything is.
type Health struct {
	// Live fails if a restart would help, and Ready if the agent can't do its job.
	Live, Ready func() error
}

// Serve answers /metrics, /healthz and /readyz in the background, until the result is closed.
func (m *Metrics) Serve(listener net.Listener, health Health) io.Closer {
	routes := http.NewServeMux()
	routes.Handle("GET /metrics", promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{MaxRequestsInFlight: 4, DisableCompression: true}))
	for path, check := range map[string]func() error{"/healthz": health.Live, "/readyz": health.Ready} {
		routes.HandleFunc("GET "+path, func(w http.ResponseWriter, _ *http.Request) {
			if err := check(); err != nil {
				http.Error(w, err.Error(), http.StatusServiceUnavailable)
			} else {
				fmt.Fprintln(w, "ok")
			}
		})
	}
	server := &http.Server{
		Handler: routes, ReadTimeout: patience, WriteTimeout: patience, IdleTimeout: patience,
		MaxHeaderBytes: 16 << 10, ErrorLog: log.New(io.Discard, "", 0),
	}
	go func() { _ = server.Serve(netutil.LimitListener(listener, maxConnections)) }() // it ends only with Close
	return server
}
