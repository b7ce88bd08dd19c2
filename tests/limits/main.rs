//! The limits on input and on queries, and how clients share them.

#[path = "../support/mod.rs"]
mod support;

mod anonymous;
mod exports;
mod fairness;
mod http;
mod mongo_operations;
mod queries;
mod udp;

use anyhow::Result;
use support::{PROGRAM, Site};
use weir_load_tests::{Mongod, Weir};

fn capped(settings: &[(&str, &str)]) -> Result<Site> {
    let mongod = Mongod::start()?;
    let weir = Weir::builder(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/limits/capped.sh"));
    // Stacks count against the cap, so their number must not depend on the machine.
    let weir = weir.env("CAPPED_PROGRAM", PROGRAM).env("TOKIO_WORKER_THREADS", "2");
    let weir = settings.iter().fold(weir, |weir, &(name, value)| weir.env(name, value));
    let weir = weir.mongodb_uri(mongod.uri()).start()?;
    Ok(Site { weir, database: mongod.client()?.database("weir"), mongod })
}
