//! Loads far larger than the memory limit.

use std::fmt::Write;

use anyhow::{Context, Result, ensure};
use mongodb::bson::doc;

use super::{Rig, Samples};
use crate::ledger::{self, Report, Shape};
use crate::{Weir, WeirBuilder, eventually};

/// What weir may use beyond one and a half times `buffer.max_memory`.
pub const BASE_BYTES: u64 = 96 << 20;
const SENSORS_PER_REQUEST: u64 = 5000;

pub struct Backlog {
    pub log_bytes: u64,
    pub readings: u64,
    pub peak_resident_bytes: u64,
    pub report: Report,
}

/// With MongoDB down, fills the log to ten times the memory limit, and kills weir halfway.
pub fn backlog(weir: WeirBuilder, shape: Shape, samples: Samples, limit_bytes: u64) -> Result<Backlog> {
    let mut rig = Rig::start(limited(weir, limit_bytes), shape, samples)?;
    rig.mongod.kill()?;
    fill_log(&mut rig, 5 * limit_bytes)?;
    let first_peak = bounded_peak(&rig.weir, limit_bytes)?;
    rig.restart()?;
    let log_bytes = fill_log(&mut rig, 10 * limit_bytes)?;
    rig.mongod.restart()?;

    // Unaided: the buffer's last readings are all that the flush below has left to do.
    let unapplied = || rig.http.metric("weir_log_unapplied_bytes");
    while let left @ 1.0.. = unapplied()? {
        eventually("weir has caught up further", || Ok(unapplied()? < left))?;
    }
    let report = rig.verify()?;
    let peak_resident_bytes = first_peak.max(bounded_peak(&rig.weir, limit_bytes)?);
    Ok(Backlog { log_bytes, readings: rig.ledger.tally().readings, peak_resident_bytes, report })
}

fn fill_log(rig: &mut Rig, bytes: u64) -> Result<u64> {
    loop {
        rig.send(10)?;
        let log_bytes = rig.http.metric("weir_log_bytes")? as u64;
        if log_bytes >= bytes {
            return Ok(log_bytes);
        }
    }
}

/// Sends one reading from each of `sensors` sensors. Returns the peak of resident memory.
pub fn distinct_sensors(weir: WeirBuilder, samples: Samples, sensors: u64, limit_bytes: u64) -> Result<u64> {
    let rig = Rig::start(limited(weir, limit_bytes), Shape::default(), samples)?;
    for first in (0..sensors).step_by(SENSORS_PER_REQUEST as usize) {
        let mut body = String::new();
        for number in first..sensors.min(first + SENSORS_PER_REQUEST) {
            // Untimed, so that the record of arrival times is under the same load.
            writeln!(body, r#"{{"sensor":"device-{number:020}","number":{number}}}"#)?;
        }
        rig.http.post("/v1/readings", body)?.success()?;
    }
    ledger::flush(&rig.http)?;

    let sums = doc! {
        "_id": null,
        "count": { "$sum": { "$toDouble": "$stats.number.count" } },
        "sum": { "$sum": "$stats.number.sum" },
    };
    let stored =
        rig.buckets().aggregate([doc! { "$group": sums }]).run()?.next().context("none is stored")??;
    let expected = doc! { "_id": null, "count": sensors as f64, "sum": (0..sensors).sum::<u64>() as f64 };
    ensure!(stored == expected, "MongoDB has {stored}, and not {expected}");
    bounded_peak(&rig.weir, limit_bytes)
}

fn limited(weir: WeirBuilder, limit_bytes: u64) -> WeirBuilder {
    weir.env("WEIR_BUFFER_MAX_MEMORY", format!("{limit_bytes} B"))
}

pub fn bound_bytes(limit_bytes: u64) -> u64 {
    limit_bytes * 3 / 2 + BASE_BYTES
}

fn bounded_peak(weir: &Weir, limit_bytes: u64) -> Result<u64> {
    let (peak, bound) = (weir.process().usage()?.peak_resident_bytes, bound_bytes(limit_bytes));
    ensure!(peak <= bound, "weir had {peak} bytes resident, above its bound of {bound}");
    Ok(peak)
}
