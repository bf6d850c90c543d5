package nettest

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/api"
)

const (
	httpPort  = 80
	tlsPort   = 443
	proxyPort = 3128
	// maxOpening is the longest ClientHello or request head.
	maxOpening = 15 << 10
	// lookedUp is the name that led to the good server.
	lookedUp = "www.a.test"
)

// inspectPolicy has its deny rule on line 9 and its proxies on line 10.
const inspectPolicy = `egress:
  allow:
    - {host: "**.a.test", ports: [80, 443]}
    - {cidr: 198.51.100.0/24, ports: [22]}
    - {cidr: "2001:db8:0:5::a0/128", ports: [22]}
  deny:
    - {host: bad.a.test}
  proxies: ["192.0.2.10:3128", "[2001:db8::10]:3128"]
`

func (s *sandbox) lookUpGoodServer(t testing.TB) *sandbox {
	must(t, errors.Join(s.Grant(lookedUp, v4.good, time.Hour), s.Grant(lookedUp, v6.good, time.Hour)))
	return s
}

// site is the good server's inspected ports. A test accepts its connections itself.
type site map[uint16]*net.TCPListener

func (w world) openSite(t testing.TB) site {
	listeners := site{}
	for _, port := range []uint16{httpPort, tlsPort, proxyPort} {
		in(t, w.servers, func() (err error) {
			listeners[port], err = net.ListenTCP("tcp", &net.TCPAddr{Port: int(port)})
			return err
		})
		closeLater(t, listeners[port])
	}
	return listeners
}

func (s site) accept(t testing.TB, port uint16) net.Conn {
	t.Helper()
	must(t, s[port].SetDeadline(time.Now().Add(patience)))
	conn, err := s[port].Accept()
	must(t, err)
	closeLater(t, conn)
	must(t, conn.SetDeadline(time.Now().Add(patience)))
	return conn
}

// call returns both ends of a new connection.
func (s site) call(t testing.TB, from *sandbox, to netip.Addr, port uint16) (client, server net.Conn) {
	t.Helper()
	return connect(t, from.Namespace(), "tcp", to, port), s.accept(t, port)
}

func hear(t testing.TB, conn net.Conn, want string) {
	t.Helper()
	got := make([]byte, len(want))
	if n, err := io.ReadFull(conn, got); err != nil || string(got) != want {
		t.Fatalf("received %.80q (%v), want %.80q", got[:n], err, want)
	}
}

func carry(t testing.TB, from, to net.Conn, text string) {
	t.Helper()
	say(t, from, text)
	hear(t, to, text)
}

// expectResets fails unless each end is reset with nothing more to read.
func expectResets(t testing.TB, ends ...net.Conn) {
	t.Helper()
	for _, conn := range ends {
		if got, err := io.ReadAll(conn); len(got) > 0 || !errors.Is(err, unix.ECONNRESET) {
			t.Fatalf("%s received %.80q and then %v, want only a reset", conn.LocalAddr(), got, err)
		}
	}
}

// expectVerdicts fails unless the verdicts since the last take, but for those
// that let a connection to the good server open, are these: "STATE NAME REASON RULE".
func (s *sandbox) expectVerdicts(t testing.TB, want ...string) {
	t.Helper()
	var got []string
	for _, e := range s.take(t) {
		v, name := e.GetVerdict(), string(e.GetConnection().GetDestination().GetHostname())
		if v == nil || v.GetAction() == api.Action_ACTION_ALLOW && (name == lookedUp || name == "") {
			continue
		}
		words := strings.Fields(describe(e))
		got = append(got, fmt.Sprintf("%s %s %s %s", words[0], name, strings.Join(words[3:], " "), filepath.Base(s.policy.Rules()[v.GetRuleIndex()])))
	}
	if !slices.Equal(got, want) {
		t.Fatalf("verdicts:\n got %q\nwant %q", got, want)
	}
}

func unreadable(name string) string { return "refused " + name + " UNREADABLE_NAME default" }

func mismatched(name string) string { return "refused " + name + " NAME_MISMATCH default" }

func requestHead(line string, fields ...string) string {
	return strings.Join(slices.Concat([]string{line}, fields, []string{"", ""}), "\r\n")
}

func getFrom(host string, fields ...string) string {
	return requestHead("GET / HTTP/1.1", append([]string{"Host: " + host}, fields...)...)
}

func connectTo(target string, fields ...string) string {
	return requestHead("CONNECT "+target+" HTTP/1.1", fields...)
}

// tape is a connection whose peer has said all that it will.
type tape struct {
	net.Conn
	from io.Reader
	to   io.Writer
}

func (t tape) Read(b []byte) (int, error)  { return t.from.Read(b) }
func (t tape) Write(b []byte) (int, error) { return t.to.Write(b) }

// goHello returns the ClientHello that crypto/tls sends, without its record's header.
func goHello(name string, curve tls.CurveID) []byte {
	var sent strings.Builder
	config := &tls.Config{ServerName: name, CurvePreferences: []tls.CurveID{curve}, NextProtos: []string{"h2"}}
	_ = tls.Client(tape{from: strings.NewReader(""), to: &sent}, config).Handshake() // nothing answers
	return []byte(sent.String()[5:])
}

func withLength(parts ...[]byte) []byte {
	body := slices.Concat(parts...)
	return append(be.AppendUint16(nil, uint16(len(body))), body...)
}

func serverNames(names ...string) []byte {
	var list []byte
	for _, name := range names {
		list = slices.Concat(list, []byte{0}, withLength([]byte(name)))
	}
	return append([]byte{0, 0}, withLength(withLength(list))...)
}

func paddingExtension(size int) []byte {
	return append([]byte{0, 21}, withLength(make([]byte, size))...)
}

func helloWith(extensions ...[]byte) []byte {
	versionAndRandom, sessionCiphersCompression := append([]byte{3, 3}, make([]byte, 32)...), []byte{0, 0, 2, 0xc0, 0x2b, 1, 0}
	return append([]byte{1, 0}, withLength(versionAndRandom, sessionCiphersCompression, withLength(extensions...))...)
}

// inRecords cuts a handshake message into records of at most size bytes.
func inRecords(message []byte, size int) string {
	var stream []byte
	for part := range slices.Chunk(message, size) {
		stream = append(append(stream, 22, 3, 1), withLength(part)...)
	}
	return string(stream)
}

func inRecord(message []byte) string { return inRecords(message, 1<<14) }
