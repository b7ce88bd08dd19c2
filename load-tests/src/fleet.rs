//! A seeded fleet of river sensors, each reporting once a minute.
//!
//! A value is a pure function of seed, sensor, field and minute, so any reading can be made again
//! to check what was stored.

use std::f64::consts::TAU;
use std::io::Write;
use std::ops::Range;
use std::time::{SystemTime, UNIX_EPOCH};

use fastrand::Rng;

pub const MINUTE_MS: i64 = 60_000;
pub const HOUR_MS: i64 = 60 * MINUTE_MS;
const DAY_MS: i64 = 24 * HOUR_MS;

/// The line-protocol measurement of every reading.
pub const MEASUREMENT: &str = "river";
const SENSORS_PER_LOCATION: usize = 30;

/// Names and typical levels. Further fields repeat these, numbered.
const QUANTITIES: [(&str, f64); 5] =
    [("turbidity", 12.0), ("temperature", 15.0), ("oxygen", 9.0), ("conductivity", 420.0), ("depth", 3.0)];

/// What an agent or a gateway might add to every line.
const LONG_TAGS: [(&str, &str); 8] = [
    ("agency", "department-of-water-resources"),
    ("basin", "upper-south-platte"),
    ("firmware", "4.12.7-stable"),
    ("gateway", "gateway-0042.field.example.org"),
    ("model", "multiparameter-sonde-600"),
    ("network", "lorawan-us915"),
    ("programme", "continuous-water-quality"),
    ("region", "north-america-central"),
];

pub fn now_ms() -> i64 {
    let since_epoch = SystemTime::now().duration_since(UNIX_EPOCH);
    since_epoch.expect("the clock is past 1970").as_millis() as i64
}

pub struct Fleet {
    seed: u64,
    start_ms: i64,
    minutes: usize,
    fields: Vec<String>,
    /// In the order in which they report, which is unrelated to their names.
    sensors: Vec<Sensor>,
    full_precision: bool,
    more_tags: &'static [(&'static str, &'static str)],
    /// Each reading's position in time order, unless they arrive in it.
    arrival: Option<Vec<u32>>,
}

struct Sensor {
    name: String,
    location: String,
    phase_ms: i64,
}

/// The values of one field, counted and added up.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Total {
    pub count: u64,
    pub sum: f64,
}

impl Total {
    /// Equal, but for the rounding that depends on the order of addition.
    pub fn matches(&self, other: &Self) -> bool {
        self.count == other.count && (self.sum - other.sum).abs() <= 1e-10 * self.sum.abs()
    }
}

impl Fleet {
    /// Starts at the latest midnight UTC that leaves every reading in the past, so that the time
    /// of day doesn't change how many days a run spans.
    pub fn new(seed: u64, sensors: usize, hours: usize, fields: usize) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut sensors: Vec<_> = (0..sensors)
            .map(|number| Sensor {
                name: format!("s-{number}"),
                location: format!("site-{}", number / SENSORS_PER_LOCATION),
                phase_ms: rng.i64(0..MINUTE_MS),
            })
            .collect();
        sensors.sort_by_key(|sensor| sensor.phase_ms);
        let field_name = |field: usize| {
            let (name, _) = QUANTITIES[field % QUANTITIES.len()];
            match field / QUANTITIES.len() {
                0 => name.to_owned(),
                repeat => format!("{name}_{repeat}"),
            }
        };
        Self {
            seed,
            start_ms: (now_ms() - hours as i64 * HOUR_MS) / DAY_MS * DAY_MS,
            minutes: hours * 60,
            fields: (0..fields).map(field_name).collect(),
            sensors,
            full_precision: false,
            more_tags: &[],
            arrival: None,
        }
    }

    /// Values with every digit of a double, instead of two decimals.
    pub fn with_full_precision(self, full_precision: bool) -> Self {
        Self { full_precision, ..self }
    }

    /// Ten tags instead of two.
    pub fn with_long_tags(self, long: bool) -> Self {
        Self { more_tags: if long { &LONG_TAGS } else { &[] }, ..self }
    }

    /// `rearrange` gets the readings' positions in time order, and leaves them in order of arrival.
    pub fn rearranged(self, rearrange: impl FnOnce(&mut [u32])) -> Self {
        let readings = u32::try_from(self.readings().len()).expect("too many readings to rearrange");
        let mut arrival: Vec<_> = (0..readings).collect();
        rearrange(&mut arrival);
        Self { arrival: Some(arrival), ..self }
    }

    pub fn starting_at(self, start_ms: i64) -> Self {
        Self { start_ms, ..self }
    }

    pub fn start_ms(&self) -> i64 {
        self.start_ms
    }

    /// Later than every reading.
    pub fn end_ms(&self) -> i64 {
        self.start_ms + self.minutes as i64 * MINUTE_MS
    }

    pub fn fields(&self) -> &[String] {
        &self.fields
    }

    /// Every reading, in order of arrival: time order, unless [`rearranged`](Self::rearranged).
    pub fn readings(&self) -> impl ExactSizeIterator<Item = Reading<'_>> {
        self.slice(0..self.sensors.len() * self.minutes)
    }

    pub fn slice(&self, indexes: Range<usize>) -> impl ExactSizeIterator<Item = Reading<'_>> {
        indexes.map(|index| self.reading(index))
    }

    /// The reading at `index` in order of arrival.
    pub fn reading(&self, index: usize) -> Reading<'_> {
        let index = self.arrival.as_ref().map_or(index, |arrival| arrival[index] as usize);
        let sensors = self.sensors.len();
        Reading { fleet: self, sensor: index % sensors, minute: index / sensors }
    }

    /// What a store that holds just these readings has of one of the [`fields`](Self::fields).
    pub fn total(&self, field: usize, indexes: Range<usize>) -> Total {
        let count = indexes.len() as u64;
        Total { count, sum: self.slice(indexes).map(|reading| reading.value(field)).sum() }
    }
}

/// All the fields of one sensor at one time.
#[derive(Clone, Copy)]
pub struct Reading<'a> {
    fleet: &'a Fleet,
    sensor: usize,
    minute: usize,
}

impl<'a> Reading<'a> {
    pub fn sensor(&self) -> &'a str {
        &self.fleet.sensors[self.sensor].name
    }

    pub fn location(&self) -> &'a str {
        &self.fleet.sensors[self.sensor].location
    }

    /// As keys and values.
    pub fn tags(&self) -> impl Iterator<Item = (&'a str, &'a str)> {
        let own = [("location", self.location()), ("sensor", self.sensor())];
        own.into_iter().chain(self.fleet.more_tags.iter().copied())
    }

    pub fn time_ms(&self) -> i64 {
        let phase_ms = self.fleet.sensors[self.sensor].phase_ms;
        self.fleet.start_ms + self.minute as i64 * MINUTE_MS + phase_ms
    }

    pub fn values(self) -> impl Iterator<Item = (&'a str, f64)> {
        let fields = self.fleet.fields.iter().enumerate();
        fields.map(move |(field, name)| (name.as_str(), self.value(field)))
    }

    /// Appends a line of line protocol, timed in nanoseconds, with no allocation of its own:
    /// `river,location=site-0,sensor=s-1 turbidity=3.20,temperature=14.07 1798848000123000000`.
    pub fn write_line(&self, out: &mut Vec<u8>) {
        let put = |out: &mut Vec<u8>, parts: &[&str]| {
            parts.iter().for_each(|part| out.extend_from_slice(part.as_bytes()));
        };
        let [mut whole, mut fraction] = [itoa::Buffer::new(); 2];
        put(out, &[MEASUREMENT]);
        self.tags().for_each(|(key, value)| put(out, &[",", key, "=", value]));
        for (field, (name, value)) in self.values().enumerate() {
            put(out, &[if field == 0 { " " } else { "," }, name, "="]);
            if self.fleet.full_precision {
                write!(out, "{value}").expect("a vector takes any write");
            } else {
                // Several times as fast as `{value:.2}`.
                let hundredths = (value * 100.0 + 0.5) as u64;
                let point = if hundredths % 100 < 10 { ".0" } else { "." };
                put(out, &[whole.format(hundredths / 100), point, fraction.format(hundredths % 100)]);
            }
        }
        put(out, &[" ", whole.format(self.time_ms() * 1_000_000), "\n"]);
    }

    /// The sensor's own level, moved by a daily cycle, a drift over hours, and noise.
    fn value(&self, field: usize) -> f64 {
        let series = scramble(scramble(self.fleet.seed, self.sensor), field);
        let mut traits = Rng::with_seed(series);
        let level = QUANTITIES[field % QUANTITIES.len()].1 * (0.5 + traits.f64());
        let drift_minutes = 150.0 + 400.0 * traits.f64();
        let mut wave = |minutes: f64| (TAU * (self.minute as f64 / minutes + traits.f64())).sin();
        let mut noise = Rng::with_seed(scramble(series, self.minute));
        let change = 0.15 * wave(1440.0) + 0.05 * wave(drift_minutes) + 0.02 * (noise.f64() - noise.f64());
        let value = level * (1.0 + change);
        if self.fleet.full_precision { value } else { (value * 100.0).round() / 100.0 }
    }
}

/// A seed for one part of a whole, unrelated to those of its neighbours.
pub(crate) fn scramble(seed: u64, part: usize) -> u64 {
    Rng::with_seed(Rng::with_seed(seed).u64(..) ^ part as u64).u64(..)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines(fleet: &Fleet) -> String {
        let mut out = Vec::new();
        fleet.readings().for_each(|reading| reading.write_line(&mut out));
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn the_seed_decides_the_readings() {
        let seeded = |seed| lines(&Fleet::new(seed, 5, 1, 2).starting_at(0));
        assert_eq!(seeded(1), seeded(1));
        assert_ne!(seeded(1), seeded(2));
    }

    #[test]
    fn readings_are_in_time_order_and_in_the_past() {
        let fleet = Fleet::new(1, 40, 2, 1);
        let times: Vec<_> = fleet.readings().map(|reading| reading.time_ms()).collect();
        assert_eq!(times.len(), 40 * 120);
        assert!(times.is_sorted());
        assert!(times[times.len() - 1] < fleet.end_ms() && fleet.end_ms() <= now_ms());
    }

    #[test]
    fn totals_are_those_of_the_lines() {
        let plain = || Fleet::new(1, 40, 1, 7);
        check_totals(&plain());
        check_totals(&plain().with_full_precision(true).with_long_tags(true).rearranged(<[u32]>::reverse));
    }

    fn check_totals(fleet: &Fleet) {
        let mut totals = [Total::default(); 7];
        for line in lines(fleet).lines().take(1000) {
            let fields = line.split(' ').nth(1).unwrap().split(',');
            for (total, field) in totals.iter_mut().zip(fields) {
                total.count += 1;
                total.sum += field.split_once('=').unwrap().1.parse::<f64>().unwrap();
            }
        }
        let agree = |readings| (0..7).all(|field| fleet.total(field, 0..readings).matches(&totals[field]));
        assert!(agree(1000));
        assert!(!agree(999));
    }
}
