//! Turns sensor-hours into bins: stored statistics where a whole hour fits a bin, and values elsewhere.
//!
//! Counters and held values depend on readings before the range. The scan therefore starts a little earlier,
//! and a sensor's [`History`] is read only if that warm-up doesn't have enough.

use std::collections::BTreeSet;
use std::ops::Range;

use foldhash::HashMap;
use itertools::Itertools;
use smol_str::SmolStr;

use super::QueryError;
use super::bins::{BinKey, Groups};
use super::context::Context;
use super::counter::{Counter, LOOKAHEAD_COUNT, LOOKBACK_COUNT, Totals};
use super::history::{Direction, History};
use super::hold::{HoldRules, HoldTracker};
use super::hours::{Data, Hours, Need, SensorHour};
use super::selection::{Selection, clip_to_hour, time_of, within};
use super::step::{Grid, Step};
use super::summary::{Statistic, Summary, numbers};
use crate::bucket::{Column, Hour, Point};
use crate::memory_budget::Reservation;
use crate::reading::time::{self, HOUR_MS};
use crate::store::Slice;

/// Within these bounds, the warm-up is as long as the range.
const WARM_UP_MS: Range<i64> = 5 * 60_000..4 * HOUR_MS;
const COUNTER_BYTES: usize = 384;

#[derive(Clone)]
pub struct RollupOptions {
    pub grid: Grid,
    pub statistics: Vec<Statistic>,
    /// Sensors share bins, so their first and last numbers need times.
    pub is_by_location: bool,
    pub has_fill: bool,
    /// Set for `fill=previous`.
    pub max_gap_ms: Option<i64>,
    /// The request names the sensors, so they get filled rows even without a number in the range.
    pub requires_rows: bool,
}

pub struct Rollup {
    context: Context,
    selection: Selection,
    options: RollupOptions,
    hours: Hours,
    warm_up_start_ms: i64,
    has_counters: bool,
    hold_rules: Option<HoldRules>,
    /// The bin last looked up, which the next hour usually falls in too.
    bin: Range<i64>,
    sensor_count: usize,
    sensor: SensorState,
    reservation: Reservation,
}

#[derive(Default)]
struct SensorState {
    name: SmolStr,
    counters: HashMap<SmolStr, Counter<BinKey>>,
    /// The fields whose counters have a candidate reset in some bin.
    pending_fields: BTreeSet<SmolStr>,
    earlier: Option<History>,
    holds: Option<HoldTracker>,
    is_in_range: bool,
    has_rows: bool,
    /// The last selected location in the range, or else the last location. `None` while it is unknown.
    location: Option<Option<SmolStr>>,
    /// Everything before this time has been added.
    added_until_ms: i64,
}

impl Rollup {
    /// `sensors` ascend. Call [`Rollup::start_sensor`] for each in turn.
    pub fn new(context: &Context, selection: Selection, sensors: &[SmolStr], options: RollupOptions) -> Self {
        let RollupOptions { grid, statistics, max_gap_ms, .. } = &options;
        let (times, now_ms) = (selection.times(), time::now_ms());
        let has_counters = statistics.iter().any(|statistic| statistic.needs_counter());
        let hold_rules = max_gap_ms.map(|max_gap_ms| HoldRules {
            grid: grid.clone(),
            times: times.clone(),
            max_gap_ms,
            now_ms,
        });
        let splits_most_hours = matches!(grid.step, Step::Clock(step_ms) if step_ms < HOUR_MS);
        let need = if hold_rules.is_some() {
            Need::ValuesAndOffsets
        } else if splits_most_hours || statistics.iter().any(|statistic| statistic.needs_values()) {
            Need::Values
        } else {
            let grid = grid.clone();
            let is_cut = move |hour: Hour| hour.next().start_ms() > grid.bin(hour.start_ms()).end;
            Need::Stats { timed: options.is_by_location, except: Box::new(is_cut) }
        };
        let warm_up_ms = match selection.from_ms.is_some() && (has_counters || hold_rules.is_some()) {
            true => (times.end.min(now_ms) - times.start).clamp(WARM_UP_MS.start, WARM_UP_MS.end),
            false => 0,
        };
        let warm_up_start_ms = (times.start - warm_up_ms).max(time::EARLIEST_MS);
        Self {
            context: context.clone(),
            hours: Hours::of_sensors(
                context,
                sensors,
                &selection.with_times(warm_up_start_ms..times.end),
                need,
            ),
            selection,
            options,
            warm_up_start_ms,
            has_counters,
            hold_rules,
            bin: 0..0,
            sensor_count: 0,
            sensor: SensorState::default(),
            reservation: context.memory.create_reservation(),
        }
    }

    pub fn start_sensor(&mut self, name: &SmolStr) {
        self.sensor_count += 1;
        let holds = self.hold_rules.as_ref().map(|rules| HoldTracker::new(rules, self.sensor_count));
        self.sensor = SensorState { name: name.clone(), holds, ..SensorState::default() };
    }

    /// The time by which the current sensor's bins must end to be final. `None` while a reset is undecided.
    pub fn get_complete_until(&self) -> Option<i64> {
        self.sensor.pending_fields.is_empty().then_some(self.sensor.added_until_ms)
    }

    /// Adds the current sensor's next hour or slice to `groups`. Returns false once the sensor is finished.
    pub async fn add_next(&mut self, groups: &mut Groups) -> Result<bool, QueryError> {
        let Some(SensorHour { key, location, end_ms, data }) = self.hours.next_of(&self.sensor.name).await?
        else {
            Box::pin(self.finish_sensor(groups)).await?;
            return Ok(false);
        };
        let (hour, location) = (key.hour, location.as_ref());
        let (times, is_selected) = (self.selection.times(), self.selection.has_location(location));
        if !self.sensor.is_in_range {
            if let (Data::Values(slice), true) = (&data, hour.start_ms() < times.start) {
                self.add_warm_up(hour, location, slice);
            }
            if end_ms <= times.start {
                return Ok(true);
            }
            Box::pin(self.enter_range(groups)).await?;
        }
        if self.options.has_fill && is_selected {
            groups.add_location(hour.start_ms(), location);
            self.sensor.location = Some(location.cloned());
        }
        match data {
            Data::Stats(all, offsets) if is_selected && !all.is_empty() => {
                let start_ms = hour.start_ms();
                let times = start_ms + i64::from(offsets.start)..start_ms + i64::from(offsets.end);
                let summaries =
                    all.iter().map(|(field, stats)| (field, Summary::of_stats(*stats, times.clone())));
                groups.add_summaries(
                    bin_at(&mut self.bin, &self.options.grid, start_ms),
                    location,
                    summaries,
                )?;
                self.sensor.has_rows = true;
            }
            Data::Stats(..) => {}
            Data::Values(slice) => {
                if self.has_counters {
                    self.create_counters(hour, &slice).await?;
                }
                self.add_values(hour, location, &slice, groups)?;
            }
        }
        self.sensor.added_until_ms = end_ms;
        let holds_bytes = self.sensor.holds.as_ref().map_or(0, HoldTracker::estimate_bytes);
        self.reservation.resize(holds_bytes + self.sensor.counters.len() * COUNTER_BYTES).await?;
        Ok(true)
    }

    /// Decides the pending candidate resets by reading ahead, so that [`Rollup::get_complete_until`] has a time.
    pub async fn resolve_resets(&mut self, groups: &mut Groups) -> Result<(), QueryError> {
        self.resolve_resets_from(self.sensor.added_until_ms, groups).await
    }

    async fn resolve_resets_from(&mut self, time_ms: i64, groups: &mut Groups) -> Result<(), QueryError> {
        let fields = std::mem::take(&mut self.sensor.pending_fields).into_iter().collect_vec();
        if fields.is_empty() {
            return Ok(());
        }
        let selection = self.selection.with_fields(fields.iter().cloned());
        let mut history =
            History::new(&self.context, &selection, &self.sensor.name, Direction::Later, time_ms);
        let (later, mut resolved) = (history.read_numbers(&fields, LOOKAHEAD_COUNT).await?, Vec::new());
        for field in &fields {
            let counter = self.sensor.counters.entry(field.clone()).or_default();
            counter.resolve_with(later.get(field).map_or(&[], Vec::as_slice), &mut resolved);
            add_resolved(groups, field, &mut resolved);
        }
        Ok(())
    }

    fn add_warm_up(&mut self, hour: Hour, location: Option<&SmolStr>, slice: &Slice) {
        let warm_up = self.warm_up_start_ms..self.selection.times().start;
        self.sensor.location = Some(location.cloned());
        if let Some(holds) = &mut self.sensor.holds {
            track_before_range(holds, hour, location, slice, &warm_up);
        }
        for Column { field, points } in slice.bucket.columns().iter().filter(|_| self.has_counters) {
            let earlier = numbers(within(points, hour, &warm_up)).map(|(_, number)| number);
            self.sensor.counters.entry(field.clone()).or_default().add_numbers(
                earlier,
                None,
                &mut Vec::new(),
            );
        }
    }

    /// Finds the values that hold at the start of the range and are older than the warm-up.
    async fn enter_range(&mut self, groups: &mut Groups) -> Result<(), QueryError> {
        let Self { context, selection, sensor, .. } = self;
        sensor.is_in_range = true;
        if let Some((rules, holds)) = self.hold_rules.as_ref().zip(sensor.holds.as_mut())
            && !holds.is_interrupted()
        {
            let mut history =
                History::new(context, selection, &sensor.name, Direction::Earlier, self.warm_up_start_ms);
            let last_hours =
                history.find_last_hours(|field| holds.has_field(field), rules.max_gap_ms).await?;
            if let Some(first_hour) = last_hours.iter().map(|&(_, hour)| hour).min() {
                let times = first_hour.start_ms()..rules.times.start;
                let replayed = selection.with_fields(last_hours.into_iter().map(|(field, _)| field));
                let (sensors, replayed) =
                    (std::slice::from_ref(&sensor.name), replayed.with_times(times.clone()));
                let mut hours = Hours::of_sensors(context, sensors, &replayed, Need::ValuesAndOffsets);
                let mut replay = HoldTracker::new(rules, self.sensor_count);
                while let Some(SensorHour { key, location, data, .. }) = hours.next_anywhere().await? {
                    if let Data::Values(slice) = data {
                        track_before_range(&mut replay, key.hour, location.as_ref(), &slice, &times);
                    }
                    sensor.location = Some(location);
                    self.reservation.resize(replay.estimate_bytes()).await?;
                }
                let warm_up = std::mem::replace(holds, replay);
                holds.merge_fields(warm_up);
            }
        }
        if let Some(location) = sensor.location.as_ref().filter(|_| sensor.holds.is_some())
            && selection.has_location(location.as_ref())
        {
            groups.add_location(i64::MIN, location.as_ref());
        }
        Ok(())
    }

    /// Gives each field of `slice` a counter that has had the numbers before the range.
    async fn create_counters(&mut self, hour: Hour, slice: &Slice) -> Result<(), QueryError> {
        let Self { context, selection, sensor, .. } = self;
        let is_new = |(field, points): &(&SmolStr, &[Point])| {
            sensor.counters.get(*field).is_none_or(Counter::needs_earlier) && numbers(points).next().is_some()
        };
        let fields = selection.columns(hour, &slice.bucket).filter(is_new).map(|(field, _)| field.clone());
        let fields = fields.collect_vec();
        let mut earlier = Default::default();
        if let Some(from_ms) = selection.from_ms.filter(|_| !fields.is_empty()) {
            let create_history =
                || History::new(context, selection, &sensor.name, Direction::Earlier, from_ms);
            let history = sensor.earlier.get_or_insert_with(create_history);
            earlier = Box::pin(history.read_numbers(&fields, LOOKBACK_COUNT)).await?;
        }
        for field in fields {
            let counter = Counter::from_earlier(earlier.get(&field).map_or(&[], Vec::as_slice));
            sensor.counters.insert(field, counter);
        }
        Ok(())
    }

    fn add_values(
        &mut self,
        hour: Hour,
        location: Option<&SmolStr>,
        slice: &Slice,
        groups: &mut Groups,
    ) -> Result<(), QueryError> {
        let Self { selection, options, sensor, .. } = self;
        let (is_selected, mut resolved) = (selection.has_location(location), Vec::new());
        if let Some(holds) = &mut sensor.holds {
            holds.add_readings(hour, location, slice.find_offsets(&clip_to_hour(&selection.times(), hour)));
        }
        for (field, mut points) in selection.columns(hour, &slice.bucket) {
            let mut counter = sensor.counters.get_mut(field);
            while let Some(first) = points.first() {
                let bin = bin_at(&mut self.bin, &options.grid, time_of(hour, first));
                let inside = within(points, hour, bin);
                points = &points[inside.len()..];
                if let Some(holds) = &mut sensor.holds {
                    holds.add_values(field, hour, inside, Some(bin));
                }
                let Some(mut summary) = Summary::of_points(inside, hour.start_ms(), &options.statistics)
                else {
                    continue;
                };
                // A meter counts on while it is elsewhere, and that rise isn't this location's.
                if let Some(counter) = &mut counter {
                    let key = is_selected.then(|| (bin.start, location.cloned()));
                    let found = numbers(inside).map(|(_, number)| number);
                    summary.totals = counter.add_numbers(found, key.as_ref(), &mut resolved);
                }
                if is_selected {
                    groups.add_summaries(bin, location, [(field, summary)])?;
                    sensor.has_rows = true;
                }
                add_resolved(groups, field, &mut resolved);
            }
            match counter {
                Some(counter) if counter.has_pending() => _ = sensor.pending_fields.insert(field.clone()),
                _ => _ = sensor.pending_fields.remove(field),
            }
        }
        self.move_holds(groups);
        Ok(())
    }

    fn move_holds(&mut self, groups: &mut Groups) {
        for finished in self.sensor.holds.iter_mut().flat_map(|holds| holds.finished.drain(..)) {
            if self.selection.has_location(finished.location.as_ref()) {
                groups.add_hold(finished);
                self.sensor.has_rows = true;
            }
        }
    }

    async fn finish_sensor(&mut self, groups: &mut Groups) -> Result<(), QueryError> {
        if !self.sensor.is_in_range {
            self.enter_range(groups).await?;
        }
        self.resolve_resets_from(self.selection.times().end, groups).await?;
        self.sensor.holds.iter_mut().for_each(HoldTracker::finish_sensor);
        self.move_holds(groups);
        if self.options.requires_rows {
            self.require_rows(groups).await?;
        }
        Ok(())
    }

    /// Requires rows for the named fields. Without those or any row, takes the fields nearest to the range.
    async fn require_rows(&mut self, groups: &mut Groups) -> Result<(), QueryError> {
        let Self { context, selection, sensor, .. } = self;
        let (mut fields, times) = (selection.fields.to_vec(), selection.times());
        for (direction, boundary_ms) in [(Direction::Earlier, times.start), (Direction::Later, times.end)] {
            if sensor.location.is_none() || fields.is_empty() && !sensor.has_rows {
                let all_fields = selection.with_fields([]);
                let mut history = History::new(context, &all_fields, &sensor.name, direction, boundary_ms);
                let nearest_fields = history.find_fields().await?;
                if fields.is_empty() {
                    fields = nearest_fields;
                }
                sensor.location = sensor.location.take().or(history.nearest.map(|nearest| nearest.location));
            }
        }
        let location = sensor.location.as_ref().and_then(Option::as_ref);
        if selection.has_location(location) && (sensor.location.is_some() || !self.options.is_by_location) {
            // It applies only if the sensor has no other.
            groups.add_location(times.end, location);
            groups.require_fields(location, &fields);
        }
        Ok(())
    }
}

/// Adds the part of `slice` in `times`, which ends at the start of the range.
fn track_before_range(
    holds: &mut HoldTracker,
    hour: Hour,
    location: Option<&SmolStr>,
    slice: &Slice,
    times: &Range<i64>,
) {
    holds.add_readings(hour, location, slice.find_offsets(&clip_to_hour(times, hour)));
    for Column { field, points } in slice.bucket.columns() {
        holds.add_values(field, hour, within(points, hour, times), None);
    }
}

fn add_resolved(groups: &mut Groups, field: &SmolStr, resolved: &mut Vec<(BinKey, Totals)>) {
    for (key, totals) in resolved.drain(..) {
        if let Some(summary) = groups.find_summary(&key, field) {
            summary.totals += totals;
        }
    }
}

fn bin_at<'a>(last: &'a mut Range<i64>, grid: &Grid, time_ms: i64) -> &'a Range<i64> {
    // As a method call, this would resolve to `Itertools::contains`, which advances the range.
    if !Range::contains(last, &time_ms) {
        *last = grid.bin(time_ms);
    }
    last
}
