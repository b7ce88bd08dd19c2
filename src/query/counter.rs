//! The rule for `increase`, `resets` and `change`, applied to one field's numbers in time order.
//!
//! A fall from a positive value to below 90% of it is a candidate reset. If one of the next three values regains
//! the earlier value, those in between are a glitch and are ignored. Otherwise it counts as the new value.
//!
//! Glitches nest and never overlap, so the state after any four numbers doesn't depend on the earlier ones.

use std::collections::VecDeque;
use std::ops::AddAssign;

pub const LOOKAHEAD_COUNT: usize = 3;
pub const LOOKBACK_COUNT: usize = LOOKAHEAD_COUNT + 1;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Totals {
    pub increase: f64,
    pub resets: u64,
    pub change: f64,
}

impl AddAssign for Totals {
    fn add_assign(&mut self, other: Self) {
        self.increase += other.increase;
        self.resets += other.resets;
        self.change += other.change;
    }
}

/// `T` identifies the bin of a number.
#[derive(Clone)]
pub struct Counter<T> {
    /// The last number that wasn't ignored.
    baseline: Option<f64>,
    last: Option<f64>,
    /// A candidate reset and the numbers after it. Those without a bin count nowhere.
    pending: VecDeque<(f64, Option<T>)>,
    /// How many more numbers it needs before its state is independent of earlier ones.
    missing_count: usize,
}

impl<T> Default for Counter<T> {
    fn default() -> Self {
        Self { baseline: None, last: None, pending: VecDeque::new(), missing_count: LOOKBACK_COUNT }
    }
}

impl<T: Clone> Counter<T> {
    /// `earlier` are the last [`LOOKBACK_COUNT`] numbers, or all of them if there are fewer.
    pub fn from_earlier(earlier: &[f64]) -> Self {
        let mut counter = Self { missing_count: 0, ..Self::default() };
        counter.add_numbers(earlier.iter().copied(), None, &mut Vec::new());
        counter
    }

    pub fn needs_earlier(&self) -> bool {
        self.missing_count > 0
    }

    /// Returns true if a bin's totals depend on numbers that have yet to be added.
    pub fn has_pending(&self) -> bool {
        self.pending.iter().any(|(_, bin)| bin.is_some())
    }

    /// Returns the totals that are known at once. Those that needed later numbers go to `resolved`.
    pub fn add_numbers(
        &mut self,
        numbers: impl Iterator<Item = f64>,
        bin: Option<&T>,
        resolved: &mut Vec<(T, Totals)>,
    ) -> Totals {
        let (mut totals, mut previous) = (Totals::default(), self.last);
        for number in numbers {
            totals.change = number - *previous.get_or_insert(number);
            self.last = Some(number);
            self.missing_count = self.missing_count.saturating_sub(1);
            let baseline = self.baseline.unwrap_or(number);
            if self.pending.is_empty() && !is_candidate_reset(baseline, number) {
                totals.increase += number - baseline;
                self.baseline = Some(number);
            } else {
                self.pending.push_back((number, bin.cloned()));
                self.resolve_pending(false, resolved);
            }
        }
        totals
    }

    /// Resolves the pending numbers by looking at `later`, which may still be added afterwards. `later` are the
    /// next [`LOOKAHEAD_COUNT`] numbers, or all of them if there are fewer.
    pub fn resolve_with(&mut self, later: &[f64], resolved: &mut Vec<(T, Totals)>) {
        let mut preview = self.clone();
        preview.pending.extend(later.iter().map(|&number| (number, None)));
        preview.resolve_pending(true, resolved);
        self.pending.iter_mut().for_each(|(_, bin)| *bin = None);
    }

    fn resolve_pending(&mut self, is_last: bool, resolved: &mut Vec<(T, Totals)>) {
        while let (Some(baseline), Some(&(number, _))) = (self.baseline, self.pending.front()) {
            let mut totals = Totals { increase: number - baseline, ..Totals::default() };
            if is_candidate_reset(baseline, number) {
                let mut window = self.pending.iter().take(1 + LOOKAHEAD_COUNT);
                if let Some(glitch_length) = window.position(|&(later, _)| later >= baseline) {
                    self.pending.drain(..glitch_length);
                    continue;
                }
                if self.pending.len() <= LOOKAHEAD_COUNT && !is_last {
                    return;
                }
                (totals.increase, totals.resets) = (number, 1);
            }
            self.baseline = Some(number);
            resolved.extend(self.pending.pop_front().and_then(|(_, bin)| Some((bin?, totals))));
        }
    }
}

/// Divides, so that whole numbers at exactly 90% compare equal and nothing overflows.
fn is_candidate_reset(baseline: f64, number: f64) -> bool {
    number < baseline && baseline > 0.0 && number / 9.0 < baseline / 10.0
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The increase and resets of `numbers`, of which only those from `start` to `end` are in the range.
    fn count_range(numbers: &[f64], start: usize, end: usize) -> (f64, u64) {
        let mut counter = Counter::from_earlier(&numbers[start.saturating_sub(LOOKBACK_COUNT)..start]);
        let mut resolved = Vec::new();
        let mut totals = counter.add_numbers(numbers[start..end].iter().copied(), Some(&()), &mut resolved);
        counter.resolve_with(&numbers[end..numbers.len().min(end + LOOKAHEAD_COUNT)], &mut resolved);
        resolved.into_iter().for_each(|((), later)| totals += later);
        (totals.increase, totals.resets)
    }

    #[test]
    fn dips_glitches_and_resets_are_told_apart() {
        for (numbers, expected) in [
            (&[50_000.0, 49_999.5, 50_001.0][..], (1.0, 0)),
            (&[100.0, 90.0], (-10.0, 0)),
            (&[100.0, 89.0], (89.0, 1)),
            (&[100.0, 0.0, 95.0, 3.0, 100.0, 102.0], (2.0, 0)),
            (&[100.0, 0.0, 1.0, 2.0, 3.0, 100.0], (100.0, 1)),
            (&[100.0, 50.0, 0.0, 51.0, 52.0], (52.0, 1)),
            (&[0.0, -5.0, -50.0], (-50.0, 0)),
        ] {
            assert_eq!(count_range(numbers, 0, numbers.len()), expected, "{numbers:?}");
        }
    }

    #[test]
    fn ranges_add_up_wherever_they_are_split() {
        let mut random = fastrand::Rng::with_seed(12);
        for _ in 0..2000 {
            let numbers: Vec<_> = (0..14).map(|_| f64::from(random.i32(-2..22))).collect();
            let ranges = (0..14).map(|index| count_range(&numbers, index, index + 1));
            let sum = ranges.fold((0.0, 0), |sum, range| (sum.0 + range.0, sum.1 + range.1));
            assert_eq!(sum, count_range(&numbers, 0, 14), "{numbers:?}");
        }
    }
}
