// Package syslog sends events as RFC 5424 messages over TLS, framed as RFC 5425 has it.
package syslog

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/exporters"
	"github.com/palisade-sandbox/palisade/exporters/sinks/internal/transport"
	"github.com/palisade-sandbox/palisade/internal/config"
)

const facility = 16 // local0

// severities are by OCSF's: informational, notice, warning, error and critical.
var severities = [...]int{1: 6, 2: 5, 3: 4, 4: 3, 5: 2}

type sender struct {
	address, host string
	dialer        tls.Dialer
}

// Open returns a sender. It makes no connection yet.
func Open(sink config.Sink) (transport.Sender, error) {
	files, err := transport.TLS(sink.TLS)
	host := strings.Map(func(r rune) rune {
		if r <= ' ' || r > '~' {
			return '?'
		}
		return r
	}, transport.Hostname())
	return &sender{sink.Address, host, tls.Dialer{Config: files}}, err
}

func (s *sender) encode(batch []*transport.Message) (frames []byte) {
	var header []byte
	for _, m := range batch {
		subject, what := exporters.Code(m.Event)
		at := time.Unix(0, m.Event.TimeUnixNano).UTC().Format("2006-01-02T15:04:05.000000Z")
		header = fmt.Appendf(header[:0], "<%d>1 %s %s palisade - %s.%s - ", facility*8+severities[exporters.Severity(m.Event)], at, s.host, subject, what)
		frames = fmt.Appendf(frames, "%d %s%s", len(header)+len(m.Line), header, m.Line)
	}
	return frames
}

// Send gives each batch a connection of its own. Syslog has no acknowledgement,
// but a receiver answers the end of a stream only when it has read all of it.
func (s *sender) Send(ctx context.Context, batch []*transport.Message) error {
	ctx, cancel := context.WithTimeout(ctx, transport.Timeout)
	defer cancel()
	dialled, err := s.dialer.DialContext(ctx, "tcp", s.address)
	if err != nil {
		return err
	}
	conn, _ := dialled.(*tls.Conn)
	socket, _ := conn.NetConn().(*net.TCPConn)
	defer socket.Close()
	defer context.AfterFunc(ctx, func() { _ = socket.Close() })()
	if _, err = conn.Write(s.encode(batch)); err == nil {
		err = errors.Join(conn.CloseWrite(), socket.CloseWrite())
	}
	// What the receiver says, such as that it refuses the certificate, tells more than a failed write.
	if _, ended := io.Copy(io.Discard, conn); ended != nil && !errors.Is(ended, io.ErrUnexpectedEOF) {
		err = ended
	}
	if err == nil {
		err = awaitReceipt(ctx, socket)
	}
	if err != nil && ctx.Err() != nil {
		return errors.New("the receiver did not read a batch to its end in time")
	}
	return err
}

// awaitReceipt tells a receiver that read everything from one that closed before the batch arrived, which resets the connection.
func awaitReceipt(ctx context.Context, socket *net.TCPConn) error {
	raw, err := socket.SyscallConn()
	for ; err == nil; time.Sleep(5 * time.Millisecond) {
		var unacknowledged, fault int
		if err := raw.Control(func(fd uintptr) {
			unacknowledged, _ = unix.IoctlGetInt(int(fd), unix.SIOCOUTQ)
			fault, _ = unix.GetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_ERROR)
		}); err != nil {
			return err
		}
		if fault != 0 {
			return fmt.Errorf("the receiver closed the connection early: %w", syscall.Errno(fault))
		} else if unacknowledged == 0 {
			return nil
		}
		err = ctx.Err()
	}
	return err
}

func (*sender) Close() error { return nil }
