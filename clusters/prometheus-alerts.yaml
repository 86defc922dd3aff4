# Prometheus alert rules for the metrics of `orchestrator check`.
# Have each node write them every minute, for node_exporter's textfile collector. A failing check exits non-zero,
# so `;` and not `&&` goes before the move:
#   orchestrator check --format prometheus > check.tmp; mv check.tmp /var/lib/node_exporter/orchestrator-check.prom
groups:
  - name: orchestrator-check
    rules:
      # A counter's rise fails only one check, so this fires at once, and stays for a while.
      - alert: NodeHardwareFailed
        expr: max_over_time(orchestrator_check_finding{severity="fail"}[10m]) == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.node }} has failed its check: {{ $labels.part }}, {{ $labels.cause }}"
          description: Drain the node. `orchestrator check` there says more.
      - alert: NodeCheckInconclusive
        expr: orchestrator_check_verdict{verdict="inconclusive"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} has neither passed nor failed its check for 15 minutes"
          description: "`orchestrator check` there says what is in doubt, or cannot be read."
      - alert: NodeHardwareWarning
        expr: orchestrator_check_finding{severity="warning"} == 1
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.node }} has had a warning for an hour: {{ $labels.part }}, {{ $labels.cause }}"
          description: "`orchestrator check --format json` there lists its warnings."
      # The collector goes on serving an old file, so its verdict cannot be trusted. Looking back a day also finds
      # a node whose series have vanished.
      - alert: NodeCheckStopped
        expr: time() - max by (node) (max_over_time(orchestrator_check_time_seconds[1d])) > 15 * 60
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} has not reported a check for 15 minutes"
          description: Look at the node, and at the timer that runs `orchestrator check`.
      - alert: NodeChecksAbsent
        expr: absent(orchestrator_check_time_seconds)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: No node reports a check
          description: Look at the folder of node_exporter's textfile collector.
