// Package transport holds what the senders of all sinks share.
package transport

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/config"
)

// Timeout is how long a receiver gets for one exchange.
const Timeout = 30 * time.Second

// Message is an event on its way to a receiver.
type Message struct {
	Event *api.Event
	// Line is its OCSF, without a newline.
	Line []byte
	// A sender sets Accepted or Rejected if the receiver's word on this message differs
	// from Send's on the batch. Rejected says why the receiver will never take it.
	Accepted bool
	Rejected string
}

// Reject marks all of a batch.
func Reject(batch []*Message, why string) {
	for _, m := range batch {
		m.Rejected = why
	}
}

// Sender speaks one protocol, for one goroutine at a time.
type Sender interface {
	// Send returns nil if the receiver has all of the batch that it didn't reject.
	// After an error, what it neither accepted nor rejected is sent again.
	Send(ctx context.Context, batch []*Message) error
	Close() error
}

var (
	// ErrSplit asks for the batch in halves. A lone message is rejected.
	ErrSplit = errors.New("the receiver refused it")
	// ErrResend asks for the rest of the batch at once. Some of it must have been settled.
	ErrResend = errors.New("the receiver took part of a batch")
)

// Throttled is a failure after which the receiver wants to be left alone for a time.
type Throttled struct {
	error
	For time.Duration
}

// Partial says that the receiver has the batch but for some messages, which it rejects and doesn't name.
type Partial struct {
	Rejected uint64
	Reason   string
}

func (p *Partial) Error() string { return p.Reason }

// Hostname returns the name of this host.
func Hostname() string {
	if name, _ := os.Hostname(); name != "" {
		return name
	}
	return "unknown"
}

// Quote makes a receiver's words short, and safe to print.
func Quote[T string | []byte](text T) string {
	return fmt.Sprintf("%.200q", strings.TrimSpace(string(text)))
}

func readFile(name string) ([]byte, error) {
	const limit = 4 << 20
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, limit))
	if len(data) == limit {
		return nil, fmt.Errorf("%s is larger than the limit of %d MiB", name, limit>>20)
	}
	return data, err
}

// Secret reads a token or a password. Call it for each use, as the file may be replaced.
func Secret(name string) (string, error) {
	data, err := readFile(name)
	if err != nil {
		return "", fmt.Errorf("read a credential: %w", err)
	}
	secret := strings.TrimSpace(strings.TrimPrefix(string(data), "\uFEFF"))
	if secret == "" || strings.ContainsAny(secret, "\r\n\x00") {
		return "", fmt.Errorf("%s must hold one line, with nothing but the secret", name)
	}
	return secret, nil
}

// TLS reads the files of a client's side. files may be nil.
func TLS(files *config.TLS) (*tls.Config, error) {
	c := &tls.Config{MinVersion: tls.VersionTLS12, ClientSessionCache: tls.NewLRUClientSessionCache(1)}
	if files == nil {
		return c, nil
	}
	c.ServerName = files.ServerName
	if files.CAFile != "" {
		data, err := readFile(files.CAFile)
		if err != nil {
			return nil, fmt.Errorf("read tls.caFile: %w", err)
		}
		if c.RootCAs = x509.NewCertPool(); !c.RootCAs.AppendCertsFromPEM(data) {
			return nil, fmt.Errorf("%s holds no certificate in PEM", files.CAFile)
		}
	}
	if files.CertFile == "" {
		return c, nil
	}
	c.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
		pair, err := tls.LoadX509KeyPair(files.CertFile, files.KeyFile)
		if err != nil {
			return nil, fmt.Errorf("read the client certificate %s: %w", files.CertFile, err)
		}
		return &pair, nil
	}
	_, err := c.GetClientCertificate(nil)
	return c, err
}
