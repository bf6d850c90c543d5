package network

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// dumpTries bounds the retries of a listing that a concurrent change spoils.
const dumpTries = 20

func dump[T any](what string, list func() ([]T, error)) (items []T, err error) {
	for range dumpTries {
		if items, err = list(); !errors.Is(err, netlink.ErrDumpInterrupted) {
			break
		}
	}
	if err != nil {
		return nil, fmt.Errorf("list %s: %w", what, err)
	}
	return items, nil
}

func listLinks() ([]netlink.Link, error) { return dump("links", netlink.LinkList) }

// listRoutes returns the routes of every table.
func listRoutes() ([]netlink.Route, error) {
	return dump("routes", func() ([]netlink.Route, error) {
		return netlink.RouteListFiltered(netlink.FAMILY_ALL, &netlink.Route{Table: unix.RT_TABLE_UNSPEC}, netlink.RT_FILTER_TABLE)
	})
}

// destination returns an invalid prefix for a route that is not an IP route.
func destination(route netlink.Route) netip.Prefix {
	if route.Dst == nil || route.Family != unix.AF_INET && route.Family != unix.AF_INET6 {
		return netip.Prefix{}
	}
	addr, _ := netip.AddrFromSlice(route.Dst.IP)
	if route.Family == unix.AF_INET {
		addr = addr.Unmap()
	}
	bits, _ := route.Dst.Mask.Size()
	return netip.PrefixFrom(addr, bits)
}
