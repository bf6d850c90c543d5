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

func gatewayFor(link table.Link, resolver netip.Addr) netip.Addr {
	if resolver.Is6() {
		return link.Gateway6
	}
	return link.Gateway4
}

// listen runs inside the namespace of the address. An index other than 0 keeps all other links out.
func listen(ctx context.Context, index int, address netip.AddrPort) (net.Listener, error) {
	config := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) (err error) {
		failed := raw.Control(func(fd uintptr) {
			for _, option := range [][3]int{
				{unix.SOL_SOCKET, unix.SO_BINDTOIFINDEX, index},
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
	return config.Listen(ctx, "tcp", address.String())
}

// reachesGateways reports whether what is led to the link's gateways reaches a socket on the link,
// and is not passed on to another machine. It runs inside the link's namespace.
func reachesGateways(link table.Link) (bool, error) {
	device, err := netlink.LinkByIndex(link.Index)
	if err != nil {
		return false, fmt.Errorf("find link %d: %w", link.Index, err)
	}
	if link.Redirected || device.Attrs().MasterIndex != 0 {
		return false, nil
	}
	for _, resolver := range link.Resolvers {
		if own, err := hasAddress(device, gatewayFor(link, resolver)); !own {
			return false, err
		}
	}
	return true, nil
}

// isLocal reports whether the caller's namespace delivers an address to itself.
func isLocal(address netip.Addr) bool {
	routes, err := netlink.RouteGet(address.AsSlice())
	return err == nil && len(routes) > 0 && routes[0].Type == unix.RTN_LOCAL
}

func hasAddress(device netlink.Link, gateway netip.Addr) (bool, error) {
	if !gateway.IsValid() || isLocal(gateway) {
		return gateway.IsValid(), nil
	}
	// A tentative address has no route yet. A listing that other changes interrupt may leave it out.
	const tries = 8
	for try := 0; gateway.Is6() && try < tries; try++ {
		addresses, err := netlink.AddrList(device, netlink.FAMILY_V6)
		if slices.ContainsFunc(addresses, func(a netlink.Addr) bool { return a.IP.Equal(gateway.AsSlice()) }) {
			return true, nil
		} else if err == nil {
			break
		} else if !errors.Is(err, netlink.ErrDumpInterrupted) {
			return false, fmt.Errorf("list the addresses of link %d: %w", device.Attrs().Index, err)
		}
	}
	return false, nil
}
