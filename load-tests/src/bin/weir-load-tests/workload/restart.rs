//! A start after a crash, with a long log to replay.

use std::time::Instant;

use anyhow::{Context, Result};
use weir_load_tests::eventually;

use super::queries::Sent;
use super::{Workload::Restart, load, verify};
use crate::options::Options;
use crate::table::Figure;
use crate::target::Target;
use crate::target::answer::Scope;

const ONLY_WEIR: &str = "only weir has a log to replay";

pub fn run(target: &mut dyn Target, options: &Options) -> Result<Vec<Figure>> {
    let fleet = options.fleet(Restart);
    let readings = fleet.readings().len();
    let (_, mongod) = target.servers().context(ONLY_WEIR)?;
    mongod.freeze()?;
    load(target, 0..readings, options, |index| fleet.reading(index))?;
    let log_bytes = target.http()?.metric("weir_log_bytes")?;
    let (weir, mongod) = target.servers().context(ONLY_WEIR)?;
    weir.kill()?;
    mongod.thaw()?;

    let start = Instant::now();
    let so_far = |heading| Figure::new(heading, start.elapsed().as_secs_f64(), 2);
    weir.restart()?;
    eventually("weir is ready", || Ok(weir.http().get("/ready")?.status == 200))?;
    let ready = so_far("until `/ready`, s");
    let last_sensor = Scope::Sensor(fleet.reading(readings - 1));
    let hourly = target.hourly(&fleet, last_sensor)?;
    let answered = so_far("until the first query is answered in full, s");
    target.flush()?;
    let stored = so_far("until everything is stored, s");

    hourly.answer.verify(&Sent { fleet: &fleet, sensors: options.sensors(Restart) }.hourly(last_sensor))?;
    let log = Figure::new("log, MB", log_bytes / 1e6, 0);
    Ok(vec![ready, answered, stored, log, verify(target, &fleet, 0..readings)?])
}
