//! Bytes to a batch and its refusals, one file per format. Pure.
//!
//! A bad reading never costs its neighbours: each decoder refuses it, finds the next one and goes on.

mod admission;
pub mod batch;
mod collisions;
pub mod json;
pub mod line_protocol;
mod number;
pub mod query_string;
mod rules;
mod scanner;
pub mod series;
pub mod syslog;
pub mod time_key;
mod untimed;

use std::borrow::Cow;
use std::sync::Arc;

use serde::Serialize;
use smol_str::SmolStr;

use crate::reading::{Batch, Draft, Fault};
pub use admission::Admission;
use collisions::CollisionDetector;
pub use number::{exact, quoted};
pub use rules::{Applied, Rules};
pub use series::SensorTags;

/// Refusals beyond this many are counted but not listed.
pub const MAX_LISTED_REFUSALS: usize = 10_000;
/// The first so many have their [`Refusal::subject`].
pub const MAX_NAMED_REFUSALS: usize = 10;
/// One reading's text: a line of line protocol, or a JSON object.
pub const MAX_LINE_BYTES: usize = 4 << 20;
const MAX_EXCERPT_BYTES: usize = 120;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
/// What firmware calls the sensor, best first.
const SENSOR_KEYS: [&str; 3] = ["sensor", "sensor_id", "device_id"];

#[derive(Clone, Debug, Serialize)]
pub struct Refusal {
    /// Among the readings of its body, from 0.
    pub index: u64,
    /// Where the reading starts, from 1.
    pub line: usize,
    pub cause: String,
    pub excerpt: String,
    /// Its sensor and location, where the excerpt is sure to be of that reading alone.
    #[serde(skip)]
    pub subject: Option<(SmolStr, Option<SmolStr>)>,
}

/// Line protocol repeats the measurement in each field's name, so a batch can outgrow its body.
#[derive(Debug, thiserror::Error)]
#[error("the readings take more than the limit of {0} bytes once decoded; send fewer at a time")]
pub struct Oversized(pub usize);

/// Why a decoder returns before the end of its body.
enum Interruption {
    Oversized,
    /// The body must be decoded again with its times indexed; see [`collisions`].
    Restart {
        expected_reading_count: usize,
    },
}

/// What decoders write into. One may take several bodies.
pub struct Decoded {
    pub batch: Batch,
    pub refusals: Vec<Refusal>,
    /// All refusals, listed or not, beside [`Fault::KINDS`].
    pub refused_by_kind: [u64; Fault::KINDS.len()],
    /// Messages that by design hold no reading.
    pub ignored: u64,
    /// The first of them that were expected to hold one, such as an uplink with an empty payload.
    pub empty_messages: Vec<Refusal>,
    pub by_rules: Applied,
    /// With the time of arrival, and scratch space.
    rules: Option<(Arc<Rules>, i64, Vec<usize>)>,
    admission: Option<Admission>,
    draft: Draft,
    collisions: CollisionDetector,
    /// Whether it may hold more than the current body.
    is_shared: bool,
    /// Whether a later rejection, too, discards the batch.
    is_atomic: bool,
    max_batch_bytes: usize,
    /// The readings seen so far in the current body, and the line number at a byte offset in it.
    seen: u64,
    line_at: (usize, usize),
    /// The index and line of each reading that waits for [`Decoded::assign_times`].
    untimed_positions: Vec<(u64, usize)>,
}

impl Decoded {
    pub fn new(expected_bytes: usize, max_batch_bytes: usize) -> Self {
        Self {
            batch: Batch::with_capacity(expected_bytes),
            refusals: Vec::new(),
            refused_by_kind: Default::default(),
            ignored: 0,
            empty_messages: Vec::new(),
            by_rules: Applied::default(),
            rules: None,
            admission: None,
            draft: Draft::default(),
            collisions: CollisionDetector::default(),
            is_shared: false,
            is_atomic: false,
            max_batch_bytes,
            seen: 0,
            line_at: (1, 0),
            untimed_positions: Vec::new(),
        }
    }

    /// For several bodies. The batch is then never replaced, so the caller may set its flags.
    pub fn into_shared(self) -> Self {
        Self { is_shared: true, ..self }
    }

    /// Applies `rules` to the readings from here on, which arrived at `now_ms`.
    #[inline]
    pub fn follow(&mut self, rules: &Arc<Rules>, now_ms: i64) {
        self.rules = (!rules.is_empty()).then(|| (rules.clone(), now_ms, Vec::new()));
    }

    /// Refuses, from here on, the readings that `admission` doesn't take.
    #[inline]
    pub fn admit(&mut self, admission: Admission) {
        self.admission = (!admission.is_open()).then_some(admission);
    }

    /// Whether there were readings, and all were outside their token's scope.
    pub fn is_forbidden(&self) -> bool {
        let out_of_scope = self.refused_by_kind[kind_index(&Fault::OutOfScope(""))];
        self.batch.readings() == 0 && out_of_scope > 0 && out_of_scope == self.refused()
    }

    /// Removes the accepted readings if any was rejected, for a request that must be stored whole or not at all.
    pub fn discard_partial_batch(&mut self) {
        self.is_atomic = true;
        if self.refused() > 0 {
            (self.batch, self.by_rules) = (Batch::with_capacity(0), Applied::default());
        }
    }

    pub fn refused(&self) -> u64 {
        self.refused_by_kind.iter().sum()
    }

    /// Calls `decode` with `body`, and once more if it returns [`Interruption::Restart`].
    #[inline(always)]
    fn decode_body(
        &mut self,
        body: &[u8],
        mut decode: impl FnMut(&[u8], &mut Self) -> Result<(), Interruption>,
    ) -> Result<(), Oversized> {
        // C strings leave NULs at the end.
        let body = &body[..body.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1)];
        // A restart would discard the results of earlier bodies.
        if std::mem::replace(&mut self.is_shared, true) {
            self.collisions.start_indexing(0);
        }
        loop {
            (self.seen, self.line_at) = (0, (1, 0));
            match decode(body, self) {
                Ok(()) => return Ok(()),
                Err(Interruption::Oversized) => return Err(Oversized(self.max_batch_bytes)),
                Err(Interruption::Restart { expected_reading_count }) => {
                    let (rules, admission) = (self.rules.take(), self.admission.take());
                    *self = Self {
                        rules,
                        admission,
                        ..Self::new(body.len(), self.max_batch_bytes).into_shared()
                    };
                    self.collisions.start_indexing(expected_reading_count);
                }
            }
        }
    }

    /// Accepts the draft that was read from `body[start..end]`, or refuses it.
    #[inline(always)]
    fn finish(
        &mut self,
        body: &[u8],
        (start, end): (usize, usize),
        outcome: Result<(), Fault>,
    ) -> Result<(), Interruption> {
        if self.collisions.needs_index(&self.draft) {
            return Err(Interruption::Restart { expected_reading_count: body.len() / (end - start).max(1) });
        }
        if let Err(fault) = Fault::check_length("reading", end - start, MAX_LINE_BYTES).and(outcome) {
            self.refuse(body, (start, end), &fault);
        } else if let Err(fault) = self.accept() {
            self.refuse(body, (start, end), &fault);
        } else if self.draft.time_ms.is_none() {
            let line = self.advance_line(body, start);
            self.untimed_positions.push((self.seen, line));
        }
        self.seen += 1;
        if self.batch.memory_bytes() + self.collisions.get_memory_bytes() > self.max_batch_bytes {
            return Err(Interruption::Oversized);
        }
        Ok(())
    }

    #[inline(always)]
    fn accept(&mut self) -> Result<(), Fault> {
        if let Some(admission) = &self.admission {
            admission.locate(&mut self.draft);
        }
        let applied = match &mut self.rules {
            Some((rules, now_ms, matched)) => rules.apply(&mut self.draft, *now_ms, matched),
            None => Applied::default(),
        };
        if let Some(admission) = &mut self.admission {
            admission.check(&self.draft)?;
        }
        self.collisions.push_reading(&mut self.batch, &self.draft)?;
        self.by_rules.locations += applied.locations;
        self.by_rules.times += applied.times;
        Ok(())
    }

    /// Returns the line number at byte offset `start`, which must not decrease within a body.
    fn advance_line(&mut self, body: &[u8], start: usize) -> usize {
        let (line, offset) = self.line_at;
        self.line_at = (line + memchr::memchr_iter(b'\n', &body[offset..start]).count(), start);
        self.line_at.0
    }

    #[cold]
    fn refuse(&mut self, body: &[u8], (start, end): (usize, usize), fault: &Fault) {
        self.refused_by_kind[kind_index(fault)] += 1;
        if self.refusals.len() < MAX_LISTED_REFUSALS {
            let is_named =
                self.refusals.len() < MAX_NAMED_REFUSALS && !matches!(fault.kind(), "syntax" | "limit");
            let rejection = self.describe_reading(body, (start, end), fault, is_named);
            self.refusals.push(rejection);
        }
    }

    /// Counts a message as ignored. With a `cause`, it is listed in [`Decoded::empty_messages`].
    fn ignore_message(&mut self, body: &[u8], range: (usize, usize), cause: Option<Fault>) {
        if let Some(cause) = cause.filter(|_| self.empty_messages.len() < MAX_NAMED_REFUSALS) {
            let message = self.describe_reading(body, range, &cause, true);
            self.empty_messages.push(message);
        }
        self.ignored += 1;
        self.seen += 1;
    }

    fn describe_reading(
        &mut self,
        body: &[u8],
        (start, end): (usize, usize),
        fault: &Fault,
        is_named: bool,
    ) -> Refusal {
        let line = self.advance_line(body, start);
        let (cause, excerpt) = (fault.to_string(), excerpt(&body[start..end]));
        let sensor = str::from_utf8(&self.draft.sensor).ok().filter(|name| is_named && !name.is_empty());
        let subject = sensor.map(|sensor| (sensor.into(), self.draft.location().map(SmolStr::from)));
        Refusal { index: self.seen, line, cause, excerpt, subject }
    }
}

fn kind_index(fault: &Fault) -> usize {
    Fault::KINDS.iter().position(|&kind| kind == fault.kind()).expect("every kind is listed")
}

/// The start of some input, to show to its sender.
fn excerpt(input: &[u8]) -> String {
    String::from_utf8_lossy(input[..input.len().min(MAX_EXCERPT_BYTES)].trim_ascii()).into_owned()
}

/// Where the line that holds `offset` ends, its newline included.
fn end_of_line(body: &[u8], offset: usize) -> usize {
    memchr::memchr(b'\n', &body[offset..]).map_or(body.len(), |length| offset + length + 1)
}

/// Passes over what may lie between readings. Joined files have a byte-order mark at each seam.
#[inline]
fn skip_padding(body: &[u8], mut at: usize) -> usize {
    loop {
        match &body[at..] {
            [b' ' | b'\t' | b'\r' | b'\n' | 0, ..] => at += 1,
            rest if rest.starts_with(BYTE_ORDER_MARK) => at += BYTE_ORDER_MARK.len(),
            _ => return at,
        }
    }
}

/// Whether a body of unknown format is JSON rather than line protocol.
pub fn is_json(body: &[u8]) -> bool {
    matches!(body.get(skip_padding(body, 0)), Some(b'{' | b'['))
}

/// The body as UTF-8, if a byte-order mark says that it is UTF-16, as Windows PowerShell writes files.
#[inline]
pub fn to_utf8(body: &[u8]) -> Cow<'_, [u8]> {
    match encoding_rs::Encoding::for_bom(body) {
        Some((encoding, _)) if encoding != encoding_rs::UTF_8 => {
            encoding.decode(body).0.into_owned().into_bytes().into()
        }
        _ => body.into(),
    }
}

#[cfg(test)]
mod tests;
