package network

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"os"

	rtnetlink "github.com/mdlayher/netlink"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/internal/network/namespace"
)

// here stands for a query's own namespace where another's ID is expected, as it does in the kernel.
const here = -1

// query asks about one network namespace, and has the kernel pick out the
// answer. The netlink package lists everything and then filters, which is slow
// among a thousand links.
type query struct{ conn *rtnetlink.Conn }

func newQuery(ns *os.File) (q query, err error) {
	err = namespace.Do(ns, func() (err error) {
		q.conn, err = rtnetlink.Dial(unix.NETLINK_ROUTE, &rtnetlink.Config{Strict: true})
		return err
	})
	return q, err
}

func (q query) close() { _ = q.conn.Close() } // nothing was changed through it

func (q query) ask(kind rtnetlink.HeaderType, flags rtnetlink.HeaderFlags, header []byte, attributes ...rtnetlink.Attribute) ([]rtnetlink.Message, error) {
	encoded, err := rtnetlink.MarshalAttributes(attributes)
	if err != nil {
		return nil, err
	}
	return q.conn.Execute(rtnetlink.Message{
		Header: rtnetlink.Header{Type: kind, Flags: rtnetlink.Request | flags}, Data: append(header, encoded...),
	})
}

func number(kind uint16, value int) rtnetlink.Attribute {
	return rtnetlink.Attribute{Type: kind, Data: binary.NativeEndian.AppendUint32(nil, uint32(value))}
}

// target returns the attribute that directs a question to another namespace, if one is needed.
func target(kind uint16, nsid int) []rtnetlink.Attribute {
	if nsid == here {
		return nil
	}
	return []rtnetlink.Attribute{number(kind, nsid)}
}

// attributesOf returns those that follow a message's header, by type.
func attributesOf(message []byte, headerBytes int) map[uint16][]byte {
	found := map[uint16][]byte{}
	if len(message) >= headerBytes {
		list, _ := rtnetlink.UnmarshalAttributes(message[headerBytes:]) // the kernel wrote them
		for _, attribute := range list {
			found[attribute.Type] = attribute.Data
		}
	}
	return found
}

func integer(value []byte, missing int) int {
	if len(value) != 4 {
		return missing
	}
	return int(int32(binary.NativeEndian.Uint32(value)))
}

// linkNamed fails with ENODEV if there is no such link.
func (q query) linkNamed(name string) (netlink.Link, error) {
	return q.link(0, rtnetlink.Attribute{Type: unix.IFLA_IFNAME, Data: append([]byte(name), 0)})
}

// linkAt fails with ENODEV if there is no such link.
func (q query) linkAt(nsid, index int) (netlink.Link, error) {
	return q.link(index, target(unix.IFLA_TARGET_NETNSID, nsid)...)
}

func (q query) link(index int, attributes ...rtnetlink.Attribute) (netlink.Link, error) {
	header := make([]byte, unix.SizeofIfInfomsg)
	binary.NativeEndian.PutUint32(header[4:], uint32(index))
	replies, err := q.ask(unix.RTM_GETLINK, 0, header, attributes...)
	if err != nil {
		return nil, err
	}
	if len(replies) == 0 {
		return nil, unix.ENODEV
	}
	return netlink.LinkDeserialize(nil, replies[0].Data)
}

// addresses returns a link's addresses of wider than link scope, the primary ones first.
func (q query) addresses(nsid, index int) (found []netip.Prefix, err error) {
	for _, family := range []byte{unix.AF_INET, unix.AF_INET6} {
		header := binary.NativeEndian.AppendUint32([]byte{family, 0, 0, 0}, uint32(index))
		replies, err := q.ask(unix.RTM_GETADDR, rtnetlink.Dump, header, target(unix.IFA_TARGET_NETNSID, nsid)...)
		if err != nil {
			return nil, fmt.Errorf("list addresses: %w", err)
		}
		for _, reply := range replies {
			attributes := attributesOf(reply.Data, unix.SizeofIfAddrmsg)
			address, ok := netip.AddrFromSlice(attributes[unix.IFA_LOCAL])
			if !ok {
				address, ok = netip.AddrFromSlice(attributes[unix.IFA_ADDRESS])
			}
			// A kernel without IPv6 answers for every family that it has.
			if ok && reply.Data[0] == family && (address.Is4() || address.IsGlobalUnicast()) {
				found = append(found, netip.PrefixFrom(address, int(reply.Data[1])))
			}
		}
	}
	return found, nil
}

// route is an IP route. Its destination is invalid if the message was of another kind.
type route struct {
	table, kind byte
	to          netip.Prefix
	via         netip.Addr
	link        int
}

func parseRoute(message []byte) route {
	if len(message) < unix.SizeofRtMsg || message[0] != unix.AF_INET && message[0] != unix.AF_INET6 {
		return route{}
	}
	attributes := attributesOf(message, unix.SizeofRtMsg)
	to, ok := netip.AddrFromSlice(attributes[unix.RTA_DST])
	if !ok {
		if to = netip.IPv6Unspecified(); message[0] == unix.AF_INET {
			to = netip.IPv4Unspecified()
		}
	}
	via, _ := netip.AddrFromSlice(attributes[unix.RTA_GATEWAY])
	return route{
		table: message[4], kind: message[7],
		to: netip.PrefixFrom(to, int(message[1])), via: via, link: integer(attributes[unix.RTA_OIF], 0),
	}
}

func (q query) routes(table byte) (found []route, err error) {
	for _, family := range []byte{unix.AF_INET, unix.AF_INET6} {
		header := make([]byte, unix.SizeofRtMsg)
		header[0], header[4] = family, table
		replies, err := q.ask(unix.RTM_GETROUTE, rtnetlink.Dump, header)
		// A table doesn't exist until it has had a route.
		if err != nil && !errors.Is(err, unix.ENOENT) {
			return nil, fmt.Errorf("list routes: %w", err)
		}
		for _, reply := range replies {
			if r := parseRoute(reply.Data); r.to.IsValid() && r.table == table && reply.Data[0] == family {
				found = append(found, r)
			}
		}
	}
	return found, nil
}

// knowsAs reports whether nsid is what the query's namespace calls ns.
func (q query) knowsAs(ns *os.File, nsid int) bool {
	if ns == nil || nsid == here {
		return false
	}
	const headerBytes = 4
	replies, err := q.ask(unix.RTM_GETNSID, 0, make([]byte, headerBytes), number(unix.NETNSA_FD, int(ns.Fd())))
	return err == nil && len(replies) > 0 && integer(attributesOf(replies[0].Data, headerBytes)[unix.NETNSA_NSID], here) == nsid
}
