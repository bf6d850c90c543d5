package network

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/internal/network/namespace"
)

// HostAddresses returns, in order, the addresses that the caller's network
// namespace delivers to itself. It leaves out single addresses in the private,
// loopback and link-local ranges, which are closed to a sandbox anyway and
// change with every link.
func HostAddresses() ([]netip.Prefix, error) {
	ns, err := namespace.Current()
	if err != nil {
		return nil, err
	}
	defer ns.Close()
	return addressesOf(ns)
}

func addressesOf(ns *os.File) ([]netip.Prefix, error) {
	q, err := newQuery(ns)
	if err != nil {
		return nil, err
	}
	defer q.close()
	routes, err := q.routes(unix.RT_TABLE_LOCAL)
	if err != nil {
		return nil, err
	}
	var own []netip.Prefix
	for _, r := range routes {
		if r.isHostAddress() {
			own = append(own, r.to)
		}
	}
	return union(own), nil
}

func (r route) isHostAddress() bool {
	// Transparent proxies route everything to themselves in other tables.
	if r.table != unix.RT_TABLE_LOCAL || !r.to.IsValid() || r.kind == unix.RTN_MULTICAST || r.kind == unix.RTN_UNICAST {
		return false
	}
	return !r.to.IsSingleIP() || r.to.Addr().IsGlobalUnicast() && !r.to.Addr().IsPrivate()
}

func union(lists ...[]netip.Prefix) []netip.Prefix {
	all := slices.Concat(lists...)
	slices.SortFunc(all, netip.Prefix.Compare)
	return slices.Compact(all)
}

// notices tells of changes to a namespace's local routes.
type notices struct{ *os.File }

func subscribeToRoutes(ns *os.File) (n notices, err error) {
	err = namespace.Do(ns, func() error {
		fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_ROUTE)
		if err != nil {
			return os.NewSyscallError("socket", err)
		}
		groups := &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: unix.RTMGRP_IPV4_ROUTE | unix.RTMGRP_IPV6_ROUTE}
		if err := unix.Bind(fd, groups); err != nil {
			return errors.Join(os.NewSyscallError("bind", err), unix.Close(fd))
		}
		n.File = os.NewFile(uintptr(fd), "route notices")
		return nil
	})
	return n, err
}

// drain reads the notices that are waiting, and reports whether a local route
// has changed. With wait, it first waits for a change to the host's addresses.
func (n notices) drain(wait bool) (changed bool, err error) {
	raw, err := n.SyscallConn()
	if err != nil {
		return false, err
	}
	var failure error
	notice := make([]byte, os.Getpagesize())
	err = raw.Read(func(fd uintptr) bool {
		for {
			size, err := unix.Read(int(fd), notice)
			switch {
			case errors.Is(err, unix.EAGAIN):
				return !wait
			case errors.Is(err, unix.ENOBUFS): // some were lost
				changed, wait = true, false
			case err != nil:
				failure = fmt.Errorf("read route notices: %w", err)
				return true
			case size > unix.SizeofNlMsghdr:
				r := parseRoute(notice[unix.SizeofNlMsghdr:size])
				changed, wait = changed || r.table == unix.RT_TABLE_LOCAL, wait && !r.isHostAddress()
			}
		}
	})
	return changed, errors.Join(err, failure)
}
