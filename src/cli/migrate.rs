//! `weir migrate`: copies collections of readings into buckets, and verifies them.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, anyhow, ensure};
use globset::Glob;
use indicatif::{HumanBytes, HumanCount, ProgressBar, ProgressStyle};
use itertools::Itertools;

use super::config::Config;
use super::mongodb_uri::read_local_uri;
use crate::import::Naming;
use crate::migrate::{Migration, Tally};
use crate::reading::time::now_ms;
use crate::store::Store;
use crate::store::legacy::{Collection, Footprint};

#[derive(clap::Args)]
pub struct Args {
    /// Collections to read, by name or by a pattern such as 'readings_*'
    #[arg(required = true, value_name = "COLLECTION")]
    collections: Vec<String>,
    /// Settings, in TOML, as for `weir serve`
    #[arg(long, value_name = "FILE", env = "WEIR_CONFIG")]
    config: Option<PathBuf>,
    /// The MongoDB and database that hold the buckets [default: the local MongoDB of a running weir]
    #[arg(long, value_name = "URI")]
    mongodb_uri: Option<String>,
    /// The data directory of `weir serve`, for its local MongoDB and retention cutoff [default: weir-data]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<String>,
    /// The MongoDB and database that hold the collections [default: the same]
    #[arg(long, value_name = "URI", env = "WEIR_SOURCE_URI", hide_env_values = true)]
    source_uri: Option<String>,
    #[command(flatten)]
    naming: Naming,
    /// Show how the collections would be read, and write nothing
    #[arg(long)]
    dry_run: bool,
}

/// A closed pipe is no reason to stop halfway.
macro_rules! say {
    ($($text:tt)*) => { _ = writeln!(std::io::stdout(), $($text)*) };
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let flags = [("mongodb_uri", args.mongodb_uri.as_deref()), ("data_dir", args.data_dir.as_deref())];
    let config = Config::load(args.config.as_deref(), &flags)?;
    let remote = config.remote_store()?;
    let destination = config.destination(remote.as_ref());
    let store = match remote {
        Some(store) => store,
        None => Store::new(&read_local_uri(&config).context("no --mongodb-uri is given")?, &config.store)?,
    };
    let source = args.source_uri.as_ref().map(|uri| Store::new(uri, &config.store).context("--source-uri"));
    let source = source.transpose()?.map_or_else(|| store.clone(), Store::with_uri_database);
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build()?;
    let outcome = runtime.block_on(async {
        let oldest_ms = find_oldest_accepted_ms(&config, &store, &destination).await?;
        migrate(args, &source, &store, &config.store.collection, oldest_ms).await
    });
    runtime.shutdown_background();
    outcome
}

/// As `weir serve` decides it: no reading is too old while the retention sweep waits for confirmation.
async fn find_oldest_accepted_ms(
    config: &Config,
    store: &Store,
    destination: &str,
) -> anyhow::Result<Option<i64>> {
    let Some(retention) = config.get_retention() else { return Ok(None) };
    let (guard, now_ms) = (retention.load_guard(&config.data_dir, destination), now_ms());
    let hold_reason = retention.check_store(&guard, store, now_ms).await?;
    Ok(hold_reason.is_none().then(|| retention.get_oldest_kept_ms(now_ms)))
}

async fn migrate(
    args: &Args,
    source: &Store,
    store: &Store,
    buckets: &str,
    oldest_ms: Option<i64>,
) -> anyhow::Result<()> {
    let collections = select(source, &args.collections, buckets).await?;
    let mut before = Footprint::default();
    for collection in &collections {
        before = before + collection.footprint().await?;
    }
    // MongoDB doesn't count the measurements of a time-series collection.
    let expected = collections.iter().all(|it| it.time_series.is_none()).then_some(before.documents);
    let migration = Migration::survey(collections, &args.naming, oldest_ms).await;
    let mut migration = migration.map_err(|error| anyhow!("{error:#}. Nothing was written."))?;
    say!("From {} to {}, collection {buckets}", source.address(), store.address());
    for (names, way) in migration.describe() {
        match names[..] {
            [first, _, _, .., last] => say!("{first} to {last} ({} collections)", names.len()),
            _ => say!("{}", names.join(", ")),
        }
        way.iter().for_each(|(label, text)| say!("  {label:<9} {text}"));
    }

    let again = "the migration stopped; it is safe to run again";
    let bar = progress(if args.dry_run { "reading" } else { "writing" }, expected)?;
    let tally = migration.write(Some(store).filter(|_| !args.dry_run), &bar).await.context(again)?;
    bar.finish_and_clear();
    say_tally(&tally);
    before.documents = tally.documents;
    if args.dry_run {
        say_sizes(&[("source", before)]);
        say!("Dry run: nothing was written.");
    } else {
        store.prepare().await?;
        let bar = progress("verifying", Some(tally.documents))?;
        let verification = migration.verify(store, &bar).await.context(again)?;
        bar.finish_and_clear();
        say!("\n{verification}");
        say_sizes(&[("before (source)", before), ("after (buckets)", store.footprint().await?)]);
        let failures = verification.failures();
        ensure!(
            failures == 0,
            "verification failed: {failures} values are absent from the buckets or differ; if the source \
             is still being written to, run this again once that has stopped"
        );
        say!("\nVerified: counts and sums match. The source is unchanged.");
    }
    ensure!(tally.refused == 0, "{} of the documents were refused", tally.refused);
    Ok(())
}

/// The collections that `patterns` name, by name. The bucket collection is never among them.
async fn select(source: &Store, patterns: &[String], buckets: &str) -> anyhow::Result<Vec<Collection>> {
    let mut all = source.collections().await?;
    all.retain(|collection| collection.name != buckets);
    let mut is_chosen = vec![false; all.len()];
    for pattern in patterns {
        let glob = Glob::new(pattern)?.compile_matcher();
        let matching =
            all.iter().positions(|it| it.name == *pattern || glob.is_match(&it.name)).collect_vec();
        ensure!(
            !matching.is_empty(),
            "no collection of readings in {} matches {pattern:?}; it has {:?}",
            source.address(),
            all.iter().map(|it| &it.name).take(20).collect_vec()
        );
        matching.into_iter().for_each(|index| is_chosen[index] = true);
    }
    Ok(all.into_iter().zip(is_chosen).filter_map(|(it, is_chosen)| is_chosen.then_some(it)).collect())
}

fn progress(doing: &'static str, documents: Option<u64>) -> anyhow::Result<ProgressBar> {
    let style = ProgressStyle::with_template(match documents {
        Some(_) => "{prefix} {msg} {wide_bar} {human_pos}/{human_len} documents, {eta} left",
        None => "{prefix} {msg}: {human_pos} documents",
    })?;
    let bar = ProgressBar::new(documents.unwrap_or(0)).with_style(style).with_prefix(doing);
    if bar.is_hidden() {
        _ = writeln!(std::io::stderr(), "{doing}...");
    }
    Ok(bar)
}

fn say_tally(tally: &Tally) {
    tally.refusals.iter().for_each(|refusal| say!("  refused   {refusal}"));
    let [read, empty, refused] = [tally.documents, tally.without_values, tally.refused].map(HumanCount);
    say!("{read} documents read, {empty} without values, {refused} refused");
    if tally.unsupported_values > 0 {
        say!("{} values left out for their type, such as binary data", HumanCount(tally.unsupported_values));
    }
}

fn say_sizes(sides: &[(&str, Footprint)]) {
    let row =
        |label: &str, cells: [String; 5]| say!("{label:<15}{}", cells.map(|it| format!("{it:>14}")).concat());
    row("", ["collections", "documents", "data size", "on disk", "index size"].map(String::from));
    for (label, side) in sides {
        let (count, size) = (|count| HumanCount(count).to_string(), |bytes| HumanBytes(bytes).to_string());
        let sizes = [side.data_bytes, side.disk_bytes, side.index_bytes].map(size);
        let [data, disk, index] = sizes;
        row(label, [count(side.collections), count(side.documents), data, disk, index]);
    }
}
