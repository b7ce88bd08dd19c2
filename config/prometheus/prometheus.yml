# Prometheus beside a weir on loopback. docs/monitoring.md explains it.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: weir
    static_configs:
      - targets: ["127.0.0.1:8086"]
    # Once auth.secret is set, both jobs need what `weir token --role read` prints.
    # authorization: { credentials_file: weir.token }

  # The newest value of each field: two series for every field of every sensor.
  # For a large fleet, add `location`, `sensor` or `field` to the params.
  - job_name: weir-values
    scrape_interval: 1m
    scrape_timeout: 30s
    sample_limit: 100000
    metrics_path: /v1/latest
    params: { format: [prometheus] }
    static_configs:
      - targets: ["127.0.0.1:8086"]
    # authorization: { credentials_file: weir.token }
