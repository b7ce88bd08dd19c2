//! `GET /v1/sensors` and `GET /v1/locations`: what exists, where, and when it was last heard.

use itertools::Itertools;
use parking_lot::Mutex;
use smol_str::SmolStr;

use super::QueryError;
use super::context::{Context, YieldCounter};
use super::hours::{Data, Hours, Need, SensorHour};
use super::output::{Cell, Column, Kind, Output, Table};
use super::params::{Params, parse_duration_ms};
use super::selection::Selection;
use super::sighting_set::{LocationTimes, SightingSet};
use crate::access::Scope;
use crate::bucket::{Bucket, Hour, Projection};
use crate::reading::time;
use crate::store::{Sighting, Span};

/// A reading that is dated up to this far ahead of the clock is current. That covers a device whose clock is
/// a little fast, and the times that a burst of untimed readings gets.
const MAX_CLOCK_LEAD_MS: i64 = 90_000;

pub struct Fleet {
    /// Each sensor as its newest hour has it, ascending. The future counts only for a sensor with nothing else.
    pub sensors: Vec<Sighting>,
    /// Counts the sensors that have since left a location too.
    locations: LocationTimes,
}

/// A reading from this time on isn't the latest yet.
pub fn find_future_start() -> i64 {
    time::now_ms() + MAX_CLOCK_LEAD_MS
}

/// Of the sensors in `named`, which ascend, or of all in `scope` if that is empty.
pub async fn sightings(context: &Context, named: &[SmolStr], scope: &Scope) -> Result<Fleet, QueryError> {
    // A listing of the whole fleet doesn't wait, or any deletion would hold it up.
    for sensor in named {
        context.wait_for_deletions(sensor).await?;
    }
    let future_ms = find_future_start();
    let (mut all, mut locations) = collect_sightings(context, named, scope, future_ms).await?.into_parts();
    // The future sorts first, so that a sensor's last sighting is the one that describes it.
    let rank = |sighting: &Sighting| (sighting.time_ms < future_ms, Hour::of(sighting.time_ms));
    all.sort_unstable_by(|a, b| (&a.sensor, rank(a), a.time_ms).cmp(&(&b.sensor, rank(b), b.time_ms)));

    let mut disputed = Vec::new();
    let mut yield_counter = YieldCounter::default();
    for sightings in all.chunk_by_mut(|a, b| a.sensor == b.sensor) {
        let mut newest = sightings[sightings.len() - 1].clone();
        let (left, current) =
            sightings.split_at(sightings.partition_point(|seen| rank(seen) < rank(&newest)));
        left.iter().filter(|sighting| sighting.time_ms < future_ms).for_each(|it| locations.add_sighting(it));
        newest.heard_ms = sightings.iter().map(|sighting| sighting.heard_ms).fold(i64::MIN, i64::max);
        let hour = Hour::of(newest.time_ms);
        match current.iter().filter_map(|sighting| sighting.location.clone()).dedup().at_most_one() {
            Ok(location) => newest.location = location,
            Err(_) => disputed.push(Span { sensor: newest.sensor.clone(), hours: hour..hour.next() }),
        }
        sightings[0] = newest;
        yield_counter.add_work(8 * sightings.len()).await;
    }
    all.dedup_by(|later, first| later.sensor == first.sensor);
    // The buffer and the store name different locations for these hours. Only merging them settles it.
    let mut hours = Hours::of_spans(context, disputed, &Selection::default(), Need::Values);
    while let Some(hour) = hours.next().await? {
        if let Ok(index) = all.binary_search_by(|sighting| sighting.sensor.cmp(&hour.key.sensor)) {
            all[index].location = hour.location;
        }
    }
    all.iter().filter(|sighting| sighting.time_ms < future_ms).for_each(|it| locations.add_sighting(it));
    for Sighting { location, time_ms, heard_ms, .. } in all.iter().filter(|it| it.time_ms >= future_ms) {
        let newest = locations.0.entry(location.clone()).or_insert((*time_ms, *heard_ms));
        newest.1 = newest.1.max(*heard_ms);
    }
    all.retain(|sighting| scope.has_location(sighting.location.as_deref()));
    locations.0.retain(|location, _| scope.has_location(location.as_deref()));
    Ok(Fleet { sensors: all, locations })
}

/// The newest hours of the buffer and the store and, where those reach `future_ms`, the newest before that.
async fn collect_sightings(
    context: &Context,
    named: &[SmolStr],
    scope: &Scope,
    future_ms: i64,
) -> Result<SightingSet, QueryError> {
    let (always, store, memory) = (Selection::default().hours(), context.ingest.store(), &context.memory);
    let mut names = named.to_vec();
    if names.is_empty() {
        names = context.list_unflushed_sensors(&always, &[]).await?;
        names.sort_unstable();
        names.dedup();
    }
    let mut all = SightingSet::new(future_ms);
    for sensor in names.into_iter().filter(|sensor| scope.has_sensor(sensor.as_bytes())) {
        // Without a time, it has only set-aside readings, or was flushed just now.
        let heard_ms = context.ingest.heard_ms(&sensor);
        let to_sighting = |(hour, bucket): (Hour, Bucket)| {
            let last_points = bucket.columns().iter().filter_map(|column| column.points.last());
            let time_ms = hour.start_ms() + i64::from(last_points.map(|last| last.offset_ms()).max()?);
            let (location, heard_ms) =
                (bucket.location_name().cloned(), heard_ms.unwrap_or(time_ms.min(time::now_ms())));
            Some(Sighting { sensor: sensor.clone(), location, time_ms, heard_ms })
        };
        let bytes = context
            .read_unflushed(&sensor, &always, &Projection::MINIMAL, |buckets| {
                buckets.into_iter().filter_map(to_sighting).map(|it| all.add_buffered(it)).sum()
            })
            .await?;
        memory.charge(bytes).await?;
    }
    let all = Mutex::new(all);
    let add = |sighting: Sighting| {
        if scope.has_sensor(sighting.sensor.as_bytes()) { all.lock().add_sighting(sighting) } else { 0 }
    };
    store.each_sighting(named, &always, Some(memory), &add).await?;

    let mut future = all.lock().list_future();
    future.sort_unstable_by(|a, b| (&a.sensor, &a.location).cmp(&(&b.sensor, &b.location)));
    future.dedup_by(|a, b| (&a.sensor, &a.location) == (&b.sensor, &b.location));
    let sensors = future.iter().map(|sighting| sighting.sensor.clone()).dedup().collect_vec();
    let boundary = Hour::of(future_ms);
    if named.is_empty() {
        store.each_earlier_sighting(&future, &(always.start..boundary), memory, &add).await?;
    } else if !sensors.is_empty() {
        store.each_sighting(&sensors, &(always.start..boundary), Some(memory), &add).await?;
    }
    let selection = Selection::default().with_times(boundary.start_ms()..future_ms);
    let mut hours = Hours::of_sensors(context, &sensors, &selection, Need::Offsets);
    while let Some(SensorHour { key, location, data, .. }) = hours.next().await? {
        if let Data::Values(slice) = data
            && let Some(&offset_ms) = slice.offsets.last()
        {
            let index = future.partition_point(|sighting| sighting.sensor < key.sensor);
            let time_ms = boundary.start_ms() + i64::from(offset_ms);
            add(Sighting { sensor: key.sensor, location, time_ms, heard_ms: future[index].heard_ms });
        }
    }
    Ok(all.into_inner())
}

fn columns(first: [(&str, Kind); 2]) -> Vec<Column> {
    let all = first.into_iter().chain([("last_time", Kind::Time), ("last_heard", Kind::Time)]);
    all.map(|(name, kind)| Column::new(name, kind)).collect()
}

pub struct Sensors {
    selection: Selection,
    search: Option<String>,
    heard_before_ms: Option<i64>,
    measured_before_ms: Option<i64>,
    after: Option<SmolStr>,
    limit: Option<usize>,
}

impl Sensors {
    pub fn parse(params: &mut Params) -> Result<Self, QueryError> {
        let text = |text: &str| Ok::<_, String>(text.to_owned());
        Ok(Self {
            selection: Selection::of_sensors(params)?,
            search: params
                .one("search", "Part of a sensor's name, in any case.", text)?
                .map(|part| part.to_lowercase()),
            heard_before_ms: params.one(
                "silent",
                "Only sensors from which nothing has arrived for this long: 15m, 1d.",
                ago,
            )?,
            measured_before_ms: params.one(
                "stale",
                "Only sensors whose newest measurement is older than this.",
                ago,
            )?,
            after: params
                .one("after", "Starts after this sensor: the `next` of the page before.", text)?
                .map(SmolStr::from),
            limit: params.one("limit", "The most rows in a page. By default, all.", |text| {
                text.parse()
                    .ok()
                    .filter(|&limit| limit > 0)
                    .ok_or_else(|| format!("{text:?} is not a number from 1 up"))
            })?,
        })
    }

    pub fn columns() -> Vec<Column> {
        columns([("sensor", Kind::Name), ("location", Kind::Name)])
    }

    pub async fn run(self, context: &Context, mut output: Output) -> Result<(), QueryError> {
        let mut sensors = sightings(context, &self.selection.sensors, &self.selection.scope).await?.sensors;
        sensors.retain(|sighting| {
            self.selection.has_location(sighting.location.as_ref())
                && self.heard_before_ms.is_none_or(|before_ms| sighting.heard_ms < before_ms)
                && self.measured_before_ms.is_none_or(|before_ms| sighting.time_ms < before_ms)
                && self.search.as_ref().is_none_or(|part| sighting.sensor.to_lowercase().contains(part))
        });
        let rest =
            &sensors[sensors.partition_point(|sighting| Some(&sighting.sensor) <= self.after.as_ref())..];
        let page = &rest[..rest.len().min(self.limit.unwrap_or(usize::MAX))];
        let next = page.last().filter(|_| page.len() < rest.len()).map(|last| last.sensor.as_str());
        output.notes.extend([("next".into(), next.into()), ("total".into(), sensors.len().into())]);

        let mut table = Table::new(output, Self::columns())?;
        for Sighting { sensor, location, time_ms, heard_ms } in page {
            table.push(&[
                Some(sensor).into(),
                location.as_ref().into(),
                Cell::Time(*time_ms),
                Cell::Time(*heard_ms),
            ]);
            table.pace().await?;
        }
        table.finish().await
    }
}

fn ago(text: &str) -> Result<i64, String> {
    Ok(time::now_ms() - parse_duration_ms(text)?.abs())
}

pub fn location_columns() -> Vec<Column> {
    columns([("location", Kind::Name), ("sensors", Kind::Count)])
}

pub async fn locations(context: &Context, scope: &Scope, output: Output) -> Result<(), QueryError> {
    let fleet = sightings(context, &[], scope).await?;
    let counts = fleet.sensors.iter().counts_by(|sighting| &sighting.location);
    let mut table = Table::new(output, location_columns())?;
    for (location, &(time_ms, heard_ms)) in &fleet.locations.0 {
        let sensors = counts.get(location).map_or(0, |&count| count as u64);
        if location.is_some() || sensors > 0 {
            table.push(&[
                location.as_ref().into(),
                Cell::Count(sensors),
                Cell::Time(time_ms),
                Cell::Time(heard_ms),
            ]);
            table.pace().await?;
        }
    }
    table.finish().await
}
