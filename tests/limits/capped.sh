#!/bin/sh
# Runs $CAPPED_PROGRAM with at most 512 MiB of writable memory, so that an allocation past that fails.
# shellcheck disable=SC3045 # dash, bash and BusyBox all have -d.
ulimit -d 524288 && exec "$CAPPED_PROGRAM" "$@"
