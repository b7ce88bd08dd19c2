//! One sender: what it sends next, and what it knows of each reading that it has sent.

use std::io::Write;
use std::time::Duration;

use fastrand::Rng;
use serde_json::Value;

use crate::Http;
use crate::fleet::scramble;

/// The start of 2024, which leaves years of room before readings would lie in the future.
const START_MS: i64 = 1_704_067_200_000;
const FIELDS: [&str; 3] = ["level", "flow", "note"];
/// Half of all returns to an earlier reading stay this close, so that they meet it in the buffer.
const RECENT_SLOTS: usize = 8;

/// What the senders send. The seed and the shape decide every request.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub seed: u64,
    pub senders: usize,
    /// Named `s-0` and so on.
    pub sensors: usize,
    pub readings_per_request: usize,
    /// Between a sensor's readings.
    pub step_ms: i64,
    /// Adds a text field of this length. With a small step, hours then need several documents.
    pub text_bytes: usize,
    /// After each acknowledgement, under a continuous load.
    pub pause: Duration,
    /// Makes about one request in twenty a deletion of one reading.
    pub has_deletions: bool,
}

impl Default for Shape {
    fn default() -> Self {
        Self {
            seed: 1,
            senders: 4,
            sensors: 20,
            readings_per_request: 20,
            step_ms: 60_000,
            text_bytes: 0,
            pause: Duration::from_millis(5),
            has_deletions: false,
        }
    }
}

/// A reading's identity: the `slot`th that one sender has for one sensor.
#[derive(Clone, Copy, Debug)]
pub(super) struct Place {
    pub sender: usize,
    pub sensor: usize,
    pub slot: usize,
}

impl Shape {
    pub(super) fn fields(&self) -> &'static [&'static str] {
        &FIELDS[..if self.text_bytes > 0 { 3 } else { 2 }]
    }

    pub(super) fn time_ms(&self, place: Place) -> i64 {
        START_MS + (place.slot * self.senders + place.sender) as i64 * self.step_ms
    }

    pub(super) fn place(&self, sensor: &str, time_ms: i64) -> Option<Place> {
        let sensor = sensor.strip_prefix("s-")?.parse().ok()?;
        let step = usize::try_from((time_ms - START_MS) / self.step_ms).ok()?;
        let place = Place { sender: step % self.senders, sensor, slot: step / self.senders };
        (self.time_ms(place) == time_ms).then_some(place)
    }

    /// No two versions of a value are equal. Numbers are quarters, which any JSON parser reads exactly.
    pub(super) fn value(&self, place: Place, field: usize, version: u32) -> Value {
        let parts = [place.sender, place.sensor, place.slot, field];
        let noise = parts.into_iter().fold(self.seed, scramble) % 40_000;
        let number = f64::from(version) * 10_000.0 + noise as f64 / 4.0;
        match FIELDS[field] {
            "note" => format!("v{number:x<width$}", width = self.text_bytes - 1).into(),
            _ => number.into(),
        }
    }
}

/// Versions count from 1, and 0 is none.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct History {
    pub sent: u32,
    pub acknowledged: u32,
    /// The latest version that is a deletion.
    pub deleted: u32,
    /// Its hour has a document, so a deletion through any instance reaches it.
    pub is_flushed: bool,
}

/// Requests by their outcome, and the readings in those that were acknowledged.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tally {
    pub acknowledged: u64,
    /// Answered with any status but 200.
    pub refused: u64,
    pub unanswered: u64,
    pub readings: u64,
    pub corrections: u64,
    pub deletions: u64,
}

impl Tally {
    pub(super) fn plus(self, other: Self) -> Self {
        self.combine(other, u64::wrapping_add)
    }

    pub(super) fn since(self, earlier: Self) -> Self {
        self.combine(earlier, u64::wrapping_sub)
    }

    fn combine(self, other: Self, by: fn(u64, u64) -> u64) -> Self {
        Self {
            acknowledged: by(self.acknowledged, other.acknowledged),
            refused: by(self.refused, other.refused),
            unanswered: by(self.unanswered, other.unanswered),
            readings: by(self.readings, other.readings),
            corrections: by(self.corrections, other.corrections),
            deletions: by(self.deletions, other.deletions),
        }
    }
}

pub(super) struct Sender {
    shape: Shape,
    number: usize,
    rng: Rng,
    /// By sensor, then slot.
    pub histories: Vec<Vec<History>>,
    pub tally: Tally,
}

impl Sender {
    pub fn new(shape: Shape, number: usize) -> Self {
        let rng = Rng::with_seed(scramble(shape.seed, number));
        Self { shape, number, rng, histories: vec![Vec::new(); shape.sensors], tally: Tally::default() }
    }

    /// Makes one request to one of `weirs`, and returns whether it was acknowledged.
    pub fn send(&mut self, weirs: &[&Http]) -> bool {
        let weir = weirs[self.rng.usize(..weirs.len())];
        let deleted = (self.shape.has_deletions && self.rng.u8(..20) == 0).then(|| self.choose_deletion());
        let status = match deleted.flatten() {
            Some(place) => self.delete_reading(weir, place),
            None => self.post_readings(weir),
        };
        match status {
            Some(200) => self.tally.acknowledged += 1,
            Some(_) => self.tally.refused += 1,
            None => self.tally.unanswered += 1,
        }
        status == Some(200)
    }

    /// Notes that every acknowledged reading has been flushed.
    pub fn mark_flushed(&mut self) {
        self.histories.iter_mut().flatten().for_each(|history| history.is_flushed = history.acknowledged > 0);
    }

    fn choose_deletion(&mut self) -> Option<Place> {
        let sensor = self.rng.usize(..self.shape.sensors);
        let histories = &self.histories[sensor];
        let slot = self.rng.usize(..=histories.iter().rposition(|history| history.is_flushed)?);
        histories[slot].is_flushed.then_some(Place { sender: self.number, sensor, slot })
    }

    fn delete_reading(&mut self, weir: &Http, place: Place) -> Option<u16> {
        let time_ms = self.shape.time_ms(place);
        let history = &mut self.histories[place.sensor][place.slot];
        history.sent += 1;
        history.deleted = history.sent;
        let path = format!("/v1/readings?sensor=s-{}&from={time_ms}&to={}", place.sensor, time_ms + 1);
        let status = weir.request("DELETE", &path, &[], []).ok()?.status;
        if status == 200 {
            history.acknowledged = history.sent;
            self.tally.deletions += 1;
        }
        Some(status)
    }

    fn post_readings(&mut self, weir: &Http) -> Option<u16> {
        let readings: Vec<_> = (0..self.shape.readings_per_request).map(|_| self.next_reading()).collect();
        let mut body = Vec::new();
        for &(place, version) in &readings {
            self.write_reading(&mut body, place, version).expect("a Vec takes any write");
        }
        let status = weir.post("/v1/readings", body).ok()?.status;
        if status == 200 {
            self.acknowledge(&readings);
        }
        Some(status)
    }

    fn acknowledge(&mut self, readings: &[(Place, u32)]) {
        for &(place, version) in readings {
            let history = &mut self.histories[place.sensor][place.slot];
            self.tally.readings += 1;
            self.tally.corrections += u64::from((1..version).contains(&history.acknowledged));
            history.acknowledged = version;
        }
    }

    /// Mostly a new one. Otherwise a late one, a repeat or a correction.
    fn next_reading(&mut self) -> (Place, u32) {
        let (rng, sensor) = (&mut self.rng.fork(), self.rng.usize(..self.shape.sensors));
        let histories = &mut self.histories[sensor];
        let slot = if histories.is_empty() || rng.u8(..10) < 6 {
            // Now and then a gap is left, for a late reading to fill.
            histories.resize(histories.len() + 1 + usize::from(rng.u8(..5) == 0), History::default());
            histories.len() - 1
        } else {
            let earliest = if rng.bool() { histories.len().saturating_sub(RECENT_SLOTS) } else { 0 };
            rng.usize(earliest..histories.len())
        };
        let history = &mut histories[slot];
        history.sent += u32::from(history.sent == history.deleted || rng.u8(..3) > 0);
        (Place { sender: self.number, sensor, slot }, history.sent)
    }

    fn write_reading(&self, out: &mut Vec<u8>, place: Place, version: u32) -> std::io::Result<()> {
        write!(out, r#"{{"sensor":"s-{}","time":{}"#, place.sensor, self.shape.time_ms(place))?;
        for (field, name) in self.shape.fields().iter().enumerate() {
            write!(out, r#","{name}":{}"#, self.shape.value(place, field, version))?;
        }
        writeln!(out, "}}")
    }
}
