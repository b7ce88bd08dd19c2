//! `weir doctor`: checks the settings, the data directory and a MongoDB database, and changes nothing.

use std::io::Write;
use std::net::ToSocketAddrs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail};
use bytesize::ByteSize;
use indicatif::{ProgressBar, ProgressStyle};
use tracing_subscriber::EnvFilter;

use super::config::Config;
use super::mongodb_uri::read_local_uri;
use super::sockets;
use crate::doctor::{self, Check, Finding, Level, Options, Report, data_dir};
use crate::store::Store;

#[derive(clap::Args)]
#[command(after_help = "Exits with 1 if it finds an error or a warning. docs/doctor.md explains each check.")]
pub struct Args {
    /// Settings, in TOML, as for `weir serve`
    #[arg(long, value_name = "FILE", env = "WEIR_CONFIG")]
    config: Option<PathBuf>,
    /// The MongoDB and database to examine, which needn't be weir's [default: that of the settings]
    #[arg(long, value_name = "URI")]
    mongodb_uri: Option<String>,
    /// Where the log is kept [default: weir-data]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<String>,
    /// Read all of weir's collection, and compare its statistics with its values
    #[arg(long)]
    verify: bool,
    /// Read a collection up to this size whole, and sample a larger one
    #[arg(long, value_name = "SIZE", default_value = "32MiB")]
    sample: ByteSize,
    /// Warn of an index that has gone unused for this long
    #[arg(long, value_name = "DURATION", default_value = "7d", value_parser = crate::reading::time_syntax::parse_duration)]
    unused_after: Duration,
    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let mut report = Report::default();
    match configure(args, &mut report) {
        Ok((config, store)) => examine(args, &config, store, &mut report)?,
        Err(error) => report.add(misconfigured(&error)),
    }
    let text = if args.json { serde_json::to_string_pretty(&report)? + "\n" } else { report.to_string() };
    // A closed pipe shouldn't change the verdict.
    _ = std::io::stdout().write_all(text.as_bytes());
    match report.problems() {
        Some(problems) => bail!("found {problems}"),
        None => Ok(()),
    }
}

/// The store is absent if weir is to run its own MongoDB.
fn configure(args: &Args, report: &mut Report) -> anyhow::Result<(Config, Option<Store>)> {
    let flags = [("mongodb_uri", args.mongodb_uri.as_deref()), ("data_dir", args.data_dir.as_deref())];
    let config = Config::load(args.config.as_deref(), &flags)?;
    let store = config.remote_store()?;
    for name in &config.unknown_variables {
        let text = format!("{name} is not a setting, and is ignored");
        report.add(Finding::new(Check::Configuration, Level::Note, text));
    }
    let source = args.config.as_ref().map_or("the defaults".into(), |file| file.display().to_string());
    report.add(match rehearse(&config) {
        Ok(()) => Finding::ok(Check::Configuration, format!("read from {source}, variables and flags")),
        Err(error) => misconfigured(&error),
    });
    let is_confidential = !config.auth.secret.is_empty() || config.mongodb_uri.contains('@');
    let files =
        args.config.iter().filter(|_| is_confidential).chain([&config.auth.secret_file, &config.tls.key]);
    for file in files.filter(|file| file.metadata().is_ok_and(|it| it.mode() & 0o004 != 0)) {
        let finding =
            Finding::new(Check::Configuration, Level::Note, format!("anyone may read {}", file.display()));
        report.add(finding.remedy("If it holds a secret, a password or a key: chmod o-r."));
    }
    Ok((config, store))
}

/// What else `weir serve` would refuse, short of binding its sockets.
fn rehearse(config: &Config) -> anyhow::Result<()> {
    EnvFilter::try_new(&config.log.level).context("setting log.level")?;
    let access = config.live()?.access;
    if config.udp != "off" {
        config.udp.to_socket_addrs().context("setting udp")?;
    }
    let mut addresses = config.http.to_socket_addrs().context("setting http")?;
    addresses.try_for_each(|address| sockets::check_exposure(&access, address))
}

fn misconfigured(error: &anyhow::Error) -> Finding {
    let remedy = "weir wouldn't start with this. config/weir.toml describes every setting.";
    Finding::error(Check::Configuration, format!("{error:#}"), remedy)
}

fn examine(args: &Args, config: &Config, store: Option<Store>, report: &mut Report) -> anyhow::Result<()> {
    let destination = config.destination(store.as_ref());
    report.extend(data_dir::judge(&config.data_dir, &destination, config.wal.max_size.as_u64()));
    let Some(store) = store.or_else(|| local_store(config)) else {
        let text = "no mongodb_uri is set, and no weir is running a MongoDB in the data directory";
        let remedy = "Pass --mongodb-uri, or run this while `weir serve` is running.";
        report.add(Finding::new(Check::Connection, Level::Skipped, text).remedy(remedy));
        return Ok(());
    };
    let options = Options {
        buckets: &config.store.collection,
        sample_bytes: args.sample.as_u64(),
        unused_after: args.unused_after,
        verify: args.verify,
        retention: config.get_retention(),
        data_directory: &config.data_dir,
        destination: &destination,
    };
    let style = ProgressStyle::with_template("examining {wide_bar} {human_pos}/{human_len} {msg}")?;
    let progress = ProgressBar::new(0).with_style(style).with_message("collections");
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build()?;
    runtime.block_on(doctor::examine(&store, &options, &progress, report));
    runtime.shutdown_background();
    progress.finish_and_clear();
    Ok(())
}

fn local_store(config: &Config) -> Option<Store> {
    Store::new(&read_local_uri(config).ok()?, &config.store).ok()
}
