package metrics

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/exporters/internal/sample"
	"github.com/palisade-sandbox/palisade/internal/config"
	"github.com/palisade-sandbox/palisade/internal/lab/siem"
)

// fullest returns the page of an agent that has all the sinks that it may, and has seen thousands of sandboxes and policies.
func fullest() string {
	state := State{Failing: map[string]bool{"programs": false, "events": true, "holds": false, "devices": false}}
	for i := range config.MaxSinks + 1 {
		state.Sinks = append(state.Sinks, &api.SinkStatus{Name: fmt.Sprint("s", i), WaitingSinceUnixNano: 1})
	}
	m := New(func() State { return state })
	boundaries := strings.Fields("process container userspace-kernel emulated-vm microvm microvm-iommu microvm-unsafe-dma")
	states, events := strings.Fields("running isolated frozen stopped"), sample.All()
	for i := range 5000 {
		state.Sandboxes = append(state.Sandboxes, Sandbox{Boundary: boundaries[i%len(boundaries)], State: states[i%len(states)]})
		event := events[i%len(events)]
		event.Sandbox = &api.Sandbox{Id: fmt.Sprint(i), PolicyName: fmt.Sprint("p\"\n\xff", i)}
		m.Count(event)
	}
	page := httptest.NewRecorder()
	promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{}).ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/", nil))
	return page.Body.String()
}

func TestSeriesAreCappedWhateverTheChurn(t *testing.T) {
	page := fullest()
	siem.Promtool(t, page, "check", "metrics")
	series := len(regexp.MustCompile(`(?m)^[a-z]`).FindAllString(page, -1))
	if series > MaxSeries || series < maxPolicies || !regexp.MustCompile(`policy="\(other\)"} [1-9]`).MatchString(page) {
		t.Errorf("%d series:\n%s", series, page)
	}
}

func read(t *testing.T, name string) string {
	data, err := os.ReadFile(name)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func TestAlertsAndDashboard(t *testing.T) {
	alerts := siem.Shipped("prometheus-alerts.yml")
	siem.Promtool(t, "", "check", "rules", alerts)
	siem.Promtool(t, "", "test", "rules", "testdata/alerts_test.yml")

	// As recording rules, the dashboard's queries can be checked too.
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	if err := json.Unmarshal([]byte(read(t, siem.Shipped("grafana-dashboard.json"))), &dashboard); err != nil {
		t.Fatal(err)
	}
	rules := "groups:\n- name: dashboard\n  rules:\n"
	for i, panel := range dashboard.Panels {
		for j, target := range panel.Targets {
			rules += fmt.Sprintf("  - {record: r%d_%d, expr: %q}\n", i, j, strings.ReplaceAll(target.Expr, "$__rate_interval", "1m"))
		}
	}
	file := filepath.Join(t.TempDir(), "rules.yml")
	if err := os.WriteFile(file, []byte(rules), 0o600); err != nil {
		t.Fatal(err)
	}
	siem.Promtool(t, "", "check", "rules", file)

	page, manual, names := fullest(), read(t, "../../docs/monitoring.md"), regexp.MustCompile(`palisade_\w+`)
	for _, name := range names.FindAllString(rules+read(t, alerts)+manual, -1) {
		if !strings.Contains(page, "# TYPE "+name+" ") {
			t.Errorf("there is no metric %s", name)
		}
	}
	for _, name := range names.FindAllString(page, -1) {
		if !strings.Contains(manual, "`"+name+"`") {
			t.Fatalf("docs/monitoring.md lacks %s", name)
		}
	}
}
