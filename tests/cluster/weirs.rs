//! Starts and drives weirs that have no `mongod` to themselves.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use anyhow::Result;
use serde_json::{Value, json};
use weir_load_tests::ledger::Load;
use weir_load_tests::{Http, Weir, WeirBuilder, eventually};

use crate::support::PROGRAM;

/// 2024-01-01T00:00Z.
pub const START_MS: i64 = 1_704_067_200_000;
pub const ALWAYS: &str = "from=2020-01-01T00:00:00Z";

pub fn builder(uri: &str) -> WeirBuilder {
    Weir::builder(PROGRAM).mongodb_uri(uri)
}

pub fn send(weir: &Http, readings: impl IntoIterator<Item = Value>) -> Result<()> {
    let response = weir.post("/v1/readings", Value::from_iter(readings).to_string())?;
    anyhow::ensure!(response.status == 200, "HTTP {}: {}", response.status, response.text());
    Ok(())
}

pub fn level(sensor: &str, value: f64) -> Value {
    json!({ "sensor": sensor, "time": START_MS, "level": value })
}

/// Enough text that about 100 readings fill a document.
pub fn note(sensor: &str, location: &str, offset_ms: i64) -> Value {
    json!({ "sensor": sensor, "location": location, "time": START_MS + offset_ms, "note": "n".repeat(10_000) })
}

pub fn rows(weir: &Http, path: &str) -> Result<Vec<Value>> {
    Ok(serde_json::from_value(weir.get(path)?.success()?.json()?["rows"].take())?)
}

pub fn level_of(weir: &Http, sensor: &str) -> Result<Option<f64>> {
    let rows = rows(weir, &format!("/v1/readings?sensor={sensor}&{ALWAYS}"))?;
    Ok(rows.first().and_then(|row| row["value"].as_f64()))
}

/// Repeats `work` for each of `weirs`, on a thread each, while `meanwhile` runs.
pub fn repeating<T>(weirs: &[&Http], work: impl Fn(&Http) + Sync, meanwhile: impl FnOnce() -> T) -> T {
    let is_over = AtomicBool::new(false);
    thread::scope(|scope| {
        let _stop = scopeguard::guard((), |()| is_over.store(true, Ordering::Relaxed));
        for weir in weirs {
            scope.spawn(|| {
                while !is_over.load(Ordering::Relaxed) {
                    work(weir);
                }
            });
        }
        meanwhile()
    })
}

/// Keeps writes in flight, so that a fault meets one. These flushes may fail.
pub fn flushing<T>(weirs: &[&Http], meanwhile: impl FnOnce() -> T) -> T {
    repeating(weirs, |weir| _ = weir.post("/v1/flush", ""), meanwhile)
}

pub fn await_rise(weir: &Http, metric: &str, by: f64) -> Result<()> {
    let target = weir.metric(metric)? + by;
    eventually(&format!("{metric} reaches {target}"), || Ok(weir.metric(metric)? >= target))
}

/// Waits until more readings have been acknowledged, and more buckets stored.
pub fn await_progress(weir: &Http, load: &Load) -> Result<()> {
    load.await_acknowledged(10)?;
    await_rise(weir, "weir_buckets_flushed_total", 40.0)
}

/// Setting aside is for documents that MongoDB won't take, not for races and outages.
pub fn assert_nothing_was_set_aside(weir: &Weir) {
    let output = weir.process().output();
    assert!(!output.contains("set aside"), "{output}");
}
