# Prometheus alert rules for Onceward. Add this file to rule_files, and scrape each process's /metrics.
# Every process of a job reports its database's backlog, so give each outbox a job of its own, named onceward-...
# operations.md has a runbook entry for each alert.
groups:
  - name: onceward
    rules:
      - alert: OncewardDown
        expr: max by (job) (up{job=~"onceward.*"}) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No process of {{ $labels.job }} answers."
          action: Start it, and read its log.

      - alert: OncewardStuck
        expr: onceward_relay_live == 0 or onceward_consumer_live == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "A loop of {{ $labels.instance }} is stuck."
          action: Restart it. /healthz names the loop.

      - alert: OncewardNotReady
        expr: onceward_relay_ready == 0 or onceward_consumer_ready == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot work."
          action: Read /readyz, and run doctor.

      - alert: OncewardBlind
        expr: onceward_relay_status_up == 0 or onceward_consumer_status_up == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot count its messages, so the alerts on them are silent."
          action: Run status with the same role.

      - alert: OncewardNoActiveRelay
        expr: max by (job) (onceward_relay_active) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No relay of {{ $labels.job }} is active."
          action: Run relay doctor.

      - alert: OncewardTriggerDisabled
        expr: min by (job) (onceward_relay_stamping) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "New messages in the outbox of {{ $labels.job }} are not queued."
          action: Run relay doctor.

      - alert: OncewardBacklogOld
        expr: max by (job, topic) (onceward_relay_backlog_age_seconds) > 300
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "A message of {{ $labels.topic }} has waited {{ $value | humanizeDuration }} to be published."
          action: Run relay status and relay doctor.

      - alert: OncewardGroupStalled
        expr: >-
          max by (job, group, topic) (onceward_consumer_lag_messages) > 0
          unless sum by (job, group, topic) (
            increase(onceward_consumer_handled_total[5m]) + increase(onceward_consumer_duplicates_total[5m])
          ) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.group }} has messages waiting in {{ $labels.topic }}, and handles none."
          action: Run consumer status and consumer doctor.

      - alert: OncewardGroupBehind
        expr: >-
          histogram_quantile(0.5, sum by (job, group, le) (rate(onceward_consumer_latency_seconds_bucket[5m]))) > 300
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.group }} handles most messages over five minutes late."
          action: Run consumer status. Add workers or instances if the lag grows.

      - alert: OncewardParkedLong
        expr: max by (job, group, topic) (onceward_relay_parked_age_seconds or onceward_consumer_parked_age_seconds) > 900
        labels: {severity: warning}
        annotations:
          summary: "A message of {{ $labels.topic }} has been parked for {{ $value | humanizeDuration }}."
          action: Run parked --by-error.

      - alert: OncewardDeadMessages
        expr: max by (job, group, topic) (onceward_relay_dead_messages or onceward_consumer_dead_messages) > 0
        labels: {severity: critical}
        annotations:
          summary: "Dead messages hold {{ $value }} keys of {{ $labels.topic }}."
          action: Run parked --by-error, then retry or discard.

      # A gap is mostly found at start-up, before the first scrape, where increase() would not see it.
      - alert: OncewardBrokerLostMessages
        expr: >-
          sum by (job, group, topic) (
            onceward_consumer_gaps_total > 0 unless onceward_consumer_gaps_total == onceward_consumer_gaps_total offset 1h
          )
        labels: {severity: critical}
        annotations:
          summary: "The broker has lost messages of {{ $labels.topic }} that {{ $labels.group }} may not have read."
          action: Run consumer audit.
