# config/prometheus/prometheus.yml, with the address and the token of docker-compose.yml.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: weir
    static_configs:
      - targets: ["weir:8086"]
    authorization: { credentials_file: /secrets/prometheus/weir.token }

  - job_name: weir-values
    scrape_interval: 1m
    scrape_timeout: 30s
    sample_limit: 100000
    metrics_path: /v1/latest
    params: { format: [prometheus] }
    static_configs:
      - targets: ["weir:8086"]
    authorization: { credentials_file: /secrets/prometheus/weir.token }
