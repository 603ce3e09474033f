# For promtool test rules.
rule_files: [../../docs/alerts.yml]
tests:
  - name: a system that works, with a standby, raises nothing
    interval: 1m
    input_series:
      - {series: 'up{job="onceward-relay",instance="a"}', values: 1x90}
      - {series: 'up{job="onceward-relay",instance="b"}', values: 0x90}
      - {series: 'onceward_relay_active{job="r",instance="a"}', values: 1x90}
      - {series: 'onceward_relay_active{job="r",instance="b"}', values: 0x90}
      - {series: 'onceward_relay_live{job="r",instance="a"}', values: 1x90}
      - {series: 'onceward_relay_ready{job="r",instance="a"}', values: 1 0 0 1x87}
      - {series: 'onceward_relay_status_up{job="r",instance="a"}', values: 1x90}
      - {series: 'onceward_relay_stamping{job="r",instance="a"}', values: 1x90}
      - {series: 'onceward_relay_backlog_age_seconds{job="r",topic="t"}', values: 1x90}
      - {series: 'onceward_consumer_lag_messages{job="c",group="g",topic="t"}', values: 50x90}
      - {series: 'onceward_consumer_handled_total{job="c",group="g",topic="t"}', values: 0+100x90}
      - {series: 'onceward_consumer_duplicates_total{job="c",group="g",topic="t"}', values: 0x90}
      - {series: 'onceward_consumer_gaps_total{job="c",group="g",topic="t"}', values: 1x90}
      - {series: 'onceward_consumer_dead_messages{job="c",group="g",topic="t"}', values: 0x90}
      - {series: 'onceward_consumer_parked_age_seconds{job="c",group="g",topic="t"}', values: 30x90}
      - {series: 'onceward_consumer_latency_seconds_bucket{job="c",group="g",le="1"}', values: 0+100x90}
      - {series: 'onceward_consumer_latency_seconds_bucket{job="c",group="g",le="+Inf"}', values: 0+100x90}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 80m, exp_samples: []}

  - name: each fault raises its alert
    interval: 1m
    input_series:
      - {series: 'up{job="onceward-relay",instance="a"}', values: 0x30}
      - {series: 'onceward_relay_active{job="r",instance="a"}', values: 0x30}
      - {series: 'onceward_consumer_live{job="c",instance="a"}', values: 0x30}
      - {series: 'onceward_relay_ready{job="r",instance="a"}', values: 0x30}
      - {series: 'onceward_relay_status_up{job="r",instance="a"}', values: 0x30}
      - {series: 'onceward_relay_stamping{job="r",instance="a"}', values: 0x30}
      - {series: 'onceward_relay_backlog_age_seconds{job="r",topic="t"}', values: 0+60x30}
      - {series: 'onceward_relay_parked_age_seconds{job="r",topic="t"}', values: 0+60x30}
      - {series: 'onceward_consumer_lag_messages{job="c",group="g",topic="t"}', values: 50x30}
      - {series: 'onceward_consumer_handled_total{job="c",group="g",topic="t"}', values: 7x30}
      - {series: 'onceward_consumer_duplicates_total{job="c",group="g",topic="t"}', values: 0x30}
      - {series: 'onceward_consumer_gaps_total{job="c",group="g",topic="t"}', values: 1x30}
      - {series: 'onceward_consumer_dead_messages{job="c",group="g",topic="t"}', values: 2x30}
      - {series: 'onceward_consumer_latency_seconds_bucket{job="c",group="g",le="300"}', values: 0x30}
      - {series: 'onceward_consumer_latency_seconds_bucket{job="c",group="g",le="900"}', values: 0+100x30}
      - {series: 'onceward_consumer_latency_seconds_bucket{job="c",group="g",le="+Inf"}', values: 0+100x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples:
          - {labels: '{alertname="OncewardDown"}', value: 1}
          - {labels: '{alertname="OncewardStuck"}', value: 1}
          - {labels: '{alertname="OncewardNotReady"}', value: 1}
          - {labels: '{alertname="OncewardBlind"}', value: 1}
          - {labels: '{alertname="OncewardNoActiveRelay"}', value: 1}
          - {labels: '{alertname="OncewardTriggerDisabled"}', value: 1}
          - {labels: '{alertname="OncewardBacklogOld"}', value: 1}
          - {labels: '{alertname="OncewardGroupStalled"}', value: 1}
          - {labels: '{alertname="OncewardGroupBehind"}', value: 1}
          - {labels: '{alertname="OncewardParkedLong"}', value: 1}
          - {labels: '{alertname="OncewardDeadMessages"}', value: 1}
          - {labels: '{alertname="OncewardBrokerLostMessages"}', value: 1}
