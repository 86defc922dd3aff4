# promtool's test of clusters/prometheus-alerts.yaml. test_examples.py holds these series to what the command prints.
rule_files: [../../clusters/prometheus-alerts.yaml]
evaluation_interval: 1m
tests:
  - name: a healthy node raises nothing
    interval: 1m
    input_series:
      - {series: 'orchestrator_check_verdict{node="gpu001",verdict="pass"}', values: 1x90}
      - {series: 'orchestrator_check_verdict{node="gpu001",verdict="inconclusive"}', values: 0x90}
      - {series: 'orchestrator_check_time_seconds{node="gpu001"}', values: 0+60x90}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 80m, exp_samples: []}
  - name: one failed check fires at once, and for ten minutes
    interval: 1m
    input_series:
      - series: 'orchestrator_check_finding{node="gpu001",severity="fail",cause="xid",part="GPU 3"}'
        values: _x5 1 stale
    alert_rule_test:
      - {alertname: NodeHardwareFailed, eval_time: 4m}
      - &failed
        alertname: NodeHardwareFailed
        eval_time: 5m
        exp_alerts:
          - exp_labels: {node: gpu001, severity: critical, cause: xid, part: GPU 3}
            exp_annotations:
              summary: "gpu001 has failed its check: GPU 3, xid"
              description: Drain the node. `orchestrator check` there says more.
      - {<<: *failed, eval_time: 14m}
      - {alertname: NodeHardwareFailed, eval_time: 16m}
  - name: a doubt and a warning must last
    interval: 1m
    input_series:
      - {series: 'orchestrator_check_verdict{node="gpu001",verdict="inconclusive"}', values: 1x70}
      - series: 'orchestrator_check_finding{node="gpu001",severity="warning",cause="power_limit",part="GPU 1"}'
        values: 1x70
    alert_rule_test:
      - {alertname: NodeCheckInconclusive, eval_time: 10m}
      - alertname: NodeCheckInconclusive
        eval_time: 16m
        exp_alerts:
          - exp_labels: {node: gpu001, severity: warning, verdict: inconclusive}
            exp_annotations:
              summary: gpu001 has neither passed nor failed its check for 15 minutes
              description: "`orchestrator check` there says what is in doubt, or cannot be read."
      - {alertname: NodeHardwareFailed, eval_time: 50m}
      - {alertname: NodeHardwareWarning, eval_time: 50m}
      - alertname: NodeHardwareWarning
        eval_time: 61m
        exp_alerts:
          - exp_labels: {node: gpu001, severity: info, cause: power_limit, part: GPU 1}
            exp_annotations:
              summary: "gpu001 has had a warning for an hour: GPU 1, power_limit"
              description: "`orchestrator check --format json` there lists its warnings."
  - name: a file that has gone stale
    interval: 1m
    input_series:
      - {series: 'orchestrator_check_time_seconds{node="gpu001"}', values: 0+60x5 300x60}
    alert_rule_test:
      - {alertname: NodeCheckStopped, eval_time: 19m}
      - &stopped
        alertname: NodeCheckStopped
        eval_time: 40m
        exp_alerts:
          - exp_labels: {node: gpu001, severity: warning}
            exp_annotations:
              summary: gpu001 has not reported a check for 15 minutes
              description: Look at the node, and at the timer that runs `orchestrator check`.
      - {alertname: NodeChecksAbsent, eval_time: 40m}
  - name: a series that has vanished
    interval: 1m
    input_series:
      - {series: 'orchestrator_check_time_seconds{node="gpu001"}', values: 0+60x5 stale}
    alert_rule_test:
      - *stopped
      - alertname: NodeChecksAbsent
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: No node reports a check
              description: Look at the folder of node_exporter's textfile collector.
