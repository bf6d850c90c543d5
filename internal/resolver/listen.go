package resolver

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"syscall"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/internal/table"
)

// unreachableError says why a link has no place for a listener.
type unreachableError string

func (e unreachableError) Error() string { return string(e) }

// listen runs inside the link's namespace.
func listen(ctx context.Context, link table.Link, resolver netip.Addr) (net.Listener, error) {
	gateway := link.Gateway4
	if resolver.Is6() {
		gateway = link.Gateway6
	}
	if err := checkGateway(link.Index, gateway); err != nil {
		return nil, err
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
	return config.Listen(ctx, "tcp", netip.AddrPortFrom(gateway, 0).String())
}

// checkGateway makes sure that what is led to the gateway reaches a socket on the link, and is not passed on to another machine.
func checkGateway(index int, gateway netip.Addr) error {
	if !gateway.IsValid() {
		return unreachableError("the link has no gateway of that family")
	}
	device, err := netlink.LinkByIndex(index)
	if err != nil {
		return fmt.Errorf("find link %d: %w", index, err)
	}
	if device.Attrs().MasterIndex != 0 {
		return unreachableError("the link is a port of a bridge or another device")
	}
	if routes, err := netlink.RouteGet(gateway.AsSlice()); err == nil && len(routes) > 0 && routes[0].Type == unix.RTN_LOCAL {
		return nil
	}
	// A tentative address has no route yet. A listing that other changes interrupt may leave it out.
	const tries = 8
	for try := 0; gateway.Is6() && try < tries; try++ {
		addresses, err := netlink.AddrList(device, netlink.FAMILY_V6)
		if slices.ContainsFunc(addresses, func(a netlink.Addr) bool { return a.IP.Equal(gateway.AsSlice()) }) {
			return nil
		} else if err == nil {
			break
		} else if !errors.Is(err, netlink.ErrDumpInterrupted) {
			return fmt.Errorf("list the addresses of link %d: %w", index, err)
		}
	}
	return unreachableError(fmt.Sprintf("the gateway %s is not an address of this host", gateway))
}
