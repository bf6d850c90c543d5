package egress

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/palisade-sandbox/palisade/e2e/harness"
	"github.com/palisade-sandbox/palisade/internal/testbed"
)

// web serves HTTP on ports 80 and 8080 and TLS on 443, at every address and under every name.
type web struct {
	// root holds the files that it serves. The path / is a greeting.
	root string
	// certificate, in PEM, is valid for the denied names too.
	certificate string

	mu       sync.Mutex
	received []string
}

func newWeb(t *testing.T, bed *testbed.Bed) *web {
	t.Helper()
	certificate := selfSigned(t, "web.test", "denied.test", "hidden.test", "*.pkg.test")
	w := &web{
		root:        t.TempDir(),
		certificate: string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Certificate[0]})),
	}
	server := &http.Server{Handler: w, ReadHeaderTimeout: time.Minute, ErrorLog: log.New(io.Discard, "", 0)}
	t.Cleanup(func() { harness.Must(t, server.Close()) })
	config := &tls.Config{
		Certificates: []tls.Certificate{certificate},
		GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			w.record("hello %s at %s", hello.ServerName, hello.Conn.LocalAddr())
			return nil, nil
		},
	}
	for _, port := range []string{"80", "443", "8080"} {
		// Go probes for a dual stack only once, in whichever namespace comes first.
		for _, network := range []string{"tcp4", "tcp6"} {
			var listener net.Listener
			harness.Must(t, bed.AmongServers(func() (err error) { listener, err = net.Listen(network, ":"+port); return err }))
			if port == "443" {
				listener = tls.NewListener(listener, config)
			}
			go func() { _ = server.Serve(listener) }() // returns at Close
		}
	}
	return w
}

func (w *web) ServeHTTP(reply http.ResponseWriter, request *http.Request) {
	w.record("%s%s at %s", request.Host, request.URL.Path, request.Context().Value(http.LocalAddrContextKey))
	if request.URL.Path == "/" {
		fmt.Fprintf(reply, "hello from %s\n", request.Host)
		return
	}
	http.FileServer(http.Dir(w.root)).ServeHTTP(reply, request)
}

func (w *web) record(format string, args ...any) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.received = append(w.received, fmt.Sprintf(format, args...))
}

// log returns "hello NAME at ADDRESS" for each ClientHello, and "HOST/PATH at ADDRESS" for each request.
func (w *web) log() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.received)
}

func selfSigned(t *testing.T, names ...string) tls.Certificate {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	harness.Must(t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: names[0]}, DNSNames: names,
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	harness.Must(t, err)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}
}
