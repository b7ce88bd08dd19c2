//! Counts what is accepted and refused, and remembers the latest refusals for `GET /v1/rejects`.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use metrics::{Counter, Histogram, counter, histogram};
use parking_lot::Mutex;
use serde::Serialize;
use smol_str::SmolStr;

use super::error::ApiError;
use crate::access::Scope;
use crate::decode::{Decoded, MAX_NAMED_REFUSALS, Refusal};
use crate::reading::{Fault, time};

const REMEMBERED: usize = 200;
/// So that one bad upload doesn't push out what other senders were told.
const REMEMBERED_PER_REQUEST: usize = MAX_NAMED_REFUSALS;
const LOG_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug)]
pub enum Protocol {
    Json,
    Line,
    QueryString,
    Udp,
}

impl Protocol {
    const ALL: [Self; 4] = [Self::Json, Self::Line, Self::QueryString, Self::Udp];

    fn name(self) -> &'static str {
        match self {
            Self::Json => "json",
            Self::Line => "line_protocol",
            Self::QueryString => "query_string",
            Self::Udp => "udp",
        }
    }
}

#[derive(Clone, Copy)]
pub struct Source {
    pub protocol: Protocol,
    pub sender: Option<SocketAddr>,
}

#[derive(Clone, Serialize)]
pub struct Reject {
    time: String,
    protocol: &'static str,
    sender: Option<SocketAddr>,
    cause: String,
    excerpt: String,
    #[serde(skip)]
    subject: Option<(SmolStr, Option<SmolStr>)>,
}

#[derive(Default)]
struct Recent {
    rejects: VecDeque<Reject>,
    logged_at: Option<Instant>,
    unlogged: u64,
}

/// Holds its metrics, so that a request looks none up.
pub struct Tally {
    accepted: [Counter; Protocol::ALL.len()],
    refused: [[Counter; Fault::KINDS.len()]; Protocol::ALL.len()],
    missing_values: Counter,
    ignored: Counter,
    locations_assigned: Counter,
    times_replaced: Counter,
    acknowledge_seconds: Histogram,
    recent: Mutex<Recent>,
}

impl Tally {
    pub(super) fn register() -> Self {
        let protocols = Protocol::ALL.map(Protocol::name);
        Self {
            accepted: protocols.map(|protocol| counter!("weir_readings_accepted_total", "protocol" => protocol)),
            refused: protocols.map(|protocol| {
                Fault::KINDS.map(|cause| counter!("weir_readings_rejected_total", "protocol" => protocol, "cause" => cause))
            }),
            missing_values: counter!("weir_values_missing_total"),
            ignored: counter!("weir_messages_ignored_total"),
            locations_assigned: counter!("weir_locations_assigned_total"),
            times_replaced: counter!("weir_times_replaced_total"),
            acknowledge_seconds: histogram!("weir_acknowledge_seconds"),
            recent: Mutex::default(),
        }
    }

    pub fn accepted(&self, protocol: Protocol, readings: u64) {
        self.accepted[protocol as usize].increment(readings);
    }

    pub fn acknowledged(&self, after: Duration) {
        self.acknowledge_seconds.record(after);
    }

    /// Notes all that decoding left out.
    pub fn decoded(&self, source: Source, decoded: &Decoded) {
        self.left_out(source.protocol, decoded);
        for refusal in decoded.refusals.iter().chain(&decoded.empty_messages).take(REMEMBERED_PER_REQUEST) {
            self.remember(source, &refusal.cause, Some(refusal));
        }
    }

    /// Counts what decoding left out or changed, without remembering it.
    pub fn left_out(&self, protocol: Protocol, decoded: &Decoded) {
        let counts = self.refused[protocol as usize].iter().zip(decoded.refused_by_kind);
        let counts = counts.chain([
            (&self.missing_values, decoded.batch.missing_values()),
            (&self.ignored, decoded.ignored),
            (&self.locations_assigned, decoded.by_rules.locations),
            (&self.times_replaced, decoded.by_rules.times),
        ]);
        counts.filter(|(_, count)| *count > 0).for_each(|(counter, count)| counter.increment(count));
    }

    pub fn refused_request(&self, source: Source, error: &ApiError) {
        counter!("weir_requests_refused_total", "status" => error.status.as_str().to_owned()).increment(1);
        self.remember(source, &error.message, None);
    }

    pub fn remember(&self, Source { protocol, sender }: Source, cause: &str, reading: Option<&Refusal>) {
        let (time, protocol) = (time::timestamp(time::now_ms()).to_string(), protocol.name());
        let (excerpt, subject) =
            reading.map(|it| (it.excerpt.clone(), it.subject.clone())).unwrap_or_default();
        let reject = Reject { time, protocol, sender, cause: cause.into(), excerpt, subject };
        let mut recent = self.recent.lock();
        recent.rejects.truncate(REMEMBERED - 1);
        recent.rejects.push_front(reject);
        if recent.logged_at.is_some_and(|at| at.elapsed() < LOG_INTERVAL) {
            recent.unlogged += 1;
            return;
        }
        recent.logged_at = Some(Instant::now());
        let unlogged = std::mem::take(&mut recent.unlogged);
        drop(recent);
        let sender = sender.map(tracing::field::display);
        tracing::warn!(protocol, sender, ?cause, unlogged, "refused input; GET /v1/rejects has more");
    }

    /// Newest first. A limited scope sees only those known to be of its own sensors.
    pub fn rejects(&self, scope: &Scope) -> Vec<Reject> {
        let is_own = |(sensor, location): &(SmolStr, Option<SmolStr>)| {
            scope.has_sensor(sensor.as_bytes()) && scope.has_location(location.as_deref())
        };
        let is_shown =
            |reject: &&Reject| scope.is_everything() || reject.subject.as_ref().is_some_and(is_own);
        self.recent.lock().rejects.iter().filter(is_shown).cloned().collect()
    }
}
