# promtool test rules alerts.test.yml
#
# In each test, instance a should alert and instance b should not.
rule_files:
  - alerts.yml

tests:
  - name: a restart isn't an outage
    interval: 1m
    input_series:
      - { series: 'up{instance="a", job="weir"}', values: 1 0 0 0 0 }
      - { series: 'up{instance="b", job="weir"}', values: 1 1 1 1 0 }
    alert_rule_test:
      - alertname: WeirDown
        eval_time: 4m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a, job: weir }
            exp_annotations: { summary: "a doesn't answer, or refuses Prometheus's token" }

  - name: a burst of refusals, or bad requests, aren't backpressure
    interval: 1m
    input_series:
      - { series: 'weir_requests_refused_total{instance="a", status="503"}', values: 0+5x10 }
      - { series: 'weir_requests_refused_total{instance="b", status="503"}', values: 0 9x10 }
      - { series: 'weir_requests_refused_total{instance="b", status="400"}', values: 0+5x10 }
    alert_rule_test:
      - alertname: WeirRefusingWrites
        eval_time: 8m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a, status: "503" }
            exp_annotations: { summary: "a tells senders to wait, and some never retry" }

  - name: one failed write is enough, and it passes
    interval: 1m
    input_series:
      - { series: 'weir_log_write_failures_total{instance="a"}', values: 0 0 1x10 }
      - { series: 'weir_log_write_failures_total{instance="b"}', values: 0x12 }
    alert_rule_test:
      - { alertname: WeirLogUnwritable, eval_time: 10m }
      - alertname: WeirLogUnwritable
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a }
            exp_annotations: { summary: "a failed to write its log" }

  - name: the log is judged against its own limit
    interval: 1m
    input_series:
      - { series: 'weir_log_bytes{instance="a"}', values: 90x12 }
      - { series: 'weir_log_bytes{instance="b"}', values: 90x12 }
      - { series: 'weir_log_limit_bytes{instance="a"}', values: 100x12 }
      - { series: 'weir_log_limit_bytes{instance="b"}', values: 1000x12 }
    alert_rule_test:
      - { alertname: WeirLogFilling, eval_time: 5m }
      - alertname: WeirLogFilling
        eval_time: 11m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a }
            exp_annotations: { summary: "The log of a is 90% full" }

  - name: a sweep that another instance completes doesn't alert
    interval: 1m
    input_series:
      - { series: 'weir_retention_sweep_waiting{instance="a"}', values: 1x20 }
      - { series: 'weir_retention_sweep_waiting{instance="b"}', values: 1x5 0x14 }
    alert_rule_test:
      - alertname: WeirRetentionWaiting
        eval_time: 18m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations: { summary: "A retention sweep of a is waiting for confirmation" }

  - name: damage found before the first scrape
    interval: 1m
    input_series:
      - { series: 'weir_log_damaged_bytes_total{instance="a"}', values: 512x2 }
      - { series: 'weir_log_damaged_bytes_total{instance="b"}', values: 0x2 }
      - { series: 'weir_set_aside_damaged_total{instance="a"}', values: 1x2 }
      - { series: 'weir_set_aside_damaged_total{instance="b"}', values: 0x2 }
    alert_rule_test:
      - alertname: WeirDataDamaged
        eval_time: 1m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a }
            exp_annotations: { summary: "a found damaged readings in its data directory" }

  - name: an election isn't an outage
    interval: 1m
    input_series:
      - { series: 'weir_mongodb_up{instance="a"}', values: 1 0x8 }
      - { series: 'weir_mongodb_up{instance="b"}', values: 1 0 1 1 1 1 1 0 }
    alert_rule_test:
      - alertname: WeirMongoDBDown
        eval_time: 7m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations: { summary: "a can't write to MongoDB, and keeps readings in its log" }

  - name: lag during an outage is that outage's alert
    interval: 1m
    input_series:
      - { series: 'weir_oldest_unflushed_seconds{instance="a"}', values: 3600x12 }
      - { series: 'weir_oldest_unflushed_seconds{instance="b"}', values: 3600x12 }
      - { series: 'weir_mongodb_up{instance="a"}', values: 1x12 }
      - { series: 'weir_mongodb_up{instance="b"}', values: 0x12 }
    alert_rule_test:
      - alertname: WeirFlushLagging
        eval_time: 11m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations: { summary: "MongoDB is 1h 0m 0s behind a" }

  - name: a retry may clear a bucket that is set aside
    interval: 1m
    input_series:
      - { series: 'weir_set_aside_buckets{instance="a"}', values: 3x17 }
      - { series: 'weir_set_aside_buckets{instance="b"}', values: 1 1 0x15 }
    alert_rule_test:
      - alertname: WeirBucketsSetAside
        eval_time: 16m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations: { summary: "MongoDB refuses 3 of the buckets of a" }

  - name: refusals count against what is accepted, even if that is nothing
    interval: 1m
    input_series:
      - { series: 'weir_readings_rejected_total{instance="a", cause="time"}', values: 0+1x21 }
      - { series: 'weir_readings_rejected_total{instance="b", cause="time"}', values: 0+1x21 }
      - { series: 'weir_readings_accepted_total{instance="a"}', values: 0x21 }
      - { series: 'weir_readings_accepted_total{instance="b"}', values: 0+100x21 }
    alert_rule_test:
      - alertname: WeirRejectingReadings
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations: { summary: "a refuses more than one reading for every 20 that it accepts" }

  - name: any lost datagram, but not a stranger's
    interval: 1m
    input_series:
      - { series: 'weir_udp_datagrams_dropped_total{instance="a", cause="kernel"}', values: 0 0 4 4 }
      - { series: 'weir_udp_datagrams_dropped_total{instance="b", cause="kernel"}', values: 7x3 }
      - { series: 'weir_udp_datagrams_dropped_total{instance="b", cause="unauthorized"}', values: 0+9x3 }
    alert_rule_test:
      - alertname: WeirDroppingDatagrams
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, cause: kernel }
            exp_annotations: { summary: "a lost datagrams (kernel)" }

  - name: any refused connection
    interval: 1m
    input_series:
      - { series: 'weir_connections_refused_total{instance="a"}', values: 0 0 4 4 }
      - { series: 'weir_connections_refused_total{instance="b"}', values: 7x3 }
    alert_rule_test:
      - alertname: WeirRefusingConnections
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations: { summary: "a has reached its limit of connections" }

  - name: one sync in ten is slow
    interval: 1m
    input_series:
      - { series: 'weir_log_sync_seconds_bucket{instance="a", le="0.5"}', values: 0+90x20 }
      - { series: 'weir_log_sync_seconds_bucket{instance="b", le="0.5"}', values: 0+100x20 }
      - { series: 'weir_log_sync_seconds_bucket{instance="a", le="1"}', values: 0+100x20 }
      - { series: 'weir_log_sync_seconds_bucket{instance="b", le="1"}', values: 0+100x20 }
      - { series: 'weir_log_sync_seconds_bucket{instance="a", le="+Inf"}', values: 0+100x20 }
      - { series: 'weir_log_sync_seconds_bucket{instance="b", le="+Inf"}', values: 0+100x20 }
    alert_rule_test:
      - alertname: WeirDiskSlow
        eval_time: 18m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations: { summary: "Syncs of the log of a take over half a second" }

  - name: a failed reload is shown for an hour
    interval: 1m
    input_series:
      - { series: 'weir_reload_failures_total{instance="a"}', values: 0 1x70 }
      - { series: 'weir_reload_failures_total{instance="b"}', values: 0x70 }
    alert_rule_test:
      - { alertname: WeirReloadFailed, eval_time: 65m }
      - alertname: WeirReloadFailed
        eval_time: 50m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations: { summary: "a refused new settings, and kept the old ones" }

  - name: values are missed only while weir is up
    interval: 1m
    input_series:
      - { series: 'up{instance="a", job="weir-values"}', values: 0x12 }
      - { series: 'up{instance="b", job="weir-values"}', values: 0x12 }
      - { series: 'up{instance="a", job="weir"}', values: 1x12 }
      - { series: 'up{instance="b", job="weir"}', values: 0x12 }
    alert_rule_test:
      - alertname: WeirValuesUnavailable
        eval_time: 11m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, job: weir-values }
            exp_annotations: { summary: "Prometheus can't read the newest values from a" }

  - name: a weir without sensors has no silent share
    interval: 1m
    input_series:
      - { series: 'weir_silent_sensors{instance="a"}', values: 25x12 }
      - { series: 'weir_silent_sensors{instance="b"}', values: 0x12 }
      - { series: 'weir_sensors{instance="a"}', values: 100x12 }
      - { series: 'weir_sensors{instance="b"}', values: 0x12 }
    alert_rule_test:
      - alertname: SensorsSilent
        eval_time: 11m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations: { summary: "25% of the sensors of a are silent" }

  - name: a site is silent only when all of its sensors are
    interval: 1m
    input_series:
      - { series: 'weir_value_age_seconds{sensor="p1", location="pawnee"}', values: 0+60x40 }
      - { series: 'weir_value_age_seconds{sensor="p2", location="pawnee"}', values: 9000+60x40 }
      - { series: 'weir_value_age_seconds{sensor="c1", location="cimarron"}', values: 9000+60x40 }
      - { series: 'weir_value_age_seconds{sensor="c2", location="cimarron"}', values: 30x40 }
    alert_rule_test:
      - { alertname: SiteSilent, eval_time: 30m }
      - alertname: SiteSilent
        eval_time: 40m
        exp_alerts:
          - exp_labels: { severity: warning, location: pawnee }
            exp_annotations: { summary: "The newest value from pawnee is 40m 0s old" }

  - name: neither a spike nor a dead sensor's last value alerts
    interval: 1m
    input_series:
      - { series: 'weir_value{sensor="high", location="pawnee", field="turbidity"}', values: 3 80x8 }
      - { series: 'weir_value{sensor="spike", location="pawnee", field="turbidity"}', values: 3x6 80 }
      - { series: 'weir_value{sensor="dead", location="pawnee", field="turbidity"}', values: 80x9 }
      - { series: 'weir_value_age_seconds{sensor="high", location="pawnee", field="turbidity"}', values: 30x9 }
      - { series: 'weir_value_age_seconds{sensor="spike", location="pawnee", field="turbidity"}', values: 30x9 }
      - { series: 'weir_value_age_seconds{sensor="dead", location="pawnee", field="turbidity"}', values: 9000+60x9 }
    alert_rule_test:
      - alertname: ValuePastLimit
        eval_time: 7m
        exp_alerts:
          - exp_labels: { severity: warning, sensor: high, location: pawnee, field: turbidity }
            exp_annotations: { summary: "turbidity at high is 80" }
