# Prometheus' rules for coldaisle's gauges. Name this file under `rule_files` in prometheus.yml.
groups:
  - name: coldaisle
    rules:
      - alert: ColdaisleUrgentTicket
        expr: coldaisle_ticket{kind=~"fault|loop"}
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.cluster }} has the ticket {{ $labels.id }}, of the kind {{ $labels.kind }}."
      - alert: ColdaisleTicket
        expr: coldaisle_ticket{kind=~"slow|throttling|worsened|over_limit|power|room"}
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.cluster }} has the ticket {{ $labels.id }}, of the kind {{ $labels.kind }}."
      - alert: ColdaisleAlertNow
        expr: coldaisle_watch_alerts{kind!="silent"} > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.cluster }} has {{ $value }} alerts of the kind {{ $labels.kind }}. See now.html."
      - alert: ColdaisleInputError
        expr: coldaisle_findings{severity="error"} > 0
        labels: {severity: warning}
        annotations:
          summary: "Some inputs of {{ $labels.cluster }} could not be read. `coldaisle status` names them."
      - alert: ColdaisleDataIsOld
        expr: time() - coldaisle_data_timestamp_seconds > 2 * 86400
        labels: {severity: warning}
        annotations:
          summary: "The newest reading of {{ $labels.cluster }} is over two days old."
      - alert: ColdaisleWatchHasStopped
        expr: time() - coldaisle_watch_pass_timestamp_seconds > 900
        labels: {severity: warning}
        annotations:
          summary: "`coldaisle watch` has made no pass on {{ $labels.cluster }} for 15 minutes."
