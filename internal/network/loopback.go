package network

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"sync"
	"time"

	"github.com/palisade-sandbox/palisade/internal/network/namespace"
)

// Limits on the loopback clients of one published port.
const (
	maxLoopbackClients = 256
	loopbackDialWait   = 10 * time.Second
	acceptPause        = 50 * time.Millisecond
)

// forwardLoopback connects the listener's loopback clients to target, from ns,
// until the result is closed. The kernel could route them only with
// route_localnet, which would also let the sandbox address the host's loopback services.
func forwardLoopback(listener *net.TCPListener, ns *os.File, target netip.AddrPort) io.Closer {
	ctx, cancel := context.WithCancel(context.Background())
	var all sync.WaitGroup
	room := make(chan struct{}, maxLoopbackClients)
	all.Go(func() {
		for ctx.Err() == nil {
			client, err := listener.AcceptTCP()
			if err != nil {
				if !errors.Is(err, net.ErrClosed) {
					time.Sleep(acceptPause) // as when descriptors run out
				}
				continue
			}
			select {
			case room <- struct{}{}:
				all.Go(func() { forward(ctx, client, ns, target); <-room })
			default:
				abort(client)
			}
		}
	})
	return closerFunc(func() error {
		cancel()
		defer all.Wait()
		return listener.Close()
	})
}

func forward(ctx context.Context, client *net.TCPConn, ns *os.File, target netip.AddrPort) {
	// Anyone else would borrow the gateway's address, and be judged as the host.
	if from, ok := client.RemoteAddr().(*net.TCPAddr); !ok || !from.IP.IsLoopback() {
		abort(client)
		return
	}
	var server *net.TCPConn
	dialer := net.Dialer{Timeout: loopbackDialWait}
	if namespace.Do(ns, func() (err error) { server, err = dialer.DialTCP(ctx, "tcp", netip.AddrPort{}, target); return err }) != nil {
		abort(client)
		return
	}
	cut := func() { abort(client); abort(server) }
	defer context.AfterFunc(ctx, cut)()
	pour := func(to, from *net.TCPConn) {
		if _, err := io.Copy(to, from); err != nil || to.CloseWrite() != nil {
			cut()
		}
	}
	var upload sync.WaitGroup
	upload.Go(func() { pour(server, client) })
	pour(client, server)
	upload.Wait()
	_, _ = client.Close(), server.Close() // both directions have ended
}

// abort resets a connection, so that its peer doesn't take a failure for the end of the data.
func abort(c *net.TCPConn) { _, _ = c.SetLinger(0), c.Close() }
