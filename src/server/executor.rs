//! Runs queries on threads of their own, within their time limit, until shutdown.

use std::time::Duration;

use tokio::runtime::Handle;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::error::ApiError;
use crate::query::QueryError;
use crate::store::QueryScope;

/// The runtimes for work that must not occupy the threads that acknowledge writes.
#[derive(Clone)]
pub struct Runtimes {
    /// Flushes, deletions and `/metrics`.
    pub background: Handle,
    pub queries: Handle,
}

pub struct QueryExecutor {
    runtime: Handle,
    scope: QueryScope,
    shutdown: CancellationToken,
}

impl QueryExecutor {
    pub fn new(runtimes: Runtimes, query_timeout: Duration) -> Self {
        let scope = QueryScope { timeout: query_timeout, driver_runtime: runtimes.background };
        Self { runtime: runtimes.queries, scope, shutdown: CancellationToken::new() }
    }

    /// Dropping the handle cancels the query, in MongoDB too.
    pub fn spawn<T: Send + 'static>(
        &self,
        query: impl Future<Output = T> + Send + 'static,
    ) -> AbortOnDropHandle<T> {
        AbortOnDropHandle::new(self.runtime.spawn(self.scope.clone().apply(query)))
    }

    /// Runs a query that has a single result.
    pub async fn run<T: Send + 'static>(
        &self,
        query: impl Future<Output = Result<T, QueryError>> + Send + 'static,
    ) -> Result<T, ApiError> {
        Ok(self.run_until_shutdown(self.wait_for_output(self.spawn(query))).await???)
    }

    /// Waits up to `limits.query_timeout` for a query's next output.
    pub async fn wait_for_output<T>(&self, output: impl Future<Output = T>) -> Result<T, ApiError> {
        let limit = self.scope.timeout;
        timeout(limit, output).await.map_err(|_| {
            ApiError::unavailable(format!(
                "the query produced no output for {limit:?} (limits.query_timeout); select fewer sensors or a shorter range"
            ))
        })
    }

    pub async fn run_until_shutdown<T>(
        &self,
        work: impl Future<Output = Result<T, ApiError>>,
    ) -> Result<T, ApiError> {
        let outcome = self.shutdown.run_until_cancelled(work).await;
        outcome
            .unwrap_or_else(|| Err(ApiError::unavailable("the query was cancelled: weir is shutting down")))
    }

    pub fn cancel_all(&self) {
        self.shutdown.cancel();
    }
}
