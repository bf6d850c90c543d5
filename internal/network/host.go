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
	routes, err := listRoutes()
	if err != nil {
		return nil, err
	}
	var own []netip.Prefix
	for _, route := range routes {
		to := destination(route)
		// Transparent proxies route everything to themselves in other tables.
		if route.Table != unix.RT_TABLE_LOCAL || !to.IsValid() || route.Type == unix.RTN_MULTICAST || route.Type == unix.RTN_UNICAST {
			continue
		}
		if a := to.Addr(); !to.IsSingleIP() || a.IsGlobalUnicast() && !a.IsPrivate() {
			own = append(own, to)
		}
	}
	slices.SortFunc(own, netip.Prefix.Compare)
	return slices.Compact(own), nil
}

// WatchHostAddresses calls changed with the result of HostAddresses: once
// before it returns, and then, from another goroutine, whenever that differs.
// An error is the last call. No call is made after stop returns.
func WatchHostAddresses(changed func([]netip.Prefix, error)) (stop func(), err error) {
	ns, err := namespace.Current()
	if err != nil {
		return nil, err
	}
	notices, err := subscribeToRoutes()
	if err != nil {
		return nil, errors.Join(fmt.Errorf("watch the host's addresses: %w", err), ns.Close())
	}
	known, err := HostAddresses()
	if err != nil {
		return nil, errors.Join(err, notices.Close(), ns.Close())
	}
	changed(known, nil)

	done := make(chan struct{})
	go func() {
		defer close(done)
		if err := follow(ns, notices, known, changed); !errors.Is(err, os.ErrClosed) {
			changed(nil, fmt.Errorf("watch the host's addresses: %w", err))
		}
	}()
	return func() {
		_ = notices.Close() // only read from
		<-done
		_ = ns.Close()
	}, nil
}

func follow(ns, notices *os.File, known []netip.Prefix, changed func([]netip.Prefix, error)) error {
	// A notice is only a cue to list again, so one that is cut or lost does no harm.
	var notice [unix.SizeofNlMsghdr + unix.SizeofRtMsg]byte
	const tableAt = unix.SizeofNlMsghdr + 4
	for {
		_, err := notices.Read(notice[:])
		if err != nil && !errors.Is(err, unix.ENOBUFS) {
			return err
		}
		if err == nil && notice[tableAt] != unix.RT_TABLE_LOCAL {
			continue
		}
		var own []netip.Prefix
		if err := namespace.Do(ns, func() (err error) { own, err = HostAddresses(); return err }); err != nil {
			return err
		}
		if !slices.Equal(own, known) {
			known = own
			changed(own, nil)
		}
	}
}

func subscribeToRoutes() (*os.File, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_ROUTE)
	if err != nil {
		return nil, os.NewSyscallError("socket", err)
	}
	groups := &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: unix.RTMGRP_IPV4_ROUTE | unix.RTMGRP_IPV6_ROUTE}
	if err := unix.Bind(fd, groups); err != nil {
		return nil, errors.Join(os.NewSyscallError("bind", err), unix.Close(fd))
	}
	return os.NewFile(uintptr(fd), "route notices"), nil
}
