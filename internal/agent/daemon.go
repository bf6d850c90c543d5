package agent

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"path/filepath"
	"runtime/debug"
	"sync"
	"syscall"

	"github.com/palisade-sandbox/palisade/internal/control"
)

// garbagePercent is half of Go's own. A backlog on a full disk would otherwise take twice its size.
const garbagePercent = 50

// Daemon configures Serve.
type Daemon struct {
	Options
	// Ready is called once the sandboxes are adopted and the socket takes calls.
	Ready func(adopted int)
}

// Serve runs the host's agent until ctx ends, or it is unloaded. It reloads the
// policy directory when that changes, and on SIGHUP.
func Serve(ctx context.Context, daemon Daemon) (err error) {
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	defer signal.Stop(hangups)
	// A closed standard output is then an error, and not the end.
	signal.Ignore(syscall.SIGPIPE)

	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(garbagePercent)
	}

	a, err := Open(daemon.Options)
	if err != nil {
		return err
	}
	server, err := a.publish(daemon)
	if err != nil {
		return errors.Join(err, a.Close())
	}
	serving, stopServing := context.WithCancel(context.WithoutCancel(ctx))
	var helpers sync.WaitGroup
	helpers.Go(func() {
		if err := server.Serve(serving, a); err != nil {
			a.leave(err)
		}
	})
	helpers.Go(func() { a.catalog.Watch(a.life, func() { a.Reload(directoryChanged) }) })
	daemon.Ready(len(a.sandboxes.all()))

	for ctx.Err() == nil && a.life.Err() == nil {
		select {
		case <-hangups:
			helpers.Go(func() { a.Reload("SIGHUP") })
		case <-ctx.Done():
		case <-a.life.Done():
		}
	}
	err = a.halt()
	stopServing()
	helpers.Wait()
	return errors.Join(err, a.release())
}

// publish opens the ways in and out.
func (a *Agent) publish(daemon Daemon) (*control.Server, error) {
	if err := a.serveMetrics(); err != nil {
		return nil, err
	}
	server, err := control.Listen(control.ServerOptions{Socket: daemon.Socket, Group: a.config.SocketGroup, Admit: a.admit})
	if err != nil {
		return nil, err
	}
	// A workload that replaced the socket could pose as the agent.
	socket, err := filepath.Abs(daemon.Socket)
	if err == nil {
		protected := socket
		if filepath.Dir(socket) == runtimeDir {
			protected = runtimeDir // any other directory may be shared with workloads
		}
		err = errors.Join(a.enforcer.Protect(protected), a.holds.publish(socket))
	}
	if err != nil {
		return nil, errors.Join(err, server.Close())
	}
	return server, nil
}
