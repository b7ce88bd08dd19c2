//! Allocates a distinct millisecond to each untimed value of a sensor and field.

use std::hash::BuildHasher;
use std::io;
use std::path::{Path, PathBuf};

use foldhash::HashMap;
use foldhash::quality::FixedState;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::MAX_LEAD_MS;
use super::clock::{self, AllocatorClock, MAX_STEP_MS};
use crate::disk;

const FILE_NAME: &str = "arrival.json";
const PRUNE_INTERVAL_MS: i64 = 1000;
const MIN_LEASE_MS: i64 = 1000;
pub(super) const MAX_TRACKED_FIELDS: usize = 100_000;
pub(super) const MAX_LEASES: usize = 10_000;

/// Times by the hash of a sensor and field. A collision only moves a reading by a millisecond.
type TimesByField = HashMap<u64, i64>;

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum AllocationError {
    #[error(
        "the reading has no time, and the next free millisecond of its sensor and field is {lead_ms} ms ahead of \
         the clock; the limit is {MAX_LEAD_MS} ms. Send times, or at most 1,000 untimed values a second"
    )]
    Burst { lead_ms: i64 },
    #[error(
        "the reading has no time, and the server's clock has stepped back to {lead_ms} ms before times already \
         assigned; the limit is {MAX_LEAD_MS} ms. Send times, or wait for the clock (see {})",
        clock::FILE_NAME
    )]
    ClockStep { lead_ms: i64 },
}

#[derive(Default, Serialize, Deserialize)]
struct LeaseFile {
    now_ms: i64,
    /// For bursts that have run past the clock's reservation: no later time has been allocated.
    leases: TimesByField,
}

pub struct TimestampAllocator {
    directory: PathBuf,
    pub(super) clock: AllocatorClock,
    /// A field that is absent has had no time at or after the clock's.
    pub(super) last_allocated: TimesByField,
    pub(super) leases: TimesByField,
    has_unsaved_leases: bool,
    now_ms: i64,
    pruned_at_ms: i64,
    /// Scratch space for one reading.
    keys: Vec<u64>,
}

impl TimestampAllocator {
    pub fn open(directory: &Path, now_ms: i64) -> io::Result<Self> {
        let bytes = disk::read_if_present(&directory.join(FILE_NAME))?;
        let saved: Option<LeaseFile> = bytes.map(|bytes| serde_json::from_slice(&bytes)).transpose()?;
        let clock = AllocatorClock::open(directory, now_ms, saved.as_ref().map(|saved| saved.now_ms))?;
        let mut leases = saved.unwrap_or_default().leases;
        leases.retain(|_, time_ms| *time_ms <= clock.get_time_ms() + MAX_STEP_MS);
        Ok(Self {
            directory: directory.to_owned(),
            clock,
            last_allocated: leases.clone(),
            leases,
            has_unsaved_leases: false,
            now_ms,
            pruned_at_ms: now_ms,
            keys: Vec::new(),
        })
    }

    /// Sets the system time for the allocations that follow.
    pub fn set_time(&mut self, now_ms: i64) {
        self.now_ms = now_ms;
        if self.clock.is_discontinuous(now_ms) {
            // The range that the clock leaves takes over these entries. A burst that is still ahead keeps its own.
            let is_step_back = now_ms < self.clock.get_time_ms();
            let is_dropped = |_: &u64, time_ms: &mut i64| is_step_back || *time_ms < now_ms;
            let last_allocated_ms =
                self.last_allocated.extract_if(is_dropped).map(|(_, time_ms)| time_ms).max();
            self.clock.jump_to(now_ms, last_allocated_ms);
            self.has_unsaved_leases |= self.leases.extract_if(is_dropped).count() > 0;
        }
        self.clock.advance_to(now_ms);
        if (now_ms - self.pruned_at_ms).abs() > PRUNE_INTERVAL_MS {
            self.pruned_at_ms = now_ms;
            for times in [&mut self.last_allocated, &mut self.leases] {
                times.retain(|_, time_ms| *time_ms >= self.clock.get_time_ms());
                times.shrink_to(2 * times.len());
            }
        }
    }

    /// The time for one reading. [`TimestampAllocator::save`] must succeed before it is acknowledged.
    pub fn allocate_time(
        &mut self,
        sensor: &[u8],
        fields: &mut dyn Iterator<Item = &[u8]>,
    ) -> Result<i64, AllocationError> {
        self.enforce_memory_limits();
        self.keys.clear();
        self.keys.extend(fields.map(|field| FixedState::default().hash_one((sensor, field))));
        let next_free = self.keys.iter().filter_map(|key| self.last_allocated.get(key)).map(|used| used + 1);
        let next_free_ms = next_free.fold(self.clock.get_time_ms(), i64::max);
        let time_ms = self.clock.skip_used_ranges(next_free_ms);
        let lead_ms = time_ms - self.now_ms;
        if lead_ms > MAX_LEAD_MS {
            let is_burst = time_ms == next_free_ms && time_ms > self.clock.get_time_ms();
            return Err(match is_burst {
                true => AllocationError::Burst { lead_ms },
                false => AllocationError::ClockStep { lead_ms },
            });
        }
        let reserved_ms = self.clock.reserve_time();
        for &key in &self.keys {
            self.last_allocated.insert(key, time_ms);
            if time_ms > reserved_ms && self.leases.get(&key) < Some(&time_ms) {
                // Longer than needed, so that a burst saves a few times and not once per request.
                let extension_ms = ((time_ms - reserved_ms) / 4).min(MAX_LEAD_MS - lead_ms);
                self.leases.insert(key, time_ms + extension_ms.max(MIN_LEASE_MS));
                self.has_unsaved_leases = true;
            }
        }
        Ok(time_ms)
    }

    /// Halves a full table by moving the bound that all fields share past its median.
    fn enforce_memory_limits(&mut self) {
        if self.last_allocated.len() > MAX_TRACKED_FIELDS {
            self.clock.advance_to(remove_earlier_half(&mut self.last_allocated) + 1);
        }
        if self.leases.len() > MAX_LEASES {
            self.clock.extend_reservation(remove_earlier_half(&mut self.leases));
        }
    }

    /// Ensures that a restart allocates none of the times allocated so far.
    pub fn save(&mut self) -> io::Result<()> {
        self.clock.write_state()?;
        if self.has_unsaved_leases {
            let file = LeaseFile { now_ms: self.now_ms, leases: self.leases.clone() };
            disk::replace(&self.directory, FILE_NAME, &serde_json::to_vec(&file)?)?;
            self.has_unsaved_leases = false;
        }
        Ok(())
    }
}

/// Returns the latest time that it removed.
fn remove_earlier_half(times: &mut TimesByField) -> i64 {
    let median_ms = *times.values().copied().collect_vec().select_nth_unstable(times.len() / 2).1;
    times.retain(|_, time_ms| *time_ms > median_ms);
    median_ms
}
