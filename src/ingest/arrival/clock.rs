//! The allocator's clock: the system clock, except that it never re-enters a time range that it has used.
//!
//! After a small step back it stands still until the system clock catches up. After a large step it follows
//! the system clock, and records the range that it leaves. Its state is in one disk sector, overwritten in
//! place a few times a second and synced in the background, so that no write waits for an extra sync.

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::MAX_LEAD_MS;
use crate::disk;
use crate::reading::time::DAY_MS;

pub const FILE_NAME: &str = "arrival_clock.json";
const FILE_BYTES: usize = 512;
/// How far ahead of the clock times are reserved on disk. A restart waits for the rest of the reservation.
const RESERVATION_MS: i64 = 250;
/// A burst of up to this many readings stays within the reservation, and needs no lease of its own.
const MIN_RESERVATION_MS: i64 = 20;
pub const SYNC_INTERVAL: Duration = Duration::from_secs(1);
/// Covers the reservations that a power failure may have lost.
const UNSYNCED_MARGIN_MS: i64 = 2 * SYNC_INTERVAL.as_millis() as i64;
/// They must fit in `FILE_BYTES`.
const MAX_USED_RANGES: usize = 8;
/// Times further ahead than this came from a wrong clock. Avoiding them would reject readings for as long.
pub const MAX_STEP_MS: i64 = DAY_MS;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct ClockState {
    /// The start and the reserved end of the range in use.
    current: Option<(i64, i64)>,
    /// Earlier ranges: inclusive, sorted and disjoint.
    used_ranges: Vec<(i64, i64)>,
}

pub struct AllocatorClock {
    path: PathBuf,
    file: Option<File>,
    state: ClockState,
    written_state: ClockState,
    is_synced: bool,
    time_ms: i64,
}

impl AllocatorClock {
    /// `last_used_ms` stands in for the file, which version 0.1.0 did not write.
    pub fn open(directory: &Path, now_ms: i64, last_used_ms: Option<i64>) -> io::Result<Self> {
        let path = directory.join(FILE_NAME);
        // A power failure can leave a new file empty.
        let state = disk::read_if_present(&path)?.and_then(|bytes| serde_json::from_slice(&bytes).ok());
        let current = last_used_ms.map(|time_ms| (time_ms, time_ms + MIN_RESERVATION_MS));
        let state = state.unwrap_or(ClockState { current, used_ranges: Vec::new() });
        let mut time_ms = state.current.map_or(now_ms, |(_, reserved_ms)| reserved_ms + 1);
        match time_ms - now_ms {
            lead_ms if lead_ms > RESERVATION_MS + 1 => time_ms += UNSYNCED_MARGIN_MS,
            lead_ms => std::thread::sleep(Duration::from_millis(lead_ms.max(0) as u64)),
        }
        Ok(Self { path, file: None, written_state: state.clone(), state, is_synced: true, time_ms })
    }

    /// The earliest time that may be allocated.
    pub fn get_time_ms(&self) -> i64 {
        self.time_ms
    }

    /// Whether `now_ms` is too far from this clock to continue the current range.
    pub fn is_discontinuous(&self, now_ms: i64) -> bool {
        (now_ms - self.time_ms).abs() > MAX_LEAD_MS
    }

    /// Ends the current range, at `last_allocated_ms` if that is later than the clock, and moves to `now_ms`.
    pub fn jump_to(&mut self, now_ms: i64, last_allocated_ms: Option<i64>) {
        let ClockState { current, used_ranges } = &mut self.state;
        let end_ms = self.time_ms.max(last_allocated_ms.unwrap_or(i64::MIN));
        used_ranges.extend(current.take().map(|(start_ms, _)| (start_ms, end_ms)));
        used_ranges.retain(|&(_, end_ms)| end_ms <= now_ms + MAX_STEP_MS);
        used_ranges.sort_unstable();
        // Merges overlapping ranges, and the two oldest if there are too many.
        let mut is_over_limit = used_ranges.len() > MAX_USED_RANGES;
        used_ranges.dedup_by(|next, previous| {
            let is_merged = std::mem::take(&mut is_over_limit) || next.0 <= previous.1 + 1;
            if is_merged {
                previous.1 = previous.1.max(next.1);
            }
            is_merged
        });
        self.time_ms = now_ms;
    }

    pub fn advance_to(&mut self, time_ms: i64) {
        self.time_ms = self.skip_used_ranges(self.time_ms.max(time_ms));
    }

    /// The first time from `time_ms` on that is in no earlier range.
    #[inline]
    pub fn skip_used_ranges(&self, time_ms: i64) -> i64 {
        self.state.used_ranges.iter().fold(time_ms, |time_ms, &(start_ms, end_ms)| {
            if (start_ms..=end_ms).contains(&time_ms) { end_ms + 1 } else { time_ms }
        })
    }

    /// Marks the clock's time as in use. Returns the time up to which a restart allocates nothing.
    #[inline]
    pub fn reserve_time(&mut self) -> i64 {
        let (_, reserved_ms) = self.state.current.get_or_insert((self.time_ms, self.time_ms));
        if *reserved_ms < self.time_ms + MIN_RESERVATION_MS {
            *reserved_ms = self.time_ms + RESERVATION_MS;
        }
        *reserved_ms
    }

    pub fn extend_reservation(&mut self, until_ms: i64) {
        if let Some((_, reserved_ms)) = &mut self.state.current {
            *reserved_ms = until_ms.max(*reserved_ms);
        }
    }

    /// Writes the state if it has changed. That survives a crash of the process, but not of the machine.
    pub fn write_state(&mut self) -> io::Result<()> {
        if self.state == self.written_state {
            return Ok(());
        }
        let file = match &mut self.file {
            Some(file) => file,
            closed => {
                let mut options = File::options();
                closed.insert(options.write(true).create(true).truncate(false).mode(0o600).open(&self.path)?)
            }
        };
        let mut bytes = serde_json::to_vec(&self.state)?;
        bytes.resize(bytes.len().max(FILE_BYTES), b' ');
        file.write_all_at(&bytes, 0)?;
        self.written_state.clone_from(&self.state);
        self.is_synced = false;
        Ok(())
    }

    /// The file, if it was written since the last call. The caller syncs it without holding a lock.
    pub fn take_unsynced_file(&mut self) -> Option<io::Result<File>> {
        let was_synced = std::mem::replace(&mut self.is_synced, true);
        self.file.as_ref().filter(|_| !was_synced).map(File::try_clone)
    }
}
