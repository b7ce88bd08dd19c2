//! Facts about a server and any of its databases, for `weir doctor`, which judges them. Only reads.

mod buckets;
mod collection;
mod profile;
mod sample;

use std::time::{Duration, Instant};

use futures_util::TryStreamExt;
use mongodb::bson::{self, DateTime, Document, RawDocumentBuf, Timestamp, doc};
use mongodb::error::{Error, ErrorKind};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::{Store, StoreError};
use crate::reading::time;
pub use buckets::StoredBucket;
pub use collection::{Collation, Collection, Index, Kind, Sizes, Usage};
pub use profile::{Folding, Operation, Profile};
pub use sample::{LongArrays, Sample};

const UNAUTHORIZED: i32 = 13;

pub struct Server {
    pub version: String,
    pub topology: Topology,
    pub round_trip: Duration,
    pub time_ms: i64,
    /// This machine's clock in the middle of the round trip, minus the server's.
    pub clock_offset_ms: i64,
    /// A standalone server reports none.
    pub operation_time: Option<Timestamp>,
}

pub enum Topology {
    Standalone,
    ReplicaSet { name: String, members: usize, arbiters: usize },
    Sharded,
}

impl StoreError {
    pub fn is_unauthorized(&self) -> bool {
        let Self::Driver(error) = self else { return false };
        matches!(&*error.kind, ErrorKind::Command(error) if error.code == UNAUTHORIZED)
    }
}

impl Store {
    pub async fn server(&self) -> Result<Server, StoreError> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Build {
            version: String,
            operation_time: Option<Timestamp>,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Hello {
            local_time: DateTime,
            operation_time: Option<Timestamp>,
            msg: Option<String>,
            set_name: Option<String>,
            #[serde(default)]
            hosts: Vec<IgnoredAny>,
            #[serde(default)]
            passives: Vec<IgnoredAny>,
            #[serde(default)]
            arbiters: Vec<IgnoredAny>,
        }
        // First, so that the round trip leaves out connecting.
        let Build { version, operation_time } = self.ask(doc! { "buildInfo": 1 }).await?;
        let asked = Instant::now();
        let hello: Hello = self.ask(doc! { "hello": 1 }).await?;
        let round_trip = asked.elapsed();
        let local_time_ms = time::now_ms() - round_trip.as_millis() as i64 / 2;
        let (members, arbiters) = (hello.hosts.len() + hello.passives.len(), hello.arbiters.len());
        let topology = match hello.set_name {
            Some(name) => Topology::ReplicaSet { name, members, arbiters },
            None if hello.msg.as_deref() == Some("isdbgrid") => Topology::Sharded,
            None => Topology::Standalone,
        };
        let time_ms = hello.local_time.timestamp_millis();
        let (clock_offset_ms, operation_time) =
            (local_time_ms - time_ms, hello.operation_time.or(operation_time));
        Ok(Server { version, topology, round_trip, time_ms, clock_offset_ms, operation_time })
    }

    /// Reads one bucket's id as `weir serve` does after a write: in a cluster, with `afterClusterTime`.
    pub async fn run_causal_read(&self, server: &Server) -> Result<(), StoreError> {
        self.note_confirmed(server.operation_time);
        self.find(doc! { "projection": { "_id": 1 }, "limit": 1 }).await?.next_batch().await.map(drop)
    }

    /// The size of WiredTiger's cache. A `mongos` has none, and hosted MongoDB may not tell.
    pub async fn cache_bytes(&self) -> Result<Option<u64>, StoreError> {
        let status: Document = self.ask(doc! { "serverStatus": 1 }).await?;
        let cache = status.get_document("wiredTiger").and_then(|engine| engine.get_document("cache"));
        let bytes = cache.ok().and_then(|cache| cache.get("maximum bytes configured").cloned());
        Ok(bytes.and_then(|bytes| bson::deserialize_from_bson::<f64>(bytes).ok()).map(|bytes| bytes as u64))
    }

    async fn ask<T: DeserializeOwned>(&self, command: Document) -> Result<T, StoreError> {
        let database = self.database().await?;
        let reply = self.timed(async move { database.run_command(command).await }).await?;
        Ok(bson::deserialize_from_document(reply).map_err(Error::from)?)
    }

    /// As a command, so that it ignores the URI's read concern, which statistics don't allow.
    async fn raw_rows(&self, command: Document) -> Result<Vec<RawDocumentBuf>, StoreError> {
        let database = self.database().await?;
        self.timed(async move { database.run_cursor_command(command).await?.with_type().try_collect().await })
            .await
    }

    async fn rows<T: DeserializeOwned>(&self, command: Document) -> Result<Vec<T>, StoreError> {
        let rows = self.raw_rows(command).await?;
        let rows = rows.iter().map(|row| bson::deserialize_from_slice(row.as_bytes()));
        Ok(rows.collect::<Result<_, _>>().map_err(Error::from)?)
    }
}
