//! Works out from a file's own times whether `2024-03-14 09:00-10:00` ends in a UTC offset or is a range.

use itertools::Itertools;

use super::stamp::{self, Stamp};
use crate::reading::time::{DAY_MS, HOUR_MS};

const MAX_SAMPLES: usize = 1000;

#[derive(Default)]
pub struct RangeEvidence {
    /// The times of day before and after the dash.
    samples: Vec<(i64, i64)>,
}

/// The times of day around the dash, if `stamp` could be either. With seconds on one side only, it is no range.
pub fn split_ambiguous(text: &str, stamp: &Stamp) -> Option<(i64, i64)> {
    let end = stamp
        .zone
        .strip_prefix('-')
        .filter(|end| 2 * end.matches(':').count() == text.matches(':').count())?;
    Some((stamp.clock_ms?, stamp::parse(end)?.clock_ms?))
}

impl RangeEvidence {
    pub fn observe(&mut self, text: &str, stamp: &Stamp) {
        if self.samples.len() < MAX_SAMPLES {
            self.samples
                .extend(split_ambiguous(text, stamp).filter(|sample| self.samples.last() != Some(sample)));
        }
    }

    /// An offset is at most 12 hours west, and doesn't advance with the clock.
    pub fn shows_ranges(&self) -> bool {
        let samples = self.samples.iter().unique().collect_vec();
        let durations_ms = samples
            .iter()
            .map(|(start_ms, end_ms)| (end_ms - start_ms).rem_euclid(DAY_MS))
            .unique()
            .collect_vec();
        let is_consecutive = samples.iter().tuple_windows().all(|(one, next)| one.1 == next.0);
        samples.iter().any(|(_, end_ms)| *end_ms > 12 * HOUR_MS)
            || samples.len() > 1 && is_consecutive
            || matches!(durations_ms[..], [duration_ms] if samples.len() > 2 || (1..=HOUR_MS).contains(&duration_ms))
    }
}
