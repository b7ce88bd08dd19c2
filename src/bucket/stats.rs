//! Statistics of a field's numbers. Text stays out of them.

use super::Point;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stats {
    pub count: u64,
    pub min: f64,
    pub max: f64,
    pub mean: f64,
    /// Infinite only if the numbers add up to more than a double can hold.
    pub sum: f64,
    pub first: f64,
    pub last: f64,
}

impl Stats {
    /// Takes points in time order. `None` if none is a number.
    pub fn of(points: &[Point]) -> Option<Self> {
        let numbers = || points.iter().filter_map(Point::number);
        let first = numbers().next()?;
        let (mut count, mut min, mut max, mut sum, mut last) = (0, first, first, 0.0, first);
        for number in numbers() {
            count += 1;
            min = if number < min { number } else { min };
            max = if number > max { number } else { max };
            sum += number;
            last = number;
        }
        let mean = mean(sum, count, || numbers().map(|number| number / count as f64).sum());
        Some(Self { count, min, max, mean: mean.clamp(min, max), sum, first, last })
    }

    /// Adds the statistics of numbers measured after these.
    pub fn append(&mut self, later: &Self) {
        let count = self.count + later.count;
        let share = |stats: &Self| stats.mean * (stats.count as f64 / count as f64);
        let (min, max) = (self.min.min(later.min), self.max.max(later.max));
        let sum = self.sum + later.sum;
        let mean = mean(sum, count, || share(self) + share(later)).max(min).min(max);
        *self = Self { count, min, max, mean, sum, first: self.first, last: later.last };
    }
}

fn mean(sum: f64, count: u64, on_overflow: impl FnOnce() -> f64) -> f64 {
    if sum.is_finite() { sum / count as f64 } else { on_overflow() }
}
