//! Measures what one sensor-hour of a live fleet costs weir and `mongod`, for docs/scaling.md.
//!
//! Sends an hour of readings as fast as they are taken, and flushes after each ten minutes' worth, as
//! the default `flush.max_staleness` would.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::Parser;
use weir_load_tests::mongodb::bson::doc;
use weir_load_tests::{Fleet, HOUR_MS, Mongod, Weir, now_ms};

const FLUSHES: usize = 6;
const READINGS_PER_REQUEST: usize = 5000;

/// Prints the inputs of the sizing estimate, for each kind of document.
#[derive(Parser)]
struct Options {
    /// Sensors, each with a reading of two fields a minute
    #[arg(long, default_value_t = 100_000)]
    sensors: usize,

    /// The program to measure [default: the weir beside this one]
    #[arg(long, value_name = "FILE")]
    weir: Option<PathBuf>,
}

fn main() -> Result<()> {
    let options = Options::parse();
    let program = options.weir.unwrap_or(env::current_exe()?.with_file_name("weir"));
    ["arrays", "packed"].into_iter().try_for_each(|samples| measure(&program, samples, options.sensors))
}

fn measure(program: &Path, samples: &str, sensors: usize) -> Result<()> {
    let mongod = Mongod::start()?;
    let weir = Weir::builder(program).mongodb_uri(mongod.uri()).env("WEIR_STORE_SAMPLES", samples).start()?;
    let (http, database) = (weir.http(), mongod.client()?.database("weir"));
    // The coming hour, because buckets of one that is over are flushed sooner.
    let fleet = Fleet::new(1, sensors, 1, 2).starting_at((now_ms() / HOUR_MS + 1) * HOUR_MS);
    let (mut readings, per_flush) = (fleet.readings(), sensors * 60 / FLUSHES);
    let (idle, mut log_bytes, mut buffer_bytes) = (mongod.process().usage()?, 0.0, 0.0);
    for _ in 0..FLUSHES {
        for sent in (0..per_flush).step_by(READINGS_PER_REQUEST) {
            let (mut body, count) = (Vec::new(), READINGS_PER_REQUEST.min(per_flush - sent));
            readings.by_ref().take(count).for_each(|reading| reading.write_line(&mut body));
            http.post("/write", body)?.success()?;
        }
        weir_load_tests::eventually("the log is applied", || {
            Ok(http.metric("weir_log_unapplied_bytes")? == 0.0)
        })?;
        (log_bytes, buffer_bytes) = (http.metric("weir_log_bytes")?, http.metric("weir_buffer_bytes")?);
        http.post("/v1/flush", "")?.success()?;
    }
    // A checkpoint, which compresses the documents, is part of their cost.
    mongod.client()?.database("admin").run_command(doc! { "fsync": 1 }).run()?;
    let (weir, mongod) = (weir.process().usage()?, mongod.process().usage()?);
    let stats = database.run_command(doc! { "collStats": "buckets" }).run()?;
    ensure!(stats.get_i32("count")? as usize == sensors, "MongoDB doesn't have a document for each sensor");

    let each = |total: f64| total / sensors as f64;
    println!("{samples}, for each of {sensors} sensor-hours:");
    println!("  MongoDB writes      {:.1}", each(http.metric("weir_mongodb_writes_total")?));
    println!("  weir CPU            {:.0} µs", each(weir.cpu_seconds * 1e6));
    println!("  mongod CPU          {:.0} µs", each((mongod.cpu_seconds - idle.cpu_seconds) * 1e6));
    println!("  buffer, when fullest {:.0} bytes", each(buffer_bytes));
    println!("  weir's peak memory  {:.0} bytes", each(weir.peak_resident_bytes as f64));
    println!("  log                 {:.0} bytes", each(log_bytes * FLUSHES as f64));
    println!("  document as BSON    {} bytes", stats.get_i32("avgObjSize")?);
    Ok(())
}
