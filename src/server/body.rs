//! Receives and decompresses request bodies, within the limits of size, time and memory.

use std::io::Read;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::http::{HeaderMap, StatusCode, header};
use bytes::Bytes;
use bytesize::ByteSize;
use flate2::bufread::MultiGzDecoder;
use http_body_util::BodyExt;
use tokio::time::{Instant, timeout, timeout_at};

use super::Limits;
use super::error::ApiError;
use super::fair::{ClientId, FairPool, Lease, STALL_TIMEOUT};
use super::pools::MAX_BUFFERED_BODIES;
use super::progress::{MIN_BYTES_PER_SECOND, ProgressDeadline};

/// A body this small is never refused for lack of memory, so large uploads can't crowd out devices.
const UNBUDGETED_BYTES: usize = 16 << 10;
/// Longer than `STALL_TIMEOUT`, so that a body outlasts the stalled ones that hold its memory.
const MAX_MEMORY_WAIT: Duration = Duration::from_secs(5);
/// A body counts as stalled below the rate that would transfer its buffered bytes in this many seconds. So the
/// more memory it holds, the faster it must arrive to keep that memory from waiting requests.
const MAX_TURNOVER_SECONDS: u64 = 60;
/// Closing while a client still sends resets the connection, and it may never see the refusal.
const LINGER: Duration = Duration::from_secs(5);
const MAX_GZIP_RATIO: u64 = 1032;

pub struct Received {
    pub bytes: Bytes,
    pub is_gzip: bool,
    /// `None` up to `UNBUDGETED_BYTES`.
    pub memory: Option<Lease>,
}

/// The memory of a body that is still arriving.
struct Reservation {
    lease: Lease,
    stall_deadline: ProgressDeadline,
}

impl Reservation {
    fn new(pool: &FairPool, client: ClientId) -> Self {
        Self {
            lease: pool.open_lease(client),
            stall_deadline: ProgressDeadline::new(Instant::now(), STALL_TIMEOUT),
        }
    }

    /// Adds a chunk that brings the body to `body_length`. The body can stall while it waits here, which
    /// resolves a deadlock between bodies that each hold a part of the memory.
    async fn add_chunk(&mut self, chunk_length: usize, body_length: usize) -> Result<(), ApiError> {
        let min_rate = MIN_BYTES_PER_SECOND.max(body_length as u64 / MAX_TURNOVER_SECONDS);
        self.stall_deadline.record_bytes(chunk_length, min_rate, Instant::now());
        self.lease.status().set_stall_time(Some(self.stall_deadline.time));
        let wait_start = Instant::now();
        if !self.lease.grow(chunk_length, MAX_MEMORY_WAIT).await {
            return Err(create_memory_error());
        }
        self.stall_deadline.time += wait_start.elapsed();
        self.lease.status().set_stall_time(Some(self.stall_deadline.time));
        Ok(())
    }

    fn finish(mut self) -> Result<Lease, ApiError> {
        self.lease.make_irrevocable().then_some(self.lease).ok_or_else(create_memory_error)
    }
}

fn create_memory_error() -> ApiError {
    ApiError::unavailable(format!(
        "the bodies arriving at once are over this client's share of {MAX_BUFFERED_BODIES} times limits.max_body"
    ))
}

fn too_large(what: &str, limit: ByteSize, setting: &str) -> ApiError {
    let message = format!("the {what} is larger than the limit of {limit} (limits.{setting})");
    ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, message)
}

pub async fn receive(
    headers: &HeaderMap,
    mut body: Body,
    limits: &Limits,
    pool: &FairPool,
    client: ClientId,
) -> Result<Received, ApiError> {
    let received = collect(headers, &mut body, limits, pool, client).await;
    if received.as_ref().is_err_and(|error| error.status != StatusCode::REQUEST_TIMEOUT) {
        discard(body);
    }
    received
}

/// Reads a refused body for a while, so that its sender gets to see the answer.
pub fn discard(mut body: Body) {
    tokio::spawn(timeout(LINGER, async move { while let Some(Ok(_)) = body.frame().await {} }));
}

async fn collect(
    headers: &HeaderMap,
    body: &mut Body,
    limits: &Limits,
    pool: &FairPool,
    client: ClientId,
) -> Result<Received, ApiError> {
    let is_gzip = is_gzip(headers)?;
    let (mut chunks, mut length, mut reservation) = (Vec::new(), 0, None::<Reservation>);
    let mut deadline = ProgressDeadline::new(Instant::now(), limits.read_timeout);
    let finish = |bytes, reservation: Option<Reservation>| {
        Ok(Received { bytes, is_gzip, memory: reservation.map(Reservation::finish).transpose()? })
    };
    while !body.is_end_stream() {
        if body.size_hint().lower().saturating_add(length as u64) > limits.max_body.as_u64() {
            return Err(too_large("body", limits.max_body, "max_body"));
        }
        let next_frame = timeout_at(deadline.time, body.frame());
        let next_frame = match &reservation {
            None => next_frame.await,
            Some(reservation) => tokio::select! {
                biased;
                () = reservation.lease.status().wait_until_revoked() => return Err(create_memory_error()),
                next_frame = next_frame => next_frame,
            },
        };
        let Some(frame) = next_frame.map_err(|_| too_slow(limits))? else { break };
        let frame =
            frame.map_err(|error| ApiError::bad_request(format!("the body was cut short: {error}")))?;
        let Ok(chunk) = frame.into_data() else { continue };
        length += chunk.len();
        let arrival_time = Instant::now();
        deadline.record_bytes(chunk.len(), MIN_BYTES_PER_SECOND, arrival_time);
        if length > UNBUDGETED_BYTES {
            let reservation = reservation.get_or_insert_with(|| Reservation::new(pool, client));
            // Boxed, or every small request's future would carry its size.
            Box::pin(reservation.add_chunk(chunk.len(), length)).await?;
            // Waiting for memory isn't the sender's delay.
            deadline.time += arrival_time.elapsed();
        }
        if chunks.is_empty() && body.is_end_stream() {
            return finish(chunk, reservation);
        }
        if length > chunks.capacity() {
            // A declared length may never come, and with huge pages even untouched room takes memory.
            let declared = body.size_hint().exact().map_or(2 * length, |rest| length + rest as usize);
            chunks.reserve_exact(declared.min(4 * length) - chunks.len());
        }
        chunks.extend_from_slice(&chunk);
    }
    finish(chunks.into(), reservation)
}

fn too_slow(limits: &Limits) -> ApiError {
    let message = format!(
        "the body came too slowly: the limit is a pause of {:?} (limits.read_timeout), or less than {} a second",
        limits.read_timeout,
        ByteSize(MIN_BYTES_PER_SECOND)
    );
    ApiError::new(StatusCode::REQUEST_TIMEOUT, message)
}

fn is_gzip(headers: &HeaderMap) -> Result<bool, ApiError> {
    let Some(encoding) = headers.get(header::CONTENT_ENCODING) else { return Ok(false) };
    match encoding.as_bytes().to_ascii_lowercase().as_slice() {
        b"gzip" | b"x-gzip" => Ok(true),
        b"identity" | b"" => Ok(false),
        _ => {
            let message = format!("Content-Encoding {encoding:?} is not supported; use gzip");
            Err(ApiError::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, message))
        }
    }
}

pub fn decompress(gzip: &[u8], limits: &Limits) -> Result<Vec<u8>, ApiError> {
    let limit = limits.max_decompressed;
    // Growing by steps would hold the text twice. The trailer gives its size, but may lie.
    let declared = gzip.last_chunk().map_or(0, |&size| u32::from_le_bytes(size).into());
    let possible = limit.as_u64().min(gzip.len() as u64 * MAX_GZIP_RATIO);
    let mut plain = Vec::with_capacity(possible.min(declared) as usize + 1);
    if !gzip.is_empty() {
        let read = MultiGzDecoder::new(gzip).take(limit.as_u64() + 1).read_to_end(&mut plain);
        read.map_err(|error| ApiError::bad_request(format!("the body is not valid gzip: {error}")))?;
    }
    if plain.len() as u64 > limit.as_u64() {
        return Err(too_large("decompressed body", limit, "max_decompressed"));
    }
    Ok(plain)
}
