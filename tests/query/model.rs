//! Random readings, and what queries over them should give, worked out the slow and obvious way.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde_json::{Value, json};

type Name = &'static str;

/// A value in the selection, with what it adds to the counter statistics.
#[derive(Clone, Copy)]
struct Sample {
    sensor: Name,
    location: Option<Name>,
    time_ms: i64,
    field: Name,
    value: f64,
    increase: f64,
    resets: u32,
    change: f64,
}

pub const HOUR_MS: i64 = 3_600_000;
/// 2026-10-23. The next four days hold the end of summer time in Europe, and the start of a week.
pub const START_MS: i64 = 1_792_713_600_000;
pub const SPAN_MS: i64 = 96 * HOUR_MS;
/// Their ids sort differently from their names.
pub const SENSORS: [&str; 5] = ["s-1", "s-10", "s-2", "s@", "sA"];

/// The last one is rare, so its neighbouring values are hours away.
pub const FIELDS: [&str; 3] = ["a", "b", "c"];

#[derive(Default)]
pub struct Model {
    /// By sensor, time and field.
    values: BTreeMap<(&'static str, i64, &'static str), f64>,
    locations: BTreeMap<(&'static str, i64), &'static str>,
}

#[derive(Debug)]
pub struct Question {
    pub step: &'static str,
    pub zone: &'static str,
    pub times: std::ops::Range<i64>,
    pub location: Option<&'static str>,
    pub by_location: bool,
    pub sensor: Option<&'static str>,
    pub field: Option<&'static str>,
}

impl Model {
    /// Adds `count` readings, some of them corrections, and returns them as JSON.
    pub fn grow(&mut self, random: &mut fastrand::Rng, count: usize) -> Value {
        let mut reading = || {
            let index = random.usize(..SENSORS.len());
            let (sensor, time_ms) = (SENSORS[index], START_MS + random.i64(0..SPAN_MS / 300_000) * 300_000);
            let location = match index {
                0 => Some(["north", "south"][random.usize(..2)]).filter(|_| random.bool()),
                1 | 2 => Some("north"),
                3 => Some("south"),
                _ => None,
            };
            self.locations.extend(location.map(|location| ((sensor, time_ms), location)));
            let mut values = json!({});
            let field_count = if index == 1 { 2 } else { random.usize(1..=2) };
            for field in &FIELDS[..if random.u8(..30) == 0 { 3 } else { field_count }] {
                let value = f64::from(random.i32(-500..5000)) / 10.0;
                self.values.insert((sensor, time_ms, field), value);
                values[field] = value.into();
            }
            json!({ "sensor": sensor, "location": location, "time": time_ms, "values": values })
        };
        (0..count).map(|_| reading()).collect()
    }

    fn location(&self, sensor: &'static str, time_ms: i64) -> Option<&'static str> {
        let hour_ms = time_ms - time_ms % HOUR_MS;
        self.locations
            .range((sensor, hour_ms)..(sensor, hour_ms + HOUR_MS))
            .next_back()
            .map(|(_, name)| *name)
    }

    /// Applies the counter rule to the whole history of each field, and only then selects.
    fn select_samples(&self, question: &Question) -> Vec<Sample> {
        let mut samples = Vec::new();
        for (sensor, field) in SENSORS.into_iter().cartesian_product(FIELDS) {
            let series = self.values.iter().filter(|(key, _)| (key.0, key.2) == (sensor, field));
            let (times, values): (Vec<_>, Vec<_>) = series.map(|(key, &value)| (key.1, value)).unzip();
            let (mut accepted, mut ignored_until) = (0, 0);
            for (index, (&time_ms, &value)) in times.iter().zip(&values).enumerate() {
                let (earlier, mut increase, mut resets) = (values[accepted], 0.0, 0);
                // The values are tenths, so this compares exactly.
                let is_fall = earlier > 0.0 && (value * 100.0).round() < (earlier * 90.0).round();
                if index >= ignored_until {
                    match (index + 1..values.len().min(index + 4)).find(|&next| values[next] >= earlier) {
                        Some(regained) if is_fall => ignored_until = regained,
                        None if is_fall => (increase, resets, accepted) = (value, 1, index),
                        _ => (increase, accepted) = (value - earlier, index),
                    }
                }
                let (location, change) = (self.location(sensor, time_ms), value - values[index.max(1) - 1]);
                samples.push(Sample { sensor, location, time_ms, field, value, increase, resets, change });
            }
        }
        samples.retain(|it| {
            question.times.contains(&it.time_ms) && question.selects(it.sensor, it.location, it.field)
        });
        samples.sort_by_key(|sample| (sample.sensor, sample.time_ms, sample.field));
        samples
    }

    pub fn readings(&self, question: &Question) -> Vec<Value> {
        let row = |Sample { sensor, location, time_ms, field, value, .. }| json!({ "sensor": sensor, "location": location, "time": time_ms, "field": field, "value": value });
        self.select_samples(question).into_iter().map(row).collect()
    }

    pub fn buckets(&self, question: &Question) -> Vec<Value> {
        self.group_rows(question).into_values().flatten().collect()
    }

    /// The rows of each sensor or location and step.
    fn group_rows(&self, question: &Question) -> BTreeMap<(Option<Name>, i64), Vec<Value>> {
        let starts = bin_starts(question);
        let mut steps = BTreeMap::<_, Vec<_>>::new();
        for sample in self.select_samples(question) {
            let start_ms = starts[starts.partition_point(|&start_ms| start_ms <= sample.time_ms) - 1];
            let group = if question.by_location { sample.location } else { Some(sample.sensor) };
            steps.entry((group, start_ms)).or_default().push(sample);
        }
        let rows = steps.into_iter().map(|((group, start_ms), mut samples)| {
            samples.sort_by_key(|sample| sample.time_ms);
            let locations = samples.iter().map(|sample| sample.location).unique();
            let rows = locations.cartesian_product(FIELDS).filter_map(|key| {
                let members = samples.iter().filter(|it| (it.location, it.field) == key).collect_vec();
                (!members.is_empty()).then(|| summarize_samples(&members, start_ms))
            });
            ((group, start_ms), rows.collect())
        });
        rows.collect()
    }

    /// Walks back from `time_ms` to the field's last value. Returns it if nothing on the way ends its hold.
    fn find_held(
        &self,
        sensor: Name,
        field: Name,
        time_ms: i64,
        max_gap_ms: i64,
    ) -> Option<(Option<Name>, i64, f64)> {
        let hour_end_ms = time_ms - time_ms % HOUR_MS + HOUR_MS;
        let mut earlier = self.values.range((sensor, 0, "")..(sensor, hour_end_ms, "")).rev().peekable();
        let location = self.location(sensor, earlier.peek()?.0.1);
        // A reading at `time_ms` renews the hold. Without one, it has ended at exactly `max_gap_ms`.
        let mut next_ms = time_ms + 1;
        for (&(_, reading_ms, reading_field), &value) in earlier.filter(|(key, _)| key.1 <= time_ms) {
            if next_ms - reading_ms > max_gap_ms || self.location(sensor, reading_ms) != location {
                return None;
            }
            if reading_field == field {
                return Some((location, reading_ms, value));
            }
            next_ms = reading_ms;
        }
        None
    }

    /// The rows with `fill=previous` or, without `max_gap_ms`, with `fill=null`. Rows without values have no
    /// `location`. A question that names a sensor must name a field.
    pub fn fill_buckets(&self, question: &Question, max_gap_ms: Option<i64>) -> Vec<Value> {
        let (mut data_rows, starts) = (self.group_rows(question), bin_starts(question));
        let first = starts.partition_point(|&start_ms| start_ms <= question.times.start) - 1;
        let starts = starts[first..].iter().copied().take_while(|&it| it < question.times.end).collect_vec();
        let mut held = BTreeMap::<_, Vec<_>>::new();
        for (sensor, field, &start_ms) in itertools::iproduct!(SENSORS, FIELDS, &starts) {
            let found =
                self.find_held(sensor, field, start_ms.max(question.times.start), max_gap_ms.unwrap_or(0));
            if let Some((location, time_ms, value)) = found.filter(|it| question.selects(sensor, it.0, field))
            {
                let group = if question.by_location { location } else { Some(sensor) };
                let sample =
                    Sample { sensor, location, time_ms, field, value, increase: 0.0, resets: 0, change: 0.0 };
                held.entry((group, start_ms, field)).or_default().push(sample);
            }
        }
        let with_rows = data_rows.iter().flat_map(|(key, rows)| {
            FIELDS
                .into_iter()
                .filter(|field| rows.iter().any(|row| row["field"] == *field))
                .map(|field| (key.0, field))
        });
        let named = question.sensor.zip(question.field).map(|(sensor, field)| (Some(sensor), field));
        let series: BTreeSet<_> =
            with_rows.chain(held.keys().map(|key| (key.0, key.2))).chain(named).collect();

        let mut rows = Vec::new();
        for (group, &start_ms) in series.iter().map(|key| key.0).dedup().cartesian_product(&starts) {
            let step_rows = data_rows.remove(&(group, start_ms)).unwrap_or_default();
            let fields = FIELDS.into_iter().filter(|&field| series.contains(&(group, field))).collect_vec();
            let create_held_row = |field| {
                let members =
                    held.get(&(group, start_ms, field))?.iter().sorted_by_key(|it| it.time_ms).collect_vec();
                let mut row = summarize_samples(&members, start_ms);
                (row["count"], row["sum"]) = (0.into(), Value::Null);
                Some(row)
            };
            let create_null_row = |field| {
                json!({
                    "sensor": group, "time": start_ms, "field": field, "count": 0,
                    "min": null, "max": null, "mean": null, "sum": null, "first": null, "last": null,
                })
            };
            let locations = step_rows.iter().map(|row| &row["location"]).dedup().collect_vec();
            if locations.is_empty() {
                rows.extend(
                    fields.iter().map(|&it| create_held_row(it).unwrap_or_else(|| create_null_row(it))),
                );
                continue;
            }
            let held_rows = fields.iter().filter_map(|&field| create_held_row(field));
            rows.extend(held_rows.filter(|row| !locations.contains(&&row["location"])));
            for (location, &field) in locations.iter().cartesian_product(&fields) {
                let candidates = step_rows.iter().cloned().chain(create_held_row(field));
                let mut matching =
                    candidates.filter(|row| row["location"] == **location && row["field"] == field);
                rows.push(matching.next().unwrap_or_else(|| create_null_row(field)));
            }
        }
        rows
    }
}

impl Question {
    fn selects(&self, sensor: Name, location: Option<Name>, field: Name) -> bool {
        self.sensor.is_none_or(|name| name == sensor)
            && self.location.is_none_or(|name| location == Some(name))
            && self.field.is_none_or(|name| name == field)
    }
}

/// `members` are in time order, and have one location and field.
fn summarize_samples(members: &[&Sample], start_ms: i64) -> Value {
    let mut values: Vec<f64> = members.iter().map(|member| member.value).collect();
    let (count, sum, first, last) =
        (values.len(), values.iter().sum::<f64>(), values[0], values[values.len() - 1]);
    let mean = sum / count as f64;
    let variance = values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / (count as f64 - 1.0);
    values.sort_by(f64::total_cmp);
    let rank = 0.9 * (count - 1) as f64;
    let p90 =
        values[rank.floor() as usize] * (1.0 - rank.fract()) + values[rank.ceil() as usize] * rank.fract();
    let Sample { sensor, location, field, .. } = members[0];
    json!({
        "sensor": sensor, "location": location, "time": start_ms, "field": field, "count": count,
        "min": values[0], "max": values[count - 1], "mean": mean, "sum": sum, "first": first, "last": last,
        "stddev": variance.sqrt(), "p90": p90,
        "increase": members.iter().map(|member| member.increase).sum::<f64>(),
        "resets": members.iter().map(|member| member.resets).sum::<u32>(),
        "change": members.iter().map(|member| member.change).sum::<f64>(),
    })
}

/// Looks at the zone's clocks every five minutes, from well before the readings.
fn bin_starts(question: &Question) -> Vec<i64> {
    let zone = TimeZone::get(question.zone).unwrap();
    let starts_bin = |time_ms: &i64| {
        let local = zone.to_datetime(Timestamp::from_millisecond(*time_ms).unwrap());
        let minute = i32::from(local.hour()) * 60 + i32::from(local.minute());
        match question.step {
            "20m" => minute % 20 == 0,
            "1h" => minute % 60 == 0,
            "90m" => minute % 90 == 0,
            "6h" => minute % 360 == 0,
            "1d" => minute == 0,
            "1w" => minute == 0 && local.weekday() == jiff::civil::Weekday::Monday,
            _ => minute == 0 && local.day() == 1,
        }
    };
    (START_MS - 6 * SPAN_MS..START_MS + 2 * SPAN_MS).step_by(300_000).filter(starts_bin).collect()
}
