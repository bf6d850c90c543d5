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
	"syscall"
	"time"

	"golang.org/x/sys/unix"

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

	listeners []net.Listener
	room      chan struct{}
	cancel    func()
	running   sync.WaitGroup
}

// Start listens on the link's gateway for each of its resolvers. The link need not be up.
func Start(link table.Link, kernel Kernel) (*Relay, error) {
	ctx, cancel := context.WithCancel(context.Background())
	r := &Relay{link: link, kernel: kernel, room: make(chan struct{}, maxConnections), cancel: cancel}
	for _, resolver := range link.Resolvers {
		listener, err := listen(ctx, link, resolver)
		if err != nil {
			return nil, errors.Join(fmt.Errorf("listen for DNS over TCP to %s: %w", resolver, err), r.Close())
		}
		r.listeners = append(r.listeners, listener)
		r.running.Go(func() { r.accept(ctx, listener, netip.AddrPortFrom(resolver, dnsPort)) })
	}
	return r, nil
}

// Ports returns the link's RelayPorts.
func (r *Relay) Ports() (ports []uint16) {
	for _, listener := range r.listeners {
		ports = append(ports, endpoint(listener.Addr()).Port())
	}
	return ports
}

// Close ends all connections. The Kernel is not called after it returns.
func (r *Relay) Close() (err error) {
	r.cancel()
	for _, listener := range r.listeners {
		err = errors.Join(err, listener.Close())
	}
	r.listeners = nil
	r.running.Wait()
	return err
}

func endpoint(address net.Addr) netip.AddrPort {
	tcp, _ := address.(*net.TCPAddr) // nil gives no address
	return tcp.AddrPort()
}

func listen(ctx context.Context, link table.Link, resolver netip.Addr) (listener net.Listener, err error) {
	gateway := link.Gateway4
	if resolver.Is6() {
		gateway = link.Gateway6
	}
	if !gateway.IsValid() {
		return nil, errors.New("the link has no address of that family")
	}
	config := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) (err error) {
		failed := raw.Control(func(fd uintptr) {
			for _, option := range [][3]int{
				{unix.SOL_SOCKET, unix.SO_BINDTOIFINDEX, link.Index},
				{unix.SOL_SOCKET, unix.SO_PRIORITY, table.RelayPriority},
				{unix.SOL_SOCKET, unix.SO_RCVBUF, socketBuffer},
				{unix.SOL_SOCKET, unix.SO_SNDBUF, socketBuffer},
				// An IPv6 address is tentative while its link is down.
				{unix.SOL_IP, unix.IP_FREEBIND, 1},
			} {
				err = errors.Join(err, os.NewSyscallError("setsockopt", unix.SetsockoptInt(int(fd), option[0], option[1], option[2])))
			}
		})
		return errors.Join(failed, err)
	}}
	config.SetMultipathTCP(false)
	err = namespace.Do(link.Namespace, func() (err error) {
		listener, err = config.Listen(ctx, "tcp", netip.AddrPortFrom(gateway, 0).String())
		return err
	})
	return listener, err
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
