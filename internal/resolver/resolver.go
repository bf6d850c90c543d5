// Package resolver relays a sandbox's DNS over TCP, which the kernel can't read
// in place. The kernel still judges each query, and holds what an answer grants.
package resolver

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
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
	// upstream is the namespace from which resolvers are asked.
	upstream *os.File
	door     *door

	listeners   []net.Listener
	ports       []uint16
	unavailable error
	room        chan struct{}
	cancel      func()
	running     sync.WaitGroup
	// closing makes Close safe to repeat.
	closing sync.Once
}

// Start listens for each of the link's resolvers: on its gateway if that is within reach, and else behind a
// door. The link need not be up. If no door can be made there are no ports: see Unavailable.
//
// Resolvers are asked from the link's namespace, or from the caller's if the link is Redirected. The caller
// keeps link.Namespace.
func Start(link table.Link, kernel Kernel) (_ *Relay, err error) {
	ctx, cancel := context.WithCancel(context.Background())
	r := &Relay{link: link, kernel: kernel, ports: make([]uint16, len(link.Resolvers)), room: make(chan struct{}, maxConnections), cancel: cancel}
	if link.Redirected {
		r.upstream, err = namespace.Current()
	} else {
		r.upstream, err = namespace.Copy(link.Namespace)
	}
	if err != nil {
		cancel()
		return nil, err
	}
	if err := r.listen(ctx); err != nil {
		return nil, errors.Join(fmt.Errorf("listen for DNS over TCP: %w", err), r.Close())
	}
	return r, nil
}

func (r *Relay) listen(ctx context.Context) error {
	if len(r.link.Resolvers) == 0 {
		return nil
	}
	ns, index, direct := r.link.Namespace, r.link.Index, false
	err := namespace.Do(ns, func() (err error) { direct, err = reachesGateways(r.link); return err })
	if err != nil {
		return err
	}
	if !direct {
		if r.door, err = openDoor(r.link); err != nil {
			r.unavailable = fmt.Errorf("DNS over TCP is refused, as the link has no gateway on this host and no other way could be made: %w", err)
			return nil
		}
		ns, index = r.door.inside, 0
	}
	for i, address := range r.link.Resolvers {
		resolver := netip.AddrPortFrom(address, dnsPort)
		at := resolver
		if direct {
			at = netip.AddrPortFrom(gatewayFor(r.link, address), 0)
		}
		var listener net.Listener
		if err := namespace.Do(ns, func() (err error) { listener, err = listen(ctx, index, at); return err }); err != nil {
			return err
		}
		r.listeners, r.ports[i] = append(r.listeners, listener), endpoint(listener.Addr()).Port()
		r.running.Go(func() { r.accept(ctx, listener, resolver) })
	}
	return nil
}

// Door returns the link's RelayDoor.
func (r *Relay) Door() int {
	if r.door == nil {
		return 0
	}
	return r.door.index
}

// Ports returns the link's RelayPorts.
func (r *Relay) Ports() []uint16 { return r.ports }

// Unavailable says why the resolvers have no ports. It is nil if they have.
func (r *Relay) Unavailable() error { return r.unavailable }

// Close ends all connections. The Kernel is not called after it returns.
func (r *Relay) Close() (err error) {
	r.closing.Do(func() {
		r.cancel()
		for _, listener := range r.listeners {
			err = errors.Join(err, listener.Close())
		}
		r.running.Wait()
		if r.door != nil {
			err = errors.Join(err, r.door.close())
		}
		err = errors.Join(err, r.upstream.Close())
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
		client := endpoint(conn.RemoteAddr())
		if !r.isSandbox(client.Addr()) {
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

// isSandbox judges a client. Being bound to the link keeps other links out, but not the host's own programs.
func (r *Relay) isSandbox(client netip.Addr) bool {
	if r.door != nil || client == r.link.IPv4 || client == r.link.IPv6 {
		return true
	}
	// The programs pass only the address that they pinned.
	local := true
	if client.Is4() && r.link.Unknown.IPv4 || client.Is6() && r.link.Unknown.IPv6 {
		_ = namespace.Do(r.upstream, func() error { local = isLocal(client); return nil }) // a failure refuses it
	}
	return !local
}

func (r *Relay) dial(ctx context.Context, resolver netip.AddrPort) (conn net.Conn, err error) {
	err = namespace.Do(r.upstream, func() (err error) {
		conn, err = new(net.Dialer).DialContext(ctx, "tcp", resolver.String())
		return err
	})
	return conn, err
}
