//! A deadline that a peer postpones by sending bytes.

use std::time::Duration;

use tokio::time::Instant;

/// The slowest transfer that counts as progress. A GPRS link manages it.
pub const MIN_BYTES_PER_SECOND: u64 = 1 << 10;

/// Never more than `timeout` ahead, so a fast start earns no time for a later trickle.
pub struct ProgressDeadline {
    pub time: Instant,
    timeout: Duration,
}

impl ProgressDeadline {
    #[inline]
    pub fn new(now: Instant, timeout: Duration) -> Self {
        Self { time: now + timeout, timeout }
    }

    /// Postpones the deadline by the time that `byte_count` takes at `bytes_per_second`.
    #[inline]
    pub fn record_bytes(&mut self, byte_count: usize, bytes_per_second: u64, now: Instant) {
        let earned = Duration::from_micros(byte_count as u64 * 1_000_000 / bytes_per_second);
        self.time = (self.time.max(now) + earned).min(now + self.timeout);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Sends 64 MiB at once, then `byte_count` every 28 s. Returns how many of 100 such sends are in time.
    fn count_timely_sends(byte_count: usize) -> usize {
        let start = Instant::now();
        let mut deadline = ProgressDeadline::new(start, Duration::from_secs(45));
        deadline.record_bytes(64 << 20, MIN_BYTES_PER_SECOND, start);
        let send_times = (1..=100).map(|index| start + Duration::from_secs(28 * index));
        let timely = send_times.take_while(|&now| {
            let is_timely = now <= deadline.time;
            deadline.record_bytes(byte_count, MIN_BYTES_PER_SECOND, now);
            is_timely
        });
        timely.count()
    }

    #[test]
    fn earlier_bytes_earn_no_time_for_a_trickle() {
        assert_eq!([1, 20 << 10, 28 << 10].map(count_timely_sends), [1, 3, 100]);
    }
}
