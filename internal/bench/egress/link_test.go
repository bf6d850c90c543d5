package egress

import (
	"errors"
	"net/netip"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/internal/network"
	"github.com/palisade-sandbox/palisade/internal/network/namespace"
	"github.com/palisade-sandbox/palisade/internal/testbed"
)

var (
	server     = netip.MustParseAddrPort(testbed.ServerA + ":80")
	offLimits  = netip.MustParseAddrPort(testbed.ServerB + ":80")
	nameServer = netip.MustParseAddrPort(testbed.ServerB + ":53")
)

// link is a sandbox's veth pair, routed and masqueraded to servers of its own.
// Its sockets are bare and blocking, so one thread can be both client and server.
type link struct {
	*network.Link
	b   *testing.B
	bed *testbed.Bed
	// name is that of its filter.
	name string
	// host is the name that its requests and lookups carry.
	host               string
	listener, resolver int
	lookups            uint16
	buffer             []byte
}

func newLink(b *testing.B, f filter, r rules) *link {
	bed, err := testbed.New()
	must(b, err)
	b.Cleanup(func() { must(b, bed.Close()) })
	l := &link{b: b, bed: bed, name: f.name, host: hostOf(r.count - 1), buffer: make([]byte, 512)}
	must(b, bed.Do(func() (err error) { l.Link, err = network.NewVeth(b.TempDir()); return err }))
	b.Cleanup(func() { must(b, bed.Do(l.Close)) })
	if f.install != nil {
		f.install(l, r)
	}
	must(b, bed.Do(l.Up))

	must(b, bed.AmongServers(func() error {
		l.listener, l.resolver = l.patient(unix.SOCK_STREAM), l.patient(unix.SOCK_DGRAM)
		return errors.Join(
			unix.Bind(l.listener, &unix.SockaddrInet4{Port: int(server.Port())}), unix.Listen(l.listener, 16),
			unix.Bind(l.resolver, sockaddr(nameServer)))
	}))
	b.Cleanup(func() { must(b, errors.Join(unix.Close(l.listener), unix.Close(l.resolver))) })

	// A filter that is not in force would look fast.
	l.inside(b, func() error {
		fd := l.patient(unix.SOCK_STREAM)
		defer unix.Close(fd)
		err := connect(fd, offLimits)
		if f.passesAll {
			return errors.Join(err, l.discardConnection())
		}
		if !errors.Is(err, unix.ECONNREFUSED) {
			return errors.Join(errors.New("a denied connection was not refused"), err)
		}
		return nil
	})
	if r.byName {
		l.inside(b, l.lookUp)
	}
	return l
}

// inside calls f in the sandbox's namespace.
func (l *link) inside(b *testing.B, f func() error) {
	b.Helper()
	if err := namespace.Do(l.Namespace(), f); err != nil {
		b.Fatalf("%s: %v", l.name, err)
	}
}

// patient opens a socket that gives up on a lost packet, or returns -1.
func (l *link) patient(kind int) int {
	fd, err := unix.Socket(unix.AF_INET, kind|unix.SOCK_CLOEXEC, 0)
	if err == nil {
		err = unix.SetsockoptTimeval(fd, unix.SOL_SOCKET, unix.SO_RCVTIMEO, &unix.Timeval{Sec: 10})
	}
	if err != nil {
		l.b.Error(err)
	}
	return fd
}

func (l *link) discardConnection() error {
	fd, err := accept(l.listener)
	if err != nil {
		return err
	}
	return unix.Close(fd)
}

func sockaddr(a netip.AddrPort) unix.Sockaddr {
	return &unix.SockaddrInet4{Addr: a.Addr().As4(), Port: int(a.Port())}
}

func connect(fd int, to netip.AddrPort) error { return unix.Connect(fd, sockaddr(to)) }

func accept(listener int) (int, error) {
	return retry(func() (int, error) {
		fd, _, err := unix.Accept4(listener, unix.SOCK_CLOEXEC)
		return fd, err
	})
}

func read(fd int, buffer []byte) (int, error) {
	return retry(func() (int, error) { return unix.Read(fd, buffer) })
}

// retry repeats a call that one of the runtime's signals cut short.
func retry(call func() (int, error)) (int, error) {
	for {
		if n, err := call(); !errors.Is(err, unix.EINTR) {
			return n, err
		}
	}
}

func must(b *testing.B, err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}
