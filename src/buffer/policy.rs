//! When a bucket is due. Each flush of a bucket is a MongoDB write, so the aim is to wait.

use std::time::Duration;

use crate::bucket::Hour;
use crate::wal::Position;

/// How long stragglers get once a sensor has moved on to a later hour.
const GRACE_MS: u64 = 4000;
const BRISK_GRACE_MS: u64 = 300;
/// The same when memory is short, or the sensor is hours further. Overtaken requests still make it.
const HURRIED_GRACE_MS: u64 = 100;
/// Over a minute, so that a fleet that sends each minute with a late clock doesn't look quiet.
const QUIET_MS: u64 = 120_000;
/// A buffer of so few buckets is flushed at once, so that a first try shows up in MongoDB.
pub(super) const HANDFUL: usize = 32;
const HANDFUL_WAIT_MS: u64 = 2000;
/// A round that takes one sensor in fifty has MongoDB compress as many pages as one that takes them all.
/// So rounds are spaced by about the time that a full one would take.
const SENSORS_PER_REST_MS: u64 = 16;

/// The buffer's clock, which tests set.
#[derive(Clone, Copy, Debug)]
pub struct Moment {
    /// Monotonic, from any origin.
    pub ms: u64,
    pub hour: Hour,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub enum Pressure {
    #[default]
    None,
    /// Take the hours that sensors have left behind without the usual grace, unless they have had stragglers.
    Brisk,
    /// Take those too.
    Hurry,
    /// Take anything.
    Full,
}

/// What the world outside the buffer asks of it.
#[derive(Clone, Copy, Debug)]
pub struct Policy {
    pub max_staleness: Duration,
    pub pressure: Pressure,
    /// Buckets with readings from the log up to here are due.
    pub through: Option<Position>,
}

/// When a bucket's unflushed readings came.
#[derive(Clone, Copy, Debug)]
pub struct Age {
    pub opened_ms: u64,
    pub touched_ms: u64,
    /// The end of the log record that holds the first of them.
    pub pin: Position,
    /// Due whatever the policy.
    pub is_urgent: bool,
    /// A reading has come after its sensor had moved on.
    pub has_stragglers: bool,
    /// Its sensor fills several documents an hour, which frequent flushes would leave small and many.
    pub is_chained: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Due {
    Later,
    /// With the fleet's next round.
    Soon,
    Now,
}

impl Policy {
    /// `newest` is the latest hour of its sensor, and `buckets` how many the buffer holds.
    pub fn due(&self, age: &Age, hour: Hour, newest: Hour, buckets: usize, now: Moment) -> Due {
        let waited = |since_ms: u64, wait_ms: u64| now.ms.saturating_sub(since_ms) >= wait_ms;
        let is_backfill = hour.next() < newest;
        let grace_ms = match self.pressure {
            Pressure::Brisk if !age.has_stragglers && is_backfill => HURRIED_GRACE_MS,
            Pressure::Brisk if !age.has_stragglers => BRISK_GRACE_MS,
            Pressure::None | Pressure::Brisk => GRACE_MS,
            Pressure::Hurry | Pressure::Full => HURRIED_GRACE_MS,
        };
        let is_left = hour < newest && waited(age.touched_ms, grace_ms);
        let is_wanted = age.is_urgent || self.pressure == Pressure::Full || Some(age.pin) <= self.through;
        if is_wanted || is_left && is_backfill {
            Due::Now
        } else if is_left
            || hour < now.hour && waited(age.touched_ms, QUIET_MS)
            || waited(age.opened_ms, self.stale_ms(buckets))
            || buckets <= HANDFUL && !age.is_chained && waited(age.opened_ms, HANDFUL_WAIT_MS)
        {
            Due::Soon
        } else {
            Due::Later
        }
    }

    /// From one round of a fleet to the next.
    pub fn rest_ms(&self, sensors: usize) -> u64 {
        (sensors as u64 / SENSORS_PER_REST_MS).min(self.max_staleness.as_millis() as u64 / 10)
    }

    /// Leaves time for a rest, and for the round after it.
    fn stale_ms(&self, sensors: usize) -> u64 {
        let limit_ms = self.max_staleness.as_millis() as u64;
        limit_ms - (2 * self.rest_ms(sensors)).max(limit_ms / 20)
    }
}
