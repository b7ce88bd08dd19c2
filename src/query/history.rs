//! Finds a sensor's numbers just outside a query's range, however far away they are.
//!
//! It reads statistics in windows of growing length, each once, and notes for each field the nearest hours
//! that have numbers. Values are then read from only those hours.

use std::collections::BTreeMap;
use std::ops::Range;

use itertools::Itertools;
use smol_str::SmolStr;

use super::QueryError;
use super::context::Context;
use super::hours::{Data, Hours, Need, SensorHour};
use super::selection::Selection;
use super::summary::numbers;
use crate::bucket::Hour;
use crate::memory_budget::Reservation;
use crate::reading::time::HOUR_MS;
use crate::store::Span;

const FIRST_WINDOW_HOURS: i64 = 4;
const WINDOW_GROWTH: i64 = 8;
/// The most numbers of one field that can be asked for.
const MAX_COUNT: usize = 4;
const FIELD_BYTES: usize = 256;

#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    Earlier,
    Later,
}

#[derive(Clone)]
pub struct LocatedHour {
    pub hour: Hour,
    pub location: Option<SmolStr>,
}

pub struct History {
    context: Context,
    sensor: SmolStr,
    /// All of the time on one side of the range.
    selection: Selection,
    direction: Direction,
    unread: Range<i64>,
    window_hours: i64,
    /// For each field, the nearest hours that have numbers and how many, nearest first.
    hours_by_field: BTreeMap<SmolStr, Vec<(Hour, u64)>>,
    /// The nearest hour that has any reading.
    pub nearest: Option<LocatedHour>,
    reservation: Reservation,
}

impl History {
    /// Covers the fields of `selection` before `boundary_ms`, or from it on.
    pub fn new(
        context: &Context,
        selection: &Selection,
        sensor: &SmolStr,
        direction: Direction,
        boundary_ms: i64,
    ) -> Self {
        let (from_ms, to_ms) = match direction {
            Direction::Earlier => (None, Some(boundary_ms)),
            Direction::Later => (Some(boundary_ms), None),
        };
        let selection = Selection { from_ms, to_ms, ..selection.clone() };
        Self {
            context: context.clone(),
            sensor: sensor.clone(),
            unread: selection.times(),
            selection,
            direction,
            window_hours: FIRST_WINDOW_HOURS,
            hours_by_field: BTreeMap::new(),
            nearest: None,
            reservation: context.memory.create_reservation(),
        }
    }

    /// Returns the nearest `count` numbers of each of `fields`, or as many as there are, in time order.
    pub async fn read_numbers(
        &mut self,
        fields: &[SmolStr],
        count: usize,
    ) -> Result<BTreeMap<SmolStr, Vec<f64>>, QueryError> {
        let mut needed_hours = Vec::new();
        for field in fields {
            while self.get_hours(field).iter().map(|(_, found)| found).sum::<u64>() < count as u64
                && self.read_window(|_| {}).await?
            {}
            let mut missing_count = count as u64;
            for &(hour, found) in self.get_hours(field) {
                needed_hours.extend((missing_count > 0).then_some(hour));
                missing_count = missing_count.saturating_sub(found);
            }
        }
        let spans = needed_hours.into_iter().sorted_unstable().dedup();
        let spans = spans.map(|hour| Span { sensor: self.sensor.clone(), hours: hour..hour.next() });
        let selection = self.selection.with_fields(fields.iter().cloned());
        let mut hours = Hours::of_spans(&self.context, spans.collect(), &selection, Need::Values);
        let mut numbers_by_field = BTreeMap::<_, Vec<_>>::new();
        while let Some(hour) = hours.next_anywhere().await? {
            for column in hour.values().columns() {
                let nearest = numbers_by_field.entry(column.field.clone()).or_default();
                let found = numbers(&column.points).map(|(_, number)| number);
                if self.direction == Direction::Earlier {
                    nearest.extend(found.tail(count));
                    nearest.drain(..nearest.len().saturating_sub(count));
                } else {
                    nearest.extend(found.take(count - nearest.len()));
                }
            }
        }
        Ok(numbers_by_field)
    }

    /// Returns the fields that have numbers in the nearest window that has any.
    pub async fn find_fields(&mut self) -> Result<Vec<SmolStr>, QueryError> {
        while self.hours_by_field.is_empty() && self.read_window(|_| {}).await? {}
        Ok(self.hours_by_field.keys().cloned().collect())
    }

    /// Returns the fields for which `is_known` is false and whose last number may still hold at the boundary,
    /// each with the hour of that number. Stops at a change of location, or a gap that exceeds `max_gap_ms`.
    pub async fn find_last_hours(
        &mut self,
        is_known: impl Fn(&SmolStr) -> bool,
        max_gap_ms: i64,
    ) -> Result<Vec<(SmolStr, Hour)>, QueryError> {
        let exceeds_gap =
            |earlier: Hour, later: Hour| later.start_ms() - earlier.next().start_ms() > max_gap_ms;
        let interrupts = |earlier: &LocatedHour, later: &LocatedHour| {
            earlier.location != later.location || exceeds_gap(earlier.hour, later.hour)
        };
        let boundary = Hour::of(self.unread.end);
        // The earliest hour that has been read, and the first one after the latest interruption.
        let (mut earliest, mut continuous_from) = (None::<LocatedHour>, None);
        while continuous_from.is_none()
            && !exceeds_gap(Hour::of(self.unread.end - 1), earliest.as_ref().map_or(boundary, |it| it.hour))
            && (self.selection.fields.is_empty()
                || self.selection.fields.iter().any(|it| !is_known(it) && self.get_hours(it).is_empty()))
        {
            let (mut first, mut last) = (None, None::<LocatedHour>);
            let visit = |current: &LocatedHour| {
                if last.replace(current.clone()).is_some_and(|last| interrupts(&last, current)) {
                    continuous_from = Some(current.hour);
                }
                first.get_or_insert_with(|| current.clone());
            };
            if !self.read_window(visit).await? {
                break;
            }
            if let Some((_, later)) = last.as_ref().zip(earliest.as_ref()).filter(|(a, b)| interrupts(a, b)) {
                continuous_from = Some(later.hour);
            }
            earliest = first.or(earliest);
        }
        let last_hours = self.hours_by_field.iter().map(|(field, hours)| (field.clone(), hours[0].0));
        Ok(last_hours.filter(|(field, hour)| !is_known(field) && Some(*hour) >= continuous_from).collect())
    }

    fn get_hours(&self, field: &SmolStr) -> &[(Hour, u64)] {
        self.hours_by_field.get(field).map_or(&[], Vec::as_slice)
    }

    /// Visits the next window's hours in time order. Returns false if no time is left.
    async fn read_window(&mut self, mut visit: impl FnMut(&LocatedHour)) -> Result<bool, QueryError> {
        if self.unread.is_empty() {
            return Ok(false);
        }
        let (Range { start, end }, length_ms) = (self.unread.clone(), self.window_hours * HOUR_MS);
        let window = if self.direction == Direction::Earlier {
            self.unread.end = start.max(Hour::of(end - 1).next().start_ms() - length_ms);
            self.unread.end..end
        } else {
            self.unread.start = end.min(Hour::of(start).start_ms() + length_ms);
            start..self.unread.start
        };
        let sensors = std::slice::from_ref(&self.sensor);
        let mut hours =
            Hours::of_sensors(&self.context, sensors, &self.selection.with_times(window), Need::Counts);
        let mut is_empty = true;
        while let Some(SensorHour { key, location, data, .. }) = hours.next_anywhere().await? {
            let current = LocatedHour { hour: key.hour, location };
            visit(&current);
            match data {
                Data::Stats(all, _) => {
                    all.into_iter().for_each(|(field, stats)| self.add_count(field, key.hour, stats.count))
                }
                Data::Values(slice) => slice.bucket.columns().iter().for_each(|column| {
                    self.add_count(column.field.clone(), key.hour, numbers(&column.points).count() as u64)
                }),
            }
            let rank = |hour| self.direction.rank_hour(hour);
            if self.nearest.as_ref().is_none_or(|nearest| rank(key.hour) < rank(nearest.hour)) {
                self.nearest = Some(current);
            }
            is_empty = false;
            self.reservation.resize(self.hours_by_field.len() * FIELD_BYTES).await?;
        }
        // Time without readings costs MongoDB nothing.
        self.window_hours *= WINDOW_GROWTH.pow(if is_empty { 2 } else { 1 });
        Ok(true)
    }

    fn add_count(&mut self, field: SmolStr, hour: Hour, count: u64) {
        if count == 0 {
            return;
        }
        let (hours, rank) =
            (self.hours_by_field.entry(field).or_default(), |it| self.direction.rank_hour(it));
        match hours.binary_search_by_key(&rank(hour), |&(known, _)| rank(known)) {
            Ok(index) => hours[index].1 += count,
            Err(index) => hours.insert(index, (hour, count)),
        }
        hours.truncate(MAX_COUNT);
    }
}

impl Direction {
    /// Lower for an hour that is nearer to the range.
    fn rank_hour(self, hour: Hour) -> i32 {
        if self == Self::Earlier { -hour.0 } else { hour.0 }
    }
}
