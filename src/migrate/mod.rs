//! Collections of readings to buckets, for `weir migrate`.
//!
//! The source is read twice, a [`Chunk`] at a time: once to merge it into the buckets, and once to
//! look each of its values up there. Merging is idempotent, so a run needs no record of an earlier one.

mod chunk;
mod verify;

use std::sync::Arc;

use anyhow::{Context, anyhow, bail};
use indicatif::ProgressBar;
use itertools::Itertools;

use crate::import::record::Interpreter;
use crate::import::time::Times;
use crate::import::{Naming, Trouble};
use crate::store::legacy::{Collection, Flat};
use crate::store::{Flush, Store};
use chunk::Chunk;
pub use verify::Verification;

/// Documents of each collection that are tried before anything is written.
const SURVEY_DOCUMENTS: u32 = 1000;
const BUCKETS_AT_ONCE: usize = 1000;
const MAX_LISTED_REFUSALS: usize = 20;

/// What became of the documents of one pass.
#[derive(Default)]
pub struct Tally {
    pub documents: u64,
    pub without_values: u64,
    pub unsupported_values: u64,
    pub refused: u64,
    /// The first few: which document, and why.
    pub refusals: Vec<String>,
}

/// How a collection is read, as labelled lines.
type Way = Vec<(&'static str, String)>;

struct Source {
    collection: Collection,
    interpreter: Interpreter,
    wants_id: bool,
}

pub struct Migration {
    sources: Vec<Source>,
    times: Times,
    /// Earlier readings are past retention: the server would remove them once they had been verified.
    oldest_ms: Option<i64>,
}

impl Migration {
    /// Stops at anything that needs a flag.
    pub async fn survey(
        collections: Vec<Collection>,
        naming: &Naming,
        oldest_ms: Option<i64>,
    ) -> anyhow::Result<Self> {
        let (mut sources, mut times) = (Vec::new(), Times::new(&naming.time));
        for collection in collections {
            let name = collection.name.clone();
            let source = Source::survey(collection, naming, &mut times).await;
            sources.push(source.with_context(|| format!("collection {name:?}"))?);
        }
        // Days of one month don't show which number is the month, and later ones may.
        for source in &mut sources {
            if times.is_open() {
                source.sample(None, &mut times).await?;
            }
        }
        times.settle().map_err(|question| anyhow!(question))?;
        Ok(Self { sources, times, oldest_ms })
    }

    /// Each way in which collections are read, with the names of those collections.
    pub fn describe(&self) -> Vec<(Vec<&str>, Way)> {
        let dates = self.times.describe().map(|text| ("dates", text));
        let ways = self.sources.iter().chunk_by(|source| source.interpreter.describe());
        let described = ways.into_iter().map(|(way, sources)| {
            (
                sources.map(|it| it.collection.name.as_str()).collect(),
                way.into_iter().chain(dates.clone()).collect(),
            )
        });
        described.collect()
    }

    /// Without a store, only reads.
    pub async fn write(&mut self, store: Option<&Store>, progress: &ProgressBar) -> anyhow::Result<Tally> {
        self.pass(progress, async |chunk| {
            let Some(store) = store else { return Ok(()) };
            let buckets = chunk.close().into_iter();
            // A killed run may have left a write in flight, but it carries these same values.
            let flushes = buckets.map(|(key, bucket)| Flush {
                renews_write_times: false,
                ..Flush::new(key, Arc::new(bucket))
            });
            for flushes in flushes.collect_vec().chunks_mut(BUCKETS_AT_ONCE) {
                let outcomes = store.write(flushes).await?;
                let mut rejections =
                    flushes.iter().zip(&outcomes).map(|(flush, it)| (flush, it.get_rejection()));
                if let Some((flush, Some(cause))) = rejections.find(|(_, cause)| cause.is_some()) {
                    bail!("MongoDB refused bucket {}: {cause}", flush.key);
                }
            }
            Ok(())
        })
        .await
    }

    pub async fn verify(&mut self, store: &Store, progress: &ProgressBar) -> anyhow::Result<Verification> {
        let mut verification = Verification::default();
        self.pass(progress, async |chunk| verification.check(chunk, store).await).await?;
        Ok(verification)
    }

    async fn pass(
        &mut self,
        progress: &ProgressBar,
        mut take: impl AsyncFnMut(Chunk) -> anyhow::Result<()>,
    ) -> anyhow::Result<Tally> {
        let (mut tally, mut chunk) = (Tally::default(), Chunk::default());
        self.times.settle().map_err(|question| anyhow!(question))?;
        for Source { collection, interpreter, wants_id } in &mut self.sources {
            progress.set_message(collection.name.clone());
            let mut documents = collection.read(None).await?;
            let mut more = true;
            while more {
                let visit = |flat: &Flat, id: &dyn Fn() -> String| {
                    tally.documents += 1;
                    tally.unsupported_values += flat.unsupported;
                    match chunk.add(
                        interpreter,
                        &flat.record,
                        &mut self.times,
                        tally.documents,
                        self.oldest_ms,
                    ) {
                        Ok(has_values) => tally.without_values += u64::from(!has_values),
                        Err(trouble) => {
                            tally.refused += 1;
                            if tally.refusals.len() < MAX_LISTED_REFUSALS {
                                tally.refusals.push(format!("{}, _id {}: {trouble}", collection.name, id()));
                            }
                        }
                    }
                };
                more = documents.next_batch(*wants_id, visit).await?;
                progress.set_position(tally.documents);
                if chunk.pool()? {
                    take(std::mem::take(&mut chunk)).await?;
                }
            }
        }
        take(chunk).await?;
        Ok(tally)
    }
}

impl Source {
    async fn survey(collection: Collection, naming: &Naming, times: &mut Times) -> anyhow::Result<Self> {
        let (mut naming, mut meta) = (naming.clone(), None);
        if let Some((time_field, meta_field)) = &collection.time_series {
            if naming.time_column.is_empty() {
                naming.time_column.push(time_field.clone());
            }
            meta = meta_field.clone().filter(|_| naming.sensor.is_none() && naming.sensor_column.is_empty());
        }
        let wants_id = naming.time_column.iter().any(|name| name == "_id");
        let mut source = Self { collection, interpreter: Interpreter::new(naming.clone()), wants_id };
        let mut outcome = source.sample(Some(SURVEY_DOCUMENTS), times).await;
        // A meta field that is one value, or that has an id, names the series whatever it is called.
        for key in meta.into_iter().flat_map(|meta| [format!("{meta}.id"), meta]) {
            if outcome.is_err() {
                source.interpreter = Interpreter::new(Naming { sensor_column: vec![key], ..naming.clone() });
                outcome = source.sample(Some(SURVEY_DOCUMENTS), times).await.or(outcome);
            }
        }
        outcome.and_then(|()| source.interpreter.check_distinct("documents")).map(|()| source)
    }

    /// Fails if a flag is needed, or if no document is a reading.
    async fn sample(&mut self, limit: Option<u32>, times: &mut Times) -> anyhow::Result<()> {
        let (mut documents, mut count) = (self.collection.read(limit).await?, 0);
        let (mut question, mut first_refusal, mut has_reading) = (None, None, false);
        let mut visit = |flat: &Flat, id: &dyn Fn() -> String| {
            count += 1;
            match self.interpreter.read(&flat.record, times, count).map(drop) {
                Ok(()) => has_reading = true,
                Err(Trouble::Ask(asked)) => _ = question.get_or_insert(asked),
                Err(trouble) => {
                    let keys = || flat.record.entries().map(|(key, _)| key).join(", ");
                    first_refusal.get_or_insert_with(|| format!("_id {} has {}: {trouble}", id(), keys()));
                }
            }
        };
        while documents.next_batch(self.wants_id, &mut visit).await? {}
        let hint = |cause| format!("{cause} (--time-column _id takes the time from an ObjectId)");
        question
            .or(first_refusal.filter(|_| !has_reading).map(hint))
            .map_or(Ok(()), |cause| Err(anyhow!(cause)))
    }
}
