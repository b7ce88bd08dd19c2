//! Runs the largest fault scenarios at full size on loopback, and prints what they measured.

use std::env;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result};
use clap::{Parser, ValueEnum};
use weir_load_tests::faults::{Samples, kills, memory};
use weir_load_tests::ledger::{Report, Shape};
use weir_load_tests::{Weir, WeirBuilder};

const MIB: u64 = 1 << 20;

/// Stages faults on a real weir and mongod. Fails if a reading is lost, doubled, undone or invented,
/// or if weir outgrows its memory bound.
#[derive(Parser)]
struct Options {
    #[arg(default_values = ["kills", "backlog", "sensors"])]
    scenarios: Vec<Scenario>,

    /// Decides the readings, and the pauses between kills
    #[arg(long, default_value_t = 1)]
    seed: u64,

    /// The kind of document that weir writes
    #[arg(long, default_value = "mixed")]
    samples: Samples,

    /// kills: how many, rounded up to a multiple of four
    #[arg(long, default_value_t = 200)]
    kills: usize,

    /// kills: how many weirs share the collection
    #[arg(long, default_value = "2")]
    instances: NonZeroUsize,

    /// backlog and sensors: buffer.max_memory, in MiB
    #[arg(long, default_value_t = 64)]
    memory_mib: u64,

    /// sensors: how many distinct ids
    #[arg(long, default_value_t = 5_000_000)]
    sensors: u64,

    /// The program to test [default: the weir beside this one]
    #[arg(long, value_name = "FILE")]
    weir: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Scenario {
    /// kill -9 under load: at random, and during flushes, starts and replays
    Kills,
    /// An outage of MongoDB that leaves ten times the memory limit in the log
    Backlog,
    /// One reading from each of very many sensors
    Sensors,
}

fn main() -> Result<()> {
    let options = Options::parse();
    let beside = env::current_exe()?.with_file_name("weir");
    let weir = Weir::builder(options.weir.clone().unwrap_or(beside));
    for &scenario in &options.scenarios {
        let started = Instant::now();
        let figures = run(scenario, weir.clone(), &options).with_context(|| format!("{scenario:?}"))?;
        println!("{scenario:?}, {:.0?}: {figures}", started.elapsed());
    }
    Ok(())
}

fn run(scenario: Scenario, weir: WeirBuilder, options: &Options) -> Result<String> {
    let shape = Shape { seed: options.seed, sensors: 200, readings_per_request: 50, ..Shape::default() };
    let limit_bytes = options.memory_mib * MIB;
    let resident = |peak_bytes| {
        let bound = memory::bound_bytes(limit_bytes) / MIB;
        format!("peak resident memory {} MiB, within the bound of {bound} MiB", peak_bytes / MIB)
    };
    let audited = |Report { values, documents, packed, .. }| {
        format!("all {values} values in {documents} documents ({packed} packed) are right")
    };
    Ok(match scenario {
        Scenario::Kills => {
            let rounds = options.kills.div_ceil(kills::KILLS_PER_ROUND);
            let (tally, report) = kills::run(weir, shape, options.samples, rounds, options.instances.get())?;
            format!("{} kills; {tally:?}; {}", rounds * kills::KILLS_PER_ROUND, audited(report))
        }
        Scenario::Backlog => {
            let shape = Shape { sensors: 2000, readings_per_request: 2000, ..shape };
            let backlog = memory::backlog(weir, shape, options.samples, limit_bytes)?;
            let (log, peak) = (backlog.log_bytes / MIB, resident(backlog.peak_resident_bytes));
            format!("{} readings in {log} MiB of log; {peak}; {}", backlog.readings, audited(backlog.report))
        }
        Scenario::Sensors => {
            let peak_bytes = memory::distinct_sensors(weir, options.samples, options.sensors, limit_bytes)?;
            format!("{} sensors, all stored; {}", options.sensors, resident(peak_bytes))
        }
    })
}
