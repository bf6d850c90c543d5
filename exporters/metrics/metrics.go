// Package metrics gives the agent's state to Prometheus. No label's values grow
// with the sandboxes, so the series never number more than MaxSeries.
package metrics

import (
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/exporters"
	"github.com/palisade-sandbox/palisade/internal/eventcode"
)

const (
	// MaxSeries is the most that one agent has.
	MaxSeries = 500
	// maxPolicies is how many get a series of their own. The rest share otherPolicies, which no policy can be named.
	maxPolicies   = 100
	otherPolicies = "(other)"
)

// State is what is measured at each scrape.
type State struct {
	Sandboxes                 []Sandbox
	Sinks                     []*api.SinkStatus
	SpoolBytes, SpoolMaxBytes int64
	// Failing says, for each of a few duties of the agent's, whether its last attempt failed.
	Failing map[string]bool
}

// Sandbox is what is counted of one. Both words are from short, fixed lists.
type Sandbox struct {
	Boundary, State string
	// Degraded is set if one of its controls is.
	Degraded bool
}

// Metrics counts events. It is safe for concurrent use.
type Metrics struct {
	registry *prometheus.Registry
	events   map[[2]string]prometheus.Counter
	denials  map[api.Reason]prometheus.Counter
	lost     map[api.LossStage]prometheus.Counter

	byPolicy *prometheus.CounterVec
	mu       sync.Mutex
	policies map[string]prometheus.Counter
}

// New returns metrics that call state at each scrape.
func New(state func() State) *Metrics {
	m := &Metrics{
		registry: prometheus.NewRegistry(), events: map[[2]string]prometheus.Counter{}, policies: map[string]prometheus.Counter{},
		denials: map[api.Reason]prometheus.Counter{}, lost: map[api.LossStage]prometheus.Counter{},
	}
	m.registry.MustRegister(collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}), gauges(state))
	counters := func(name, label, help string) *prometheus.CounterVec {
		vector := prometheus.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, []string{label})
		m.registry.MustRegister(vector)
		return vector
	}
	// Each series starts at zero, or Prometheus would miss its first increase.
	events := counters("palisade_events_total", "code", "Events given to the spool.")
	for _, code := range eventcode.All {
		m.events[code.Halves()] = events.WithLabelValues(code.Name)
	}
	denials := counters("palisade_denials_total", "reason", "Actions that were denied, kills included.")
	for reason, name := range api.Reason_name {
		if reason != 0 {
			m.denials[api.Reason(reason)] = denials.WithLabelValues(strings.ToLower(strings.TrimPrefix(name, "REASON_")))
		}
	}
	lost := counters("palisade_events_lost_total", "stage", "Events that never reached the spool's files.")
	for stage, name := range map[api.LossStage]string{
		api.LossStage_LOSS_STAGE_RING: "ring", api.LossStage_LOSS_STAGE_GUEST: "guest", api.LossStage_LOSS_STAGE_SPOOL: "spool",
	} {
		m.lost[stage] = lost.WithLabelValues(name)
	}
	m.byPolicy = counters("palisade_policy_denials_total", "policy", "Denials by policy. Past 100 policies, the rest are counted as (other).")
	m.policies[otherPolicies] = m.byPolicy.WithLabelValues(otherPolicies)
	return m
}

// Count takes in a new event.
func (m *Metrics) Count(event *api.Event) {
	subject, what := exporters.Code(event)
	add(m.events[[2]string{subject, what}], 1)
	if finding := event.GetFinding(); finding != nil {
		add(m.lost[finding.Stage], finding.Lost)
	}
	if verdict := event.Verdict; verdict.GetAction() >= api.Action_ACTION_DENY && !verdict.Audited {
		add(m.denials[verdict.Reason], max(event.Count, 1))
		add(m.policy(event.Sandbox.GetPolicyName()), max(event.Count, 1))
	}
}

func add(counter prometheus.Counter, n uint64) {
	if counter != nil {
		counter.Add(float64(n))
	}
}

func (m *Metrics) policy(name string) prometheus.Counter {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.policies[name] == nil {
		if len(m.policies) > maxPolicies {
			return m.policies[otherPolicies]
		}
		m.policies[name] = m.byPolicy.WithLabelValues(strings.ToValidUTF8(name, "?"))
	}
	return m.policies[name]
}

var (
	sandboxes     = describe("sandboxes", "Live sandboxes.", "boundary", "state")
	degraded      = describe("sandboxes_degraded", "Sandboxes with a control that may not hold.")
	failing       = describe("agent_failing", "Whether the agent's last attempt at a duty failed.", "duty")
	spoolBytes    = describe("spool_bytes", "The space that the spool's files take.")
	spoolMaxBytes = describe("spool_max_bytes", "The most that they may take.")
	sinkUp        = describe("sink_up", "Whether a sink's last attempt worked.", "sink")
	sinkLag       = describe("sink_lag_seconds", "The age of the oldest event that a sink has yet to deliver.", "sink")
	sinkEvents    = describe("sink_events_total", "What became of events at a sink. Actions are a kernel's, and notices the agent's.", "sink", "kind", "outcome")
)

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("palisade_"+name, help, labels, nil)
}

type gauges func() State

func (gauges) Describe(out chan<- *prometheus.Desc) {
	for _, d := range []*prometheus.Desc{sandboxes, degraded, failing, spoolBytes, spoolMaxBytes, sinkUp, sinkLag, sinkEvents} {
		out <- d
	}
}

func (g gauges) Collect(out chan<- prometheus.Metric) {
	gauge := func(d *prometheus.Desc, value float64, labels ...string) {
		out <- prometheus.MustNewConstMetric(d, prometheus.GaugeValue, value, labels...)
	}
	truth := map[bool]float64{true: 1}
	state, counts, doubtful := g(), map[[2]string]float64{}, 0.0
	for _, s := range state.Sandboxes {
		counts[[2]string{s.Boundary, s.State}]++
		doubtful += truth[s.Degraded]
	}
	for labels, n := range counts {
		gauge(sandboxes, n, labels[:]...)
	}
	gauge(degraded, doubtful)
	for duty, fails := range state.Failing {
		gauge(failing, truth[fails], duty)
	}
	gauge(spoolBytes, float64(state.SpoolBytes))
	gauge(spoolMaxBytes, float64(state.SpoolMaxBytes))
	for _, sink := range state.Sinks {
		lag := 0.0
		if sink.WaitingSinceUnixNano != 0 {
			lag = max(time.Since(time.Unix(0, sink.WaitingSinceUnixNano)).Seconds(), 0)
		}
		gauge(sinkUp, truth[sink.Failure == ""], sink.Name)
		gauge(sinkLag, lag, sink.Name)
		for kind, o := range map[string]*api.Outcomes{"action": sink.Actions, "notice": sink.Notices} {
			for outcome, n := range map[string]uint64{"delivered": o.GetDelivered(), "filtered": o.GetFiltered(), "lost": o.GetLost()} {
				out <- prometheus.MustNewConstMetric(sinkEvents, prometheus.CounterValue, float64(n), sink.Name, kind, outcome)
			}
		}
	}
}
