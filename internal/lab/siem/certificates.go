// Package siem helps tests stand in for those who receive events: certificates, servers' programs, and Sigma rules.
package siem

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Certificates returns a directory with a new authority's ca.pem, and with server.pem
// for the loopback address and client.pem, each beside its .key.
func Certificates(t testing.TB) string {
	t.Helper()
	dir := t.TempDir()
	write := func(name, kind string, data []byte) {
		must(t, os.WriteFile(filepath.Join(dir, name), pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: data}), 0o600))
	}
	var authority *x509.Certificate
	var signer *ecdsa.PrivateKey
	for _, name := range []string{"ca", "server", "client"} {
		key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
		must(t, err)
		template := &x509.Certificate{
			Subject: pkix.Name{CommonName: name}, NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour),
			IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, KeyUsage: x509.KeyUsageDigitalSignature, BasicConstraintsValid: true,
		}
		if name == "ca" {
			template.IsCA, template.KeyUsage = true, x509.KeyUsageCertSign
			authority, signer = template, key
		}
		certificate, err := x509.CreateCertificate(rand.Reader, template, authority, key.Public(), signer)
		must(t, err)
		private, err := x509.MarshalPKCS8PrivateKey(key)
		must(t, err)
		write(name+".pem", "CERTIFICATE", certificate)
		write(name+".key", "PRIVATE KEY", private)
	}
	return dir
}
