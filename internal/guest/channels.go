package guest

import (
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	"github.com/mdlayher/vsock"
	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/internal/wire"
)

// channels are the ways in which a host can reach a service. Their drivers may load after it has started.
type channels struct {
	listener net.Listener
	port     *os.File
	// complaint is the last that was logged.
	complaint string
}

// listen opens the channels that aren't open yet.
func (s *service) listen() {
	c := &s.channels
	var vsockErr, portErr error
	if c.listener == nil {
		vsockErr = s.listenOnVsock()
	}
	if c.port == nil {
		portErr = s.listenOnPort()
	}
	if c.port != nil {
		vsockErr = nil // one is enough
	}
	if err := errors.Join(vsockErr, portErr); err != nil && err.Error() != c.complaint {
		c.complaint = err.Error()
		s.log.Printf("%v; still trying", err)
	}
}

func (s *service) listenOnVsock() error {
	listener, err := vsock.ListenContextID(unix.VMADDR_CID_ANY, s.port, nil)
	if err != nil {
		return fmt.Errorf("%w (the guest needs CONFIG_VIRTIO_VSOCKETS, or a virtio-serial port named %s)", err, wire.SensorPort)
	}
	s.channels.listener = listener
	go func() {
		for {
			switch connection, err := listener.Accept(); {
			case errors.Is(err, net.ErrClosed):
				return
			case err != nil:
				time.Sleep(tendInterval) // it is short of memory or descriptors
			default:
				go s.serveVsock(connection)
			}
		}
	}()
	return nil
}

// serveVsock refuses the guest's own processes, which can reach the port by loopback.
func (s *service) serveVsock(connection net.Conn) {
	defer connection.Close()
	if peer, ok := connection.RemoteAddr().(*vsock.Addr); ok && peer.ContextID == s.hostCID {
		_ = s.monitor.Serve(connection) // the host dials again
	}
}

// listenOnPort does nothing if the VM has no such port.
func (s *service) listenOnPort() error {
	device := serialPorts()[wire.SensorPort]
	if device == "" {
		return nil
	}
	if s.kernel != nil {
		if err := s.kernel.Protect(device); err != nil {
			return err
		}
	}
	port, err := os.OpenFile(device, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	s.channels.port = port
	go s.monitor.ServePort(port)
	return nil
}

func (c *channels) close() {
	if c.listener != nil {
		_ = c.listener.Close() // the process is about to end
	}
}
