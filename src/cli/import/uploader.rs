//! An import's requests, sent again while the server is busy or away.

use std::collections::VecDeque;
use std::panic::resume_unwind;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::anyhow;
use indicatif::ProgressBar;
use serde::de::DeserializeOwned;
use ureq::http::header;

use crate::cli::client::{self, Client, Server};
use crate::import::protocol::{
    BatchResponse, DecodeSettings, PROBE_PATH, ProbeRequest, ProbeResponse, SETTINGS_PATH,
};
use crate::import::staging::chunk::Chunk;
use crate::import::staging::spool::Spool;

/// Enough for the server to decode one chunk while it syncs another.
const MAX_IN_FLIGHT: usize = 3;
/// How long one request is tried while the server says to wait, and while it is away.
const BUSY_TIMEOUT: Duration = Duration::from_mins(30);
const RECONNECT_TIMEOUT: Duration = Duration::from_secs(30);
const RETRY_DELAY: Duration = Duration::from_secs(1);
const MAX_RESPONSE_BYTES: u64 = 64 << 20;

#[derive(Debug, thiserror::Error)]
pub enum RequestError {
    #[error(transparent)]
    Unreachable(anyhow::Error),
    #[error(transparent)]
    Forbidden(anyhow::Error),
    #[error(transparent)]
    Busy(anyhow::Error),
    #[error(transparent)]
    Other(#[from] anyhow::Error),
}

pub struct Uploader {
    client: Client,
    progress: ProgressBar,
    /// A server that was never there isn't waited for.
    has_connected: AtomicBool,
    has_reported_wait: AtomicBool,
}

impl Uploader {
    pub fn new(server: &Server, progress: ProgressBar) -> Self {
        Self {
            client: Client::new(server),
            progress,
            has_connected: false.into(),
            has_reported_wait: false.into(),
        }
    }

    pub fn fetch_settings(&self, mapping_name: Option<&str>) -> Result<DecodeSettings, RequestError> {
        let query = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(mapping_name.map(|name| ("mapping", name)))
            .finish();
        self.send_with_retry(&format!("{SETTINGS_PATH}?{query}"), b"", BUSY_TIMEOUT)
    }

    /// Returns whether the range is empty.
    pub fn probe(&self, request: &ProbeRequest, waits_if_busy: bool) -> Result<bool, RequestError> {
        let body = serde_json::to_vec(request).map_err(anyhow::Error::from)?;
        let busy_timeout = if waits_if_busy { BUSY_TIMEOUT } else { Duration::ZERO };
        self.send_with_retry(PROBE_PATH, &body, busy_timeout).map(|response: ProbeResponse| response.is_empty)
    }

    /// Posts every chunk to `path`, and calls `handle_response` for each in order. No two chunks have the same
    /// value, so they may arrive in any order.
    pub fn send_spool(
        &self,
        path: &str,
        activity: &'static str,
        spool: &mut Spool,
        mut handle_response: impl FnMut(Chunk, BatchResponse) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        self.progress.reset();
        self.progress.set_prefix(activity);
        self.progress.set_length(spool.count_chunks() as u64);
        thread::scope(|scope| {
            let (mut indexes, mut in_flight) = (0..spool.count_chunks(), VecDeque::new());
            loop {
                for index in indexes.by_ref().take(MAX_IN_FLIGHT - in_flight.len()) {
                    let chunk = spool.read_chunk(index)?;
                    in_flight.push_back(
                        scope.spawn(move || (self.send_with_retry(path, &chunk.batch, BUSY_TIMEOUT), chunk)),
                    );
                }
                let Some(request) = in_flight.pop_front() else { return Ok(()) };
                let (response, chunk) = request.join().unwrap_or_else(|panic| resume_unwind(panic));
                handle_response(chunk, response?)?;
                self.progress.inc(1);
            }
        })
    }

    /// Every reading has a time, so sending a request again is harmless.
    fn send_with_retry<T: DeserializeOwned>(
        &self,
        path: &str,
        body: &[u8],
        busy_timeout: Duration,
    ) -> Result<T, RequestError> {
        let (started, mut disconnected_at) = (Instant::now(), None);
        loop {
            let received =
                self.client.send(self.client.request("POST", path), body).and_then(|mut response| {
                    let body = response.body_mut().with_config().limit(MAX_RESPONSE_BYTES).read_to_vec()?;
                    Ok((response, body))
                });
            let (response, response_body) = match received {
                Ok(received) => received,
                Err(error) if !self.has_connected.load(Relaxed) => {
                    return Err(RequestError::Unreachable(error));
                }
                Err(error)
                    if disconnected_at.get_or_insert_with(Instant::now).elapsed() >= RECONNECT_TIMEOUT =>
                {
                    return Err(error.into());
                }
                Err(error) => {
                    self.wait_for_server(RETRY_DELAY, &error);
                    continue;
                }
            };
            self.has_connected.store(true, Relaxed);
            disconnected_at = None;
            let status = response.status().as_u16();
            // A write whose readings are all rejected lists them as any other does.
            if let (200 | 207 | 403 | 422, Ok(parsed)) = (status, serde_json::from_slice(&response_body)) {
                return Ok(parsed);
            }
            let retry_after = response
                .headers()
                .get(header::RETRY_AFTER)
                .and_then(|value| value.to_str().ok()?.parse().ok());
            let error = client::refusal(response.map(|_| ureq::Body::builder().data(response_body)));
            match status {
                429 | 502..=504 if started.elapsed() < busy_timeout => self.wait_for_server(
                    retry_after.map_or(RETRY_DELAY, Duration::from_secs).min(busy_timeout),
                    &error,
                ),
                429 | 502..=504 => return Err(RequestError::Busy(error)),
                403 => return Err(RequestError::Forbidden(error)),
                200..300 => return Err(anyhow!("what answers at --url isn't weir").into()),
                404 => {
                    return Err(error
                        .context("the server at --url is no weir, or is older than this command")
                        .into());
                }
                _ => return Err(error.into()),
            }
        }
    }

    fn wait_for_server(&self, delay: Duration, cause: &anyhow::Error) {
        if !self.has_reported_wait.swap(true, Relaxed) {
            self.progress.suspend(|| eprintln!("waiting for the server: {cause}"));
        }
        self.progress.set_message("(waiting for the server)");
        thread::sleep(delay);
        self.progress.set_message("");
    }
}
