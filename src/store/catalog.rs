//! Which sensors and locations there are, from the secondary index.

use std::ops::Range;

use futures_util::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use mongodb::bson::{Bson, DateTime, Document, RawDocument, doc};
use parking_lot::Mutex;
use smol_str::SmolStr;

use super::document::{self, Unreadable};
use super::{ScanError, Span, Store, StoreError, cursor};
use crate::bucket::{Hour, Key};
use crate::memory_budget::Account;

const CONCURRENT_LOOK_UPS: usize = 4;
/// A query for one location costs about as much as reading this many documents.
const DOCUMENTS_PER_LOOK_UP: u64 = 50;

/// A sensor's newest hour at one location.
#[derive(Clone, Debug)]
pub struct Sighting {
    pub sensor: SmolStr,
    pub location: Option<SmolStr>,
    /// Of its newest reading.
    pub time_ms: i64,
    /// When it was last heard, as that hour has it.
    pub heard_ms: i64,
}

impl Sighting {
    pub fn estimate_bytes(&self) -> usize {
        let location_bytes = self.location.as_deref().map_or(0, estimate_name_bytes);
        size_of::<Self>() + estimate_name_bytes(&self.sensor) + location_bytes
    }
}

impl Store {
    /// The sensors that have a bucket in `hours` at one of `locations`, or anywhere if that is empty.
    /// The empty name stands for no location. In any order, because MongoDB would sort them in memory.
    pub async fn sensors(
        &self,
        hours: &Range<Hour>,
        locations: &[SmolStr],
        memory: &Account,
    ) -> Result<Vec<SmolStr>, ScanError> {
        let name = |name: &SmolStr| if name.is_empty() { Bson::Null } else { name.as_str().into() };
        // Without a condition on its first key, the index wouldn't be used.
        let location = match locations {
            [] => doc! { "$gte": Bson::MinKey },
            _ => doc! { "$in": locations.iter().map(name).collect_vec() },
        };
        let filter = doc! { "location": location, "hour": { "$gte": to_date(hours.start), "$lt": to_date(hours.end) } };
        let pipeline = vec![doc! { "$match": filter }, doc! { "$group": { "_id": "$sensor" } }];
        let (mut found, mut sensors) = (self.aggregate(pipeline).await?, Vec::new());
        while let Some(batch) = found.next_batch().await? {
            let groups = cursor::documents(&batch)?;
            let names = groups.iter().filter_map(|group| group.get_str("_id").ok());
            memory
                .charge(names.clone().map(|name| size_of::<Span>() + estimate_name_bytes(name)).sum())
                .await?;
            sensors.extend(names.map(SmolStr::from));
        }
        Ok(sensors)
    }

    /// Visits the newest hour in `hours` of each of `named` or, if that is empty, the newest hour of each
    /// sensor at each location. In any order, and some perhaps several times. `visit` returns the
    /// bytes that it keeps, which are charged to `memory`.
    pub async fn each_sighting(
        &self,
        named: &[SmolStr],
        hours: &Range<Hour>,
        memory: Option<&Account>,
        visit: &(impl Fn(Sighting) -> usize + Sync),
    ) -> Result<(), ScanError> {
        if named.is_empty() {
            return self.look_up_by_location(self.plan_fleet().await?, hours, memory, visit).await;
        }
        let spans = named.iter().map(|sensor| Span { sensor: sensor.clone(), hours: hours.clone() });
        self.look_up_spans(spans.collect(), memory, visit).await
    }

    /// Visits the newest hour in `hours` that has the sensor and location of each of `later`.
    pub async fn each_earlier_sighting(
        &self,
        later: &[Sighting],
        hours: &Range<Hour>,
        memory: &Account,
        visit: &(impl Fn(Sighting) -> usize + Sync),
    ) -> Result<(), ScanError> {
        let end = to_date(hours.end);
        let pipelines = later.iter().map(move |Sighting { sensor, location, .. }| {
            let (sensor, location) = (sensor.as_str(), location.as_deref());
            vec![
                doc! { "$match": { "location": location, "sensor": sensor, "hour": { "$lt": end } } },
                sort_newest_first(),
                doc! { "$limit": 1 },
                first_of_each("$sensor"),
            ]
        });
        self.look_up_by_location(Box::new(pipelines), hours, Some(memory), visit).await
    }

    async fn look_up_by_location(
        &self,
        pipelines: Pipelines<'_>,
        hours: &Range<Hour>,
        memory: Option<&Account>,
        visit: &(impl Fn(Sighting) -> usize + Sync),
    ) -> Result<(), ScanError> {
        let unsure = Mutex::new(Vec::new());
        let sort = |found: &RawDocument| {
            let (Key { sensor, hour }, _) = cursor::key_of(found)?;
            if found.get_bool("is_empty").unwrap_or(false) {
                unsure.lock().push(Span { sensor, hours: hours.start..hour.next() });
            } else if found.get_bool("continued").unwrap_or(false) || is_prior_ms_unreliable(found) {
                // The index doesn't order an hour's documents among themselves.
                unsure.lock().push(Span { sensor, hours: hour..hour.next() });
            } else {
                return sighting(found).map(visit);
            }
            Ok(0)
        };
        self.look_up(pipelines, memory, &sort).await?;
        self.look_up_spans(unsure.into_inner(), memory, visit).await
    }

    async fn look_up_spans(
        &self,
        spans: Vec<Span>,
        memory: Option<&Account>,
        visit: &(impl Fn(Sighting) -> usize + Sync),
    ) -> Result<(), ScanError> {
        let unreliable = Mutex::new(Vec::new());
        let visit_reliable = |found: &RawDocument| {
            if !is_prior_ms_unreliable(found) {
                return sighting(found).map(visit);
            }
            let (Key { sensor, hour }, _) = cursor::key_of(found)?;
            unreliable.lock().push(Span { sensor, hours: hour..hour.next() });
            Ok(0)
        };
        self.look_up(Box::new(spans.iter().map(newest_in)), memory, &visit_reliable).await?;
        let pipelines = Box::new(unreliable.into_inner().into_iter().map(select_each_document));
        self.look_up(pipelines, memory, &|found| sighting(found).map(visit)).await
    }

    async fn look_up(
        &self,
        pipelines: Pipelines<'_>,
        memory: Option<&Account>,
        visit: &(impl Fn(&RawDocument) -> Result<usize, StoreError> + Sync),
    ) -> Result<(), ScanError> {
        let read = |pipeline| async move {
            let mut found = self.aggregate(pipeline).await?;
            while let Some(batch) = found.next_batch().await? {
                let mut bytes = 0;
                for group in cursor::documents(&batch)? {
                    let first = group.get_document("first").map_err(mongodb::error::Error::from);
                    let first = first.map_err(StoreError::from)?;
                    bytes += visit(first)?;
                    tokio::task::coop::consume_budget().await;
                }
                if let Some(memory) = memory {
                    memory.charge(bytes).await?;
                }
            }
            Ok(())
        };
        stream::iter(pipelines).map(read).buffer_unordered(CONCURRENT_LOOK_UPS).try_collect().await
    }

    /// Within one location MongoDB skips from sensor to sensor, however long their history is. Across
    /// locations it reads everything, which is quicker only when each has few documents.
    async fn plan_fleet(&self) -> Result<Pipelines<'static>, StoreError> {
        let mut found = self.aggregate(vec![doc! { "$group": { "_id": "$location" } }]).await?;
        let mut locations = Vec::new();
        while let Some(batch) = found.next_batch().await? {
            locations.extend(
                cursor::documents(&batch)?.into_iter().map(|found| Bson::from(found.get_str("_id").ok())),
            );
        }
        let collection = self.database().await?.collection::<Document>(&self.collection);
        let documents = self.timed(async move { collection.estimated_document_count().await }).await?;
        if documents < DOCUMENTS_PER_LOOK_UP * locations.len() as u64 {
            let group = first_of_each(doc! { "location": "$location", "sensor": "$sensor" });
            return Ok(Box::new([vec![sort_newest_first(), group]].into_iter()));
        }
        let within = |location| {
            vec![doc! { "$match": { "location": location } }, sort_newest_first(), first_of_each("$sensor")]
        };
        Ok(Box::new(locations.into_iter().map(within)))
    }
}

/// Each is built only when it runs, because one takes kilobytes.
type Pipelines<'a> = Box<dyn Iterator<Item = Vec<Document>> + Send + 'a>;

/// The order of the secondary index, reversed.
fn sort_newest_first() -> Document {
    doc! { "$sort": { "location": -1, "sensor": -1, "hour": -1 } }
}

fn to_date(hour: Hour) -> DateTime {
    DateTime::from_millis(hour.start_ms())
}

/// The heap memory of `name` as a [`SmolStr`].
fn estimate_name_bytes(name: &str) -> usize {
    if name.len() < size_of::<SmolStr>() { 0 } else { name.len() + 2 * size_of::<usize>() }
}

/// Passes over the documents that a deletion has emptied.
fn match_nonempty(span: &Span) -> Document {
    let mut filter = span.filter();
    filter.insert("count", doc! { "$ne": 0 });
    doc! { "$match": filter }
}

fn newest_in(span: &Span) -> Vec<Document> {
    vec![
        match_nonempty(span),
        doc! { "$sort": { "_id": -1 } },
        doc! { "$limit": 1 },
        first_of_each("$sensor"),
    ]
}

/// Without `prior_ms`, so that each document gives the time of its own last reading.
fn select_each_document(span: Span) -> Vec<Document> {
    vec![match_nonempty(&span), first_of_each("$_id"), doc! { "$project": { "first.prior_ms": 0 } }]
}

/// A deletion doesn't lower `prior_ms`, and only an hour's last document has all of its tombstones.
fn is_prior_ms_unreliable(found: &RawDocument) -> bool {
    matches!(found.get("prior_ms"), Ok(Some(_)))
        && ["has_tombstones", "continued"].iter().any(|flag| found.get_bool(flag).unwrap_or(false))
}

fn first_of_each(group: impl Into<Bson>) -> Document {
    let first = doc! {
        "_id": "$_id",
        "location": "$location",
        "heard_at": "$heard_at",
        "continued": "$continued",
        "is_empty": { "$eq": ["$count", 0] },
        "has_tombstones": { "$gt": ["$deleted_ranges", null] },
        "prior_ms": "$prior_ms",
        "offset_ms": document::outer_offsets(),
    };
    doc! { "$group": { "_id": group.into(), "first": { "$first": first } } }
}

fn sighting(found: &RawDocument) -> Result<Sighting, StoreError> {
    let (key, _) = cursor::key_of(found)?;
    let unreadable = |field: &str| StoreError::unreadable(found, Unreadable::Field(field.into()));
    let get = |field| found.get(field).ok().flatten();
    let last_ms = get("offset_ms").and_then(|offsets| document::offsets(offsets)?.pop());
    // `prior_ms` covers the hour's earlier documents.
    let last_ms =
        last_ms.max(get("prior_ms").and_then(document::offset)).ok_or_else(|| unreadable("offset_ms"))?;
    Ok(Sighting {
        sensor: key.sensor,
        location: found.get_str("location").ok().map(SmolStr::from),
        time_ms: key.hour.start_ms() + i64::from(last_ms),
        heard_ms: found.get_datetime("heard_at").map_err(|_| unreadable("heard_at"))?.timestamp_millis(),
    })
}
