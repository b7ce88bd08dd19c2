//! The time that orders writes to one value across instances.

use std::time::{SystemTime, UNIX_EPOCH};

use super::time::DAY_MS;

/// When a write was acknowledged, in ticks of 0.1 ms since 1970.
///
/// A correction can follow an acknowledgement within a millisecond. A finer tick would only cost storage.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct WriteTime(pub i64);

impl WriteTime {
    pub const TICKS_PER_MS: i64 = 10;
    /// The time of a write that has none recorded. Any other write is later.
    pub const UNKNOWN: Self = Self(0);

    pub fn now() -> Self {
        let since_epoch = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        Self(since_epoch.as_micros() as i64 * Self::TICKS_PER_MS / 1000)
    }

    #[inline]
    pub fn from_ms(time_ms: i64) -> Self {
        Self(time_ms.saturating_mul(Self::TICKS_PER_MS).max(0))
    }

    /// The latest time that is plausible when a clock shows this one. A later time came from a wrong clock.
    pub fn get_max_plausible(self) -> Self {
        Self(self.0 + DAY_MS * Self::TICKS_PER_MS)
    }
}
