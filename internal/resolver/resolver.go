// Package resolver relays a sandbox's DNS over TCP, which the kernel can't read
// in place. The kernel still judges each query, and holds what an answer grants.
package resolver

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/palisade-sandbox/palisade/internal/network/namespace"
	"github.com/palisade-sandbox/palisade/internal/table"
)

// Limits on one sandbox.
const (
	// maxConnections are served at once. Others wait their turn.
	maxConnections = 64
	// maxQueries are answered on one connection.
	maxQueries = 256
	// clientWait bounds the wait for a whole query, and for room for its answer.
	clientWait = 10 * time.Second
	// resolverWait bounds a whole exchange with the resolver.
	resolverWait = 5 * time.Second
	// socketBuffer bounds what the host holds for a connection, in each direction.
	socketBuffer = 8 << 10
	acceptPause  = 50 * time.Millisecond
)

// Kernel is a sandbox's enforcement.
type Kernel interface {
	// JudgeQuery also reports the query.
	JudgeQuery(table.Query) (table.Verdict, error)
	// Grant opens an address that a name resolved to.
	Grant(name string, address netip.Addr, ttl time.Duration) error
}

// Relay serves the resolvers of one link.
type Relay struct {
	link   table.Link
	kernel Kernel

	listeners   []net.Listener
	ports       []uint16
	unavailable error
	room        chan struct{}
	cancel      func()
	running     sync.WaitGroup
	// closing makes Close safe to repeat.
	closing sync.Once
}

// Start listens on the link's gateway for each of its resolvers. The link need not be up. A resolver for
// which the link has no usable gateway gets no port: see Unavailable. The caller keeps link.Namespace.
func Start(link table.Link, kernel Kernel) (_ *Relay, err error) {
	if link.Namespace, err = namespace.Copy(link.Namespace); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	r := &Relay{link: link, kernel: kernel, ports: make([]uint16, len(link.Resolvers)), room: make(chan struct{}, maxConnections), cancel: cancel}
	for i, resolver := range link.Resolvers {
		var listener net.Listener
		err := namespace.Do(link.Namespace, func() (err error) { listener, err = listen(ctx, link, resolver); return err })
		if why := unreachableError(""); errors.As(err, &why) {
			r.unavailable = errors.Join(r.unavailable, fmt.Errorf("DNS over TCP to %s is refused: %w", resolver, why))
			continue
		} else if err != nil {
			return nil, errors.Join(fmt.Errorf("listen for DNS over TCP to %s: %w", resolver, err), r.Close())
		}
		r.listeners, r.ports[i] = append(r.listeners, listener), endpoint(listener.Addr()).Port()
		r.running.Go(func() { r.accept(ctx, listener, netip.AddrPortFrom(resolver, dnsPort)) })
	}
	return r, nil
}

// Ports returns the link's RelayPorts.
func (r *Relay) Ports() []uint16 { return r.ports }

// Unavailable says why some resolvers have no port. It is nil if all have one.
func (r *Relay) Unavailable() error { return r.unavailable }

// Close ends all connections. The Kernel is not called after it returns.
func (r *Relay) Close() (err error) {
	r.closing.Do(func() {
		r.cancel()
		for _, listener := range r.listeners {
			err = errors.Join(err, listener.Close())
		}
		r.running.Wait()
		err = errors.Join(err, r.link.Namespace.Close())
	})
	return err
}

func endpoint(address net.Addr) netip.AddrPort {
	tcp, _ := address.(*net.TCPAddr) // nil gives no address
	return tcp.AddrPort()
}

func (r *Relay) accept(ctx context.Context, listener net.Listener, resolver netip.AddrPort) {
	for ctx.Err() == nil {
		conn, err := listener.Accept()
		if err != nil {
			if !errors.Is(err, net.ErrClosed) {
				time.Sleep(acceptPause) // as when descriptors run out
			}
			continue
		}
		// Being bound to the link keeps other links out, but not the host's own programs.
		client := endpoint(conn.RemoteAddr())
		if client.Addr() != r.link.IPv4 && client.Addr() != r.link.IPv6 {
			_ = conn.Close()
			continue
		}
		// Close ends the connections that are being served, and so this wait.
		r.room <- struct{}{}
		r.running.Go(func() {
			s := session{kernel: r.kernel, dial: r.dial, client: client, resolver: resolver}
			s.serve(ctx, conn)
			<-r.room
		})
	}
}

func (r *Relay) dial(ctx context.Context, resolver netip.AddrPort) (conn net.Conn, err error) {
	err = namespace.Do(r.link.Namespace, func() (err error) {
		conn, err = new(net.Dialer).DialContext(ctx, "tcp", resolver.String())
		return err
	})
	return conn, err
}
