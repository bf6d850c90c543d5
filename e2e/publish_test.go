package e2e

import (
	"bufio"
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/palisade-sandbox/palisade/e2e/harness"
	"github.com/palisade-sandbox/palisade/internal/lab"
	"github.com/palisade-sandbox/palisade/internal/testbed"
)

// ingressPolicy admits server A, the host, and the gateway from which loopback clients come.
const ingressPolicy = harness.Header + `ingress:
  allow:
    - {cidr: ` + testbed.ServerA + `/32, ports: [3000, 3001]}
    - {cidr: ` + testbed.ServerA + `/32, ports: [3000], protocol: udp}
    - {cidr: "` + testbed.ServerA6 + `/128", ports: [3000]}
    - {cidr: ` + testbed.Gateway + `/32, ports: [3000]}
    - {cidr: 10.173.0.0/16, ports: [3000, 3001]}
`

// startGreeter publishes the greeter's ports. It runs until the returned file is closed.
func startGreeter(t *testing.T, rig *harness.Rig, boundary string, ports ...string) (*harness.Run, *os.File) {
	program, err := os.ReadFile(lab.Binary(t, "greeter"))
	harness.Must(t, err)
	stdin, hold, err := os.Pipe()
	harness.Must(t, err)
	t.Cleanup(func() { _, _ = stdin.Close(), hold.Close() })
	flags := []string{"--workspace", harness.Tree(t, map[string]string{"greeter": string(program)})}
	for _, port := range ports {
		flags = append(flags, "--publish", port)
	}
	run := rig.Start(harness.Spec{Boundary: boundary, Policy: ingressPolicy, Flags: flags, Command: []string{"./greeter"}, Stdin: stdin})
	run.Await("ready")
	return run, hold
}

// visit returns the greeting that a client gets. The namespace that enter leads to has its address.
func visit(enter func(func() error) error, network string, from netip.AddrPort, to string, port uint16) (greeting string, err error) {
	err = enter(func() error {
		var conn net.Conn
		var err error
		server, dialer := netip.AddrPortFrom(netip.MustParseAddr(to), port), net.Dialer{Timeout: time.Minute}
		if network == "udp" {
			if conn, err = dialer.DialUDP(context.Background(), network, from, server); err == nil {
				_, err = conn.Write([]byte{0})
			}
		} else {
			conn, err = dialer.DialTCP(context.Background(), network, from, server)
		}
		if err != nil {
			return err
		}
		defer conn.Close()
		if err = conn.SetDeadline(time.Now().Add(time.Minute)); err == nil {
			greeting, err = bufio.NewReader(conn).ReadString('\n')
		}
		return err
	})
	return greeting, err
}

func client(address string, port uint16) netip.AddrPort {
	return netip.AddrPortFrom(netip.MustParseAddr(address), port)
}

func TestPublish(t *testing.T) { onBothBoundaries(t, testPublish) }

func testPublish(t *testing.T, boundary string) {
	const a, b, host = testbed.ServerA, testbed.ServerB, testbed.Gateway
	rig := harness.New(t)
	harness.Must(t, rig.Net.AddIPv6())
	outside, inside := rig.Net.AmongServers, rig.Net.Do
	harness.Must(t, inside(func() error { return netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: "lo"}}) }))
	run, hold := startGreeter(t, rig, boundary, "8080:3000", "8080:3000/udp", host+":8081:3001", "127.0.0.1:8082:3001")

	received := "ready\n"
	for _, c := range []struct {
		enter             func(func() error) error
		network, from, to string
		port              uint16
		want              string // a pattern of the greeting; empty for a refusal
	}{
		{outside, "tcp", a, host, 8080, "tcp 3000 from " + a},
		{outside, "tcp", a, host, 8081, "tcp 3001 from " + a},
		{outside, "udp", a, host, 8080, "udp 3000 from " + a},
		{outside, "tcp", testbed.ServerA6, testbed.Gateway6, 8080, "tcp 3000 from " + testbed.ServerA6},
		{outside, "tcp", b, host, 8080, ""},
		{outside, "udp", b, host, 8080, ""},
		{outside, "tcp", testbed.ServerB6, testbed.Gateway6, 8080, ""},
		{outside, "tcp", testbed.ServerA6, testbed.Gateway6, 8081, ""},
		{outside, "tcp", a, host, 8082, ""},
		{inside, "tcp", host, host, 8080, "tcp 3000 from " + host},
		{inside, "tcp", host, host, 8081, ""},
		{inside, "tcp", host, a, 8080, ""},
		{inside, "tcp", "127.0.0.1", "127.0.0.1", 8080, `tcp 3000 from 10\.173\.\S+`},
		{inside, "tcp", "::1", "::1", 8080, `tcp 3000 from 10\.173\.\S+`},
		{inside, "tcp", "127.0.0.1", "127.0.0.1", 8082, `tcp 3001 from 10\.173\.\S+`},
		{inside, "tcp", "127.0.0.1", "127.0.0.1", 8081, ""},
	} {
		greeting, err := visit(c.enter, c.network, client(c.from, 0), c.to, c.port)
		refused := errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, syscall.EHOSTUNREACH)
		if c.want == "" && !refused || c.want != "" && !regexp.MustCompile("^"+c.want+"\n$").MatchString(greeting) {
			t.Errorf("%s from %s to %s port %d: got %q, %v; want %q", c.network, c.from, c.to, c.port, greeting, err, c.want)
		}
		received += greeting
	}
	rig.Run(harness.Spec{Boundary: boundary, Policy: ingressPolicy, Flags: []string{"--publish", "8080:3000"}, Script: "echo it ran"}).
		Refused("tcp port 8080 is in use")

	harness.Must(t, hold.Close())
	result := run.Wait().Finished(0)
	if result.Stdout != received {
		t.Errorf("the clients account for %q, but the server received %q", received, result.Stdout)
	}
	var denied []string
	for _, event := range result.Events {
		if event.Metadata.EventCode == "connection.denied" {
			denied = append(denied, event.SrcEndpoint.IP)
		}
	}
	if want := []string{b, b, testbed.ServerB6, host}; !slices.Equal(denied, want) {
		t.Errorf("the denials name the clients %q, want %q", denied, want)
	}
	result.Controls("host", "enforced", "ingress", "dns")
	result.Controls("host", "not requested", "inspect")
}

func TestPublishedPortsDieWithTheirRun(t *testing.T) {
	t.Parallel()
	rig := harness.New(t)
	// Connection tracking knows this client from one run to the next.
	steady := client(testbed.ServerA, 5000)
	for _, killed := range []bool{true, false} {
		run, hold := startGreeter(t, rig, harness.Process, "8080:3000", "8080:3000/udp")
		if greeting, err := visit(rig.Net.AmongServers, "udp", steady, testbed.Gateway, 8080); err != nil {
			t.Errorf("got %q, %v", greeting, err)
		}
		if killed {
			run.Signal(syscall.SIGKILL)
		} else {
			harness.Must(t, hold.Close())
		}
		run.Wait()
		if _, err := visit(rig.Net.AmongServers, "tcp", client(testbed.ServerA, 0), testbed.Gateway, 8080); !errors.Is(err, syscall.ECONNREFUSED) {
			t.Errorf("after the run: %v", err)
		}
		if left := rig.Leftovers(); strings.Contains(strings.Join(left, " "), "-ports") {
			t.Errorf("left behind: %q", left)
		}
	}
	if _, err := visit(rig.Net.AmongServers, "udp", steady, testbed.Gateway, 8080); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("after the runs: %v", err)
	}
}

func TestUselessPortsAreRefused(t *testing.T) {
	t.Parallel()
	rig := harness.New(t)
	for port, want := range map[string]string{
		"8080:80":                      `ingress: {allow: [{cidr: "0.0.0.0/0", ports: [80]}]}`,
		"8080:3001/udp":                `ports: [3001], protocol: udp}`,
		"127.0.0.1:8080:80":            `{cidr: "10.173.0.0/16", ports: [80]}`,
		"[::]:8080:3001/udp":           `{cidr: "::/0"`,
		testbed.ServerB + ":8080:3000": "is not an address of this host",
	} {
		rig.Run(harness.Spec{Boundary: harness.Process, Policy: ingressPolicy, Flags: []string{"--publish", port}, Script: "echo it ran"}).Refused(want)
	}
}
