groups:
  - name: palisade
    rules:
      # It needs no job's name: any target that has lately had Palisade's metrics counts.
      - alert: PalisadeAgentDown
        expr: up == 0 and on (instance, job) last_over_time(palisade_spool_max_bytes[6h])
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The agent on {{ $labels.instance }} is down. Rules hold, but no events leave and no new sandbox is guarded."
      - alert: PalisadeVMMEscape
        expr: increase(palisade_events_total{code="finding.vmm_escape"}[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "A confined VMM on {{ $labels.instance }} tried to reach the host."
      - alert: PalisadeSensorTampered
        expr: increase(palisade_events_total{code=~"finding.(tampering|guest_silent|guest_stream|sequence_gap|unreported_traffic)"}[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} reported {{ $labels.code }}."
      - alert: PalisadeAgentFailing
        expr: palisade_agent_failing == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The agent on {{ $labels.instance }} can't look after its {{ $labels.duty }}."
      - alert: PalisadeControlDegraded
        expr: palisade_sandboxes_degraded > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A sandbox on {{ $labels.instance }} has a control that may not hold."
      - alert: PalisadePolicyRejected
        expr: increase(palisade_events_total{code="finding.policy_rejected"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} could not take a changed policy, and keeps the old one."
      - alert: PalisadeEventsLost
        expr: increase(palisade_events_lost_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} lost events in the {{ $labels.stage }}."
      - alert: PalisadeSinkBehind
        expr: palisade_sink_lag_seconds > 300
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "Sink {{ $labels.sink }} on {{ $labels.instance }} is over five minutes behind."
      - alert: PalisadeSinkLostEvents
        expr: sum without (kind, outcome) (increase(palisade_sink_events_total{outcome="lost"}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "The receiver of sink {{ $labels.sink }} on {{ $labels.instance }} will never have some events."
