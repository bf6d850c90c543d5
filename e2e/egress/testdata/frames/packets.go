package main

import (
	"encoding/binary"
	"net/netip"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

var be = binary.BigEndian

func u16(n int) []byte { return be.AppendUint16(nil, uint16(n)) }

func checksum(parts ...[]byte) []byte {
	total := 0
	for i, b := range slices.Concat(parts...) {
		total += int(b) << (8 * (1 - i%2))
	}
	for total > 0xffff {
		total = total&0xffff + total>>16
	}
	return u16(^total)
}

// packet is an IP packet.
type packet struct {
	from, to netip.Addr
	protocol byte
	payload  []byte
	// options adds IPv4 options or an IPv6 destination options header, of padding only.
	options bool
	// A fragment has an id.
	id, offset int
	more       bool
}

// sealed fills in the transport's checksum, which is at an offset in the payload.
func (p packet) sealed(at int) packet {
	copy(p.payload[at:], checksum(p.from.AsSlice(), p.to.AsSlice(), u16(int(p.protocol)), u16(len(p.payload)), p.payload))
	return p
}

func udp(from, to netip.AddrPort, data []byte) packet {
	payload := slices.Concat(u16(int(from.Port())), u16(int(to.Port())), u16(8+len(data)), u16(0), data)
	return packet{from: from.Addr(), to: to.Addr(), protocol: unix.IPPROTO_UDP, payload: payload}.sealed(6)
}

// TCP's flags.
const (
	syn = 0x02
	ack = 0x10
)

func tcp(from, to netip.AddrPort, flags byte, sequence, acknowledged uint32, data []byte) packet {
	payload := slices.Concat(u16(int(from.Port())), u16(int(to.Port())), be.AppendUint32(nil, sequence), be.AppendUint32(nil, acknowledged),
		[]byte{5 << 4, flags}, u16(0xffff), u16(0), u16(0), data)
	return packet{from: from.Addr(), to: to.Addr(), protocol: unix.IPPROTO_TCP, payload: payload}.sealed(16)
}

func (p packet) withOptions() packet {
	p.options = true
	return p
}

// fragments cuts a packet in two, at a multiple of 8. Its source port makes the id.
func (p packet) fragments(at int) []packet {
	p.id = int(be.Uint16(p.payload))
	first, second := p, p
	first.payload, first.more = p.payload[:at], true
	second.payload, second.offset = p.payload[at:], at
	return []packet{first, second}
}

// encode returns the packet, after its ethertype.
func (p packet) encode() []byte {
	var more int
	if p.more {
		more = 1
	}
	var extra []byte
	if p.to.Is4() {
		if p.options {
			extra = []byte{1, 1, 1, 0}
		}
		size := 20 + len(extra)
		header := slices.Concat([]byte{0x40 | byte(size/4), 0}, u16(size+len(p.payload)), u16(p.id), u16(more<<13|p.offset/8),
			[]byte{64, p.protocol, 0, 0}, p.from.AsSlice(), p.to.AsSlice(), extra)
		copy(header[10:], checksum(header))
		return slices.Concat(u16(unix.ETH_P_IP), header, p.payload)
	}
	next := p.protocol
	if p.options {
		next, extra = unix.IPPROTO_DSTOPTS, []byte{p.protocol, 0, 1, 4, 0, 0, 0, 0}
	} else if p.id != 0 {
		next, extra = unix.IPPROTO_FRAGMENT, slices.Concat([]byte{p.protocol, 0}, u16(p.offset|more), u16(0), u16(p.id))
	}
	return slices.Concat(u16(unix.ETH_P_IPV6), []byte{6 << 4, 0, 0, 0}, u16(len(extra)+len(p.payload)), []byte{next, 64},
		p.from.AsSlice(), p.to.AsSlice(), extra, p.payload)
}

// query asks for the IPv4 addresses of names.
func query(names ...string) []byte {
	message := slices.Concat(u16(1), u16(0x0100), u16(len(names)), make([]byte, 6))
	for _, name := range names {
		for label := range strings.SplitSeq(name, ".") {
			message = append(append(message, byte(len(label))), label...)
		}
		message = append(message, 0, 0, 1, 0, 1)
	}
	return message
}
