package tasktest

import (
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"os"
	"slices"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/enforcer"
	"github.com/palisade-sandbox/palisade/internal/lab/actor"
	"github.com/palisade-sandbox/palisade/internal/lab/policytest"
	"github.com/palisade-sandbox/palisade/internal/network"
	"github.com/palisade-sandbox/palisade/internal/network/namespace"
	"github.com/palisade-sandbox/palisade/internal/testbed"
	"github.com/palisade-sandbox/palisade/sensor"
)

// claimRig has the lab host stand for a guest, which sends from the testbed's gateway to its servers.
type claimRig struct {
	*sandbox
	bed    *testbed.Bed
	claims *enforcer.Claims
	ring   *sensor.ClaimRing
	act    func(actor.Action) actor.Result
}

// take returns the queued claims of flows to a destination, and discards the others.
func (r *claimRig) take(to netip.AddrPort) []*api.Claim {
	return slices.DeleteFunc(r.ring.Take(), func(c *api.Claim) bool {
		return !slices.Equal(c.Destination, to.Addr().AsSlice()) || c.DestinationPort != uint32(to.Port())
	})
}

// only returns the one claim of a flow to a destination.
func (r *claimRig) only(t *testing.T, to netip.AddrPort, protocol uint32) *api.Claim {
	t.Helper()
	claims := r.take(to)
	if len(claims) != 1 || claims[0].Protocol != protocol {
		t.Fatalf("want one claim of protocol %d to %s, got %v", protocol, to, claims)
	}
	return claims[0]
}

func (r *claimRig) dial(t *testing.T, protocol string, to netip.AddrPort) (conn net.Conn) {
	t.Helper()
	must(t, r.bed.Do(func() (err error) { conn, err = net.Dial(protocol, to.String()); return err }))
	t.Cleanup(func() { must(t, conn.Close()) })
	return conn
}

func socketAddress(to netip.AddrPort) (address actor.Arg, size actor.Arg, family int) {
	family, rest := unix.AF_INET, append(to.Addr().AsSlice(), make([]byte, 8)...)
	if to.Addr().Is6() {
		family, rest = unix.AF_INET6, slices.Concat(make([]byte, 4), to.Addr().AsSlice(), make([]byte, 4))
	}
	raw := append(binary.BigEndian.AppendUint16(binary.NativeEndian.AppendUint16(nil, uint16(family)), to.Port()), rest...)
	return actor.S(string(raw)), actor.N(len(raw)), family
}

func TestClaims(t *testing.T) {
	r := &claimRig{sandbox: confine(t, policytest.Load(t, header))}
	var err error
	r.bed, err = testbed.New()
	must(t, err)
	t.Cleanup(func() { must(t, r.bed.Close()) })
	must(t, r.bed.AddIPv6())
	for _, host := range []string{testbed.ServerA, testbed.ServerA6} {
		server, err := r.bed.Serve(net.JoinHostPort(host, "80"), "")
		must(t, err)
		t.Cleanup(func() { must(t, server.Close()) })
	}
	older := netip.MustParseAddrPort(testbed.ServerA + ":80")
	olderConn := r.dial(t, "tcp", older)

	// The second programs replace the first, as when a sensor restarts.
	for range 2 {
		r.claims, err = r.enforcer.WatchFlows(r.cgroup.Name())
		must(t, err)
	}
	r.ring, err = sensor.NewClaimRing(r.claims.Ring())
	must(t, err)
	t.Cleanup(func() { must(t, r.ring.Close()) })
	must(t, r.bed.Do(func() error {
		r.act = r.actor()
		return os.WriteFile("/proc/sys/net/ipv4/ping_group_range", []byte("0 0"), 0)
	}))

	t.Run("older than the programs", func(t *testing.T) {
		_, err := olderConn.Write([]byte("GET"))
		must(t, err)
		if claim := r.only(t, older, unix.IPPROTO_TCP); claim.Process != nil {
			t.Errorf("nobody saw who opened it, yet got %v", claim)
		}
	})
	for _, host := range []string{testbed.ServerA, testbed.ServerA6} {
		t.Run(host, func(t *testing.T) { r.testMembers(t, netip.MustParseAddr(host)) })
	}
	t.Run("rounds", r.testRounds)
	t.Run("container", r.testContainer)
	t.Run("full ring", r.testFullRing)
	r.events() // none of this is numbered among the sandbox's records
}

func (r *claimRig) testMembers(t *testing.T, host netip.Addr) {
	const uringConnect, echoID = 16, 0x1234
	icmp, echo := unix.IPPROTO_ICMP, "\x08\x00\x00\x00\x12\x34\x00\x01"
	if host.Is6() {
		icmp, echo = unix.IPPROTO_ICMPV6, "\x80"+echo[1:]
	}
	const syn = "\x9c\x40\x00\x50\x00\x00\x00\x01\x00\x00\x00\x00\x50\x02\xff\xff\x00\x00\x00\x00"
	at := func(port uint16) netip.AddrPort { return netip.AddrPortFrom(host, port) }
	connect := func(port uint16) actor.Action {
		address, size, family := socketAddress(at(port))
		return actor.Socket(family, unix.SOCK_STREAM, 0) + actor.Call(unix.SYS_CONNECT, actor.Of(0), address, size)
	}
	sendThrice := func(kind, protocol int, port uint16, data string) actor.Action {
		address, size, family := socketAddress(at(port))
		send := actor.Call(unix.SYS_SENDTO, actor.Of(0), actor.S(data), actor.N(len(data)), actor.N(0), address, size)
		return actor.Socket(family, kind, protocol) + send + send + send
	}
	web, webSize, family := socketAddress(at(80))
	for _, test := range []struct {
		name     string
		action   actor.Action
		port     uint16
		protocol int
		errno    syscall.Errno
	}{
		{"tcp", connect(80) + actor.Call(unix.SYS_WRITE, actor.Of(0), actor.S("GET"), actor.N(3)), 80, unix.IPPROTO_TCP, 0},
		{"refused", connect(81), 81, unix.IPPROTO_TCP, syscall.ECONNREFUSED},
		{"io_uring", actor.Socket(family, unix.SOCK_STREAM, 0) + actor.Uring(uringConnect, actor.Of(0), web, actor.N(0), webSize), 80, unix.IPPROTO_TCP, 0},
		{"udp", sendThrice(unix.SOCK_DGRAM, 0, 7000, "data"), 7000, unix.IPPROTO_UDP, 0},
		{"udp in fragments", sendThrice(unix.SOCK_DGRAM, 0, 7001, string(make([]byte, 1600))), 7001, unix.IPPROTO_UDP, 0},
		{"ping", sendThrice(unix.SOCK_DGRAM, icmp, 0, echo), 0, icmp, 0},
		{"raw ping", sendThrice(unix.SOCK_RAW, icmp, 0, echo), 0, icmp, 0},
	} {
		t.Run(test.name, func(t *testing.T) {
			got := r.act(test.action)
			if got.Errno != test.errno {
				t.Fatal(got)
			}
			claim := r.only(t, at(test.port), uint32(test.protocol))
			if p := claim.Process; p.GetPid() != got.PID || p.ExecId == 0 || p.StartTicks == 0 || p.ParentPid == 0 || len(p.Name) == 0 || claim.Repeat {
				t.Errorf("want a new flow of the member %d, got %v", got.PID, claim)
			}
			if test.name == "raw ping" && claim.SourcePort != echoID {
				t.Errorf("want the echo's identifier, got %v", claim)
			}
		})
	}
	if got := r.act(sendThrice(unix.SOCK_RAW, unix.IPPROTO_TCP, 0, syn)); got.Errno != 0 {
		t.Fatal(got)
	}
	if claims := r.take(at(80)); len(claims) != 0 {
		t.Errorf("a hand-made SYN was claimed: %v", claims)
	}
}

func (r *claimRig) testRounds(t *testing.T) {
	to := netip.MustParseAddrPort(testbed.ServerB + ":7002")
	var stream net.Listener
	var datagrams net.PacketConn
	must(t, r.bed.AmongServers(func() (err error) {
		if stream, err = net.Listen("tcp", to.String()); err == nil {
			datagrams, err = net.ListenPacket("udp", to.String())
		}
		return err
	}))
	defer func() { must(t, errors.Join(stream.Close(), datagrams.Close())) }()
	for name, protocol := range map[string]uint32{"tcp": unix.IPPROTO_TCP, "udp": unix.IPPROTO_UDP} {
		conn := r.dial(t, name, to)
		for round := range 3 {
			for range 5 {
				_, err := conn.Write([]byte("data"))
				must(t, err)
			}
			claim := r.only(t, to, protocol)
			port := netip.MustParseAddrPort(conn.LocalAddr().String()).Port()
			if p := claim.Process; p.GetPid() != uint32(os.Getpid()) || p.ExecId != 0 || claim.Repeat != (round > 0) || claim.SourcePort != uint32(port) {
				t.Errorf("%s, round %d: want this process, which is no member, at port %d; got %v", name, round, port, claim)
			}
			must(t, r.claims.NewRound())
		}
	}
}

// The container's packets reach the servers with the gateway's address.
func (r *claimRig) testContainer(t *testing.T) {
	var link *network.Link
	must(t, r.bed.Do(func() (err error) { link, err = network.NewVeth(t.TempDir()); return err }))
	defer func() { must(t, r.bed.Do(link.Close)) }()
	must(t, r.bed.Do(link.Up))
	to := netip.MustParseAddrPort(testbed.ServerA + ":80")
	var conn net.Conn
	must(t, namespace.Do(link.Namespace(), func() (err error) { conn, err = net.Dial("tcp", to.String()); return err }))
	defer conn.Close()
	if claim := r.only(t, to, unix.IPPROTO_TCP); claim.Process.GetPid() != uint32(os.Getpid()) {
		t.Errorf("want this process, got %v", claim)
	}

	// The kernel forwards this as it would a nested VM's packet, with no socket of its own.
	must(t, namespace.Do(link.Namespace(), func() error {
		raw, err := net.Dial("ip4:udp", testbed.ServerA)
		if err != nil {
			return err
		}
		_, err = raw.Write([]byte("\x9c\x40\x1b\x5b\x00\x08\x00\x00"))
		return errors.Join(err, raw.Close())
	}))
	if claim := r.only(t, netip.AddrPortFrom(to.Addr(), 7003), unix.IPPROTO_UDP); claim.Process != nil {
		t.Errorf("want no process, got %v", claim)
	}
}

func (r *claimRig) testFullRing(t *testing.T) {
	var conn net.PacketConn
	must(t, r.bed.Do(func() (err error) { conn, err = net.ListenPacket("udp4", ":0"); return err }))
	defer conn.Close()
	to := netip.AddrPortFrom(netip.MustParseAddr(testbed.ServerB), 10000)
	send := func() {
		_, err := conn.WriteTo(nil, net.UDPAddrFromAddrPort(to))
		must(t, err)
	}
	for dropped := uint64(0); dropped == 0; {
		if to = netip.AddrPortFrom(to.Addr(), to.Port()+1); to.Port() == 20000 {
			t.Fatal("the ring never filled")
		}
		send()
		var err error
		dropped, err = r.claims.Dropped()
		must(t, err)
	}
	if claims := r.take(to); len(claims) != 0 {
		t.Fatalf("the last claim was counted as dropped, yet got %v", claims)
	}
	send()
	if claim := r.only(t, to, unix.IPPROTO_UDP); claim.Process.GetPid() != uint32(os.Getpid()) {
		t.Errorf("want the dropped claim at the next packet, got %v", claim)
	}
}
