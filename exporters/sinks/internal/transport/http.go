package transport

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/palisade-sandbox/palisade/internal/config"
)

// maxAnswer holds a word on each event of the largest batch.
const maxAnswer = 16 << 20

// HTTP is a client of one receiver.
type HTTP struct {
	// URL is the configured one, with no slash at its end.
	URL    *url.URL
	Header http.Header

	sink   config.Sink
	scheme string
	client *http.Client
}

// NewHTTP returns a client that puts scheme before a token in the Authorization header.
func NewHTTP(sink config.Sink, scheme, contentType string) (*HTTP, error) {
	tls, err := TLS(sink.TLS)
	if err != nil {
		return nil, err
	}
	if name := cmp.Or(sink.TokenFile, sink.PasswordFile); name != "" {
		if _, err := Secret(name); err != nil {
			return nil, err
		}
	}
	address, err := url.Parse(strings.TrimRight(sink.URL, "/"))
	return &HTTP{
		URL: address, Header: http.Header{"Content-Type": {contentType}, "User-Agent": {"palisade"}}, sink: sink, scheme: scheme,
		client: &http.Client{
			Timeout:   Timeout,
			Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: tls, IdleConnTimeout: 90 * time.Second},
			// A redirect could lead the events elsewhere, or turn them into a GET that succeeds.
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		},
	}, err
}

// Answer is a receiver's response.
type Answer struct {
	Status int
	Header http.Header
	Body   []byte
}

// Post fails only if there is no answer.
func (h *HTTP) Post(ctx context.Context, address string, body []byte) (Answer, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, address, bytes.NewReader(body))
	if err != nil {
		return Answer{}, err
	}
	request.Header = h.Header.Clone()
	if name := cmp.Or(h.sink.TokenFile, h.sink.PasswordFile); name != "" {
		secret, err := Secret(name)
		if err != nil {
			return Answer{}, err
		} else if h.sink.Username != "" {
			request.SetBasicAuth(h.sink.Username, secret)
		} else {
			request.Header.Set("Authorization", h.scheme+" "+secret)
		}
	}
	response, err := h.client.Do(request)
	if err != nil {
		return Answer{}, err
	}
	defer response.Body.Close()
	answer := Answer{Status: response.StatusCode, Header: response.Header}
	answer.Body, err = io.ReadAll(io.LimitReader(response.Body, maxAnswer))
	return answer, err
}

// Close ends its connections.
func (h *HTTP) Close() error {
	h.client.CloseIdleConnections()
	return nil
}

// Failure returns the error for an answer that took nothing.
func (a Answer) Failure() error {
	if a.Status == http.StatusRequestEntityTooLarge {
		return fmt.Errorf("%w as too large", ErrSplit)
	}
	err := fmt.Errorf("the receiver answered %d %s: %s", a.Status, http.StatusText(a.Status), Quote(a.Body))
	after := a.Header.Get("Retry-After")
	if seconds, notOne := strconv.ParseUint(after, 10, 31); notOne == nil {
		return &Throttled{err, time.Duration(seconds) * time.Second}
	} else if at, notOne := http.ParseTime(after); notOne == nil {
		return &Throttled{err, time.Until(at)}
	}
	return err
}
