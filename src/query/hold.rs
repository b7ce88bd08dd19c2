//! Which values hold in the steps that have no number, for `fill=previous`.
//!
//! A number holds until its field's next value. It stops holding at now, at the start of an hour with another
//! location, or `max_gap` after the sensor's last reading of any field.

use std::ops::Range;

use foldhash::HashMap;
use smol_str::SmolStr;

use super::context::YieldCounter;
use super::selection::time_of;
use super::step::Grid;
use super::summary::Summary;
use crate::bucket::{Hour, Point, Stats};

/// A number, and the steps at whose start it holds.
pub struct Hold {
    pub times: Range<i64>,
    measured_ms: i64,
    number: f64,
    sensor_index: usize,
}

pub struct FinishedHold {
    pub location: Option<SmolStr>,
    pub field: SmolStr,
    pub hold: Hold,
}

/// What holds depend on apart from the readings.
#[derive(Clone)]
pub struct HoldRules {
    pub grid: Grid,
    pub times: Range<i64>,
    pub max_gap_ms: i64,
    pub now_ms: i64,
}

/// A field's latest value.
struct LastValue {
    time_ms: i64,
    /// `None` for text.
    number: Option<f64>,
    location: Option<SmolStr>,
    /// The first step that starts after `time_ms`, or the first of the range.
    next_step_ms: i64,
}

/// Follows one sensor's readings in time order.
pub struct HoldTracker {
    rules: HoldRules,
    first_step_ms: i64,
    sensor_index: usize,
    last_values: HashMap<SmolStr, LastValue>,
    /// The times at which all of the sensor's values stopped holding, ascending.
    interruptions: Vec<i64>,
    last_reading_ms: Option<i64>,
    location: Option<SmolStr>,
    pub finished: Vec<FinishedHold>,
}

impl HoldTracker {
    /// `sensor_index` ascends with the sensor's name.
    pub fn new(rules: &HoldRules, sensor_index: usize) -> Self {
        Self {
            first_step_ms: rules.grid.bin(rules.times.start).start,
            rules: rules.clone(),
            sensor_index,
            last_values: HashMap::default(),
            interruptions: Vec::new(),
            last_reading_ms: None,
            location: None,
            finished: Vec::new(),
        }
    }

    pub fn has_field(&self, field: &SmolStr) -> bool {
        self.last_values.contains_key(field)
    }

    /// Returns true if no value from before the tracked readings can hold.
    pub fn is_interrupted(&self) -> bool {
        !self.interruptions.is_empty()
    }

    pub fn estimate_bytes(&self) -> usize {
        2 * size_of_val(self.interruptions.as_slice())
            + self.last_values.capacity() * size_of::<(SmolStr, LastValue)>()
    }

    /// Adds the readings of any field at `offsets`. Call it before adding their values.
    pub fn add_readings(&mut self, hour: Hour, location: Option<&SmolStr>, offsets: &[u32]) {
        if self.location.as_ref() != location {
            self.location = location.cloned();
            let expiry_ms = self.last_reading_ms.take().map(|last_ms| last_ms + self.rules.max_gap_ms);
            self.interruptions.extend(expiry_ms.map(|expiry_ms| expiry_ms.min(hour.start_ms())));
        }
        for &offset_ms in offsets {
            let time_ms = hour.start_ms() + i64::from(offset_ms);
            let expiry_ms =
                self.last_reading_ms.replace(time_ms).map(|last_ms| last_ms + self.rules.max_gap_ms);
            self.interruptions.extend(expiry_ms.filter(|&expiry_ms| expiry_ms < time_ms));
        }
    }

    /// `points` are all in `step`, or without one all before the range.
    pub fn add_values(&mut self, field: &SmolStr, hour: Hour, points: &[Point], step: Option<&Range<i64>>) {
        let (Some(first), Some(last)) = (points.first(), points.last()) else { return };
        let value = LastValue {
            time_ms: time_of(hour, last),
            number: last.number(),
            location: self.location.clone(),
            next_step_ms: step.map_or(self.first_step_ms, |step| step.end),
        };
        let Some(previous) = self.last_values.insert(field.clone(), value) else { return };
        // A step that has a number at the same location needs no fill.
        let has_row = first.number().is_some() && previous.location == self.location;
        let end_ms = step.filter(|_| has_row).map_or(time_of(hour, first), |step| step.start);
        self.finish_value(field, previous, end_ms);
    }

    /// Takes over the fields of `later`, which has tracked only the last of the same readings.
    pub fn merge_fields(&mut self, later: Self) {
        self.last_values.extend(later.last_values);
    }

    /// Call it after the sensor's last reading in the range.
    pub fn finish_sensor(&mut self) {
        self.interruptions.extend(self.last_reading_ms.take().map(|last_ms| last_ms + self.rules.max_gap_ms));
        for (field, value) in std::mem::take(&mut self.last_values) {
            self.finish_value(&field, value, i64::MAX);
        }
    }

    fn finish_value(&mut self, field: &SmolStr, value: LastValue, next_ms: i64) {
        let LastValue { time_ms, number: Some(number), location, next_step_ms } = value else { return };
        let HoldRules { grid, times, now_ms, .. } = &self.rules;
        let interruption =
            self.interruptions[self.interruptions.partition_point(|&it| it <= time_ms)..].first();
        let end_ms = next_ms.min(*interruption.unwrap_or(&i64::MAX)).min(now_ms + 1).min(times.end);
        // The first step may start before the range, and takes what holds at the range's start.
        if end_ms > next_step_ms.max(times.start) {
            let (times, sensor_index) = (next_step_ms..grid.bin(end_ms - 1).end, self.sensor_index);
            let hold = Hold { times, measured_ms: time_ms, number, sensor_index };
            self.finished.push(FinishedHold { location, field: field.clone(), hold });
        }
    }
}

/// Steps in which the same values hold, with their statistics.
pub struct Segment {
    pub times: Range<i64>,
    pub stats: Stats,
}

/// Combines one field's holds, which ascend by sensor, into disjoint segments that end by `end_ms`.
pub async fn combine_holds(holds: &[Hold], end_ms: i64, yield_counter: &mut YieldCounter) -> Vec<Segment> {
    let by_sensor = holds.chunk_by(|a, b| a.sensor_index == b.sensor_index);
    let leaf_count = by_sensor.clone().count().next_power_of_two();
    let mut events = Vec::new();
    for (leaf, holds) in by_sensor.enumerate() {
        for hold in holds.iter().filter(|hold| hold.times.start < end_ms) {
            events.extend([(hold.times.start, leaf, Some(hold)), (hold.times.end.min(end_ms), leaf, None)]);
        }
    }
    events.sort_unstable_by_key(|&(time_ms, _, started)| (time_ms, started.is_some()));

    // A segment tree with a leaf for each sensor, so that an event costs the logarithm of their number.
    let (mut tree, mut segments) = (vec![None::<Summary>; 2 * leaf_count], Vec::new());
    for (index, &(time_ms, leaf, started)) in events.iter().enumerate() {
        let mut node = leaf_count + leaf;
        tree[node] = started.map(|hold| Summary::of_number(hold.number, hold.measured_ms));
        while node > 1 {
            node /= 2;
            let children = tree[2 * node..2 * node + 2].iter().flatten().cloned();
            tree[node] = children.reduce(|mut left, right| {
                left.absorb(right);
                left
            });
        }
        let next_ms = events.get(index + 1).map_or(time_ms, |&(next_ms, ..)| next_ms);
        if let Some(summary) = tree[1].as_ref().filter(|_| next_ms > time_ms) {
            segments.push(Segment { times: time_ms..next_ms, stats: summary.stats });
        }
        yield_counter.add_work(1 + leaf_count.ilog2() as usize).await;
    }
    segments
}
