//! Short, seeded runs of each fault. `weir-faults` in load-tests runs the largest of them at full size.
//!
//! A rig changes `store.samples` at each restart, unless `FAULTS_SAMPLES` is `arrays` or `packed`.

#[path = "../support/clock.rs"]
mod clock;
#[path = "../support/mod.rs"]
mod support;

mod audit;
mod data_dir;
mod deletions;
mod disk;
mod large_hours;
mod outages;
mod pipeline;
mod refusals;
mod scenarios;
mod shim;
mod upgrade;
mod write_order;

use anyhow::Result;
use clap::ValueEnum;
use weir_load_tests::faults::{Rig, Samples};
use weir_load_tests::ledger::Shape;
use weir_load_tests::{Response, Weir, WeirBuilder, eventually};

/// A reading of a sensor that is in no ledger, for requests that must be refused.
const READING: &str = r#"{"sensor": "extra", "time": "2024-01-01T00:00:00Z", "level": 1}"#;

fn weir() -> WeirBuilder {
    Weir::builder(support::PROGRAM)
}

fn rig(weir: WeirBuilder) -> Result<Rig> {
    shaped_rig(weir, Shape::default())
}

fn shaped_rig(weir: WeirBuilder, shape: Shape) -> Result<Rig> {
    Rig::start(weir, shape, samples()?)
}

fn samples() -> Result<Samples> {
    let name = std::env::var("FAULTS_SAMPLES").unwrap_or_else(|_| "mixed".into());
    Samples::from_str(&name, false).map_err(|error| anyhow::anyhow!("FAULTS_SAMPLES: {error}"))
}

#[track_caller]
fn assert_unavailable(response: &Response, cause: &str) {
    assert_eq!(response.status, 503, "{}", response.text());
    assert!(response.header("retry-after").is_some());
    assert!(response.text().contains(cause), "{}", response.text());
}

fn await_ready(rig: &Rig) -> Result<()> {
    eventually("weir is ready", || Ok(rig.http.get("/ready")?.status == 200))
}

fn await_output(rig: &Rig, text: &str) -> Result<()> {
    eventually(&format!("weir says {text:?}"), || Ok(rig.weir.process().output().contains(text)))
}

/// The files in one folder of the data directory whose names end in `suffix`, by name.
fn files(weir: &Weir, folder: &str, suffix: &str) -> Result<Vec<std::path::PathBuf>> {
    let mut paths = Vec::new();
    for entry in weir.data_dir().join(folder).read_dir()? {
        paths.extend(Some(entry?.path()).filter(|path| path.to_string_lossy().ends_with(suffix)));
    }
    paths.sort();
    Ok(paths)
}
