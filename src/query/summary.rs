//! What one field's numbers in one bin come to.

use std::ops::Range;

use super::counter::Totals;
use crate::bucket::{Point, Stats};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Statistic {
    Count,
    Min,
    Max,
    Mean,
    Sum,
    First,
    Last,
    Stddev,
    Increase,
    Resets,
    Change,
    /// From 0 to 100.
    Percentile(f64),
}

impl Statistic {
    /// Those that the documents hold, which every long row has.
    pub const STORED: [(&str, Self); 7] = [
        ("count", Self::Count),
        ("min", Self::Min),
        ("max", Self::Max),
        ("mean", Self::Mean),
        ("sum", Self::Sum),
        ("first", Self::First),
        ("last", Self::Last),
    ];

    pub fn parse(name: &str) -> Result<Self, String> {
        let percentile = name.strip_prefix('p').and_then(|rank| rank.parse().ok());
        let stored = Self::STORED.iter().find(|(known, _)| *known == name);
        match (name, stored, percentile) {
            (_, Some(&(_, stored)), _) => Ok(stored),
            ("stddev", ..) => Ok(Self::Stddev),
            ("increase", ..) => Ok(Self::Increase),
            ("resets", ..) => Ok(Self::Resets),
            ("change", ..) => Ok(Self::Change),
            ("median", ..) => Ok(Self::Percentile(50.0)),
            (_, _, Some(rank @ 0.0..=100.0)) => Ok(Self::Percentile(rank)),
            _ => Err(format!(
                "{name:?} is not count, min, max, mean, sum, first, last, stddev, increase, resets, change, \
                 median or a percentile such as p95"
            )),
        }
    }

    pub fn needs_values(self) -> bool {
        matches!(self, Self::Stddev | Self::Percentile(_)) || self.needs_counter()
    }

    pub fn needs_counter(self) -> bool {
        matches!(self, Self::Increase | Self::Resets | Self::Change)
    }

    /// Its value in a step without numbers, given the statistics of the values that hold.
    pub fn get_held(self, held: &Stats) -> Option<f64> {
        match self {
            Self::Min => Some(held.min),
            Self::Max => Some(held.max),
            Self::Mean => Some(held.mean),
            Self::First => Some(held.first),
            Self::Last => Some(held.last),
            _ => None,
        }
    }

    /// Whether it adds up over bins, so that filling a gap with it would invent an amount.
    pub fn is_total(self) -> bool {
        matches!(self, Self::Count | Self::Sum) || self.needs_counter()
    }
}

pub fn numbers(points: &[Point]) -> impl DoubleEndedIterator<Item = (u32, f64)> {
    points.iter().filter_map(|point| Some((point.offset_ms(), point.number()?)))
}

#[derive(Clone, Debug)]
pub struct Summary {
    pub stats: Stats,
    /// From the first number's time to the last one's.
    times: Range<i64>,
    /// The sum of squared distances from the mean.
    spread: f64,
    pub totals: Totals,
    /// Kept only for percentiles.
    pub values: Vec<f64>,
}

impl Summary {
    pub fn of_stats(stats: Stats, times: Range<i64>) -> Self {
        Self { stats, times, spread: 0.0, totals: Totals::default(), values: Vec::new() }
    }

    pub fn of_number(number: f64, time_ms: i64) -> Self {
        let [min, max, mean, sum, first, last] = [number; 6];
        Self::of_stats(Stats { count: 1, min, max, mean, sum, first, last }, time_ms..time_ms)
    }

    /// Leaves `totals` at zero. `None` if all of `points` are text.
    pub fn of_points(points: &[Point], hour_ms: i64, statistics: &[Statistic]) -> Option<Self> {
        let time = |(offset_ms, _): (u32, f64)| hour_ms + i64::from(offset_ms);
        let times = time(numbers(points).next()?)..time(numbers(points).next_back()?);
        let mut summary = Self::of_stats(Stats::of(points)?, times);
        let values = || numbers(points).map(|(_, number)| number);
        for statistic in statistics {
            match statistic {
                Statistic::Stddev => {
                    summary.spread = values().map(|v| (v - summary.stats.mean).powi(2)).sum()
                }
                Statistic::Percentile(_) if summary.values.is_empty() => summary.values = values().collect(),
                _ => {}
            }
        }
        Some(summary)
    }

    /// Adds a later hour, or another sensor. At one instant, what is added later counts as later.
    pub fn absorb(&mut self, other: Self) {
        let (ours, theirs) = (self.stats, other.stats);
        let weight = ours.count as f64 * theirs.count as f64 / (ours.count + theirs.count) as f64;
        self.spread += other.spread + (theirs.mean - ours.mean).powi(2) * weight;
        self.stats.append(&theirs);
        if other.times.start < self.times.start {
            (self.times.start, self.stats.first) = (other.times.start, theirs.first);
        }
        if other.times.end < self.times.end {
            self.stats.last = ours.last;
        }
        self.times.end = self.times.end.max(other.times.end);
        self.totals += other.totals;
        self.values.extend(other.values);
    }

    /// `None` where it is undefined.
    pub fn get(&mut self, statistic: Statistic) -> Option<f64> {
        let Stats { count, min, max, mean, sum, first, last } = self.stats;
        let value = match statistic {
            Statistic::Count => count as f64,
            Statistic::Min => min,
            Statistic::Max => max,
            Statistic::Mean => mean,
            Statistic::Sum => sum,
            Statistic::First => first,
            Statistic::Last => last,
            Statistic::Stddev => (self.spread / (count as f64 - 1.0)).sqrt(),
            Statistic::Increase => self.totals.increase,
            Statistic::Resets => self.totals.resets as f64,
            Statistic::Change => self.totals.change,
            Statistic::Percentile(rank) => {
                let position = rank / 100.0 * (self.values.len() - 1) as f64;
                let (_, &mut below, above) =
                    self.values.select_nth_unstable_by(position as usize, f64::total_cmp);
                between(below, above.iter().copied().reduce(f64::min).unwrap_or(below), position.fract())
            }
        };
        value.is_finite().then_some(value)
    }
}

pub fn between(from: f64, to: f64, share: f64) -> f64 {
    from + (to - from) * share
}
