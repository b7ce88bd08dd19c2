//! The Prometheus recorder, and what each metric means.

use std::fmt::Write;
use std::time::Duration;

use metrics::{counter, describe_counter, describe_gauge, describe_histogram, gauge};
use metrics_exporter_prometheus::{BuildError, PrometheusBuilder, PrometheusHandle};

const UPKEEP_INTERVAL: Duration = Duration::from_secs(1);
const SECONDS: [f64; 15] =
    [0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 60.0];

/// These exist from the start, at zero, so that a rate or an alert sees their first increase.
const PLAIN_COUNTERS: [(&str, &str); 15] = [
    ("weir_messages_ignored_total", "Messages that by design hold no reading, such as a LoRaWAN join."),
    ("weir_locations_assigned_total", "Readings that got their location from a sensor rule."),
    ("weir_times_replaced_total", "Implausible times that a sensor rule replaced with the time of arrival."),
    ("weir_values_missing_total", "Values that were null, NaN or infinite, and so left out."),
    ("weir_connections_refused_total", "Connections refused at limits.max_connections."),
    ("weir_udp_datagrams_total", "Datagrams that weir received."),
    ("weir_log_write_failures_total", "Writes or syncs of the log that failed."),
    ("weir_log_damaged_bytes_total", "Bytes of the log that were damaged and passed over."),
    (
        "weir_set_aside_damaged_total",
        "Set-aside buckets whose file was damaged, and whose readings are lost.",
    ),
    ("weir_buckets_expired_total", "Documents removed because they were past store.retention."),
    ("weir_reload_failures_total", "Reloads on SIGHUP that failed, and left the settings as they were."),
    ("weir_buckets_flushed_total", "Buckets whose flush MongoDB confirmed."),
    ("weir_flush_failures_total", "Attempts to flush a batch that failed and will be repeated."),
    ("weir_mongodb_conflicts_total", "Writes that lost a race with another and were merged again."),
    ("weir_query_failures_total", "Valid queries that couldn't be completed."),
];

const LABELLED_COUNTERS: [(&str, &str); 6] = [
    ("weir_readings_accepted_total", "Readings synced to the log, by protocol."),
    ("weir_readings_rejected_total", "Readings refused, by protocol and cause."),
    ("weir_requests_refused_total", "Writes refused as a whole, by HTTP status."),
    (
        "weir_udp_datagrams_dropped_total",
        "Datagrams lost: in the kernel, truncated, unauthorized, or to overload.",
    ),
    ("weir_udp_readings_dropped_total", "Readings in the datagrams that were lost to overload."),
    ("weir_mongodb_writes_total", "Documents written, by kind: insert or replace."),
];

const GAUGES: [(&str, &str); 15] = [
    ("weir_build_info", "Always 1, with the version as a label."),
    ("weir_sensors", "Sensors that have readings. NaN if the last count failed."),
    ("weir_silent_sensors", "Sensors from which nothing has arrived for monitoring.silent_after."),
    ("weir_connections", "Open HTTP connections."),
    ("weir_log_bytes", "Size of the log."),
    ("weir_log_limit_bytes", "The size at which the log refuses readings: wal.max_size."),
    ("weir_log_unapplied_bytes", "The part of the log that waits for room in the buffer."),
    ("weir_buffer_bytes", "Memory that unflushed readings take."),
    ("weir_buffer_limit_bytes", "The size at which readings wait in the log alone: buffer.max_memory."),
    ("weir_buffer_buckets", "Sensor-hours with unflushed readings."),
    ("weir_buffer_sensors", "Sensors with unflushed readings."),
    ("weir_oldest_unflushed_seconds", "How long the oldest unflushed reading has been in the buffer."),
    ("weir_set_aside_buckets", "Buckets that MongoDB refuses, kept on disk."),
    ("weir_retention_sweep_waiting", "Whether a retention sweep is waiting for confirmation."),
    ("weir_mongodb_up", "Whether the latest attempt to write to MongoDB succeeded."),
];

const HISTOGRAMS: [(&str, &str); 4] = [
    ("weir_acknowledge_seconds", "From a write's first byte to its answer."),
    ("weir_log_sync_seconds", "Writing and syncing one group of records."),
    ("weir_flush_seconds", "Merging one batch of buckets into MongoDB."),
    ("weir_query_seconds", "From a query's start to its last row."),
];

/// Call this before anything takes hold of a metric, and within a runtime.
pub fn install() -> Result<PrometheusHandle, BuildError> {
    let handle = PrometheusBuilder::new().set_buckets(&SECONDS)?.install_recorder()?;
    for (name, help) in PLAIN_COUNTERS.into_iter().chain(LABELLED_COUNTERS) {
        describe_counter!(name, help);
    }
    PLAIN_COUNTERS.into_iter().for_each(|(name, _)| counter!(name).increment(0));
    for cause in ["kernel", "truncated", "unauthorized", "overload"] {
        counter!("weir_udp_datagrams_dropped_total", "cause" => cause).increment(0);
    }
    counter!("weir_udp_readings_dropped_total").increment(0);
    GAUGES.into_iter().for_each(|(name, help)| describe_gauge!(name, help));
    HISTOGRAMS.into_iter().for_each(|(name, help)| describe_histogram!(name, help));

    gauge!("weir_build_info", "version" => env!("CARGO_PKG_VERSION")).set(1);

    // Histograms keep every sample until this is called, whether or not anyone scrapes them.
    let for_upkeep = handle.clone();
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(UPKEEP_INTERVAL).await;
            for_upkeep.run_upkeep();
        }
    });
    Ok(handle)
}

pub fn render(handle: &PrometheusHandle) -> String {
    let (mut page, process) = (handle.render(), metrics_process::collector::collect());
    let number = |count: Option<u64>| count.map(|count| count as f64);
    // Written here because the recorder's counters hold no fractions.
    for (name, kind, help, value) in [
        ("cpu_seconds_total", "counter", "CPU time, user and system.", process.cpu_seconds_total),
        ("resident_memory_bytes", "gauge", "Resident memory.", number(process.resident_memory_bytes)),
        ("open_fds", "gauge", "Open file descriptors.", number(process.open_fds)),
        ("max_fds", "gauge", "The limit on open file descriptors.", number(process.max_fds)),
        ("start_time_seconds", "gauge", "When it started, in Unix time.", number(process.start_time_seconds)),
    ] {
        if let (name, Some(value)) = (format!("process_{name}"), value) {
            _ = writeln!(page, "# HELP {name} {help}\n# TYPE {name} {kind}\n{name} {value}");
        }
    }
    page
}
