package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync"

	"golang.org/x/sys/unix"
)

// dial connects to an agent. Anyone may make a socket in a shared directory, and
// answer that rules hold, so only one that root serves will do.
func dial(ctx context.Context, socket string) (net.Conn, error) {
	if limit := len(unix.RawSockaddrUnix{}.Path) - 1; socket == "" || len(socket) > limit {
		return nil, fmt.Errorf("the agent's socket needs a path of 1 to %d bytes, not %q", limit, socket)
	}
	conn, err := new(net.Dialer).DialUnix(ctx, "unix", nil, &net.UnixAddr{Net: "unix", Name: socket})
	switch {
	case errors.Is(err, unix.ENOENT), errors.Is(err, unix.ECONNREFUSED):
		return nil, fmt.Errorf("%w at %s", ErrNoAgent, socket)
	case errors.Is(err, unix.EACCES) && unix.Geteuid() == 0:
		// With BPF LSM, the kernel keeps a sandbox from the socket.
		return nil, fmt.Errorf("connect to the agent at %s: %w; a process inside a sandbox may not use the agent", socket, unix.EACCES)
	case errors.Is(err, unix.EACCES):
		return nil, fmt.Errorf("connect to the agent at %s: %w; run as root, or join the agent's socketGroup", socket, unix.EACCES)
	case err != nil:
		return nil, fmt.Errorf("connect to the agent: %w", err)
	}
	uid, err := peerUser(conn)
	if err == nil && uid != 0 {
		err = fmt.Errorf("user %d serves it, not root; check PALISADE_SOCKET", uid)
	}
	if err != nil {
		conn.Close()
		return nil, fmt.Errorf("can't trust the socket %s: %w", socket, err)
	}
	return conn, nil
}

func peerUser(conn *net.UnixConn) (uint32, error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return 0, err
	}
	var peer *unix.Ucred
	var refused error
	err = raw.Control(func(fd uintptr) { peer, refused = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) })
	if err := errors.Join(err, refused); err != nil {
		return 0, err
	}
	return peer.Uid, nil
}

// attempt is what became of the connection of one try at a call. Connect's
// errors don't tell an agent that died from one that said no.
type attempt struct {
	mu  sync.Mutex
	err error
}

type attemptKey struct{}

func newAttempt(ctx context.Context) (context.Context, *attempt) {
	a := &attempt{}
	return context.WithValue(ctx, attemptKey{}, a), a
}

func (a *attempt) fail(err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.err == nil {
		a.err = err
	}
}

// failure returns a dialError if nothing was sent, another error if the connection broke, and else nil.
func (a *attempt) failure() error {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.err
}

type dialError struct{ error }

// transport gives each call a connection of its own, so that a call that
// couldn't connect is known not to have been sent.
type transport struct{ http *http.Transport }

func newTransport(socket string) transport {
	return transport{&http.Transport{
		DisableKeepAlives:  true,
		DisableCompression: true,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			conn, err := dial(ctx, socket)
			if err != nil {
				return nil, dialError{err}
			}
			return conn, nil
		},
	}}
}

func (t transport) RoundTrip(request *http.Request) (*http.Response, error) {
	a, ok := request.Context().Value(attemptKey{}).(*attempt)
	if !ok {
		return nil, errors.New("the request belongs to no call")
	}
	response, err := t.http.RoundTrip(request)
	if err != nil {
		a.fail(err)
		return nil, err
	}
	response.Body = watchedBody{response.Body, a}
	return response, nil
}

type watchedBody struct {
	io.ReadCloser
	attempt *attempt
}

func (b watchedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		b.attempt.fail(err)
	}
	return n, err
}
