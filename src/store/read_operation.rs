//! Runs a cursor's commands, and keeps those of queries from starving flushes or outliving their query.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::Either;
use mongodb::bson::{Document, doc};
use mongodb::error::Result as DriverResult;
use mongodb::{Client, ClientSession};
use tokio::runtime::Handle;
use tokio::sync::{Mutex, Semaphore};
use tokio::task::JoinHandle;
use tokio::time::sleep;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{Store, StoreError};

/// The driver's default pool size, which stays available to everything but queries.
const RESERVED_CONNECTIONS: u32 = 10;
const DEFAULT_QUERY_CONNECTIONS: u32 = 64;
/// Most abandoned operations are read-aheads that end sooner than this, and need no `killSessions`.
const KILL_DELAY: Duration = Duration::from_millis(100);
const KILL_RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// `maxTimeMS` is cumulative over a cursor's batches, and one cursor may feed a whole export.
const MIN_STREAMING_TIME_LIMIT: Duration = Duration::from_hours(1);

tokio::task_local! {
    static QUERY_SCOPE: QueryScope;
}

/// Marks a future's reads as those of a query.
#[derive(Clone)]
pub struct QueryScope {
    pub timeout: Duration,
    /// Where the driver's own tasks belong if a query is the first to connect.
    pub driver_runtime: Handle,
}

impl QueryScope {
    /// Tasks that `query` spawns don't inherit the scope.
    pub fn apply<F: Future>(self, query: F) -> impl Future<Output = F::Output> {
        QUERY_SCOPE.scope(self, query)
    }
}

/// Gives `future`, which is about to be spawned, the scope of the current task.
pub fn inherit_scope<F: Future>(future: F) -> impl Future<Output = F::Output> {
    match QUERY_SCOPE.try_with(QueryScope::clone) {
        Ok(scope) => Either::Left(scope.apply(future)),
        Err(_) => Either::Right(future),
    }
}

pub fn get_driver_runtime() -> Handle {
    QUERY_SCOPE.try_with(|scope| scope.driver_runtime.clone()).unwrap_or_else(|_| Handle::current())
}

/// Adds `maxTimeMS` to a query's `find` or `aggregate`. It ends the command if weir can't.
pub fn set_time_limit(command: &mut Document) {
    let Ok(query_timeout) = QUERY_SCOPE.try_with(|scope| scope.timeout) else { return };
    let mut stages =
        command.get_array("pipeline").into_iter().flatten().filter_map(|stage| stage.as_document());
    // `$group` does all of its work before the first batch.
    let is_blocking = stages.any(|stage| stage.contains_key("$group"));
    let limit = if is_blocking { query_timeout } else { query_timeout.max(MIN_STREAMING_TIME_LIMIT) };
    command.insert("maxTimeMS", i32::try_from(limit.as_millis()).unwrap_or(i32::MAX));
}

/// Divides the driver's connection pool between queries and everything else.
pub struct ConnectionLimits {
    pub pool_size: u32,
    query_permits: Arc<Semaphore>,
    /// `killSessions` uses a reserved connection, so only one runs at a time.
    kill_lock: Arc<Mutex<()>>,
}

impl ConnectionLimits {
    /// `max_pool_size` is the URI's.
    pub fn new(max_pool_size: Option<u32>, min_pool_size: Option<u32>) -> Self {
        let default_size = (RESERVED_CONNECTIONS + DEFAULT_QUERY_CONNECTIONS).max(min_pool_size.unwrap_or(0));
        let pool_size = max_pool_size.unwrap_or(default_size);
        let query_count = pool_size - RESERVED_CONNECTIONS.min(pool_size / 2);
        Self {
            pool_size,
            query_permits: Arc::new(Semaphore::new(query_count as usize)),
            kill_lock: Arc::default(),
        }
    }
}

/// Identifies the session of an operation.
pub struct SessionHandle {
    client: Client,
    id: Document,
}

impl SessionHandle {
    pub fn new(session: &ClientSession) -> Self {
        Self { client: session.client(), id: session.id().clone() }
    }

    /// Repeats, because the operation may not have reached the server yet.
    async fn kill_repeatedly(&self, lock: &Mutex<()>, finished: &CancellationToken) {
        let mut delay = KILL_DELAY;
        while let Some(guard) = finished
            .run_until_cancelled(async {
                sleep(delay).await;
                lock.lock().await
            })
            .await
        {
            let killed = self.client.database("admin").run_command(doc! { "killSessions": [&self.id] }).await;
            drop(guard);
            if let Err(error) = killed {
                return tracing::debug!("killSessions failed for a cancelled query: {error}");
            }
            delay = KILL_RETRY_INTERVAL;
        }
    }
}

/// A command in flight. Dropping a query's command kills it in MongoDB.
pub struct ReadOperation<T> {
    task: JoinHandle<DriverResult<T>>,
    _cancel_on_drop: Option<DropGuard>,
}

impl Store {
    /// Starts `operation`, which owns the session and returns it even on failure: until a `killSessions` has
    /// ended, the driver must not reuse that session for another operation.
    pub(super) fn start_read<T: Send + 'static>(
        &self,
        session: SessionHandle,
        operation: impl Future<Output = (DriverResult<T>, ClientSession)> + Send + 'static,
    ) -> ReadOperation<(T, ClientSession)> {
        let attach_session = |(outcome, session): (DriverResult<T>, _)| outcome.map(|value| (value, session));
        if QUERY_SCOPE.try_with(|_| ()).is_err() {
            let task = tokio::spawn(async move { attach_session(operation.await) });
            return ReadOperation { task, _cancel_on_drop: None };
        }
        let limits = &self.shared.connection_limits;
        let (permits, kill_lock) = (limits.query_permits.clone(), limits.kill_lock.clone());
        let cancelled = CancellationToken::new();
        let cancel_on_drop = cancelled.clone().drop_guard();
        let task = tokio::spawn(async move {
            let Some(_permit) = cancelled.run_until_cancelled(permits.acquire()).await else {
                return Err(std::io::Error::from(std::io::ErrorKind::Interrupted).into());
            };
            // The driver's futures aren't cancel-safe, so both of them run to completion.
            let finished = CancellationToken::new();
            let run = async {
                let _finished = finished.drop_guard_ref();
                operation.await
            };
            let kill = async {
                if finished.run_until_cancelled(cancelled.cancelled()).await.is_some() {
                    session.kill_repeatedly(&kill_lock, &finished).await;
                }
            };
            attach_session(tokio::join!(run, kill).0)
        });
        ReadOperation { task, _cancel_on_drop: Some(cancel_on_drop) }
    }

    /// Waits up to `store.timeout`.
    pub(super) async fn finish_read<T>(&self, operation: ReadOperation<T>) -> Result<T, StoreError> {
        let ReadOperation { task, _cancel_on_drop } = operation;
        self.wait_for(task).await
    }
}
