//! Creates the collection and its one secondary index.

use std::time::{Duration, Instant};

use futures_util::TryStreamExt;
use mongodb::Database;
use mongodb::bson::{Document, doc};
use mongodb::error::{Error, ErrorKind};
use mongodb::results::{CollectionSpecification, CollectionType};

use super::{Store, StoreError};

/// An insert would recreate a dropped collection without its index, so writers look again this often.
const RECHECK_INTERVAL: Duration = Duration::from_secs(60);
pub(super) const BAD_VALUE: i32 = 2;
const NAMESPACE_EXISTS: i32 = 48;
const INDEX_OPTIONS_CONFLICT: i32 = 85;

/// When the collection was last found in order.
pub type Prepared = tokio::sync::Mutex<Option<Instant>>;

impl Store {
    /// Makes sure of the collection and its index. Cheap when that was done lately.
    pub async fn prepare(&self) -> Result<(), StoreError> {
        let mut prepared = self.shared.prepared.lock().await;
        if prepared.is_some_and(|at| at.elapsed() < RECHECK_INTERVAL) {
            return Ok(());
        }
        let (database, store) = (self.database().await?, self.clone());
        if let Some(cause) = self.timed(async move { prepare(&database, &store).await }).await? {
            return Err(StoreError::Unsuitable(self.collection.to_string(), cause));
        }
        *prepared = Some(Instant::now());
        Ok(())
    }
}

pub(super) fn index_keys() -> Document {
    doc! { "location": 1, "sensor": 1, "hour": 1 }
}

/// Returns why an existing collection won't do, if it won't.
async fn prepare(database: &Database, store: &Store) -> Result<Option<&'static str>, Error> {
    let name = &*store.collection;
    let mut listed = database.list_collections().filter(doc! { "name": name }).await?;
    match listed.try_next().await?.as_ref().map(unsuitable) {
        Some(Some(cause)) => return Ok(Some(cause)),
        Some(None) => {}
        None => create(database, name).await?,
    }
    let index = doc! {
        "key": index_keys(),
        "name": "location_1_sensor_1_hour_1",
    };
    let concern = doc! { "w": "majority", "wtimeout": store.write_timeout_ms() };
    match database
        .run_command(doc! { "createIndexes": name, "indexes": [index], "writeConcern": concern })
        .await
    {
        // So reads also see what an earlier process wrote.
        Ok(reply) if !reply.contains_key("writeConcernError") => {
            store.note_confirmed(reply.get_timestamp("operationTime").ok());
            Ok(None)
        }
        // The conflict means that it exists under another name.
        Err(error) if code(&error) != Some(INDEX_OPTIONS_CONFLICT) => Err(error),
        _ => Ok(None),
    }
}

pub(super) fn unsuitable(found: &CollectionSpecification) -> Option<&'static str> {
    if found.collection_type != CollectionType::Collection {
        Some("it is a view or a time-series collection")
    } else if found.options.capped == Some(true) {
        Some("it is capped, and would drop old buckets")
    } else if found.options.collation.is_some() {
        Some("its collation could make the ids of distinct sensors equal")
    } else {
        None
    }
}

async fn create(database: &Database, name: &str) -> Result<(), Error> {
    let options = |config: &str| doc! { "wiredTiger": { "configString": config } };
    let compressed = doc! {
        "create": name,
        // In pages of the usual 32 KB, packed buckets take a fifth more disk. Larger ones save little more.
        "storageEngine": options("block_compressor=zstd,leaf_page_max=40KB"),
        "indexOptionDefaults": { "storageEngine": options("block_compressor=zstd") },
    };
    let created = match database.run_command(compressed).await {
        // Hosted MongoDB may refuse storage-engine options.
        Err(error) if code(&error).is_some_and(|code| code != NAMESPACE_EXISTS) => {
            tracing::warn!("creating the collection without zstd, which was refused: {}", error.kind);
            database.run_command(doc! { "create": name }).await
        }
        created => created,
    };
    match created {
        Err(error) if code(&error) != Some(NAMESPACE_EXISTS) => Err(error),
        _ => Ok(()),
    }
}

pub(super) fn code(error: &Error) -> Option<i32> {
    match &*error.kind {
        ErrorKind::Command(error) => Some(error.code),
        _ => None,
    }
}
