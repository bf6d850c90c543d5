package agent

import (
	"bytes"
	"errors"
	"io"
	"net"
	"net/netip"
	"sync/atomic"
	"testing"

	"github.com/palisade-sandbox/palisade/e2e/daemon"
	"github.com/palisade-sandbox/palisade/e2e/harness"
	"github.com/palisade-sandbox/palisade/internal/testbed"
)

// serve runs a resolver that answers every name with ServerA, and an echo server there.
// It returns a count of what must never arrive: queries for other names than web.test, and TCP for ServerB.
func serve(t *testing.T, h *daemon.Host) *atomic.Int64 {
	t.Helper()
	var resolver, closed net.PacketConn
	var echo net.Listener
	harness.Must(t, h.Net.AmongServers(func() error {
		var errs [3]error
		resolver, errs[0] = net.ListenPacket("udp4", testbed.ServerA+":53")
		closed, errs[1] = net.ListenPacket("ip4:tcp", testbed.ServerB)
		echo, errs[2] = net.Listen("tcp4", testbed.ServerA+":7")
		return errors.Join(errs[:]...)
	}))
	t.Cleanup(func() { harness.Must(t, errors.Join(resolver.Close(), closed.Close(), echo.Close())) })

	var leaks atomic.Int64
	go eachPacket(closed, func([]byte, net.Addr) { leaks.Add(1) })
	go eachPacket(resolver, func(message []byte, from net.Addr) {
		if !bytes.Contains(message, []byte("\x03web\x04test\x00")) {
			leaks.Add(1)
		}
		message[2], message[3], message[7] = 0x81, 0x80, 1 // a response, with one answer
		message = append(message, 0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 60, 0, 4)
		_, _ = resolver.WriteTo(append(message, netip.MustParseAddr(testbed.ServerA).AsSlice()...), from) // the client would say
	})
	go func() {
		for {
			conn, err := echo.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				_, _ = io.Copy(struct{ io.Writer }{conn}, struct{ io.Reader }{conn}) // the client would say
			}()
		}
	}()
	return &leaks
}

func eachPacket(conn net.PacketConn, handle func([]byte, net.Addr)) {
	buffer := make([]byte, 1500)
	for {
		n, from, err := conn.ReadFrom(buffer)
		if err != nil {
			return
		}
		handle(buffer[:n], from)
	}
}
