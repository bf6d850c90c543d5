package nettest

import (
	"io"
	"net"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/palisade-sandbox/palisade/internal/network"
	"github.com/palisade-sandbox/palisade/internal/table"
)

const (
	flagFIN = 1 << iota
	flagSYN
	flagRST
	_
	flagACK
	flagURG
)

// firstByte is the sequence number of a client's first byte. Most openings wrap around from it.
const firstByte = 1<<32 - 20

func tcpSegment(from, to uint16, sequence, acknowledged uint32, flags byte, data string) []byte {
	header := be.AppendUint32(be.AppendUint32(be.AppendUint16(be.AppendUint16(nil, from), to), sequence), acknowledged)
	return slices.Concat(header, []byte{5 << 4, flags, 0xff, 0xff, 0, 0, 0, flags / flagURG}, []byte(data))
}

// rawClient is a guest that makes its own TCP segments, for a real server.
type rawClient struct {
	guest
	server     netip.Addr
	port       uint16
	serverNext uint32
}

func (c *rawClient) segment(offset int, flags byte, data string) []byte {
	return c.to(c.server, tcp, tcpSegment(c.port, httpPort, firstByte+uint32(offset), c.serverNext, flags, data))
}

func (c *rawClient) put(t *testing.T, offset int, flags byte, data string) {
	c.send(t, offload{}, c.segment(offset, flags, data))
}

// lose sends a segment that passes the link, and that the server discards for its checksum.
func (c *rawClient) lose(t *testing.T, offset int, flags byte, data string) {
	frame := c.segment(offset, flags, data)
	frame[transportAt(c.server)+checksumField[tcp]] ^= 0x55
	c.send(t, offload{}, frame)
}

// await returns the next segment for this client that has a flag.
func (c *rawClient) await(t *testing.T, flag byte) []byte {
	must(t, c.Tap().SetReadDeadline(time.Now().Add(patience)))
	for buffer := make([]byte, 2048); ; {
		n, err := c.Tap().Read(buffer)
		must(t, err)
		const virtioHeader = 10
		if got := buffer[min(n, virtioHeader+transportAt(c.server)):n]; len(got) >= 20 &&
			be.Uint16(got) == httpPort && be.Uint16(got[2:]) == c.port && got[13]&flag != 0 {
			return got
		}
	}
}

func (c *rawClient) shakeHands(t *testing.T, servers site) net.Conn {
	c.put(t, -1, flagSYN, "")
	c.serverNext = be.Uint32(c.await(t, flagSYN)[4:]) + 1
	c.put(t, 0, flagACK, "")
	return servers.accept(t, httpPort)
}

func onlyInspectedBytesArrive(t *testing.T, g guest, servers site) {
	good, bad := getFrom("yes.a.test"), getFrom("bad.a.test")
	const split = len("GET / HTTP/1.1\r\nHost: yes")
	port := uint16(2000)
	inBothFamilies(t, func(t *testing.T, f addressSet) {
		in(t, g.rig.host, func() error {
			return netlink.NeighSet(&netlink.Neigh{LinkIndex: g.Identity().Index, State: netlink.NUD_PERMANENT, IP: g.address(f).AsSlice(), HardwareAddr: g.Addresses().MAC})
		})
		run := func(name string, test func(*testing.T, *rawClient, net.Conn), verdicts ...string) {
			t.Run(name, func(t *testing.T) {
				port++
				c := &rawClient{guest: g, server: f.good, port: port}
				test(t, c, c.shakeHands(t, servers))
				g.expectVerdicts(t, verdicts...)
			})
		}
		run("reordered", func(t *testing.T, c *rawClient, server net.Conn) {
			c.put(t, 5, flagACK, bad[5:])
			c.put(t, 0, flagACK, good[:4])
			c.put(t, 5, flagACK, bad[5:])
			c.put(t, 2, flagACK, good[2:split])
			hear(t, server, good[:split])
			c.put(t, split, flagACK, good[split:])
			hear(t, server, good[split:])
		})
		run("a part is sent again differently", func(t *testing.T, c *rawClient, server net.Conn) {
			c.lose(t, 0, flagACK, good[:split])
			c.put(t, 0, flagACK, bad[:split])
			c.put(t, 0, flagACK, good)
			hear(t, server, good)
		})
		run("the whole is sent again differently", func(t *testing.T, c *rawClient, server net.Conn) {
			c.lose(t, 0, flagACK, good)
			c.put(t, 0, flagACK, bad)
			c.put(t, -1, flagACK, "x"+bad)
			c.put(t, 0, flagACK, good[:4])
			hear(t, server, good[:4]) // and acknowledges only that
			c.put(t, 4, flagACK, bad[4:])
			c.put(t, len(good), flagACK, "body")
			c.put(t, 4, flagACK, good[4:])
			hear(t, server, good[4:]+"body")
		})
		run("a FIN ahead of the data", func(t *testing.T, c *rawClient, server net.Conn) {
			c.put(t, split, flagACK|flagFIN, "")
			c.put(t, 0, flagACK, good[:split])
			c.put(t, split, flagACK, good[split:])
			hear(t, server, good)
		})
		run("a FIN inside what has passed", func(t *testing.T, c *rawClient, server net.Conn) {
			c.lose(t, 0, flagACK, good)
			c.put(t, split, flagACK|flagFIN, "")
			c.put(t, 0, flagACK|flagFIN, good[:split])
			c.put(t, 0, flagACK, good[:split])
			c.put(t, split, flagACK|flagFIN, good[split:])
			if got, err := io.ReadAll(server); err != nil || string(got) != good {
				t.Errorf("the server received %q and %v, want the whole request", got, err)
			}
		})
		run("urgent data", func(t *testing.T, c *rawClient, server net.Conn) {
			c.put(t, 0, flagACK|flagURG, good)
			c.put(t, 0, flagACK, good)
			hear(t, server, good)
		})
		run("a denied flow is not resumed", func(t *testing.T, c *rawClient, server net.Conn) {
			c.put(t, 0, flagACK, bad[:split])
			hear(t, server, bad[:split])
			c.put(t, split, flagACK, bad[split:])
			if got := be.Uint32(c.await(t, flagRST)[4:]); got != c.serverNext {
				t.Errorf("the reset has the number %d, want %d", got, c.serverNext)
			}
			expectResets(t, server)
			c.put(t, split, flagACK, bad[split:])
			c.await(t, flagRST)
		}, deniedByRule, unreadable(lookedUp))
		run("a second SYN doesn't move the start", func(t *testing.T, c *rawClient, server net.Conn) {
			c.lose(t, 0, flagRST, "")
			c.put(t, -len(good)-1, flagSYN, "")
			c.put(t, -len(good), flagACK, good)
			c.put(t, 0, flagACK, bad)
			c.put(t, 0, flagRST, "")
			expectResets(t, server)
		})
		run("an unfinished opening is closed", func(t *testing.T, c *rawClient, server net.Conn) {
			c.put(t, 0, flagACK, good[:split])
			hear(t, server, good[:split])
			c.put(t, split, flagACK|flagFIN, "")
			expectResets(t, server)
		}, unreadable(""))
		run("nothing is sent", func(t *testing.T, c *rawClient, server net.Conn) {
			c.put(t, 0, flagACK|flagFIN, "")
			if got, err := io.ReadAll(server); err != nil || len(got) > 0 {
				t.Errorf("the server received %q and %v, want a plain end", got, err)
			}
		})
	})
}

func abandonedOpeningsExpire(t *testing.T, r *rig, servers site) {
	s := r.start(t, network.NewVeth, inspectPolicy, withResolvers, func(l *table.Link) { l.DatagramIdle = time.Second }).lookUpGoodServer(t)
	silent, silentServer := servers.call(t, s, v6.good, httpPort)
	finished, finishedServer := servers.call(t, s, v6.good, httpPort)
	carry(t, finished, finishedServer, getFrom("x.a.test"))
	abandoned, server := servers.call(t, s, v4.good, httpPort)
	carry(t, abandoned, server, "GET")
	opened := event("opened", tcp, v6.good, httpPort, "RULE")
	s.expect(t, opened, opened, event("opened", tcp, v4.good, httpPort, "RULE"), event("closed", tcp, v4.good, httpPort, ""))
	carry(t, silent, silentServer, getFrom("x.a.test"))
	carry(t, finished, finishedServer, "more")
}
