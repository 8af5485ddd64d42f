# Example alerts, for a job named nextpage that scrapes each worker's operator port, as in prometheus.yml.
# Every worker reports the same checkpoint, so take the max over them, not the sum.
groups:
  - name: nextpage
    rules:
      - alert: NextpageDown
        expr: up{job="nextpage"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is unreachable."

      - alert: NextpageNotReady
        expr: nextpage_ready == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is not ready. Its /readyz lists the reasons."

      # A worker that can answer from memory stays ready during an outage, so readiness does not reveal one.
      - alert: NextpageUnhealthy
        expr: nextpage_healthy == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: >-
            {{ $labels.instance }} has an outage, so its model may be stale.
            nextpage_component_healthy names the component, and the log has the cause.

      # Unlike the next alert, this fires with no traffic, and when no worker is left to report the lag.
      - alert: NextpageNoLearner
        expr: absent(nextpage_learner_active == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No worker is the active learner. Check that one has the learn role, and is scraped.

      - alert: NextpageNotLearning
        expr: max(nextpage_lag_records) > 0 and time() - max(nextpage_checkpoint_timestamp_seconds) > 120
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Records are waiting, and no checkpoint is being written. Check the intake and learn workers.

      - alert: NextpageFallingBehind
        expr: max(nextpage_lag_records) > 100000 and max(deriv(nextpage_lag_records[15m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The lag keeps growing. Add a worker.

      - alert: NextpageLostRecords
        expr: max(delta(nextpage_gap_records[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: Kafka deleted records before they were learned. Raise the topics' retention.

      - alert: NextpageNoPageViews
        expr: max(increase(nextpage_events_learned_total[1h])) == 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: No page view has been learned for two hours. The dashboard shows what is skipped.

      - alert: NextpageRejectingRecords
        expr: >
          sum(max by (reason) (rate(nextpage_events_rejected_total[15m])))
          > 0.05 * max(rate(nextpage_events_read_total[15m]))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over 5% of records cannot be parsed. The rejected topic lists each with its reason.

      - alert: NextpageWorseThanMarkov
        expr: >
          max(nextpage_accuracy{strategy="blend", measure="mrr@20"})
          < 0.9 * max(nextpage_accuracy{strategy="markov", measure="mrr@20"})
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The model predicts worse than the Markov baseline. Look for a bot or a broken tracker.

      - alert: NextpageServerErrors
        expr: >
          sum by (port) (rate(nextpage_http_requests_total{code=~"5..", route!~"/readyz|/healthz"}[5m]))
          > 0.01 * sum by (port) (rate(nextpage_http_requests_total{route!~"/readyz|/healthz"}[5m]))
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Over 1% of the requests to the {{ $labels.port }} port fail."

      - alert: NextpageSlowPredictions
        expr: >
          histogram_quantile(0.99, sum by (le, route) (
          rate(nextpage_http_request_duration_seconds_bucket{route=~"/v1/predict|/speculation-rules"}[5m])
          )) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The p99 latency of {{ $labels.route }} is over 100 ms. Add a worker with the predict role."

      - alert: NextpageUntrustedProxy
        expr: nextpage_untrusted_proxy == 1
        labels: {severity: warning}
        annotations:
          summary: All visitors appear to have one IP address, so nothing is prefetched. Set NEXTPAGE_TRUSTED_PROXIES.
