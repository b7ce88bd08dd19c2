//! Compares a batch with what is stored or buffered. The server runs this for `weir import`.

use std::collections::BTreeMap;
use std::io;

use foldhash::HashMap;
use itertools::Itertools;

use super::conflict::format_value;
use super::outbox::PLACEHOLDER_NOW_MS;
use super::protocol::{BatchResponse, MAX_LISTED_CHANGES, ProbeRequest, ValueStatus};
use crate::access::Scope;
use crate::bucket::{Bucket, Hour, Key, Projection};
use crate::ingest::Ingest;
use crate::query::QueryError;
use crate::reading::time::EARLIEST_MS;
use crate::reading::{Reader, Value};

/// How many buckets one query to MongoDB asks for.
const KEYS_PER_LOOKUP: usize = 1000;

/// Returns true only if nothing is stored, buffered or deleted in the request's range.
pub async fn is_range_empty(
    ingest: &Ingest,
    scope: &Scope,
    request: &ProbeRequest,
) -> Result<bool, QueryError> {
    // The answer must say nothing about data outside the scope.
    if scope.location.is_some() || !request.sensors.iter().all(|sensor| scope.has_sensor(sensor)) {
        return Ok(false);
    }
    let [first, last] = [request.first_ms, request.last_ms]
        .map(|time_ms| Hour::of(time_ms.clamp(EARLIEST_MS, PLACEHOLDER_NOW_MS)));
    let hours = first..last.max(first).next();
    let applied = ingest.wait_until_applied().await?;
    for sensor in &request.sensors {
        ingest.wait_for_deletions(sensor, applied).await?;
        if !ingest.unflushed(&sensor.into(), &hours, &Projection::MINIMAL)?.is_empty() {
            return Ok(false);
        }
    }
    Ok(request.sensors.is_empty() || !ingest.store().has_bucket(&request.sensors, &hours).await?)
}

struct IncomingValue<'a> {
    /// Among all values of the batch.
    index: usize,
    field: &'a str,
    offset_ms: u32,
    value: Value<'a>,
    location: Option<&'a str>,
}

/// Returns the statuses and changes. Every sensor in `batch` must be in `scope`.
pub async fn compare_batch(
    ingest: &Ingest,
    scope: &Scope,
    is_read_only: bool,
    batch: &[u8],
) -> Result<BatchResponse, QueryError> {
    let (values_by_key, value_count) = group_values(batch).map_err(io::Error::other)?;
    let (mut statuses, mut changes) = (vec![ValueStatus::New; value_count], BTreeMap::new());
    let mut compare_bucket = |key: &Key, bucket: &Bucket| {
        // Only a token that could overwrite an hour at another location is told that the hour exists.
        if is_read_only && !scope.has_location(bucket.location_name().map(|name| name.as_str())) {
            return;
        }
        for incoming in values_by_key.get(key).into_iter().flatten() {
            let (status, stored) = compare_value(incoming, bucket, scope);
            statuses[incoming.index] = status;
            let is_listed =
                changes.len() < MAX_LISTED_CHANGES || changes.keys().next_back() > Some(&incoming.index);
            if matches!(status, ValueStatus::Changed | ValueStatus::Deleted) && is_listed {
                changes.insert(incoming.index, stored.describe());
                if changes.len() > MAX_LISTED_CHANGES {
                    changes.pop_last();
                }
            }
        }
    };
    let applied = ingest.wait_until_applied().await?;
    for keys in values_by_key.keys().cloned().sorted_unstable().collect_vec().chunks(KEYS_PER_LOOKUP) {
        // The buffer first: a bucket that is flushed between the two reads is then in both.
        let mut unflushed = HashMap::default();
        for key in keys {
            ingest.wait_for_deletions(&key.sensor, applied).await?;
            let buckets = ingest.unflushed(&key.sensor, &(key.hour..key.hour.next()), &Projection::ALL)?;
            unflushed.extend(buckets.into_values().map(|bucket| (key, bucket)));
        }
        let merge_and_compare = |key: Key, mut bucket: Bucket| {
            unflushed.remove(&key).inspect(|newer| _ = bucket.merge(newer));
            compare_bucket(&key, &bucket);
        };
        ingest.store().visit_buckets(keys, merge_and_compare).await?;
        unflushed.iter().for_each(|(key, bucket)| compare_bucket(key, bucket));
    }
    let statuses = statuses.into_iter().map(|status| char::from(status as u8)).collect();
    Ok(BatchResponse { statuses, changes: changes.into_iter().collect(), ..BatchResponse::default() })
}

/// Also returns the number of values.
fn group_values(batch: &[u8]) -> anyhow::Result<(HashMap<Key, Vec<IncomingValue<'_>>>, usize)> {
    let (mut reader, mut values_by_key, mut value_count) =
        (Reader::new(batch)?, HashMap::<Key, Vec<_>>::default(), 0);
    while let Some(reading) = reader.next_reading()? {
        let hour = Hour::of(reading.time_ms);
        let (offset_ms, location) = ((reading.time_ms - hour.start_ms()) as u32, reading.location);
        let values = reading.fields.iter().zip(&reading.values).zip(value_count..);
        let values = values.map(|((&field, &value), index)| IncomingValue {
            index,
            field,
            offset_ms,
            value,
            location,
        });
        values_by_key.entry(Key { sensor: reading.sensor.into(), hour }).or_default().extend(values);
        value_count += reading.values.len();
    }
    Ok((values_by_key, value_count))
}

/// What a write would replace.
enum StoredState<'a> {
    Absent,
    Value(Value<'a>),
    Location(&'a str),
    OutOfScope,
}

impl StoredState<'_> {
    fn describe(&self) -> String {
        match self {
            Self::Absent => "it was deleted".into(),
            Self::Value(value) => format!("{} is stored", format_value(*value)),
            Self::Location(name) => format!("its hour is stored with the location {name:?}"),
            Self::OutOfScope => "its hour is stored at a location that the token can't read".into(),
        }
    }
}

fn compare_value<'a>(
    incoming: &IncomingValue,
    bucket: &'a Bucket,
    scope: &Scope,
) -> (ValueStatus, StoredState<'a>) {
    if !bucket.is_empty() && !scope.has_location(bucket.location_name().map(|name| name.as_str())) {
        return (ValueStatus::Changed, StoredState::OutOfScope);
    }
    let Some(point) = bucket.column(incoming.field).and_then(|column| column.find_point(incoming.offset_ms))
    else {
        // Version 0.1.0 left no record of what it deleted, except an empty bucket.
        let is_deleted = bucket.is_deleted(incoming.field, incoming.offset_ms)
            || bucket.is_empty() && bucket.tombstones.is_empty();
        return (if is_deleted { ValueStatus::Deleted } else { ValueStatus::New }, StoredState::Absent);
    };
    match (incoming.location, &bucket.location) {
        _ if point.value() != incoming.value => (ValueStatus::Changed, StoredState::Value(point.value())),
        (Some(_), None) => (ValueStatus::AddsLocation, StoredState::Absent),
        (Some(name), Some(stored)) if stored.name != name && stored.offset_ms <= incoming.offset_ms => {
            (ValueStatus::Changed, StoredState::Location(&stored.name))
        }
        _ => (ValueStatus::Identical, StoredState::Absent),
    }
}
