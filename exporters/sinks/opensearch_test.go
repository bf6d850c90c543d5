//go:build opensearch

package sinks

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/palisade-sandbox/palisade/exporters/spool"
	"github.com/palisade-sandbox/palisade/internal/config"
	"github.com/palisade-sandbox/palisade/internal/lab/siem"
)

// nobody runs OpenSearch, which refuses to be root.
const nobody = 65534

type openSearch struct {
	t   *testing.T
	url string
}

func startOpenSearch(t *testing.T) openSearch {
	program, err := exec.LookPath("opensearch")
	if err == nil {
		program, err = filepath.EvalSymlinks(program)
	}
	if err != nil {
		t.Fatalf("%v; put OpenSearch on PATH, with a Java that any user can run", err)
	}
	dir, err := os.MkdirTemp("", "opensearch-")
	must(t, err)
	t.Cleanup(func() { must(t, os.RemoveAll(dir)) })
	// It writes beside its program, so it gets a copy.
	must(t, os.CopyFS(dir, os.DirFS(filepath.Dir(filepath.Dir(program)))))
	must(t, exec.Command("chown", "-R", fmt.Sprint(nobody), dir).Run())
	address, port := freeAddress()
	cmd := exec.Command(dir+"/bin/opensearch", "-Ediscovery.type=single-node", "-Ehttp.port="+port, "-Ecluster.routing.allocation.disk.threshold_enabled=false")
	cmd.Env = append(os.Environ(), "OPENSEARCH_HOME="+dir, "OPENSEARCH_PATH_CONF="+dir+"/config", "OPENSEARCH_TMPDIR="+dir)
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	serve(t, address, cmd)
	s := openSearch{t, "http://" + address}
	s.ask(http.MethodGet, "/_cluster/health?wait_for_status=yellow&timeout=120s", "")
	return s
}

func (s openSearch) ask(method, path, body string) []byte {
	s.t.Helper()
	request, err := http.NewRequest(method, s.url+path, strings.NewReader(body))
	must(s.t, err)
	request.Header.Set("Content-Type", "application/json")
	response, err := http.DefaultClient.Do(request)
	must(s.t, err)
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if must(s.t, err); response.StatusCode != http.StatusOK {
		s.t.Fatalf("%s %s: %s: %s", method, path, response.Status, answer)
	}
	return answer
}

func (s openSearch) search(index, query string) (sources []string) {
	s.t.Helper()
	s.ask(http.MethodPost, "/"+index+"/_refresh", "")
	var result struct {
		Hits struct {
			Hits []struct {
				Source json.RawMessage `json:"_source"`
			}
		}
	}
	must(s.t, json.Unmarshal(s.ask(http.MethodPost, "/"+index+"/_search", `{"size":10000,"query":`+query+`}`), &result))
	for _, hit := range result.Hits.Hits {
		sources = append(sources, string(hit.Source))
	}
	return sources
}

func TestOpenSearch(t *testing.T) {
	const all = `{"match_all":{}}`
	s := startOpenSearch(t)
	s.ask(http.MethodPut, "/_index_template/palisade", readFile(siem.Shipped("index-template.json")))
	c := config.Sink{Type: "elasticsearch", URL: s.url}
	wantCut(t, roundTrip(t, c, func(int) []string { return s.search("palisade-*", all) }), 0)
	for _, query := range []string{
		`{"term":{"metadata.event_code":"file.denied"}}`, `{"term":{"dst_endpoint.ip":"192.0.2.0/24"}}`,
		`{"range":{"@timestamp":{"gte":"now-1h"}}}`, `{"match":{"process.cmd_line.text":"key"}}`,
	} {
		if len(s.search("palisade-*", query)) == 0 {
			t.Errorf("%s finds nothing", query)
		}
	}

	// A repeat is no second document, a closed index only delays events, and one that doesn't fit the mapping is lost alone.
	s.ask(http.MethodPut, "/strict", `{"mappings":{"properties":{"file":{"properties":{"path":{"type":"long"}}}}}}`)
	s.ask(http.MethodPost, "/strict/_close", "")
	r := newRig(t, spool.Options{})
	r.deny("a", "1", "x", "3")
	c.Index = "strict"
	sink := r.run(c)
	r.failed("index_closed_exception")
	s.ask(http.MethodPost, "/strict/_open", "")
	for range 2 {
		if status := sink.settles(3); status.Actions.Delivered != 2 || status.Actions.Lost != 1 {
			t.Errorf("got %v", status)
		}
		sink.kill()
		must(t, os.RemoveAll(r.Dir))
		sink = r.run(c)
	}
	if got := s.search("strict", `{"exists":{"field":"file.path"}}`); len(got) != 2 {
		t.Errorf("it has %q", got)
	}
}
