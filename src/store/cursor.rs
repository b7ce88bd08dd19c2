//! Reads from the primary, in raw batches, with a timeout on each.

use futures_util::TryStreamExt;
use mongodb::ClientSession;
use mongodb::bson::{Bson, Document, RawDocument, doc};
use mongodb::raw_batch_cursor::{RawBatch, SessionRawBatchCursor};

use super::document::Unreadable;
use super::read_operation::{self, ReadOperation, SessionHandle};
use super::{Store, StoreError, key};
use crate::bucket::Key;

/// Only a few megabytes of ordinary buckets.
const BATCH_DOCUMENTS: u32 = 2048;

type Fetch = ReadOperation<((Option<RawBatch>, SessionRawBatchCursor), ClientSession)>;

pub struct Cursor {
    store: Store,
    /// The next batch, which MongoDB prepares while the last is worked on.
    next: Option<Fetch>,
}

impl Store {
    /// `arguments` are those of the `find` command.
    pub(super) async fn find(&self, arguments: Document) -> Result<Cursor, StoreError> {
        let mut command = doc! { "find": &*self.collection, "batchSize": BATCH_DOCUMENTS };
        command.extend(arguments);
        self.cursor(command).await
    }

    pub(super) async fn aggregate(&self, pipeline: Vec<Document>) -> Result<Cursor, StoreError> {
        let collection = &*self.collection;
        self.cursor(doc! { "aggregate": collection, "pipeline": pipeline, "cursor": { "batchSize": BATCH_DOCUMENTS } }).await
    }

    /// A command ignores the URI's read preference and read concern. That is wanted: a `rev` read from
    /// a secondary, or before it is majority-committed, can be rolled back and then reused.
    async fn cursor(&self, mut command: Document) -> Result<Cursor, StoreError> {
        let mut concern = doc! { "level": "majority" };
        // Just after an election, a majority read alone can miss the last writes that were confirmed.
        concern.extend(
            self.shared.confirmed.lock().map(|time| ("afterClusterTime".to_owned(), Bson::from(time))),
        );
        command.insert("readConcern", concern);
        read_operation::set_time_limit(&mut command);
        let batch_size = command.get_i32("batchSize").map_or(BATCH_DOCUMENTS, |size| size as u32);
        let database = self.database().await?;
        // An explicit session, so that a cancelled query's command can be killed by its id.
        let mut session = database.client().start_session().causal_consistency(false).await?;
        let opening = self.start_read(SessionHandle::new(&session), async move {
            let action = database.run_cursor_command(command).batch_size(batch_size);
            (action.session(&mut session).batch().await, session)
        });
        let (inner, session) = self.finish_read(opening).await?;
        Ok(Cursor { store: self.clone(), next: Some(self.fetch_batch(inner, session)) })
    }

    fn fetch_batch(&self, mut inner: SessionRawBatchCursor, mut session: ClientSession) -> Fetch {
        self.start_read(SessionHandle::new(&session), async move {
            let batch = inner.stream(&mut session).try_next().await;
            (batch.map(|batch| (batch, inner)), session)
        })
    }
}

impl Cursor {
    pub async fn next_batch(&mut self) -> Result<Option<RawBatch>, StoreError> {
        let Some(next) = self.next.take() else { return Ok(None) };
        let ((batch, inner), session) = self.store.finish_read(next).await?;
        self.next = batch.is_some().then(|| self.store.fetch_batch(inner, session));
        Ok(batch)
    }
}

pub fn documents(batch: &RawBatch) -> Result<Vec<&RawDocument>, StoreError> {
    let documents = batch.doc_slices()?.into_iter();
    let documents = documents.filter_map(|document| document.map(|found| found.as_document()).transpose());
    Ok(documents.collect::<Result<_, _>>().map_err(mongodb::error::Error::from)?)
}

/// The bucket and part that a document's id names.
pub fn key_of(document: &RawDocument) -> Result<(Key, u32), StoreError> {
    let parsed = document.get_str("_id").ok().and_then(key::parse);
    parsed.ok_or_else(|| StoreError::unreadable(document, Unreadable::Field("_id".into())))
}
