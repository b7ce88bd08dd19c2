//! Runs one query in a slot and passes its output to the response, until either side fails or stalls.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use bytes::Bytes;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::task::AbortOnDropHandle;

use super::spool::Spool;
use crate::query::{Query, QueryError};
use crate::server::App;
use crate::server::connection::Connection;
use crate::server::error::ApiError;
use crate::server::fair::{ClientId, Lease, LeaseStatus, STALL_TIMEOUT};
use crate::server::gate::Caller;
use crate::store::StoreError;

/// The unit of download progress: the client must take each frame within `limits.read_timeout`.
const MAX_FRAME_BYTES: usize = 64 << 10;
/// The client gets nothing while its response is spooled, and nginx by default waits 60 s for a response.
const MAX_SPOOL_TIME: Duration = Duration::from_secs(10);
/// How long a query waits for a slot of its client before it is tried speculatively.
const SPECULATION_DELAY: Duration = Duration::from_millis(500);
/// How long a speculative run keeps its slot from the next one.
const SPECULATION_TIME_SLICE: Duration = Duration::from_secs(1);
const MAX_SPECULATION_BYTES: usize = 512 << 10;

pub enum Frame {
    /// The length of the whole body. If it is known, it comes first.
    Length(u64),
    Data(Bytes),
    End,
    /// The query failed after it had spooled some output. This is the only frame.
    SpoolFailure(ApiError),
}

pub struct Producer {
    pub app: Arc<App>,
    pub caller: Caller,
    pub connection: Arc<Connection>,
    /// Returns a copy of the query.
    pub parse_query: Box<dyn Fn() -> Result<Query, QueryError> + Send + Sync>,
    pub should_spool: bool,
}

impl Producer {
    /// Dropping the receiver cancels the query. An error can only be the first item.
    pub fn spawn(self, query: Query) -> mpsc::Receiver<Result<Frame, ApiError>> {
        let (sender, receiver) = mpsc::channel(1);
        // On the connection's thread, so that its timeouts don't depend on the query threads.
        tokio::spawn(async move {
            let mut sink = FrameSink {
                sender: &sender,
                timeout: self.app.limits.read_timeout,
                has_spooled: false,
                has_started: false,
            };
            let error = tokio::select! {
                () = sender.closed() => return,
                outcome = self.app.executor.run_until_shutdown(self.run_in_slot(query, &mut sink)) => match outcome {
                    Ok(()) => return,
                    Err(error) => error,
                },
            };
            metrics::counter!("weir_query_failures_total").increment(1);
            if sink.has_started {
                tracing::warn!(cause = ?error.message, "a query failed in mid-stream");
                // hyper doesn't poll the body while the client isn't reading, so the body can't report this.
                self.connection.lease.revoke();
            } else if sink.has_spooled {
                _ = sender.try_send(Ok(Frame::SpoolFailure(error)));
            } else {
                _ = sender.try_send(Err(error));
            }
        });
        receiver
    }

    async fn run_in_slot(&self, query: Query, sink: &mut FrameSink<'_>) -> Result<(), ApiError> {
        let limits = &self.app.limits;
        let (slot, speculative_body) = tokio::select! {
            biased;
            slot = self.app.pools.queries.acquire(self.caller.client, limits.read_timeout) => {
                (slot.ok_or_else(|| create_slot_error("no query slot became free", limits.max_queries))?, None)
            }
            Some((slot, body)) = self.run_speculatively() => (slot, Some(body)),
        };
        let slot_status = slot.status().clone();
        self.connection.lease.set_stall_time(None);
        let _idle_again = scopeguard::guard((), |()| self.connection.reset_stall_time());
        let send_response = async {
            let Some(body) = speculative_body else {
                return self.send_output(RunningQuery::start(self, query, slot), sink, &slot_status).await;
            };
            sink.send_frame(Frame::Length(body.len() as u64)).await?;
            sink.send_data(body, &slot_status).await?;
            sink.send_frame(Frame::End).await
        };
        tokio::select! {
            biased;
            outcome = send_response => outcome,
            () = slot_status.wait_until_revoked() => {
                Err(create_slot_error("the query's slot was reassigned to a waiting query", limits.max_queries))
            }
        }
    }

    /// Tries a waiting query in a spare slot, and returns its response if that is quick and small. So clients
    /// that share an address or a token aren't locked out by one of them that runs long queries.
    async fn run_speculatively(&self) -> Option<(Lease, Bytes)> {
        sleep(SPECULATION_DELAY).await;
        let slot = self.app.pools.queries.acquire(ClientId::Speculative, Duration::MAX).await?;
        let slot_status = slot.status().clone();
        slot_status.set_stall_time(Some(Instant::now() + SPECULATION_TIME_SLICE));
        let (mut query, mut body) = (RunningQuery::start(self, (self.parse_query)().ok()?, slot), Vec::new());
        loop {
            let chunk = tokio::select! {
                chunk = query.read_chunk() => chunk.ok()?,
                () = slot_status.wait_until_revoked() => return None,
            };
            match chunk {
                None => {
                    // The time slice may have run out, and must not interrupt the response.
                    slot_status.set_stall_time(None);
                    return query
                        .returned_slot
                        .filter(|_| !slot_status.is_revoked())
                        .map(|slot| (slot, body.into()));
                }
                Some(chunk) if body.len() + chunk.len() > MAX_SPECULATION_BYTES => return None,
                Some(chunk) => body.extend_from_slice(&chunk),
            }
        }
    }

    async fn send_output(
        &self,
        mut query: RunningQuery<'_>,
        sink: &mut FrameSink<'_>,
        slot: &LeaseStatus,
    ) -> Result<(), ApiError> {
        if self.should_spool {
            let spool_deadline = Instant::now() + MAX_SPOOL_TIME;
            let mut spool = Spool::new(&self.app, self.caller.client);
            let mut next_chunk = query.read_chunk().await?;
            sink.has_spooled = true;
            let is_complete = loop {
                let Some(chunk) = next_chunk.take() else { break true };
                if !spool.append(&chunk).await? {
                    next_chunk = Some(chunk);
                    break false;
                }
                match timeout_at(spool_deadline, query.read_chunk()).await {
                    Ok(chunk) => next_chunk = chunk?,
                    Err(_) => break false,
                }
            };
            if is_complete {
                // From here on `limits.max_spool` bounds the response.
                query.returned_slot = None;
                sink.send_frame(Frame::Length(spool.len())).await?;
            }
            while let Some(chunk) = spool.read_chunk().await? {
                sink.send_data(chunk, slot).await?;
            }
            sink.send_data(next_chunk.unwrap_or_default(), slot).await?;
        }
        while let Some(chunk) = query.read_chunk().await? {
            sink.send_data(chunk, slot).await?;
        }
        sink.send_frame(Frame::End).await
    }
}

fn create_slot_error(event: &str, max_queries: usize) -> ApiError {
    ApiError::unavailable(format!(
        "{event}: clients share a limit of {max_queries} queries (limits.max_queries)"
    ))
}

/// A query on the query threads. Dropping it cancels the query and frees its slot.
struct RunningQuery<'a> {
    producer: &'a Producer,
    chunks: mpsc::Receiver<Result<Bytes, QueryError>>,
    /// `None` once it has been joined.
    task: Option<AbortOnDropHandle<(Result<(), QueryError>, Lease)>>,
    /// The slot outlives the task, because it also bounds the chunks that are yet to be sent.
    returned_slot: Option<Lease>,
}

impl<'a> RunningQuery<'a> {
    fn start(producer: &'a Producer, query: Query, slot: Lease) -> Self {
        let ((sender, chunks), ingest) = (mpsc::channel(1), producer.app.ingest.clone());
        let budget = producer.app.query_memory.clone();
        let task = producer.app.executor.spawn(async move {
            let _timer = scopeguard::guard(Instant::now(), |start_time| {
                metrics::histogram!("weir_query_seconds").record(start_time.elapsed());
            });
            (query.run(ingest, &budget, &sender).await, slot)
        });
        Self { producer, chunks, task: Some(task), returned_slot: None }
    }

    /// Returns `None` once the query has succeeded. Cancel-safe.
    async fn read_chunk(&mut self) -> Result<Option<Bytes>, ApiError> {
        let outcome = match self.producer.app.executor.wait_for_output(self.chunks.recv()).await? {
            Some(chunk) => chunk.map(Some),
            None => {
                let Some(task) = &mut self.task else { return Ok(None) };
                let joined = task.await;
                self.task = None;
                let (outcome, slot) = joined?;
                self.returned_slot = Some(slot);
                outcome.map(|()| None)
            }
        };
        let is_scoped = !self.producer.caller.scope.is_everything();
        Ok(outcome.map_err(|error| if is_scoped { without_id(error) } else { error })?)
    }
}

/// An unreadable document may be that of a sensor outside the caller's scope.
fn without_id(error: QueryError) -> QueryError {
    let QueryError::Store(StoreError::Unreadable { id, cause }) = &error else { return error };
    tracing::warn!(?id, cause = ?cause.to_string(), "a query met a document that can't be read");
    io::Error::other("a document can't be read; weir's log names it").into()
}

struct FrameSink<'a> {
    sender: &'a mpsc::Sender<Result<Frame, ApiError>>,
    timeout: Duration,
    has_spooled: bool,
    has_started: bool,
}

impl FrameSink<'_> {
    /// `slot` can stall only during this call: time spent on the query itself isn't the client's delay.
    async fn send_data(&mut self, mut bytes: Bytes, slot: &LeaseStatus) -> Result<(), ApiError> {
        while !bytes.is_empty() {
            slot.set_stall_time(Some(Instant::now() + STALL_TIMEOUT));
            let frame = match bytes.len() > MAX_FRAME_BYTES {
                true => bytes.split_to(MAX_FRAME_BYTES),
                // The last frame may outlive the slot, and a slice would keep the whole chunk allocated.
                false => Bytes::copy_from_slice(&std::mem::take(&mut bytes)),
            };
            self.send_frame(Frame::Data(frame)).await?;
        }
        slot.set_stall_time(None);
        Ok(())
    }

    async fn send_frame(&mut self, frame: Frame) -> Result<(), ApiError> {
        self.has_started = true;
        match timeout(self.timeout, self.sender.send(Ok(frame))).await {
            // If the receiver is gone, `Producer::spawn` cancels this future.
            Ok(_) => Ok(()),
            Err(_) => Err(ApiError::new(
                StatusCode::REQUEST_TIMEOUT,
                format!("the client stopped reading for {:?} (limits.read_timeout)", self.timeout),
            )),
        }
    }
}
