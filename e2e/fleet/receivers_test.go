package fleet

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	collector "go.opentelemetry.io/proto/slim/otlp/collector/logs/v1"
	"google.golang.org/protobuf/proto"

	"github.com/palisade-sandbox/palisade/e2e/harness"
)

// metricsAddress is in each test's own network namespace.
const metricsAddress = "127.0.0.1:9464"

// configure adds to the agent's configuration.
func (w *world) configure(text string) {
	old, err := os.ReadFile(w.ConfigFile)
	harness.Must(w.t, err)
	harness.Must(w.t, os.WriteFile(w.ConfigFile, append(old, text...), 0o644))
}

// get asks the agent's port for metrics.
func (w *world) get(path string) (status int, body string) {
	w.t.Helper()
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true, DialContext: func(_ context.Context, network, address string) (conn net.Conn, err error) {
		return conn, w.Net.Do(func() error { conn, err = net.Dial(network, address); return err })
	}}}
	response, err := client.Get("http://" + metricsAddress + path)
	harness.Must(w.t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	harness.Must(w.t, err)
	return response.StatusCode, string(text)
}

// metrics returns the values by series, such as palisade_sink_up{sink="file"}.
func (w *world) metrics() map[string]float64 {
	_, text := w.get("/metrics")
	values := map[string]float64{}
	for line := range strings.Lines(text) {
		if series, value, ok := strings.Cut(strings.TrimSpace(line), " "); ok && series != "#" {
			values[series], _ = strconv.ParseFloat(value, 64)
		}
	}
	return values
}

// books are what one receiver has, with repeats left out.
type books struct {
	mu   sync.Mutex
	seen map[string]bool
	// delivered counts denials, and lost those that findings told of, by sandbox.
	delivered, lost map[string]int
	stages          map[string]int
	repeats         int
}

func newBooks() *books {
	return &books{seen: map[string]bool{}, delivered: map[string]int{}, lost: map[string]int{}, stages: map[string]int{}}
}

// field finds a value in a line. Decoding a million would take most of the test's time.
func field(line []byte, lead string) string {
	_, rest, _ := bytes.Cut(line, []byte(lead))
	return string(rest[:max(bytes.IndexAny(rest, `",}`), 0)])
}

func (b *books) enter(line []byte) {
	_, metadata, _ := bytes.Cut(line, []byte(`"metadata":`))
	code, uid, sandbox := field(metadata, `"event_code":"`), field(metadata, `"uid":"`), field(metadata, `"sandbox":{"id":"`)
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.seen[uid] {
		b.repeats++
		return
	}
	b.seen[uid] = true
	if strings.HasSuffix(code, ".denied") {
		b.delivered[sandbox]++
	} else if code == "finding.loss" && field(metadata, `"of_notices":`) == "" {
		lost, _ := strconv.Atoi(field(metadata, `"lost":`))
		b.lost[sandbox] += lost
		b.stages[field(metadata, `"stage":"`)] += lost
	}
}

// unfitPort is where the datagrams go whose events every receiver rejects.
const unfitPort = 777

func isUnfit(line []byte) bool { return bytes.Contains(line, []byte(`"port":777}`)) }

// receiver speaks the protocol of one kind of sink, badly: it throttles and fails part-way.
type receiver struct {
	*books
	url      string
	down     atomic.Bool
	requests atomic.Int64
}

func (w *world) newReceiver(kind string) *receiver {
	var listener net.Listener
	harness.Must(w.t, w.Net.Do(func() (err error) { listener, err = net.Listen("tcp", "127.0.0.1:0"); return err }))
	r := &receiver{books: newBooks(), url: "http://" + listener.Addr().String()}
	take := map[string]func(http.ResponseWriter, []byte, bool){"otlp": r.otlp, "splunk": r.splunk, "elasticsearch": r.bulk}[kind]
	server := &http.Server{Handler: http.HandlerFunc(func(out http.ResponseWriter, in *http.Request) {
		body, err := io.ReadAll(in.Body)
		switch n := r.requests.Add(1); {
		case err != nil || r.down.Load():
			panic(http.ErrAbortHandler)
		case n%41 == 0:
			out.WriteHeader(http.StatusTooManyRequests)
		default:
			take(out, body, n%53 == 0)
		}
	})}
	go func() { _ = server.Serve(listener) }() // until Close
	w.t.Cleanup(func() { harness.Must(w.t, server.Close()) })
	return r
}

// otlp, if it stumbles, keeps the events and drops the connection.
func (r *receiver) otlp(out http.ResponseWriter, body []byte, stumble bool) {
	var request collector.ExportLogsServiceRequest
	if err := proto.Unmarshal(body, &request); err != nil {
		http.Error(out, err.Error(), http.StatusBadRequest)
		return
	}
	partial := &collector.ExportLogsPartialSuccess{}
	for _, record := range request.ResourceLogs[0].ScopeLogs[0].LogRecords {
		if line := []byte(record.Body.GetStringValue()); isUnfit(line) {
			partial.RejectedLogRecords++
		} else {
			r.enter(line)
		}
	}
	answer, err := proto.Marshal(&collector.ExportLogsServiceResponse{PartialSuccess: partial})
	if stumble || err != nil {
		panic(http.ErrAbortHandler)
	}
	out.Header().Set("Content-Type", "application/x-protobuf")
	_, _ = out.Write(answer)
}

func (r *receiver) splunk(out http.ResponseWriter, body []byte, stumble bool) {
	for i, line := range bytes.Split(bytes.TrimSpace(body), []byte("\n")) {
		if isUnfit(line) {
			http.Error(out, fmt.Sprintf(`{"text":"Invalid data format","code":6,"invalid-event-number":%d}`, i), http.StatusBadRequest)
			return
		} else if stumble && i > 3 {
			http.Error(out, `{"text":"Server is busy","code":9}`, http.StatusServiceUnavailable)
			return
		}
		r.enter(line)
	}
	fmt.Fprint(out, `{"text":"Success","code":0}`)
}

func (r *receiver) bulk(out http.ResponseWriter, body []byte, stumble bool) {
	var items []string
	for lines, i := bytes.Split(body, []byte("\n")), 1; i < len(lines); i += 2 {
		status := http.StatusCreated
		if isUnfit(lines[i]) {
			status = http.StatusBadRequest
		} else if stumble && i%3 == 0 {
			status = http.StatusTooManyRequests
		} else {
			r.enter(lines[i])
		}
		items = append(items, fmt.Sprintf(`{"create":{"status":%d}}`, status))
	}
	fmt.Fprintf(out, `{"items":[%s]}`, strings.Join(items, ","))
}
