package nettest

import (
	"bytes"
	"encoding/binary"
	"net/netip"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/internal/network"
)

// offload is the virtio-net header that precedes each frame on a tap.
type offload struct {
	Flags, Segmentation                                 uint8
	HeaderLen, SegmentLen, ChecksumStart, ChecksumField uint16
}

func transportAt(a netip.Addr) int {
	if a.Is4() {
		return ethernetLen + 20
	}
	return ethernetLen + 40
}

func (g guest) send(t *testing.T, o offload, frame []byte) {
	t.Helper()
	header, err := binary.Append(nil, binary.NativeEndian, o)
	must(t, err)
	_, err = g.Tap().Write(append(header, frame...))
	must(t, err)
}

// sendUnfinished leaves the checksum to the host, as a guest's driver does.
func (g guest) sendUnfinished(t *testing.T, to netip.Addr, protocol uint8, payload []byte) {
	at, field := transportAt(to), checksumField[protocol]
	frame := g.to(to, protocol, payload)
	be.PutUint16(frame[at+field:], sum(pseudoHeader(g.address(addressSet{host: to}), to, protocol, len(payload))))
	g.send(t, offload{Flags: unix.VIRTIO_NET_HDR_F_NEEDS_CSUM, ChecksumStart: uint16(at), ChecksumField: uint16(field)}, frame)
}

// receive returns the transport part of the next packet from an address, having checked all that leads to it.
func (g guest) receive(t *testing.T, from netip.Addr, protocol uint8) []byte {
	t.Helper()
	must(t, g.Tap().SetReadDeadline(time.Now().Add(patience)))
	own, at := g.address(addressSet{host: from}), transportAt(from)
	addresses := slices.Concat(from.AsSlice(), own.AsSlice())
	for buffer := make([]byte, 2048); ; {
		n, err := g.Tap().Read(buffer)
		must(t, err)
		frame := buffer[binary.Size(offload{}):n]
		if len(frame) < at || !bytes.Equal(frame[at-len(addresses):at], addresses) {
			continue
		}
		if from.Is4() && sum(frame[ethernetLen:at]) != 0xffff || !bytes.Equal(frame[:6], g.Addresses().MAC) {
			t.Fatalf("bad headers in %x", frame)
		}
		if sum(pseudoHeader(from, own, protocol, len(frame)-at), frame[at:]) != 0xffff {
			t.Fatalf("bad checksum in %x", frame)
		}
		return frame[at:]
	}
}

func TestAnswersOnATapAreWellFormed(t *testing.T) {
	g := newRig(t).start(t, network.NewTap, usualPolicy).guest(t)
	inBothFamilies(t, func(t *testing.T, f addressSet) {
		for name, send := range map[string]func(protocol uint8, payload []byte){
			"finished":   func(protocol uint8, payload []byte) { g.send(t, offload{}, g.to(f.other, protocol, payload)) },
			"unfinished": func(protocol uint8, payload []byte) { g.sendUnfinished(t, f.other, protocol, payload) },
		} {
			send(tcp, append(syn(1000, 80), "data"...))
			reset := g.receive(t, f.other, tcp)
			if len(reset) != 20 || be.Uint16(reset[2:]) != 1000 || be.Uint32(reset[8:]) != 41+1+4 || reset[13] != 0x14 {
				t.Errorf("with a checksum %s, the reset is %x", name, reset)
			}
			sent := datagram(1000, 7, "hello")
			send(udp, sent)
			icmp, _ := icmpOf(f.other)
			got, want := g.receive(t, f.other, icmp), map[addressSet][]byte{v4: {3, 13}, v6: {1, 1}}[f]
			if !bytes.HasPrefix(got, want) || !bytes.HasPrefix(got[8+transportAt(f.other)-ethernetLen:], sent[:6]) {
				t.Errorf("with a checksum %s, the error is %x", name, got)
			}
			g.expect(t, event("refused", tcp, f.other, 80, "NO_RULE"), event("refused", udp, f.other, 7, "NO_RULE"))
		}
	})
}

func TestRawFramesDoNotReachTheServer(t *testing.T) {
	g := newRig(t).start(t, network.NewTap, usualPolicy).guest(t)
	inBothFamilies(t, func(t *testing.T, f addressSet) {
		server := listenUDP(t, g.rig.servers, f.good, 7)
		frame := func(text string) []byte { return g.to(f.good, udp, datagram(1000, 7, text)) }
		at := uint16(transportAt(f.good))

		g.send(t, offload{}, patched(frame("another MAC"), 11, g.Addresses().MAC[5]^1))
		g.send(t, offload{}, g.frame(g.address(f).Next(), f.good, udp, datagram(1000, 7, "another address")))
		g.send(t, offload{}, g.ethernet(unix.ETH_P_8021Q, []byte{0, 0}, frame("priority tag")[12:]))
		// The host would write the checksum over the destination port.
		g.send(t, offload{Flags: unix.VIRTIO_NET_HDR_F_NEEDS_CSUM, ChecksumStart: at, ChecksumField: 2}, frame("misplaced field"))
		g.send(t, offload{Flags: unix.VIRTIO_NET_HDR_F_NEEDS_CSUM, ChecksumStart: at + 2, ChecksumField: 6}, frame("misplaced start"))
		batch := offload{Flags: unix.VIRTIO_NET_HDR_F_NEEDS_CSUM, ChecksumStart: at, ChecksumField: 6, Segmentation: unix.VIRTIO_NET_HDR_GSO_UDP, SegmentLen: 64}
		g.send(t, batch, g.to(f.good, udp, datagram(1000, 53, string(make([]byte, 256)))))
		g.sendUnfinished(t, f.good, udp, datagram(1000, 7, "honest"))

		expectDatagram(t, server, "honest")
		spoofed, bad := event("refused", udp, f.good, 7, "SPOOFED"), event("refused", udp, f.good, 7, "BAD_PACKET")
		g.expect(t, spoofed, spoofed, event("refused", 0, netip.Addr{}, 0, "BAD_PACKET"), bad, bad,
			event("refused", udp, f.good, 53, "BAD_PACKET"), event("opened", udp, f.good, 7, "RULE"))
	})
}
