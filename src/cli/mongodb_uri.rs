//! `weir mongodb-uri`: prints the URI of the local MongoDB, with its password.

use std::path::PathBuf;

use anyhow::{Context, ensure};

use super::config::Config;
use crate::doctor::data_dir;
use crate::ingest::DataDir;
use crate::store::local;

#[derive(clap::Args)]
pub struct Args {
    /// Settings, in TOML, as for `weir serve`
    #[arg(long, value_name = "FILE", env = "WEIR_CONFIG")]
    config: Option<PathBuf>,
    /// The data directory of the running weir [default: weir-data]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<String>,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let config = Config::load(args.config.as_deref(), &[("data_dir", args.data_dir.as_deref())])?;
    println!("{}", read_local_uri(&config)?);
    Ok(())
}

/// Fails unless a weir is running that MongoDB now: otherwise the port may be another program's.
pub fn read_local_uri(config: &Config) -> anyhow::Result<String> {
    let directory = config.data_dir.display();
    let destination = DataDir::destination(&config.data_dir);
    let destination = destination.with_context(|| format!("data directory {directory}"))?;
    let destination = destination.filter(|_| data_dir::is_in_use(&config.data_dir));
    let destination =
        destination.with_context(|| format!("no weir is running in the data directory {directory}"))?;
    ensure!(
        DataDir::is_local_destination(&destination),
        "the weir in {directory} runs no local MongoDB; it writes to {destination}"
    );
    let uri = local::read_last_uri(&config.mongod_dir())?;
    uri.with_context(|| format!("the local MongoDB in {directory} has not started yet"))
}
