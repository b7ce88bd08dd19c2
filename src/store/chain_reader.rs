//! Reads an hour of several documents as consecutive slices of time.
//!
//! Documents are loaded in the order of their first offsets, so everything before the next one's first offset
//! is complete. If too many overlap to fit in memory, the pass ends at an earlier offset and another follows.

use std::collections::VecDeque;
use std::ops::Range;

use itertools::Itertools;
use mongodb::bson::{Document, RawDocument, doc};

use super::document::{self, Stored, Unreadable};
use super::page::{PageReader, Request, ScanError};
use super::scan::{Detail, Scanner};
use super::slice::{Slice, shrink_range};
use super::{StoreError, cursor, key};
use crate::bucket::Key;
use crate::memory_budget::Reservation;

const HEADERS_PER_FIND: i32 = 32;
/// Packed offsets can't be projected to their ends, so a header may have all of them.
const HEADER_PAGE_BYTES: usize = 4 << 20;

#[derive(Clone, Copy)]
struct Extent {
    first_ms: u32,
    last_ms: u32,
    part: u32,
}

struct LoadedPart {
    slice: Slice,
    last_ms: u32,
    bytes: usize,
}

struct Pass {
    end_ms: u32,
    unloaded: VecDeque<Extent>,
    reader: PageReader,
    loaded: Vec<LoadedPart>,
}

pub struct ChainReader {
    scanner: Scanner,
    key: Key,
    /// The last document's location and tombstones, which apply to the whole hour.
    header: Slice,
    /// Ascending by first offset.
    extents: Vec<Extent>,
    remaining: Range<u32>,
    pass: Option<Pass>,
    reservation: Reservation,
}

impl ChainReader {
    /// Finds the documents that have readings in `range`, from the last one back.
    pub async fn open(scanner: &Scanner, key: &Key, range: Range<u32>) -> Result<Self, ScanError> {
        let scanner = scanner.for_parts();
        let mut reservation = scanner.source.memory.create_reservation();
        reservation.resize(HEADER_PAGE_BYTES).await?;
        let id = |part| key::id(&key.sensor, key.hour, part);
        let find_back_from = |part, limit: i32, projection: Document| {
            scanner.source.store.find(doc! {
                "filter": { "_id": { "$gte": id(0), "$lte": id(part) } },
                "sort": { "_id": -1 },
                "limit": limit,
                "projection": projection,
            })
        };
        let (mut header, mut extents, mut last_part) = (Slice::default(), Vec::new(), Some(key::MAX_PART));
        let mut found = find_back_from(key::MAX_PART, 1, Detail::Offsets.to_projection(&[])).await?;
        if let Some(batch) = found.next_batch().await?
            && let Some(document) = cursor::documents(&batch)?.pop()
        {
            let bucket = Stored::parse(document, cursor::key_of(document)?.1).and_then(|it| it.bucket());
            header.bucket = bucket.map_err(|cause| StoreError::unreadable(document, cause))?;
        }
        while let Some(part) = last_part.take() {
            let projection = doc! { "schema": 1, "rev": 1, "count": 1, "prior_ms": 1, "offset_ms": document::outer_offsets() };
            let mut found = find_back_from(part, HEADERS_PER_FIND, projection).await?;
            'headers: while let Some(batch) = found.next_batch().await? {
                for document in cursor::documents(&batch)? {
                    let (_, part) = cursor::key_of(document)?;
                    let (extent, prior_ms) = decode_extent(document, part)
                        .map_err(|cause| StoreError::unreadable(document, cause))?;
                    header.hour_has_readings |= extent.is_some();
                    extents.extend(extent);
                    last_part = part.checked_sub(1).filter(|_| prior_ms.is_none_or(|it| it >= range.start));
                    if last_part.is_none() {
                        break 'headers;
                    }
                }
            }
        }
        extents.sort_unstable_by_key(|extent: &Extent| (extent.first_ms, extent.part));
        reservation.resize(size_of_val(extents.as_slice())).await?;
        Ok(Self { scanner, key: key.clone(), header, extents, remaining: range, pass: None, reservation })
    }

    /// Returns the next range of offsets with its readings. The ranges cover the one given to `open`.
    pub async fn next_slice(&mut self) -> Result<Option<(Range<u32>, Slice)>, ScanError> {
        if self.remaining.is_empty() {
            return Ok(None);
        }
        let mut pass = self.pass.take().unwrap_or_else(|| self.start_pass());
        let mut range = self.remaining.start..pass.end_ms;
        while let Some(&extent) = pass.unloaded.front().filter(|extent| extent.first_ms < pass.end_ms) {
            if extent.first_ms > range.start && !pass.loaded.is_empty() {
                range.end = extent.first_ms;
                break;
            }
            pass.unloaded.pop_front();
            self.load_part(&mut pass, extent).await?;
            range.end = pass.end_ms;
        }
        let parts = pass.loaded.iter().map(|part| part.slice.select(&range, |_| true));
        let header = self.header.select(&range, |_| true);
        let slice = match parts.tree_reduce(Slice::append_part) {
            Some(parts) => parts.append_part(header),
            None => header,
        };
        pass.loaded.retain(|part| part.last_ms >= range.end);
        self.remaining.start = range.end;
        self.pass = Some(pass).filter(|pass| range.end < pass.end_ms);
        Ok(Some((range, slice)))
    }

    fn start_pass(&self) -> Pass {
        let Range { start, end } = self.remaining;
        let overlapping = self.extents.iter().filter(|it| it.last_ms >= start && it.first_ms < end);
        let unloaded: VecDeque<_> = overlapping.copied().collect();
        let ids = unloaded.iter().map(|extent| key::id(&self.key.sensor, self.key.hour, extent.part));
        let reader = PageReader::new(&self.scanner.source, Request::Ids(ids.collect()));
        Pass { end_ms: end, unloaded, reader, loaded: Vec::new() }
    }

    async fn load_part(&mut self, pass: &mut Pass, extent: Extent) -> Result<(), ScanError> {
        // Retention may have removed it.
        let Some(found) = pass.reader.next_if(|found| found.part == extent.part).await? else {
            return Ok(());
        };
        let mut range = self.remaining.start..pass.end_ms;
        let clip = |slice: &Slice, last_ms, range: &Range<u32>| LoadedPart {
            slice: slice.select(range, |_| true),
            last_ms,
            bytes: slice.estimate_bytes(range, |_| true),
        };
        pass.loaded.push(clip(&self.scanner.decode_slice(&found)?, extent.last_ms, &range));
        let count_bytes = |loaded: &[LoadedPart]| loaded.iter().map(|part| part.bytes).sum::<usize>();
        let max_bytes = self.scanner.source.memory.buffer_bytes();
        if count_bytes(&pass.loaded) > max_bytes && range.len() > 1 {
            range = shrink_range(range, |range| {
                let sizes = pass.loaded.iter().map(|part| part.slice.estimate_bytes(range, |_| true));
                sizes.sum::<usize>() <= max_bytes * 3 / 4
            });
            pass.end_ms = range.end;
            pass.loaded.iter_mut().for_each(|part| *part = clip(&part.slice, part.last_ms, &range));
        }
        self.reservation.resize(count_bytes(&pass.loaded)).await?;
        tokio::task::yield_now().await;
        Ok(())
    }
}

/// Returns the extent, unless the document is empty, and `prior_ms`.
fn decode_extent(document: &RawDocument, part: u32) -> Result<(Option<Extent>, Option<u32>), Unreadable> {
    let stored = Stored::parse(document, part)?;
    let extent = match stored.offsets().as_deref() {
        Some(&[first_ms, .., last_ms] | &[first_ms @ last_ms]) => Some(Extent { first_ms, last_ms, part }),
        _ if stored.rows() == Some(0) => None,
        _ => return Err(Unreadable::Field("offset_ms".into())),
    };
    Ok((extent, stored.envelope.prior_ms))
}
