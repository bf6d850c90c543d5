package nettest

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/internal/network"
)

func TestInspection(t *testing.T) {
	r := newRig(t)
	servers := r.openSite(t)
	s := r.start(t, network.NewVeth, inspectPolicy, withResolvers).lookUpGoodServer(t)
	t.Run("openings", func(t *testing.T) { openingsAreJudged(t, s, servers) })
	t.Run("post-quantum client", func(t *testing.T) { postQuantumClientConnects(t, s, servers) })
	t.Run("lent pages", func(t *testing.T) { lentPagesAreCopied(t, s, servers) })
	t.Run("proxy", func(t *testing.T) { everyConnectIsJudged(t, s, servers) })
	t.Run("new policy", func(t *testing.T) { shownNamesAreJudgedAgain(t, s, servers) })
	t.Run("audit", func(t *testing.T) { auditedOpeningsGoOn(t, s, servers) })
	g := r.start(t, network.NewTap, inspectPolicy, withResolvers).lookUpGoodServer(t).guest(t)
	t.Run("segments", func(t *testing.T) { onlyInspectedBytesArrive(t, g, servers) })
	t.Run("silence", func(t *testing.T) { abandonedOpeningsExpire(t, r, servers) })
}

func openingsAreJudged(t *testing.T, s *sandbox, servers site) {
	for i, o := range slices.Concat(tlsOpenings(), httpOpenings(), proxyOpenings()) {
		if i%sized(1, 4) != 0 {
			continue
		}
		t.Run(o.what, func(t *testing.T) {
			client, server := servers.call(t, s, familyOf(i%3 == 0).good, o.port)
			// A long write may leave as several packets, so only its end is sure to be withheld.
			lead := max(0, len(o.text)-2000)
			carry(t, client, server, o.text[:lead])
			if o.denied() {
				say(t, client, o.text[lead:])
				expectResets(t, client, server)
			} else {
				carry(t, client, server, o.text[lead:])
				carry(t, server, client, "HTTP/1.1 200 OK\r\n\r\n")
				carry(t, client, server, "anything\n")
			}
			want := slices.DeleteFunc([]string{o.verdict}, func(v string) bool { return v == "" })
			s.expectVerdicts(t, want...)

			if len(o.text) < sized(2000, 70) {
				client, server = servers.call(t, s, v4.good, o.port)
				if whole := trickle(t, client, server, o.text); whole == o.denied() {
					t.Errorf("a byte at a time, the server got it whole: %t", whole)
				}
				s.expectVerdicts(t, want...)
			}
		})
	}
}

// trickle sends each byte when the last has arrived, and reports whether all did. If not, both ends must be reset.
func trickle(t *testing.T, client, server net.Conn, text string) bool {
	for i := range len(text) {
		say(t, client, text[i:i+1])
		if _, err := server.Read(make([]byte, 1)); errors.Is(err, unix.ECONNRESET) {
			expectResets(t, client)
			return false
		} else if err != nil {
			t.Fatal(err)
		}
	}
	return true
}

func postQuantumClientConnects(t *testing.T, s *sandbox, servers site) {
	public, private, err := ed25519.GenerateKey(nil)
	must(t, err)
	template := &x509.Certificate{DNSNames: []string{lookedUp, "other.test"}, NotAfter: time.Now().Add(time.Hour)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	must(t, err)
	certificate, err := x509.ParseCertificate(der)
	must(t, err)
	config := &tls.Config{
		Certificates:     []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: private}},
		CurvePreferences: []tls.CurveID{tls.X25519MLKEM768, tls.X25519},
		RootCAs:          x509.NewCertPool(),
	}
	config.RootCAs.AddCert(certificate)
	secure := func(conn net.Conn, name string) *tls.Conn {
		named := config.Clone()
		named.ServerName = name
		return tls.Client(conn, named)
	}

	inBothFamilies(t, func(t *testing.T, f addressSet) {
		client, server := servers.call(t, s, f.good, tlsPort)
		go func() { conn := tls.Server(server, config); _, _ = io.Copy(conn, conn) }()
		conn := secure(client, lookedUp)
		must(t, echo(conn))
		if got := conn.ConnectionState().CurveID; got != tls.X25519MLKEM768 {
			t.Errorf("the key exchange was %v", got)
		}

		client, server = servers.call(t, s, f.good, tlsPort)
		if err := secure(client, "other.test").Handshake(); !errors.Is(err, unix.ECONNRESET) {
			t.Errorf("a handshake with another name on the address gave %v, want a reset", err)
		}
		expectResets(t, server)
		s.expectVerdicts(t, mismatched("other.test"))
	})
}

// sendfile puts the file's own pages in the packet, and they stay there until the server reads them.
func lentPagesAreCopied(t *testing.T, s *sandbox, servers site) {
	good, path := getFrom("yes.a.test"), filepath.Join(t.TempDir(), "request")
	must(t, os.WriteFile(path, []byte(good), 0o600))
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	must(t, err)
	closeLater(t, file)
	client, server := servers.call(t, s, v4.good, httpPort)
	_, err = as[*net.TCPConn](t, client).ReadFrom(file)
	must(t, err)
	hear(t, server, good[:1])
	_, err = file.WriteAt([]byte(getFrom("bad.a.test")), 0)
	must(t, err)
	hear(t, server, good[1:])
}

func everyConnectIsJudged(t *testing.T, s *sandbox, servers site) {
	const challenge = "HTTP/1.1 407 Proxy Authentication Required\r\nContent-Length: 0\r\n\r\n"
	const tunnel, refusal = "opened x.a.test RULE test.yaml:5", "refused other.test NO_RULE default"
	allowed, denied := connectTo("x.a.test:443"), connectTo("other.test:443")

	client, proxy := servers.call(t, s, v4.good, proxyPort)
	carry(t, client, proxy, allowed)
	carry(t, proxy, client, challenge)
	carry(t, client, proxy, connectTo("x.a.test:443", "Proxy-Authorization: Basic dTpw"))
	trickle(t, proxy, client, "HTTP/1.0 200 Connection established\r\n\r\n")
	carry(t, client, proxy, "\x00through the tunnel")
	s.expectVerdicts(t, tunnel, tunnel)

	client, proxy = servers.call(t, s, v4.good, proxyPort)
	carry(t, client, proxy, allowed)
	say(t, client, denied) // held back until the proxy has answered
	say(t, proxy, challenge)
	hear(t, client, challenge)
	expectResets(t, proxy, client)
	s.expectVerdicts(t, tunnel, refusal)

	client, proxy = servers.call(t, s, v4.good, proxyPort)
	say(t, client, allowed+denied)
	expectResets(t, client, proxy)
	s.expectVerdicts(t, unreadable("x.a.test"))
}

func shownNamesAreJudgedAgain(t *testing.T, s *sandbox, servers site) {
	open := func(port uint16, text string) (client, server net.Conn) {
		client, server = servers.call(t, s, v4.good, port)
		carry(t, client, server, text)
		carry(t, server, client, "HTTP/1.1 200 OK\r\n\r\n")
		return client, server
	}
	kept, keptServer := open(httpPort, getFrom("x.a.test"))
	lost, _ := open(httpPort, getFrom("y.a.test"))
	tunnel, _ := open(proxyPort, connectTo("y.a.test:443"))

	must(t, s.setNetwork(s.rig.compile(t, loadPolicy(t, strings.Replace(inspectPolicy, "bad.a.test", "y.a.test", 1)))))
	carry(t, kept, keptServer, "more")
	for _, conn := range []net.Conn{lost, tunnel} {
		if err := echo(conn); !errors.Is(err, unix.ECONNRESET) {
			t.Errorf("a flow to %s whose name is now denied gave %v, want a reset", conn.RemoteAddr(), err)
		}
	}
	s.take(t)
}

func auditedOpeningsGoOn(t *testing.T, s *sandbox, servers site) {
	must(t, s.setNetwork(s.rig.compile(t, loadPolicy(t, "mode: audit\n"+inspectPolicy))))
	for _, o := range []opening{
		{port: tlsPort, text: inRecord(goHello("other.test", tls.X25519MLKEM768)), verdict: "opened other.test NAME_MISMATCH audited default"},
		{port: httpPort, text: "\x00\x01", verdict: "opened  UNREADABLE_NAME audited default"},
		{port: proxyPort, text: connectTo("other.test:443"), verdict: "opened other.test NO_RULE audited default"},
	} {
		client, server := servers.call(t, s, v4.good, o.port)
		carry(t, client, server, o.text)
		carry(t, server, client, "HTTP/1.1 200 OK\r\n\r\n")
		carry(t, client, server, "anything\n")
		s.expectVerdicts(t, o.verdict)
	}
}
