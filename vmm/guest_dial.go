package vmm

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"time"

	"github.com/mdlayher/vsock"

	"github.com/palisade-sandbox/palisade/internal/table"
	"github.com/palisade-sandbox/palisade/internal/wire"
)

const (
	// maxConnectReply holds "OK", a port and a newline.
	maxConnectReply = 32
	// probeWait is how long a socket of unknown kind gets to show that it is a hybrid vsock.
	probeWait = 250 * time.Millisecond
)

var (
	errVMGone     = errors.New("its VM has gone")
	errNoSensor   = fmt.Errorf("no sensor answers on the guest's vsock port %d; is palisade-guest serve running there?", wire.SensorVsockPort)
	errBadChannel = errors.New("that is no channel to a guest")
)

// dial returns a connection on which the next byte written reaches the sensor.
func (g *Guest) dial(ctx context.Context) (net.Conn, error) {
	valid := func() bool { return g.options.Machine == nil || !g.options.Machine.Ended() }
	if !valid() {
		return nil, errVMGone
	}
	socket, err := dialChannel(ctx, g.channel, g.options.Machine)
	if err == nil && !valid() {
		_ = socket.Close() // nothing of the sandbox's has been written
		return nil, errVMGone
	}
	return socket, err
}

func dialChannel(ctx context.Context, channel table.GuestChannel, owner *Machine) (net.Conn, error) {
	switch channel.Kind {
	case table.Vsock:
		return dialVsock(channel.CID)
	case table.Serial, table.HybridVsock, table.Socket:
	default:
		return nil, fmt.Errorf("%w: its kind is %q", errBadChannel, channel.Kind)
	}
	socket, err := dial(ctx, channel, owner)
	if err != nil || channel.Kind == table.Serial {
		return socket, err
	}
	defer context.AfterFunc(ctx, func() { _ = socket.Close() })()
	if err := connectHybrid(socket, channel.Kind == table.Socket); err != nil {
		_ = socket.Close() // the first error says more
		return nil, err
	}
	return socket, nil
}

// dialVsock takes no longer than the kernel's timeout, which is two seconds.
func dialVsock(cid uint32) (net.Conn, error) {
	socket, err := vsock.Dial(cid, wire.SensorVsockPort, nil)
	if err != nil {
		// Only its text is kept: whatever the cause, the guest may still be booting.
		return nil, fmt.Errorf("%w (%s)", errNoSensor, err.Error())
	}
	return socket, nil
}

// connectHybrid has the VMM connect the socket to the sensor's port. With probe, the
// socket may be a serial port instead. The sensor then skips the request as a damaged
// message, just as the host skips a reply that comes late.
func connectHybrid(socket net.Conn, probe bool) error {
	wait := firstHelloWait
	if probe {
		wait = probeWait
	}
	// The deadlines can fail only on a closed socket, and then so does the rest.
	_ = socket.SetDeadline(time.Now().Add(wait))
	defer func() { _ = socket.SetDeadline(time.Time{}) }()
	_, err := fmt.Fprintf(socket, "CONNECT %d\n", wire.SensorVsockPort)
	var reply string
	for next := []byte{0}; err == nil && len(reply) < maxConnectReply && !strings.HasSuffix(reply, "\n"); {
		var n int
		n, err = socket.Read(next)
		reply += string(next[:n])
	}
	switch {
	case probe && (err == nil || errors.Is(err, os.ErrDeadlineExceeded)):
		return nil
	case err != nil:
		return errNoSensor
	case !strings.HasPrefix(reply, "OK ") || !strings.HasSuffix(reply, "\n"):
		return fmt.Errorf("the socket is no hybrid vsock: it answered CONNECT with %q", reply)
	}
	return nil
}
