#!/bin/sh
# Makes the secrets of docker-compose.yml under the directory given, and keeps those that exist.
# Each subdirectory is a volume that only this and one other service mount.
set -eu
cd "$1"

random() {
    [ -s "$1" ] || head -c 33 /dev/urandom | base64 > "$1"
}

umask 077
random weir/secret

# Prometheus and Grafana run as other users.
umask 022
random grafana/password
WEIR_AUTH_SECRET_FILE=weir/secret weir token --role read > prometheus/weir.token
