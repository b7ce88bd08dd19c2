//! All that speaks MongoDB or BSON: keys, documents, writes, scans, and the local `mongod`.

mod bson;
mod catalog;
mod chain;
mod chain_reader;
mod clock;
mod command;
mod cursor;
mod database;
mod document;
mod expire;
pub mod inspect;
mod key;
pub mod legacy;
pub mod local;
mod lookup;
mod packed;
mod page;
mod read_operation;
mod remove;
mod scan;
mod schema;
mod size;
mod slice;
mod split;
mod uri;
mod write;
mod write_times;

use std::net::IpAddr;
use std::sync::atomic::AtomicI64;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use arc_swap::ArcSwap;
use itertools::Itertools;
use mongodb::bson::{RawDocument, Timestamp};
use mongodb::options::{ClientOptions, ConnectionString, Credential, HostInfo, ServerAddress};
use mongodb::{Client, Database};
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::sync::OnceCell;
use tokio::task::JoinHandle;

use crate::reading::time;
pub use catalog::Sighting;
pub use chain_reader::ChainReader;
pub use command::Outcome;
pub use document::Samples;
pub use page::ScanError;
pub use read_operation::QueryScope;
pub use scan::{Contents, Detail, Run, Scan, Scanner, Span};
pub use slice::{Slice, shrink_range};
pub use write::Flush;

/// Short, so that queries fail soon while MongoDB is away. Flushes try again anyway.
const SERVER_SELECTION_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    pub collection: String,
    #[serde(deserialize_with = "crate::reading::time_syntax::deserialize_duration")]
    pub timeout: Duration,
    pub samples: Samples,
    #[serde(deserialize_with = "time::duration_or_off")]
    pub retention: Option<Duration>,
}

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("MongoDB: {}", .0.kind)]
    Driver(mongodb::error::Error),
    #[error("the URI option {option} is not supported: {remedy}")]
    UnsupportedOption { option: &'static str, remedy: &'static str },
    #[error("MongoDB didn't answer within {0:?} (store.timeout)")]
    Timeout(Duration),
    #[error("MongoDB didn't confirm a write: {0}")]
    Unconfirmed(String),
    #[error("collection {0:?} can't hold buckets, because {1}; set store.collection to another name")]
    Unsuitable(String, &'static str),
    #[error("document {id:?} can't be read, because {cause}")]
    Unreadable { id: String, cause: document::Unreadable },
}

impl From<mongodb::error::Error> for StoreError {
    fn from(error: mongodb::error::Error) -> Self {
        Self::Driver(error)
    }
}

impl StoreError {
    fn unreadable(document: &RawDocument, cause: document::Unreadable) -> Self {
        Self::Unreadable { id: document.get_str("_id").unwrap_or_default().to_owned(), cause }
    }
}

/// The bucket collection. It connects when first used, so weir can start while MongoDB is away.
#[derive(Clone)]
pub struct Store {
    collection: Arc<str>,
    timeout: Duration,
    samples: Samples,
    shared: Arc<Shared>,
}

struct Shared {
    uri: ConnectionString,
    client: ArcSwap<OnceCell<Client>>,
    connection_limits: read_operation::ConnectionLimits,
    prepared: schema::Prepared,
    /// Replaces the credentials in `uri`.
    credential: Mutex<Option<Credential>>,
    uses_internal_database: OnceLock<bool>,
    /// The cluster time of the latest write that a majority confirmed. A lone `mongod` has none.
    confirmed: Mutex<Option<Timestamp>>,
    /// See [`Store::get_last_server_time`].
    server_time: AtomicI64,
}

impl Store {
    pub fn new(uri: &str, settings: &Settings) -> Result<Self, StoreError> {
        let uri = uri::parse_uri(uri)?;
        let shared = Arc::new(Shared {
            connection_limits: read_operation::ConnectionLimits::new(uri.max_pool_size, uri.min_pool_size),
            uri,
            client: ArcSwap::default(),
            prepared: Default::default(),
            credential: Mutex::default(),
            uses_internal_database: OnceLock::new(),
            confirmed: Mutex::default(),
            server_time: AtomicI64::default(),
        });
        let Settings { timeout, samples, .. } = *settings;
        Ok(Self { collection: settings.collection.as_str().into(), timeout, samples, shared })
    }

    /// How long one operation may take.
    pub fn timeout(&self) -> Duration {
        self.timeout
    }

    /// Makes later operations connect anew, with the credentials in `uri`.
    fn set_credentials(&self, uri: &str) -> Result<(), StoreError> {
        *self.shared.credential.lock() = uri::parse_uri(uri)?.credential;
        self.shared.client.store(Arc::default());
        Ok(())
    }

    /// For `wtimeout`. Without it, each write that waits in vain for a majority would keep its connection.
    fn write_timeout_ms(&self) -> i32 {
        i32::try_from(self.timeout.as_millis()).unwrap_or(i32::MAX)
    }

    fn note_confirmed(&self, time: Option<Timestamp>) {
        let mut confirmed = self.shared.confirmed.lock();
        *confirmed = time.and(time.max(*confirmed));
    }

    /// The hosts and the database in use, as a URI without credentials or options.
    pub fn address(&self) -> String {
        self.format_address(self.database_name())
    }

    /// As [`Store::address`], with the database that the URI names. It never changes.
    pub fn get_uri_address(&self) -> String {
        self.format_address(self.get_uri_database())
    }

    fn format_address(&self, database: &str) -> String {
        let hosts = match &self.shared.uri.host_info {
            HostInfo::HostIdentifiers(hosts) => {
                format!("mongodb://{}", hosts.iter().map(ToString::to_string).sorted().join(","))
            }
            HostInfo::DnsRecord(name) => format!("mongodb+srv://{name}"),
            other => format!("{other:?}"),
        };
        format!("{hosts}/{database}")
    }

    /// Whether the URI names a server on this machine.
    pub fn is_local(&self) -> bool {
        let HostInfo::HostIdentifiers(hosts) = &self.shared.uri.host_info else { return false };
        hosts.iter().any(|address| match address {
            ServerAddress::Tcp { host, .. } => {
                host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
            }
            _ => true,
        })
    }

    async fn database(&self) -> Result<Database, StoreError> {
        let connect = || {
            let credential = self.shared.credential.lock().clone();
            let (uri, pool_size) = (self.shared.uri.clone(), self.shared.connection_limits.pool_size);
            self.wait_for(read_operation::get_driver_runtime().spawn(async move {
                let mut options = ClientOptions::parse(uri).await?;
                options.credential = credential.or(options.credential);
                options.app_name.get_or_insert_with(|| "weir".into());
                options.server_selection_timeout.get_or_insert(SERVER_SELECTION_TIMEOUT);
                options.max_pool_size = Some(pool_size);
                Client::with_options(options)
            }))
        };
        let cell = self.shared.client.load_full();
        let client = cell.get_or_try_init(connect).await?;
        self.select_database(client).await?;
        Ok(client.database(self.database_name()))
    }

    /// The driver has no socket timeout and its futures can't be cancelled safely. So the operation
    /// gets a task of its own, and goes on after a timeout: a write may still land.
    async fn timed<T: Send + 'static>(
        &self,
        operation: impl Future<Output = mongodb::error::Result<T>> + Send + 'static,
    ) -> Result<T, StoreError> {
        self.wait_for(tokio::spawn(operation)).await
    }

    async fn wait_for<T>(&self, operation: JoinHandle<mongodb::error::Result<T>>) -> Result<T, StoreError> {
        match tokio::time::timeout(self.timeout, operation).await {
            Ok(Ok(outcome)) => Ok(outcome?),
            Ok(Err(stopped)) => Err(StoreError::Unconfirmed(stopped.to_string())),
            Err(_) => Err(StoreError::Timeout(self.timeout)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_and_sockets_are_local() {
        let settings = "collection = 'b'\ntimeout = '1s'\nsamples = 'arrays'\nretention = 'off'";
        let is_local = |uri| Store::new(uri, &toml::from_str(settings).unwrap()).unwrap().is_local();
        let local = [
            "mongodb://localhost",
            "mongodb://db,127.0.0.1:1",
            "mongodb://[::1]",
            "mongodb://%2Ftmp%2Fm.sock",
        ];
        assert_eq!(local.map(is_local), [true; 4]);
        assert_eq!(["mongodb://10.0.0.1", "mongodb+srv://db.example.org"].map(is_local), [false; 2]);
    }
}
