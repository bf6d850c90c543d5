package control

import (
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"connectrpc.com/connect"

	"github.com/palisade-sandbox/palisade/api"
)

const (
	// maxConnections leaves room for a launcher's calls beside its follow, on a full host.
	maxConnections = 4096
	// Refused peers have places of their own, and keep one just long enough to hear why.
	maxRefused  = 64
	refusalTime = 5 * time.Second
	// acceptors identify new peers side by side, so that a slow one holds up no other.
	acceptors = 8
)

// gate is a listener that sorts its peers into the admitted and the refused, and bounds both.
type gate struct {
	*net.UnixListener
	identify          func(*net.UnixConn) (*api.Caller, error)
	admitted, refused chan struct{} // hold a token for each connection
	peers             chan *peer
	closed            chan struct{}
	closing           sync.Once
	accepting         sync.WaitGroup
}

func newGate(listener *net.UnixListener, identify func(*net.UnixConn) (*api.Caller, error)) *gate {
	return &gate{
		UnixListener: listener, identify: identify,
		admitted: make(chan struct{}, maxConnections), refused: make(chan struct{}, maxRefused),
		peers: make(chan *peer), closed: make(chan struct{}),
	}
}

// open starts to take connections.
func (g *gate) open() {
	for range acceptors {
		g.accepting.Go(func() {
			for {
				conn, err := g.AcceptUnix()
				switch {
				case errors.Is(err, net.ErrClosed):
					return
				case err != nil:
					time.Sleep(50 * time.Millisecond) // out of descriptors or memory, for the moment
				default:
					g.pass(conn)
				}
			}
		})
	}
}

func (g *gate) pass(conn *net.UnixConn) {
	p := &peer{UnixConn: conn, gate: g}
	_, refusal := p.identify()
	if refusal == nil && !p.take(g.admitted) {
		refusal = connect.NewError(connect.CodeResourceExhausted, fmt.Errorf("the agent has its limit of %d connections; close some", cap(g.admitted)))
	}
	if refusal != nil {
		if !p.take(g.refused) {
			conn.Close()
			return
		}
		p.refuse(refusal)
	}
	select {
	case g.peers <- p:
	case <-g.closed:
		p.Close()
	}
}

func (g *gate) Accept() (net.Conn, error) {
	select {
	case p := <-g.peers:
		return p, nil
	case <-g.closed:
		return nil, net.ErrClosed
	}
}

// Close removes the socket, and returns once no new peer is being identified.
func (g *gate) Close() (err error) {
	g.closing.Do(func() {
		close(g.closed)
		err = g.UnixListener.Close()
		g.accepting.Wait()
	})
	return err
}

// peer is a connection that holds one of the gate's places.
type peer struct {
	*net.UnixConn
	gate    *gate
	places  chan struct{}
	leaving sync.Once
	// refusal, once set, answers every call on the connection.
	refusal atomic.Pointer[connect.Error]
}

func (p *peer) take(places chan struct{}) bool {
	select {
	case places <- struct{}{}:
		p.places = places
		return true
	default:
		return false
	}
}

func (p *peer) identify() (*api.Caller, *connect.Error) {
	caller, err := p.gate.identify(p.UnixConn)
	if err == nil {
		return caller, nil
	}
	var coded *connect.Error
	if errors.As(err, &coded) {
		err = errors.New(coded.Message())
	}
	return nil, connect.NewError(connect.CodePermissionDenied, err)
}

// admit asks anew who the peer is, as a process can join a sandbox while it is connected.
func (p *peer) admit() (*api.Caller, error) {
	caller, refusal := p.identify()
	if refusal != nil {
		p.refuse(refusal)
		return nil, p.refused()
	}
	return caller, nil
}

func (p *peer) refuse(why *connect.Error) {
	if p.refusal.CompareAndSwap(nil, why) {
		// The server then fails to read, and gives the place back.
		time.AfterFunc(refusalTime, func() { p.UnixConn.Close() })
	}
}

// refused returns an error of the caller's own, or nil for a peer in good standing.
func (p *peer) refused() error {
	if why := p.refusal.Load(); why != nil {
		return connect.NewError(why.Code(), why.Unwrap())
	}
	return nil
}

func (p *peer) Close() error {
	p.leaving.Do(func() { <-p.places })
	return p.UnixConn.Close()
}
