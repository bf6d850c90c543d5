package network

import (
	"encoding/binary"
	"errors"
	"io"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// translatePorts adds a table for one link's ports. The kernel deletes it when
// the result is closed or this process dies, so it never outlasts the ports' reservation.
func translatePorts(link string, ports []Port, sandbox Addresses) (io.Closer, error) {
	var socket *netlink.Conn
	c, err := nftables.New(nftables.AsLasting(), nftables.WithSockOptions(func(s *netlink.Conn) error { socket = s; return nil }))
	if err != nil {
		return nil, err
	}
	table := &nftables.Table{Family: nftables.TableFamilyINet, Name: link + "-ports"}
	err = addOwnedTable(socket, table)
	for name, hook := range map[string]*nftables.ChainHook{"prerouting": nftables.ChainHookPrerouting, "output": nftables.ChainHookOutput} {
		chain := &nftables.Chain{Table: table, Name: name, Type: nftables.ChainTypeNAT, Hooknum: hook, Priority: nftables.ChainPriorityNATDest}
		if err == nil {
			c.AddChain(chain)
			err = c.Flush()
		}
		// One at a time, as the answers to a long batch would overflow the socket.
		for _, port := range ports {
			for _, target := range port.Targets(sandbox) {
				if err == nil {
					c.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: translation(port, target)})
					err = c.Flush()
				}
			}
		}
	}
	if err != nil {
		return nil, errors.Join(err, c.CloseLasting())
	}
	return closerFunc(c.CloseLasting), nil
}

// addOwnedTable ties a new table to a socket, which the nftables package has no way to ask for.
func addOwnedTable(socket *netlink.Conn, table *nftables.Table) error {
	const ownerFlag = 2
	attributes, err := netlink.MarshalAttributes([]netlink.Attribute{
		{Type: unix.NFTA_TABLE_NAME, Data: []byte(table.Name + "\x00")},
		{Type: unix.NFTA_TABLE_FLAGS, Data: binary.BigEndian.AppendUint32(nil, ownerFlag)},
	})
	if err != nil {
		return err
	}
	batch := []byte{unix.AF_UNSPEC, unix.NFNETLINK_V0, 0, unix.NFNL_SUBSYS_NFTABLES}
	_, err = socket.SendMessages([]netlink.Message{
		{Header: netlink.Header{Type: unix.NFNL_MSG_BATCH_BEGIN, Flags: netlink.Request}, Data: batch},
		{
			Header: netlink.Header{Type: unix.NFNL_SUBSYS_NFTABLES<<8 | unix.NFT_MSG_NEWTABLE, Flags: netlink.Request | netlink.Acknowledge | netlink.Create | netlink.Excl},
			Data:   append([]byte{byte(table.Family), unix.NFNETLINK_V0, 0, 0}, attributes...),
		},
		{Header: netlink.Header{Type: unix.NFNL_MSG_BATCH_END, Flags: netlink.Request}, Data: batch},
	})
	if err == nil {
		_, err = socket.Receive()
	}
	return err
}

// translation is the rule that sends what arrives for a port on to target.
func translation(port Port, target netip.Addr) []expr.Any {
	family, destinationAt, loopback := byte(unix.NFPROTO_IPV4), uint32(16), []byte{127}
	if target.Is6() {
		family, destinationAt, loopback = unix.NFPROTO_IPV6, 24, netip.IPv6Loopback().AsSlice()
	}
	protocol := byte(unix.IPPROTO_TCP)
	if port.UDP {
		protocol = unix.IPPROTO_UDP
	}
	const destinationPortAt = 2
	// Translation comes before the check that keeps other machines off loopback addresses.
	destination := append(holds(expr.PayloadBaseNetworkHeader, destinationAt, expr.CmpOpNeq, loopback),
		&expr.Fib{Register: 1, FlagDADDR: true, ResultADDRTYPE: true},
		&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: binary.NativeEndian.AppendUint32(nil, unix.RTN_LOCAL)})
	if port.Address.IsValid() && !port.Address.IsUnspecified() {
		destination = holds(expr.PayloadBaseNetworkHeader, destinationAt, expr.CmpOpEq, port.Address.AsSlice())
	}
	return slices.Concat(
		equals(expr.MetaKeyNFPROTO, []byte{family}),
		equals(expr.MetaKeyL4PROTO, []byte{protocol}),
		holds(expr.PayloadBaseTransportHeader, destinationPortAt, expr.CmpOpEq, binary.BigEndian.AppendUint16(nil, port.Host)),
		destination,
		[]expr.Any{
			&expr.Immediate{Register: 1, Data: target.AsSlice()},
			&expr.Immediate{Register: 2, Data: binary.BigEndian.AppendUint16(nil, port.Guest)},
			&expr.NAT{Type: expr.NATTypeDestNAT, Family: uint32(family), RegAddrMin: 1, RegProtoMin: 2, Specified: true},
		})
}

// holds compares the bytes at an offset of a header.
func holds(header expr.PayloadBase, offset uint32, op expr.CmpOp, value []byte) []expr.Any {
	return []expr.Any{
		&expr.Payload{DestRegister: 1, Base: header, Offset: offset, Len: uint32(len(value))},
		&expr.Cmp{Op: op, Register: 1, Data: value},
	}
}
