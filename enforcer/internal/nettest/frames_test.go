package nettest

import (
	"encoding/binary"
	"net"
	"net/netip"
	"os"
	"slices"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

var be = binary.BigEndian

const ethernetLen = 14

// sum is the ones' complement sum of parts, each but the last of even length.
func sum(parts ...[]byte) uint16 {
	var total uint32
	for i, b := range slices.Concat(parts...) {
		total += uint32(b) << (8 * (1 - i%2))
	}
	for total > 0xffff {
		total = total&0xffff + total>>16
	}
	return uint16(total)
}

func pseudoHeader(from, to netip.Addr, protocol uint8, length int) []byte {
	if protocol == unix.IPPROTO_ICMP {
		return nil
	}
	return slices.Concat(from.AsSlice(), to.AsSlice(), []byte{0, protocol, byte(length >> 8), byte(length)})
}

func icmpOf(a netip.Addr) (protocol, echoRequest uint8) {
	if a.Is4() {
		return unix.IPPROTO_ICMP, 8
	}
	return unix.IPPROTO_ICMPV6, 128
}

var checksumField = map[uint8]int{tcp: 16, udp: 6, unix.IPPROTO_ICMP: 2, unix.IPPROTO_ICMPV6: 2}

func syn(from, to uint16) []byte {
	return append(be.AppendUint16(be.AppendUint16(nil, from), to), 0, 0, 0, 41, 0, 0, 0, 0, 5<<4, 0x02, 1, 0, 0, 0, 0, 0)
}

func datagram(from, to uint16, text string) []byte {
	header := be.AppendUint16(be.AppendUint16(be.AppendUint16(nil, from), to), uint16(8+len(text)))
	return append(append(header, 0, 0), text...)
}

// guest makes the frames of a sandbox.
type guest struct {
	*sandbox
	gateway net.HardwareAddr
}

func (s *sandbox) guest(t testing.TB) guest {
	var device netlink.Link
	in(t, s.rig.host, func() (err error) { device, err = netlink.LinkByIndex(s.Identity().Index); return err })
	return guest{s, device.Attrs().HardwareAddr}
}

func (g guest) ethernet(kind uint16, payload ...[]byte) []byte {
	return slices.Concat(g.gateway, g.Addresses().MAC, be.AppendUint16(nil, kind), slices.Concat(payload...))
}

func (g guest) frame(from, to netip.Addr, protocol uint8, payload []byte) []byte {
	if to.Is6() {
		return g.ethernet(unix.ETH_P_IPV6, packet(from, to, protocol, payload))
	}
	return g.ethernet(unix.ETH_P_IP, packet(from, to, protocol, payload))
}

// packet makes an IP packet, and fills in the checksum of a protocol that it knows.
func packet(from, to netip.Addr, protocol uint8, payload []byte) []byte {
	if at, ok := checksumField[protocol]; ok && len(payload) >= at+2 {
		payload = slices.Clone(payload)
		be.PutUint16(payload[at:], ^sum(pseudoHeader(from, to, protocol, len(payload)), payload))
	}
	if to.Is6() {
		header := append(be.AppendUint16([]byte{6 << 4, 0, 0, 0}, uint16(len(payload))), protocol, 255)
		return slices.Concat(header, from.AsSlice(), to.AsSlice(), payload)
	}
	header := slices.Concat(be.AppendUint16([]byte{0x45, 0}, uint16(20+len(payload))), []byte{0, 1, 0, 0, 64, protocol, 0, 0}, from.AsSlice(), to.AsSlice())
	be.PutUint16(header[10:], ^sum(header))
	return slices.Concat(header, payload)
}

// to makes a frame from the sandbox's own address.
func (g guest) to(to netip.Addr, protocol uint8, payload []byte) []byte {
	return g.frame(g.address(addressSet{host: to}), to, protocol, payload)
}

func (g guest) arp(senderMAC net.HardwareAddr, sender netip.Addr) []byte {
	return g.ethernet(unix.ETH_P_ARP, []byte{0, 1, 8, 0, 6, 4, 0, 1}, senderMAC, sender.AsSlice(), make([]byte, 6), g.Addresses().Gateway4.AsSlice())
}

// patched returns frame with other bytes at an offset.
func patched(frame []byte, at int, with ...byte) []byte {
	frame = slices.Clone(frame)
	copy(frame[at:], with)
	return frame
}

// What a tc program returns.
const (
	passed   = ^uint32(0)
	dropped  = 2
	answered = 7
)

// probe feeds frames to the first program on a link's ingress. Nothing is sent.
type probe struct {
	guest
	program *ebpf.Program
}

func (s *sandbox) probe(t testing.TB) probe {
	return probe{s.guest(t), s.programOn(t, ebpf.AttachTCXIngress, netlink.HANDLE_MIN_INGRESS)}
}

// programOn opens the first program on a hook of the link, which is named both for tcx and for clsact.
func (s *sandbox) programOn(t testing.TB, tcx ebpf.AttachType, parent uint32) *ebpf.Program {
	return programAt(t, s.rig.host, s.Identity().Index, tcx, parent)
}

func programAt(t testing.TB, ns *os.File, index int, tcx ebpf.AttachType, parent uint32) *ebpf.Program {
	var id ebpf.ProgramID
	in(t, ns, func() error {
		if found, err := link.QueryPrograms(link.QueryOptions{Target: index, Attach: tcx}); err == nil {
			id = found.Programs[0].ID
			return nil
		}
		filters, err := netlink.FilterList(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: index}}, parent)
		if err == nil {
			id = ebpf.ProgramID(as[*netlink.BpfFilter](t, filters[0]).Id)
		}
		return err
	})
	program, err := ebpf.NewProgramFromID(id)
	must(t, err)
	closeLater(t, program)
	return program
}

const ifindexField = 10 // in struct __sk_buff

// runOptions has a frame arrive on a link of the caller's namespace.
func runOptions(frame []byte, index int) *ebpf.RunOptions {
	return &ebpf.RunOptions{Data: frame, Context: [...]uint32{ifindexField: uint32(index)}}
}

func (p probe) run(t testing.TB, frame []byte) (action uint32) {
	t.Helper()
	in(t, p.rig.host, func() (err error) { action, err = p.program.Run(runOptions(frame, p.Identity().Index)); return err })
	return action
}
