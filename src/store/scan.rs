//! Reads sensors' hours for queries, by `_id`.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use mongodb::bson::{Document, doc};
use smol_str::SmolStr;

use super::document::{self, Stored, Unreadable};
use super::page::{MAX_RANGES, PageEntry, PageReader, PageSource, Request, ScanError};
use super::slice::Slice;
use super::{Store, StoreError, key};
use crate::bucket::{Hour, Key, Stats};
use crate::memory_budget::Account;

/// The sizes of a query's first page, before the size of the documents is known.
const FIRST_STATS_PAGE_SIZE: usize = 256;
const FIRST_VALUES_PAGE_SIZE: usize = 16;
const FIRST_PARTS_PAGE_SIZE: usize = 2;
/// A span this short is asked for by its ids, which is far cheaper than a range.
const MAX_LISTED_HOURS: i32 = 4;
const MAX_LISTED_SPANS: usize = 1024;
/// Keeps a list of ids far below the size of a command.
const MAX_LISTED_NAME_BYTES: usize = 256;

/// Some of one sensor's hours.
#[derive(Clone, Debug)]
pub struct Span {
    pub sensor: SmolStr,
    pub hours: Range<Hour>,
}

impl Span {
    pub(super) fn filter(&self) -> Document {
        let Range { start, end } = self.to_id_range();
        doc! { "_id": { "$gte": start, "$lt": end } }
    }

    fn to_id_range(&self) -> Range<String> {
        key::id(&self.sensor, self.hours.start, 0)..key::id(&self.sensor, self.hours.end, 0)
    }

    fn is_short(&self) -> bool {
        self.hours.end.0 - self.hours.start.0 <= MAX_LISTED_HOURS
            && self.sensor.len() <= MAX_LISTED_NAME_BYTES
    }
}

/// Spans, ascending by sensor and hour, that one scan returns in that order.
#[derive(Default)]
pub struct Run {
    spans: Vec<Span>,
    by_range: bool,
}

impl Run {
    pub fn is_empty(&self) -> bool {
        self.spans.is_empty()
    }

    pub fn takes(&self, span: &Span) -> bool {
        let Some(last) = self.spans.last() else { return true };
        if !self.by_range {
            return self.spans.len() < MAX_LISTED_SPANS && span.is_short();
        }
        // `_id` order isn't sensor order: `s-10@` sorts before `s-1@`.
        let is_in_order =
            || last.sensor == span.sensor || key::prefix(&last.sensor) < key::prefix(&span.sensor);
        self.spans.len() < MAX_RANGES && is_in_order()
    }

    pub fn push(&mut self, span: Span) {
        self.by_range |= !span.is_short();
        match self.spans.last_mut() {
            Some(last) if last.sensor == span.sensor && last.hours.end == span.hours.start => {
                last.hours.end = span.hours.end;
            }
            _ => self.spans.push(span),
        }
    }

    fn to_request(&self) -> Request {
        if self.by_range {
            return Request::from_ranges(self.spans.iter().map(Span::to_id_range));
        }
        let ids = self.spans.iter().flat_map(|Span { sensor, hours }| {
            (hours.start.0..hours.end.0).map(|hour| key::id(sensor, Hour(hour), 0))
        });
        Request::Ids(ids.collect())
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Detail {
    Stats,
    /// With the offsets of the first and last numbers.
    TimedStats,
    Values,
    /// With [`Slice::offsets`].
    ValuesAndOffsets,
    /// Only [`Slice::offsets`].
    Offsets,
}

impl Detail {
    pub fn includes_offsets(self) -> bool {
        matches!(self, Self::ValuesAndOffsets | Self::Offsets)
    }

    fn is_stats(self) -> bool {
        matches!(self, Self::Stats | Self::TimedStats)
    }

    /// An empty `fields` selects all.
    pub(super) fn to_projection(self, fields: &[SmolStr]) -> Document {
        let mut projection = doc! { "schema": 1, "rev": 1, "count": 1, "location": 1, "continued": 1 };
        if self == Self::TimedStats {
            projection.insert("offset_ms", document::outer_offsets());
        } else if !self.is_stats() {
            projection
                .extend(doc! { "offset_ms": 1, "location_ms": 1, "write_times": 1, "deleted_ranges": 1 });
        }
        let parent = if self.is_stats() { "stats" } else { "values" };
        if self == Self::Offsets {
            projection.insert(parent, doc! { "$literal": {} });
        } else if fields.is_empty() {
            projection.insert(parent, 1);
        }
        // A BSON key can't contain NUL. No stored field has the name that replaces it, either.
        let keys = fields.iter().map(|field| key::field(field).replace('\0', "%00"));
        projection.extend(keys.map(|key| (format!("{parent}.{key}"), 1.into())));
        projection
    }
}

#[derive(Debug)]
pub enum Contents {
    /// The location, statistics ascending by field, and the offsets for [`Detail::TimedStats`].
    Stats(Option<SmolStr>, Vec<(SmolStr, Stats)>, Range<u32>),
    Values(Slice),
    /// The hour exists, but what was asked for takes its values.
    Lacking,
    /// In place of statistics, for a document that a deletion has emptied.
    Empty,
    /// The hour has several documents. A [`ChainReader`](super::ChainReader) reads them.
    Chain,
}

/// Starts scans of one projection, and charges their memory to one query.
#[derive(Clone)]
pub struct Scanner {
    pub(super) source: Arc<PageSource>,
    pub detail: Detail,
    fields: Arc<[SmolStr]>,
}

impl Scanner {
    /// An empty `fields` selects all.
    pub fn new(store: &Store, memory: &Account, detail: Detail, fields: &Arc<[SmolStr]>) -> Self {
        let page_size = if detail.is_stats() { FIRST_STATS_PAGE_SIZE } else { FIRST_VALUES_PAGE_SIZE };
        let source = PageSource::new(store.clone(), memory.clone(), detail.to_projection(fields), page_size);
        Self { source, detail, fields: fields.clone() }
    }

    /// A scanner for the documents of one hour, which are larger than most.
    pub(super) fn for_parts(&self) -> Self {
        let PageSource { store, memory, .. } = &*self.source;
        let projection = self.detail.to_projection(&self.fields);
        let source = PageSource::new(store.clone(), memory.clone(), projection, FIRST_PARTS_PAGE_SIZE);
        Self { source, ..self.clone() }
    }

    /// Applies to the scans that follow. Only a merge with unflushed readings needs the write times.
    pub fn set_omits_write_times(&self, omits: bool) {
        self.source.omits_write_times.store(omits, Ordering::Relaxed);
    }

    /// One entry for each hour.
    pub fn scan_hours(&self, run: &Run) -> Scan {
        Scan { reader: PageReader::new(&self.source, run.to_request()), scanner: self.clone() }
    }

    /// For [`Scan::next_part`].
    pub fn scan_parts(&self, Key { sensor, hour }: &Key) -> Scan {
        let (scanner, span) = (self.for_parts(), Span { sensor: sensor.clone(), hours: *hour..hour.next() });
        Scan { reader: PageReader::new(&scanner.source, Request::from_ranges([span.to_id_range()])), scanner }
    }

    pub(super) fn decode_slice(&self, found: &PageEntry) -> Result<Slice, StoreError> {
        decode_with(found, |stored| self.decode_values(stored))
    }

    fn decode_values(&self, stored: &Stored) -> Result<Slice, Unreadable> {
        let offsets = self.detail.includes_offsets().then(|| stored.offsets()).flatten().unwrap_or_default();
        Ok(Slice { bucket: stored.bucket()?, offsets, hour_has_readings: stored.rows() != Some(0) })
    }

    fn decode_contents(&self, stored: &Stored) -> Result<Contents, Unreadable> {
        if !self.detail.is_stats() {
            return self.decode_values(stored).map(Contents::Values);
        }
        if stored.rows() == Some(0) {
            return Ok(Contents::Empty);
        }
        let (stats, mut offsets) = (stored.stats()?, 0..0);
        if self.detail == Detail::TimedStats {
            // The first and last rows are a field's own only if it has a number in every row.
            let is_dense = stats.iter().all(|(_, stats)| Some(stats.count) == stored.rows());
            match stored.offsets().as_deref() {
                Some(&[first_ms, .., last_ms] | &[first_ms @ last_ms]) if is_dense => {
                    offsets = first_ms..last_ms
                }
                _ => return Ok(Contents::Lacking),
            }
        }
        Ok(Contents::Stats(stored.location.as_ref().map(|location| location.name.clone()), stats, offsets))
    }
}

fn decode_with<T>(
    PageEntry { document, part, .. }: &PageEntry,
    decode: impl FnOnce(&Stored) -> Result<T, Unreadable>,
) -> Result<T, StoreError> {
    let decoded = Stored::parse(document, *part).and_then(|stored| decode(&stored));
    decoded.map_err(|cause| StoreError::unreadable(document, cause))
}

/// Decodes one document at a time, because a packed one can expand a thousandfold.
pub struct Scan {
    scanner: Scanner,
    reader: PageReader,
}

impl Scan {
    pub async fn peek(&mut self) -> Result<Option<&Key>, ScanError> {
        Ok(self.reader.peek().await?.map(|found| &found.key))
    }

    /// The next hour, if it is that of `key`.
    pub async fn next_if(&mut self, key: &Key) -> Result<Option<Contents>, ScanError> {
        let Some(found) = self.reader.next_if(|found| found.key == *key).await? else { return Ok(None) };
        let contents = decode_with(&found, |stored| match found.part > 0 || stored.envelope.continued {
            true => Ok(Contents::Chain),
            false => self.scanner.decode_contents(stored),
        })?;
        if let Contents::Chain = contents {
            self.scanner.source.filters_parts.store(true, Ordering::Relaxed);
            while self.reader.next_if(|found| found.key == *key).await?.is_some() {}
        }
        Ok(Some(contents))
    }

    /// The next document, as if it were a whole hour.
    pub async fn next_part(&mut self) -> Result<Option<Contents>, ScanError> {
        let found = self.reader.next_if(|_| true).await?;
        Ok(found
            .map(|found| decode_with(&found, |stored| self.scanner.decode_contents(stored)))
            .transpose()?)
    }
}
