rule_files: [../../../deploy/siem/prometheus-alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{instance="a",job="j"}', values: 1 1 0x10}
      - {series: 'up{instance="other",job="j"}', values: 0x12}
      - {series: 'palisade_spool_max_bytes{instance="a",job="j"}', values: 1 1 stale}
      - {series: 'palisade_sink_events_total{instance="b",sink="s",kind="action",outcome="lost"}', values: 0x5 7x5}
      - {series: 'palisade_events_total{instance="b",code="finding.vmm_escape"}', values: 0x5 1x5}
    alert_rule_test:
      - {eval_time: 1m, alertname: PalisadeAgentDown}
      - {eval_time: 4m, alertname: PalisadeVMMEscape}
      - eval_time: 10m
        alertname: PalisadeAgentDown
        exp_alerts:
          - exp_labels: {instance: a, job: j, severity: critical}
            exp_annotations: {summary: "The agent on a is down. Rules hold, but no events leave and no new sandbox is guarded."}
      - eval_time: 7m
        alertname: PalisadeVMMEscape
        exp_alerts:
          - exp_labels: {instance: b, code: finding.vmm_escape, severity: critical}
            exp_annotations: {summary: "A confined VMM on b tried to reach the host."}
      - eval_time: 7m
        alertname: PalisadeSinkLostEvents
        exp_alerts:
          - exp_labels: {instance: b, sink: s, severity: warning}
            exp_annotations: {summary: "The receiver of sink s on b will never have some events."}
