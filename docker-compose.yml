# docker compose up --build                        weir and MongoDB
# docker compose --profile monitoring up --build   and Prometheus and Grafana
#
# Every published port asks for credentials. MongoDB and Prometheus ask for none, and aren't published.
# docs/docker.md has the rest.
name: weir

services:
  secrets:
    build: .
    entrypoint: [sh, /secrets.sh, /secrets]
    network_mode: none
    volumes:
      - ./config/docker/secrets.sh:/secrets.sh:ro
      - weir-secret:/secrets/weir
      - prometheus-secret:/secrets/prometheus
      - grafana-secret:/secrets/grafana

  weir:
    build: .
    environment:
      WEIR_MONGODB_URI: mongodb://mongodb:27017/weir
      WEIR_AUTH_SECRET_FILE: /secrets/weir/secret
      WEIR_AUTH_UDP_SIGNED: "true"
    ports:
      - "${PUBLISH_ON:-127.0.0.1}:8086:8086"
      - "${PUBLISH_ON:-127.0.0.1}:8089:8089/udp"
    networks: [default, database]
    volumes:
      - weir-data:/var/lib/weir
      - weir-secret:/secrets/weir:ro
    depends_on:
      secrets: { condition: service_completed_successfully }
      mongodb: { condition: service_started }
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    # Time to flush. Whatever is left after it stays in the log for the next start.
    stop_grace_period: 1m
    restart: unless-stopped

  mongodb:
    image: mongo:8.0
    environment:
      # The image sets 0, which turns on TCMalloc's per-CPU caches. mongod refuses those on Linux 6.19 and later.
      GLIBC_TUNABLES: glibc.pthread.rseq=1
    networks: [database]
    volumes:
      - mongodb-data:/data/db
      - mongodb-config:/data/configdb
    stop_grace_period: 1m
    restart: unless-stopped

  prometheus:
    profiles: [monitoring]
    image: prom/prometheus:v3.5.0
    volumes:
      - ./config/docker/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./config/prometheus/alerts.yml:/etc/prometheus/alerts.yml:ro
      - prometheus-secret:/secrets/prometheus:ro
      - prometheus-data:/prometheus
    depends_on:
      secrets: { condition: service_completed_successfully }
    restart: unless-stopped

  grafana:
    profiles: [monitoring]
    image: grafana/grafana:12.1.0
    environment:
      GF_SECURITY_ADMIN_PASSWORD__FILE: /secrets/grafana/password
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/weir.json
    ports:
      - "127.0.0.1:3000:3000"
    volumes:
      - ./config/grafana/provisioning:/etc/grafana/provisioning:ro
      - ./config/grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana-secret:/secrets/grafana:ro
      - grafana-data:/var/lib/grafana
    depends_on:
      secrets: { condition: service_completed_successfully }
    restart: unless-stopped

networks:
  database:
    internal: true

volumes:
  weir-data:
  weir-secret:
  mongodb-data:
  mongodb-config:
  prometheus-data:
  prometheus-secret:
  grafana-data:
  grafana-secret:
