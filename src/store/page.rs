//! Reads documents for a query in pages of a bounded size.
//!
//! MongoDB limits a cursor's batch only by a count that is fixed when the cursor opens, and by 16 MiB. So each
//! page is a `find` of its own, with a limit that follows the size of the last page's documents.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use foldhash::HashMap;
use itertools::Itertools;
use mongodb::bson::{Document, RawDocumentBuf, doc};
use tokio_util::task::AbortOnDropHandle;

use super::{Store, StoreError, cursor, read_operation, size};
use crate::bucket::Key;
use crate::memory_budget::{Account, MemoryError, Reservation};

const TARGET_PAGE_BYTES: usize = 2 << 20;
const MAX_REPLY_BYTES: usize = 16 << 20;
const MAX_PAGE_SIZE: usize = 2048;
const MAX_PAGE_GROWTH: usize = 16;
/// MongoDB plans each range of an `$or` separately.
pub const MAX_RANGES: usize = 64;
/// Matches the id of an hour's first document. MongoDB tests it on the index key, without a fetch.
const FIRST_PART_PATTERN: &str = "T[0-9]{2}$";

#[derive(Debug, thiserror::Error)]
pub enum ScanError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Memory(#[from] MemoryError),
}

/// What successive scans with one projection share.
pub struct PageSource {
    pub store: Store,
    pub memory: Account,
    projection: Document,
    /// In documents.
    page_size: AtomicUsize,
    /// Set once an hour of several documents is found, because the filter slows every other scan.
    pub filters_parts: AtomicBool,
    /// Leaves `write_times` out of the projection.
    pub omits_write_times: AtomicBool,
}

impl PageSource {
    pub fn new(store: Store, memory: Account, projection: Document, first_page_size: usize) -> Arc<Self> {
        let (page_size, filters_parts, omits_write_times) =
            (first_page_size.into(), false.into(), false.into());
        Arc::new(Self { store, memory, projection, page_size, filters_parts, omits_write_times })
    }

    /// Removes what the page covers from `request`.
    async fn read_page(&self, request: &mut Request) -> Result<Page, ScanError> {
        let mut reservation = self.memory.create_reservation();
        loop {
            let page_size = self.page_size.load(Relaxed);
            let (mut find, limit) = request.to_find(page_size, self.filters_parts.load(Relaxed));
            let max_bytes = MAX_REPLY_BYTES.min(2 * self.memory.buffer_bytes());
            reservation.resize(max_bytes.min(limit * size::CORRECTED_BYTES)).await?;
            let mut projection = self.projection.clone();
            if self.omits_write_times.load(Relaxed) {
                projection.remove("write_times");
            }
            find.extend(doc! {
                "projection": projection,
                "hint": { "_id": 1 },
                "limit": limit as i32,
                "batchSize": limit as i32 + 1,
            });
            let (mut documents, is_truncated) = self.read_first_batch(find).await?;
            let bytes: usize = documents.iter().map(|found| found.document.as_bytes().len()).sum();
            let fitting_count = (TARGET_PAGE_BYTES * documents.len()).checked_div(bytes);
            let max_page_size = MAX_PAGE_SIZE.min(MAX_PAGE_GROWTH * page_size);
            self.page_size.store(fitting_count.unwrap_or(usize::MAX).clamp(1, max_page_size), Relaxed);
            if request.advance(&mut documents, limit, is_truncated) {
                reservation.resize(bytes + size_of_val(documents.as_slice())).await?;
                return Ok(Page { documents: documents.into(), _reservation: reservation });
            }
        }
    }

    /// Also returns whether MongoDB has more documents for `find` than fit in one reply.
    async fn read_first_batch(&self, find: Document) -> Result<(Vec<PageEntry>, bool), StoreError> {
        let Some(batch) = self.store.find(find).await?.next_batch().await? else {
            return Ok((Vec::new(), false));
        };
        let cursor_id = batch.as_raw_document().get_document("cursor").and_then(|it| it.get_i64("id"));
        let documents = cursor::documents(&batch)?.into_iter().map(|document| {
            let (key, part) = cursor::key_of(document)?;
            Ok(PageEntry { key, part, document: document.to_owned() })
        });
        Ok((documents.collect::<Result<_, StoreError>>()?, cursor_id.is_ok_and(|id| id != 0)))
    }
}

/// The documents that have yet to be read.
pub enum Request {
    /// In any order. Each page is put in that order here, so that MongoDB sorts nothing.
    Ids(VecDeque<String>),
    /// Ascending. `range_count` of them go in the next `find`.
    Ranges { ranges: VecDeque<Range<String>>, range_count: usize },
}

impl Request {
    pub fn from_ranges(ranges: impl IntoIterator<Item = Range<String>>) -> Self {
        Self::Ranges { ranges: ranges.into_iter().collect(), range_count: MAX_RANGES }
    }

    fn is_empty(&self) -> bool {
        match self {
            Self::Ids(ids) => ids.is_empty(),
            Self::Ranges { ranges, .. } => ranges.is_empty(),
        }
    }

    /// Returns the arguments for the next page, and the most documents that it can have.
    fn to_find(&self, page_size: usize, filters_parts: bool) -> (Document, usize) {
        match self {
            Self::Ids(ids) => {
                let ids = ids.iter().take(page_size).map(String::as_str).collect_vec();
                let limit = ids.len();
                (doc! { "filter": { "_id": { "$in": ids } } }, limit)
            }
            Self::Ranges { ranges, range_count } => {
                let filters = ranges.iter().take(*range_count).map(|Range { start, end }| {
                    let mut bounds = doc! { "$gte": start, "$lt": end };
                    if filters_parts {
                        bounds.insert("$regex", FIRST_PART_PATTERN);
                    }
                    doc! { "_id": bounds }
                });
                let filter = filters.exactly_one().unwrap_or_else(|all| doc! { "$or": all.collect_vec() });
                (doc! { "filter": filter, "sort": { "_id": 1 } }, page_size)
            }
        }
    }

    /// Orders `documents`, and moves past them. Returns false if the page must be read again with a lower limit.
    fn advance(&mut self, documents: &mut [PageEntry], limit: usize, is_truncated: bool) -> bool {
        match self {
            Self::Ids(_) if is_truncated && documents.len() < limit => return false,
            Self::Ids(ids) => {
                let indexes: HashMap<_, _> = ids.drain(..limit).zip(0..).collect();
                documents.sort_by_cached_key(|found| indexes.get(found.get_id()).copied());
            }
            Self::Ranges { ranges, range_count } => {
                let last_id = documents.last().map(PageEntry::get_id);
                let finished_count = match last_id.filter(|_| is_truncated || documents.len() == limit) {
                    Some(last_id) => {
                        let index = ranges.partition_point(|range| range.end.as_str() <= last_id);
                        // No character of an id's suffix is lower than the space.
                        ranges[index].start = format!("{last_id} ");
                        index
                    }
                    None => ranges.len().min(*range_count),
                };
                ranges.drain(..finished_count);
                *range_count = MAX_RANGES.min(2 * finished_count + 2);
            }
        }
        true
    }
}

pub struct PageEntry {
    pub key: Key,
    pub part: u32,
    pub document: RawDocumentBuf,
}

impl PageEntry {
    fn get_id(&self) -> &str {
        self.document.get_str("_id").unwrap_or_default()
    }
}

struct Page {
    documents: VecDeque<PageEntry>,
    _reservation: Reservation,
}

type Prefetch = AbortOnDropHandle<Result<(Page, Request), ScanError>>;

/// The documents of a request, still encoded. MongoDB prepares the next page while the last is decoded.
pub struct PageReader {
    source: Arc<PageSource>,
    page: Option<Page>,
    prefetch: Option<Prefetch>,
}

impl PageReader {
    pub fn new(source: &Arc<PageSource>, request: Request) -> Self {
        Self { source: source.clone(), page: None, prefetch: start_prefetch(source, request) }
    }

    pub async fn peek(&mut self) -> Result<Option<&PageEntry>, ScanError> {
        while self.page.as_ref().is_none_or(|page| page.documents.is_empty()) {
            self.page = None;
            let Some(prefetch) = self.prefetch.take() else { return Ok(None) };
            let (page, request) =
                prefetch.await.map_err(|stopped| StoreError::Unconfirmed(stopped.to_string()))??;
            (self.page, self.prefetch) = (Some(page), start_prefetch(&self.source, request));
        }
        Ok(self.page.as_ref().and_then(|page| page.documents.front()))
    }

    pub async fn next_if(
        &mut self,
        predicate: impl FnOnce(&PageEntry) -> bool,
    ) -> Result<Option<PageEntry>, ScanError> {
        let is_accepted = self.peek().await?.is_some_and(predicate);
        Ok(self.page.as_mut().and_then(|page| page.documents.pop_front_if(|_| is_accepted)))
    }
}

fn start_prefetch(source: &Arc<PageSource>, mut request: Request) -> Option<Prefetch> {
    let source = (!request.is_empty()).then(|| source.clone())?;
    let read = async move { Ok((source.read_page(&mut request).await?, request)) };
    Some(AbortOnDropHandle::new(tokio::spawn(read_operation::inherit_scope(read))))
}
