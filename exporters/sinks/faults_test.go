package sinks

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	collector "go.opentelemetry.io/proto/slim/otlp/collector/logs/v1"
	"google.golang.org/protobuf/proto"

	"github.com/palisade-sandbox/palisade/exporters/spool"
	"github.com/palisade-sandbox/palisade/internal/config"
)

// request is one that a scripted receiver got.
type request struct {
	*http.Request
	at time.Time
	// items are the paths of its events, and for a finding "lost N".
	items []string
}

var itemPattern = regexp.MustCompile(`"file":\{"path":"(\w+)"|"(lost)":(\d+)`)

// script is a receiver that answers as a test says.
type script struct {
	url      string
	mu       sync.Mutex
	requests []request
}

func newScript(t *testing.T, answer func(n int, r request, w http.ResponseWriter)) *script {
	s := new(script)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, in *http.Request) {
		body, _ := io.ReadAll(in.Body) // one that was cut short has fewer items
		r := request{Request: in, at: time.Now()}
		for _, match := range itemPattern.FindAllSubmatch(body, -1) {
			r.items = append(r.items, strings.TrimSpace(string(bytes.Join(match[1:], []byte(" ")))))
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		s.requests = append(s.requests, r)
		answer(len(s.requests), r, w)
	}))
	t.Cleanup(server.Close)
	s.url = server.URL
	return s
}

// got checks the items of each request so far.
func (s *script) got(t *testing.T, want string) {
	t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	var all []string
	for _, r := range s.requests {
		all = append(all, strings.Join(r.items, ","))
	}
	if got := strings.Join(all, " | "); got != want {
		t.Errorf("the requests had %q, want %q", got, want)
	}
}

// deliverFour has a sink deliver the events a to d, and checks how many it loses.
func deliverFour(t *testing.T, c config.Sink, lost uint64) {
	t.Helper()
	r := newRig(t, spool.Options{})
	r.deny("box", "a", "b", "c", "d")
	if status := r.run(c).settles(4); status.Actions.Lost != lost || status.Actions.Delivered != 4-lost {
		t.Errorf("want %d lost, got %v", lost, status)
	}
}

func TestOTLPRetriesOnlyWhatItMay(t *testing.T) {
	for status, retried := range map[int]bool{429: true, 502: true, 503: true, 504: true, 401: true, 404: true, 307: true, 400: false, 500: false} {
		t.Run(fmt.Sprint(status), func(t *testing.T) {
			t.Parallel()
			s := newScript(t, func(n int, _ request, w http.ResponseWriter) {
				if n == 1 {
					w.Header().Set("Location", "/elsewhere")
					w.WriteHeader(status)
				}
			})
			lost, second := uint64(4), "lost 4"
			if retried {
				lost, second = 0, "a,b,c,d"
			}
			deliverFour(t, config.Sink{Type: "otlp", URL: s.url}, lost)
			s.got(t, "a,b,c,d | "+second)
			if path := s.requests[1].URL.Path; path != "/v1/logs" {
				t.Errorf("it went to %s", path)
			}
		})
	}
}

func TestRetryAfterAndANewToken(t *testing.T) {
	t.Parallel()
	token := secretFile(t, "old")
	s := newScript(t, func(n int, _ request, w http.ResponseWriter) {
		if n == 1 && os.WriteFile(token, []byte("new"), 0o600) == nil {
			w.Header().Set("Retry-After", "2")
			w.WriteHeader(http.StatusTooManyRequests)
		}
	})
	deliverFour(t, config.Sink{Type: "otlp", URL: s.url, TokenFile: token}, 0)
	first, second := s.requests[0], s.requests[1]
	if second.at.Sub(first.at) < 2*time.Second || first.Header.Get("Authorization") != "Bearer old" || second.Header.Get("Authorization") != "Bearer new" {
		t.Errorf("%v came %s after %v", second.Header, second.at.Sub(first.at), first.Header)
	}
}

func TestOTLPPartialSuccessIsCountedAndNotRetried(t *testing.T) {
	t.Parallel()
	partial, err := proto.Marshal(&collector.ExportLogsServiceResponse{PartialSuccess: &collector.ExportLogsPartialSuccess{RejectedLogRecords: 3}})
	must(t, err)
	// It rejects the finding too, which must not lead to another.
	s := newScript(t, func(_ int, _ request, w http.ResponseWriter) {
		w.Header().Set("Content-Type", "application/x-protobuf")
		_, _ = w.Write(partial)
	})
	deliverFour(t, config.Sink{Type: "otlp", URL: s.url}, 3)
	s.got(t, "a,b,c,d | lost 3")
}

func TestLossIsToldOfOnceTheReceiverListensAgain(t *testing.T) {
	t.Parallel()
	s := newScript(t, func(n int, _ request, w http.ResponseWriter) {
		if n <= 2 {
			w.WriteHeader(http.StatusInternalServerError)
		}
	})
	r, c := newRig(t, spool.Options{}), config.Sink{Type: "otlp", URL: s.url}
	r.deny("one", "a", "b")
	sink := r.run(c)
	if status := sink.settles(2); status.Failure == "" {
		t.Errorf("it seems to be well: %v", status)
	}
	sink.kill()
	r.deny("two", "c")
	r.run(c).settles(3)
	s.got(t, "a,b | lost 2 | lost 2 | c")
}

func TestSplunkFailsPartWayAndAcknowledges(t *testing.T) {
	t.Parallel()
	s := newScript(t, func(n int, r request, w http.ResponseWriter) {
		switch bad := slices.Index(r.items, "b"); {
		case r.Header.Get("Authorization") != "Splunk t" || len(r.Header.Get("X-Splunk-Request-Channel")) != 36:
			t.Errorf("got %v", r.Header)
		case n == 1:
			fmt.Fprint(w, "<html>a login page</html>")
		case n == 2:
			http.Error(w, `{"text":"Incorrect index","code":7,"invalid-event-number":0}`, http.StatusBadRequest)
		case bad >= 0:
			http.Error(w, fmt.Sprintf(`{"text":"Invalid data format","code":6,"invalid-event-number":%d}`, bad), http.StatusBadRequest)
		case r.URL.Path == "/services/collector/ack":
			fmt.Fprintf(w, `{"acks":{"0":%t}}`, n > 5)
		default:
			fmt.Fprint(w, `{"text":"Success","code":0,"ackId":0}`)
		}
	})
	deliverFour(t, config.Sink{Type: "splunk", URL: s.url, TokenFile: secretFile(t, "t")}, 1)
	s.got(t, "a,b,c,d | a,b,c,d | a,b,c,d | a,c,d |  |  | lost 1 | ")
}

func TestElasticsearchItemByItem(t *testing.T) {
	t.Parallel()
	type result struct {
		Status int `json:"status"`
	}
	s := newScript(t, func(n int, r request, w http.ResponseWriter) {
		if user, password, _ := r.BasicAuth(); user != "u" || password != "p" || r.URL.Path != "/base/_bulk" {
			t.Errorf("got %v at %s", r.Header, r.URL)
		}
		var items []map[string]result
		for _, item := range r.items {
			status := map[string]int{"a": http.StatusConflict, "b": http.StatusBadRequest}[item]
			if item == "c" && n == 1 {
				status = http.StatusTooManyRequests
			}
			items = append(items, map[string]result{"create": {max(status, http.StatusCreated)}})
		}
		_ = json.NewEncoder(w).Encode(map[string][]map[string]result{"items": items})
	})
	deliverFour(t, config.Sink{Type: "elasticsearch", URL: s.url + "/base/", Username: "u", PasswordFile: secretFile(t, "p")}, 1)
	s.got(t, "a,b,c,d | c | lost 1")
}

func TestBatchThatIsTooLargeIsSplit(t *testing.T) {
	t.Parallel()
	s := newScript(t, func(_ int, r request, w http.ResponseWriter) {
		if slices.Contains(r.items, "b") {
			w.WriteHeader(http.StatusRequestEntityTooLarge)
			return
		}
		fmt.Fprintf(w, `{"items":[%s]}`, strings.Repeat(`,{"create":{"status":201}}`, len(r.items))[1:])
	})
	deliverFour(t, config.Sink{Type: "elasticsearch", URL: s.url}, 1)
	s.got(t, "a,b,c,d | a,b | a | b | c,d | lost 1")
}

func TestBatchesKeepToTheirSize(t *testing.T) {
	t.Parallel()
	s := newScript(t, func(int, request, http.ResponseWriter) {})
	deliverFour(t, config.Sink{Type: "otlp", URL: s.url, BatchBytes: 2048}, 0)
	s.got(t, "a,b | c,d")
}

func TestBadFilesAreRefusedAtOnce(t *testing.T) {
	t.Parallel()
	r, text := newRig(t, spool.Options{}), secretFile(t, "one\ntwo")
	for want, c := range map[string]config.Sink{
		"no such file":            {Type: "splunk", TokenFile: text + ".absent"},
		"must hold one line":      {Type: "kafka", Username: "u", PasswordFile: text},
		"larger than the limit":   {Type: "otlp", TokenFile: "/dev/zero"},
		"holds no certificate":    {Type: "syslog", TLS: &config.TLS{CAFile: text}},
		"the client certificate":  {Type: "elasticsearch", TLS: &config.TLS{CertFile: text, KeyFile: text}},
		"sink s: open /: is a di": {Type: "file", Path: "/"},
	} {
		c.Name = "s"
		if _, err := Open(c, r.Source); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
