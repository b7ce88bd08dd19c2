//! Judges a data directory and a MongoDB database, for `weir doctor`. Nothing here changes either.
//!
//! [`crate::store::inspect`] gathers the facts. docs/doctor.md lists each check with its thresholds.

mod buckets;
mod collections;
pub mod data_dir;
mod documents;
mod indexes;
mod queries;
mod report;
mod retention;
mod server;

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use indicatif::ProgressBar;

use crate::ingest::RetentionSettings;
use crate::store::inspect::{Collection, Index, Kind, Sample, Sizes, Topology, Usage};
use crate::store::{Store, StoreError};
pub use report::{Check, Finding, Level, Report};

/// Few, because the database may be in production.
const COLLECTIONS_AT_ONCE: usize = 4;

pub struct Options<'a> {
    /// The name of weir's collection.
    pub buckets: &'a str,
    pub sample_bytes: u64,
    pub unused_after: Duration,
    pub verify: bool,
    pub retention: Option<RetentionSettings>,
    pub data_directory: &'a Path,
    /// The store, as the data directory records it.
    pub destination: &'a str,
}

/// All that is known of one collection.
struct Examined<'a> {
    collection: &'a Collection,
    sizes: Sizes,
    sample: Sample,
    indexes: Vec<Index>,
    /// It takes a privilege that the rest doesn't.
    usage: Result<BTreeMap<String, Usage>, StoreError>,
}

impl<'a> Examined<'a> {
    async fn gather(
        collection: &'a Collection,
        is_sharded: bool,
        max_bytes: u64,
    ) -> Result<Self, StoreError> {
        let sizes = collection.sizes().await?;
        let sample = match collection.kind {
            Kind::Ordinary => collection.sample(&sizes, max_bytes, documents::LONG_ARRAY).await?,
            // MongoDB lays out a time series' documents itself.
            _ => Sample::default(),
        };
        let (indexes, usage) = (collection.indexes(is_sharded).await?, collection.usage().await);
        Ok(Self { collection, sizes, sample, indexes, usage })
    }

    fn name(&self) -> &str {
        &self.collection.name
    }

    /// Several weirs may share a database, each with a collection of its own.
    fn is_weirs(&self, buckets: &str) -> bool {
        self.sample.buckets > 0 || (self.name() == buckets && self.sample.documents == 0)
    }
}

/// Checks the connection, and then the store's database.
pub async fn examine(store: &Store, options: &Options<'_>, progress: &ProgressBar, report: &mut Report) {
    let connected = async { Ok((store.server().await?, store.inspect().await?)) };
    let (server, all) = match connected.await {
        Ok(connected) => connected,
        Err(error) => return report.add(server::unreachable(&store.address(), &error)),
    };
    report.extend(server::judge(&store.address(), &server));
    // Before the rest, whose own operations could push the evidence out of the profiler's capped collection.
    let profile = store.profile().await;
    report.extend(server::check_causal_read(store, &server).await);
    report.extend(server::check_database(store).await);
    if let Some(settings) = &options.retention {
        report.add(
            retention::preview_sweep(store, settings, options.data_directory, options.destination).await,
        );
    }

    let (crowding, chosen) = collections::judge(&all, store.index_count().await.ok(), options.buckets);
    report.extend(crowding);
    progress.set_length(chosen.len() as u64);
    let is_sharded = matches!(server.topology, Topology::Sharded);
    let mut gathered = stream::iter(chosen)
        .map(async |it| (it, Examined::gather(it, is_sharded, options.sample_bytes).await))
        .buffered(COLLECTIONS_AT_ONCE);
    let mut examined = Vec::new();
    while let Some((collection, outcome)) = gathered.next().await {
        progress.inc(1);
        match outcome {
            Ok(facts) => examined.push(facts),
            Err(error) => {
                // weir's own user has every reason to lack the privileges.
                let level = if error.is_unauthorized() { Level::Skipped } else { Level::Warning };
                let text = format!("{:?} couldn't be examined: {error}", collection.name);
                report.add(Finding::new(Check::Connection, level, text).remedy(server::remedy(&error)));
            }
        }
    }

    if !examined.is_empty() {
        report.extend(documents::arrays(&examined));
        report.extend(indexes::judge(&examined, options, server.time_ms));
        report.extend(documents::bloat(&examined, store.cache_bytes().await));
    }
    report.extend(queries::judge(profile, &examined, is_sharded));
    report.extend(buckets::judge(&all, &examined, options, progress).await);
}

/// A check that the server didn't allow.
fn skipped(check: Check, what: &str, error: &StoreError) -> Finding {
    Finding::new(check, Level::Skipped, format!("{what}: {error}")).remedy(server::remedy(error))
}

/// A collection as `mongosh` names it.
fn in_shell(collection: &str) -> String {
    format!("db.getCollection({})", quoted(collection))
}

fn quoted(name: &str) -> serde_json::Value {
    name.into()
}

/// "1 index", "1,200 indexes".
pub fn counted(count: impl TryInto<u64>, noun: &str) -> String {
    let count = count.try_into().unwrap_or(u64::MAX);
    let ending = match count {
        1 => "",
        _ if noun.ends_with('x') => "es",
        _ => "s",
    };
    format!("{} {noun}{ending}", indicatif::HumanCount(count))
}
