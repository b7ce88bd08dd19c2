//! The store and the unflushed readings as one stream of hours, by sensor and then time.
//!
//! Readings move from the buffer to the store, so whatever is looked at in that order is seen at least
//! once. An hour that is in both is merged by value, so it is seen only once.
//!
//! A large hour comes as several consecutive slices of time, so that no query holds all of it.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use smol_str::SmolStr;

use super::QueryError;
use super::context::{Context, YieldCounter};
use super::selection::{Selection, clip_to_hour};
use super::slices::Slices;
use super::spans::list_sensors;
use crate::bucket::{Bucket, Hour, Key, Projection, Stats};
use crate::memory_budget::Reservation;
use crate::reading::time::HOUR_MS;
use crate::store::{ChainReader, Contents, Detail, Run, Scan, Scanner, Slice, Span, shrink_range};

/// The most bytes of statistics that are read ahead, to fetch the values that some hours need in one scan.
const MAX_WINDOW_BYTES: usize = 1 << 20;
/// The work for one hour apart from its values, counted in values.
const HOUR_OVERHEAD: usize = 32;
pub const WHOLE_HOUR: Range<u32> = 0..HOUR_MS as u32;

pub enum Data {
    /// Ascending by field; and, if they were asked for, the offsets of the first and last numbers.
    Stats(Vec<(SmolStr, Stats)>, Range<u32>),
    Values(Slice),
}

/// An hour or a slice of one, with only the selected fields and times.
pub struct SensorHour {
    pub key: Key,
    pub location: Option<SmolStr>,
    /// The sensor's next slice has nothing before this time.
    pub end_ms: i64,
    pub data: Data,
}

impl SensorHour {
    /// For an hour that was read with [`Need::Values`].
    pub fn values(&self) -> &Bucket {
        let Data::Values(slice) = &self.data else { unreachable!("values were asked for") };
        &slice.bucket
    }
}

pub enum Need {
    Values,
    /// With [`Slice::offsets`].
    ValuesAndOffsets,
    /// Only [`Slice::offsets`].
    Offsets,
    /// Any hour may still come as values, and those that `except` picks must.
    Stats {
        timed: bool,
        except: Box<dyn Fn(Hour) -> bool + Send + Sync>,
    },
    /// As `Stats`, but each document of a large hour may come by itself, in any order of time.
    Counts,
}

pub struct Hours {
    context: Context,
    selection: Selection,
    need: Need,
    spans: VecDeque<Span>,
    scanner: Scanner,
    values_scanner: Scanner,
    /// The current run of sensors.
    stored: Option<Scan>,
    /// Shorter than the selection's if one sensor has more unflushed readings than a run takes.
    run_times: Range<i64>,
    unflushed: VecDeque<(Key, Slice)>,
    window: VecDeque<Entry>,
    /// For the entries of the window that came without the values that they need.
    values: Option<Scan>,
    current: Option<(Key, Reader)>,
    /// Belongs to a later sensor than [`Hours::next_of`] was asked for.
    peeked: Option<SensorHour>,
    unflushed_memory: Reservation,
    slice_memory: Reservation,
    yield_counter: YieldCounter,
}

struct Entry {
    key: Key,
    stored: Option<Contents>,
    unflushed: Option<Slice>,
}

enum Reader {
    Slices(Box<Slices>),
    PartStats(Scan),
}

impl Hours {
    pub async fn open(context: &Context, selection: &Selection, need: Need) -> Result<Self, QueryError> {
        Ok(Self::of_sensors(context, &list_sensors(context, selection).await?, selection, need))
    }

    /// Reads `sensors`, which ascend, in place of those of `selection`.
    pub fn of_sensors(context: &Context, sensors: &[SmolStr], selection: &Selection, need: Need) -> Self {
        let hours = selection.hours();
        let spans = sensors.iter().map(|sensor| Span { sensor: sensor.clone(), hours: hours.clone() });
        Self::of_spans(context, spans.collect(), selection, need)
    }

    /// Reads the part of `selection` that is in `spans`, which ascend.
    pub fn of_spans(context: &Context, spans: Vec<Span>, selection: &Selection, need: Need) -> Self {
        let (detail, values_detail) = match need {
            Need::Values => (Detail::Values, Detail::Values),
            Need::ValuesAndOffsets => (Detail::ValuesAndOffsets, Detail::ValuesAndOffsets),
            Need::Offsets => (Detail::Offsets, Detail::Offsets),
            Need::Stats { timed: true, .. } => (Detail::TimedStats, Detail::Values),
            Need::Stats { timed: false, .. } | Need::Counts => (Detail::Stats, Detail::Values),
        };
        let Context { ingest, memory, .. } = context;
        let create_scanner = |detail| Scanner::new(ingest.store(), memory, detail, &selection.fields);
        Self {
            context: context.clone(),
            selection: selection.clone(),
            need,
            spans: spans.into(),
            scanner: create_scanner(detail),
            values_scanner: create_scanner(values_detail),
            stored: None,
            run_times: selection.times(),
            unflushed: VecDeque::new(),
            window: VecDeque::new(),
            values: None,
            current: None,
            peeked: None,
            unflushed_memory: memory.create_reservation(),
            slice_memory: memory.create_reservation(),
            yield_counter: YieldCounter::default(),
        }
    }

    pub async fn next(&mut self) -> Result<Option<SensorHour>, QueryError> {
        loop {
            // Filtered only after the merge, because unflushed readings may have moved the hour.
            match self.next_anywhere().await? {
                Some(hour) if !self.selection.has_location(hour.location.as_ref()) => {}
                next => return Ok(next),
            }
        }
    }

    /// As [`Hours::next_anywhere`], but `None` after the last hour of `sensor`. Call it for each sensor in turn.
    pub async fn next_of(&mut self, sensor: &SmolStr) -> Result<Option<SensorHour>, QueryError> {
        if self.peeked.is_none() {
            self.peeked = self.next_anywhere().await?;
        }
        Ok(self.peeked.take_if(|hour| hour.key.sensor == *sensor))
    }

    /// As [`Hours::next`], but with the hours that a sensor spent at other locations too. Those outside the
    /// scope have no data, and their location must not be shown.
    pub async fn next_anywhere(&mut self) -> Result<Option<SensorHour>, QueryError> {
        loop {
            let found = if self.current.is_some() {
                self.read_current().await?
            } else if let Some(entry) = self.window.pop_front() {
                self.open_entry(entry).await?
            } else if self.fill_window().await? || Box::pin(self.start_run()).await? {
                None
            } else {
                return Ok(None);
            };
            let value_count = match found.as_ref().map(|hour| &hour.data) {
                Some(Data::Stats(stats, _)) => stats.len(),
                Some(Data::Values(slice)) => slice.bucket.values() + slice.offsets.len(),
                None => 0,
            };
            self.yield_counter.add_work(HOUR_OVERHEAD + value_count).await;
            if let Some(mut hour) = found {
                if !self.selection.scope.has_location(hour.location.as_deref()) {
                    hour.data = Data::Values(Slice::default());
                }
                return Ok(Some(hour));
            }
        }
    }

    /// Starts on as many sensors as one scan returns in order. False when there are no more.
    async fn start_run(&mut self) -> Result<bool, QueryError> {
        let times = self.selection.times();
        let is_resumed = self.run_times.end < times.end;
        self.run_times = if is_resumed { self.run_times.end..times.end } else { times.clone() };
        let (mut run, mut bytes) = (Run::default(), 0);
        while let Some(mut span) = self.spans.front().filter(|span| run.takes(span)).cloned() {
            if let Some(end_ms) = self.copy_unflushed(&span, &mut bytes).await? {
                // The span needs runs of its own. The rest is copied just before the store is read for it.
                if run.is_empty() {
                    self.run_times.end = end_ms;
                    self.spans[0].hours.start = Hour::of(end_ms);
                    span.hours.end = Hour::of(end_ms - 1).next();
                    run.push(span);
                } else {
                    let first = Key { sensor: span.sensor, hour: span.hours.start };
                    self.unflushed.retain(|(key, _)| *key < first);
                }
                break;
            }
            self.spans.pop_front();
            run.push(span);
            if is_resumed {
                break;
            }
        }
        self.unflushed_memory.resize(bytes).await?;
        for scanner in [&self.scanner, &self.values_scanner] {
            scanner.set_omits_write_times(self.unflushed.is_empty());
        }
        self.stored = Some(self.scanner.scan_hours(&run));
        Ok(!run.is_empty())
    }

    /// Queues the selected unflushed readings of `span`, and adds their size to `bytes`. If they exceed the
    /// run's limit, returns the time at which it stopped.
    async fn copy_unflushed(&mut self, span: &Span, bytes: &mut usize) -> Result<Option<i64>, QueryError> {
        self.context.wait_for_deletions(&span.sensor).await?;
        let (detail, max_bytes) = (self.values_scanner.detail, self.context.memory.buffer_bytes());
        let has_field = |field: &SmolStr| detail != Detail::Offsets && self.selection.has_field(field);
        let is_needed = |field: &SmolStr| detail.includes_offsets() || has_field(field);
        let projection = Projection { times_ms: self.run_times.clone(), has_field: &is_needed };
        let extract = |buckets: BTreeMap<Hour, Bucket>| {
            for (hour, bucket) in buckets {
                let whole = Slice::new(bucket, detail.includes_offsets());
                let selected = clip_to_hour(&self.run_times, hour);
                let fits = |range: &Range<u32>| *bytes + whole.estimate_bytes(range, has_field) <= max_bytes;
                if *bytes > 0 && !fits(&selected) {
                    return Some(hour.start_ms());
                }
                let range = shrink_range(selected.clone(), fits);
                *bytes += whole.estimate_bytes(&range, has_field);
                let key = Key { sensor: span.sensor.clone(), hour };
                self.unflushed.push_back((key, whole.select(&range, has_field)));
                if range != selected {
                    return Some(hour.start_ms() + i64::from(range.end));
                }
            }
            None
        };
        self.context.read_unflushed(&span.sensor, &span.hours, &projection, extract).await
    }

    /// False when the run is over.
    async fn fill_window(&mut self) -> Result<bool, QueryError> {
        let (mut again, mut bytes) = (Run::default(), 0);
        // Until an hour needs its values, there is nothing to read ahead for.
        while self.window.is_empty() || !again.is_empty() && bytes < MAX_WINDOW_BYTES {
            let Some(scan) = &mut self.stored else { break };
            let keys = [scan.peek().await?, self.unflushed.front().map(|(key, _)| key)];
            let Some(key) = keys.into_iter().flatten().min().cloned() else { break };
            let span = Span { sensor: key.sensor.clone(), hours: key.hour..key.hour.next() };
            if !again.takes(&span) {
                break;
            }
            let mut stored = scan.next_if(&key).await?;
            let unflushed = self.unflushed.pop_front_if(|(next, _)| *next == key).map(|(_, slice)| slice);
            if let Some(Contents::Stats(..) | Contents::Empty) = stored
                && (unflushed.is_some() || self.needs_values(key.hour))
            {
                stored = Some(Contents::Lacking);
            }
            match &stored {
                Some(Contents::Lacking) => again.push(span),
                Some(Contents::Stats(_, stats, _)) => bytes += size_of_val(stats.as_slice()),
                _ => {}
            }
            bytes += size_of::<Entry>();
            self.window.push_back(Entry { key, stored, unflushed });
        }
        if !again.is_empty() {
            self.values = Some(self.values_scanner.scan_hours(&again));
        }
        Ok(!self.window.is_empty())
    }

    /// Returns true if the stored statistics of `hour` won't do.
    fn needs_values(&self, hour: Hour) -> bool {
        clip_to_hour(&self.run_times, hour) != WHOLE_HOUR
            || matches!(&self.need, Need::Stats { except, .. } if except(hour))
    }

    /// Returns the hour if it is statistics, and otherwise makes it the current one.
    async fn open_entry(&mut self, entry: Entry) -> Result<Option<SensorHour>, QueryError> {
        let Entry { key, mut stored, unflushed } = entry;
        if let (Some(Contents::Lacking), Some(values)) = (&stored, &mut self.values) {
            stored = values.next_if(&key).await?;
        }
        let range = clip_to_hour(&self.run_times, key.hour);
        let reader = match stored {
            Some(Contents::Stats(location, stats, offsets)) => {
                let end_ms = key.hour.next().start_ms();
                return Ok(Some(SensorHour { key, location, end_ms, data: Data::Stats(stats, offsets) }));
            }
            Some(Contents::Chain)
                if matches!(self.need, Need::Counts) && unflushed.is_none() && range == WHOLE_HOUR =>
            {
                Reader::PartStats(self.scanner.scan_parts(&key))
            }
            Some(Contents::Chain) => {
                let chain = Box::pin(ChainReader::open(&self.values_scanner, &key, range)).await?;
                Reader::Slices(Slices::from_chain(chain, unflushed).into())
            }
            Some(Contents::Values(mut slice)) => {
                unflushed.inspect(|unflushed| slice.merge_unflushed(unflushed));
                Reader::Slices(Slices::from_slice(slice, range).into())
            }
            // Not stored, or removed from MongoDB between the two reads.
            _ => Reader::Slices(Slices::from_slice(unflushed.unwrap_or_default(), range).into()),
        };
        self.current = Some((key, reader));
        Ok(None)
    }

    async fn read_current(&mut self) -> Result<Option<SensorHour>, QueryError> {
        let Some((key, reader)) = &mut self.current else { return Ok(None) };
        let (location, end_ms, data) = match reader {
            Reader::Slices(slices) => match slices.next_slice(&mut self.slice_memory).await? {
                Some((_, slice)) if !slice.hour_has_readings => return Ok(None),
                Some((end_ms, slice)) => (slice.bucket.location_name().cloned(), end_ms, Data::Values(slice)),
                None => return Ok(self.current.take().and(None)),
            },
            Reader::PartStats(scan) => match scan.next_part().await? {
                Some(Contents::Stats(location, stats, offsets)) => (location, 0, Data::Stats(stats, offsets)),
                Some(_) => return Ok(None),
                None => return Ok(self.current.take().and(None)),
            },
        };
        let end_ms = key.hour.start_ms() + i64::from(end_ms);
        Ok(Some(SensorHour { key: key.clone(), location, end_ms, data }))
    }
}
