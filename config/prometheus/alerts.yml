# docs/operations.md says what to do about each. Test changes with: promtool test rules alerts.test.yml
groups:
  - name: weir
    rules:
      - alert: WeirDown
        expr: up{job="weir"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} doesn't answer, or refuses Prometheus's token"

      - alert: WeirRefusingWrites
        expr: rate(weir_requests_refused_total{status="503"}[2m]) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} tells senders to wait, and some never retry"

      - alert: WeirLogUnwritable
        expr: increase(weir_log_write_failures_total[5m]) > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} failed to write its log"

      - alert: WeirLogFilling
        expr: weir_log_bytes / weir_log_limit_bytes > 0.8
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: "The log of {{ $labels.instance }} is {{ $value | humanizePercentage }} full"

      # Not a rate: damage is mostly found at a start, before the first scrape.
      - alert: WeirDataDamaged
        expr: weir_log_damaged_bytes_total > 0 or weir_set_aside_damaged_total > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} found damaged readings in its data directory"

      - alert: WeirMongoDBDown
        expr: weir_mongodb_up == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} can't write to MongoDB, and keeps readings in its log"

      # Three times the default flush.max_staleness. Raise it with that setting.
      - alert: WeirFlushLagging
        expr: weir_oldest_unflushed_seconds > 1800 unless weir_mongodb_up == 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "MongoDB is {{ $value | humanizeDuration }} behind {{ $labels.instance }}"

      - alert: WeirBucketsSetAside
        expr: weir_set_aside_buckets > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "MongoDB refuses {{ $value }} of the buckets of {{ $labels.instance }}"

      - alert: WeirRetentionWaiting
        expr: weir_retention_sweep_waiting == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "A retention sweep of {{ $labels.instance }} is waiting for confirmation"

      - alert: WeirRejectingReadings
        expr: |
          sum by (instance) (rate(weir_readings_rejected_total[10m]))
            > 0.05 * sum by (instance) (rate(weir_readings_accepted_total[10m]))
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} refuses more than one reading for every 20 that it accepts"

      - alert: WeirDroppingDatagrams
        expr: increase(weir_udp_datagrams_dropped_total{cause!="unauthorized"}[5m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} lost datagrams ({{ $labels.cause }})"

      - alert: WeirRefusingConnections
        expr: increase(weir_connections_refused_total[5m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has reached its limit of connections"

      - alert: WeirDiskSlow
        expr: histogram_quantile(0.99, rate(weir_log_sync_seconds_bucket[5m])) > 0.5
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Syncs of the log of {{ $labels.instance }} take over half a second"

      - alert: WeirReloadFailed
        expr: increase(weir_reload_failures_total[1h]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} refused new settings, and kept the old ones"

      # Without the values, the alerts on sites and limits can't fire.
      - alert: WeirValuesUnavailable
        expr: up{job="weir-values"} == 0 unless on (instance) up{job="weir"} == 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Prometheus can't read the newest values from {{ $labels.instance }}"

  # Examples. Set the thresholds and the field to suit your sensors.
  - name: sensors
    rules:
      - alert: SensorsSilent
        expr: weir_silent_sensors / weir_sensors > 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of the sensors of {{ $labels.instance }} are silent"

      - alert: SiteSilent
        expr: min by (location) (weir_value_age_seconds{location!=""}) > 1800
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The newest value from {{ $labels.location }} is {{ $value | humanizeDuration }} old"

      # The age keeps a dead sensor's last value from alerting for ever.
      - alert: ValuePastLimit
        expr: |
          max by (sensor, location, field) (weir_value{field="turbidity"} > 50 and weir_value_age_seconds < 1800)
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.field }} at {{ $labels.sensor }} is {{ $value }}"
