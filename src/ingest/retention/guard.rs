//! Decides whether a sweep may run, so that a mistyped setting or a wrong clock deletes nothing.
//!
//! The cutoff of each completed sweep is saved in the data directory. A sweep runs unattended only if its
//! cutoff is at most [`MAX_ADVANCE_HOURS`] past the saved one, or if it has nothing to delete.

use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::bucket::Hour;
use crate::disk;
use crate::reading::time::{self, HOUR_MS};

const MAX_ADVANCE_HOURS: i32 = 7 * 24;
/// A cutoff that was saved further in the future than this is from a different clock.
const CLOCK_TOLERANCE_MS: i64 = HOUR_MS;

/// Why a sweep needs a confirmation.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum HoldReason {
    #[error("no earlier cutoff is saved for this database")]
    NoSavedCutoff,
    #[error("the previous cutoff, {}, is over a week earlier", format_hour(*.0))]
    CutoffJumped(Hour),
    #[error("some buckets are over a week older than the previous cutoff, {}", format_hour(*.0))]
    OlderBuckets(Hour),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct SavedCutoff {
    cutoff_ms: i64,
    saved_at_ms: i64,
}

#[derive(Default, Serialize, Deserialize)]
struct GuardFile {
    destination: String,
    latest: Option<SavedCutoff>,
    /// The cutoff from before the clock stepped back. A machine that boots in 1970 returns to it.
    before_clock_step: Option<SavedCutoff>,
}

pub struct CutoffGuard {
    directory: PathBuf,
    file_name: &'static str,
    state: GuardFile,
    confirmed: Option<Hour>,
}

impl CutoffGuard {
    /// Only reads. An unreadable file, or one for another `destination`, counts as no saved cutoff.
    pub fn load(
        directory: &Path,
        file_name: &'static str,
        destination: &str,
        confirmed: Option<Hour>,
    ) -> Self {
        let bytes = std::fs::read(directory.join(file_name)).unwrap_or_default();
        let state =
            serde_json::from_slice(&bytes).ok().filter(|it: &GuardFile| it.destination == destination);
        let state = state.unwrap_or(GuardFile { destination: destination.to_owned(), ..Default::default() });
        Self { directory: directory.to_owned(), file_name, state, confirmed }
    }

    /// The saved cutoff that is valid under the current clock.
    pub fn get_saved_cutoff(&self, now_ms: i64) -> Option<Hour> {
        let saved = [self.state.before_clock_step, self.state.latest].into_iter().flatten();
        let valid = saved.filter(|saved| saved.saved_at_ms <= now_ms + CLOCK_TOLERANCE_MS);
        valid.max_by_key(|saved| saved.saved_at_ms).map(|saved| Hour::of(saved.cutoff_ms))
    }

    /// Returns why a sweep up to `cutoff` must wait, if it must.
    /// `has_buckets_before` says whether a sweep up to the given hour would affect anything.
    pub async fn check_sweep<E, F: Future<Output = Result<bool, E>>>(
        &self,
        cutoff: Hour,
        now_ms: i64,
        has_buckets_before: impl Fn(Hour) -> F,
    ) -> Result<Option<HoldReason>, E> {
        if self.confirmed.is_some_and(|confirmed| (confirmed..=add_max_advance(confirmed)).contains(&cutoff))
        {
            return Ok(None);
        }
        let (protected_before, reason) = match self.get_saved_cutoff(now_ms) {
            None => (cutoff, HoldReason::NoSavedCutoff),
            Some(saved) if cutoff > add_max_advance(saved) => (cutoff, HoldReason::CutoffJumped(saved)),
            // The last sweep left nothing before `saved`. Much older buckets show that it was of other data:
            // before a restore, or before an instance with a longer retention wrote them.
            Some(saved) => (Hour(saved.min(cutoff).0 - MAX_ADVANCE_HOURS), HoldReason::OlderBuckets(saved)),
        };
        Ok(has_buckets_before(protected_before).await?.then_some(reason))
    }

    /// Records a completed sweep. After an error, the cutoff still applies until the process ends.
    pub fn save_cutoff(&mut self, cutoff: Hour, now_ms: i64) -> io::Result<()> {
        let GuardFile { latest, before_clock_step, .. } = &mut self.state;
        // Only until the next save, so that a cutoff from a clock that was ahead is soon dropped.
        *before_clock_step = latest.filter(|saved| saved.saved_at_ms > now_ms + CLOCK_TOLERANCE_MS);
        *latest = Some(SavedCutoff { cutoff_ms: cutoff.start_ms(), saved_at_ms: now_ms });
        disk::replace(&self.directory, self.file_name, &serde_json::to_vec(&self.state)?)
    }
}

/// The latest cutoff that may follow `cutoff` without a confirmation.
pub fn add_max_advance(cutoff: Hour) -> Hour {
    Hour(cutoff.0.saturating_add(MAX_ADVANCE_HOURS))
}

pub fn format_hour(hour: Hour) -> jiff::Timestamp {
    time::timestamp(hour.start_ms())
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use futures_util::future::ok;

    use super::*;

    const NOW: i32 = 500_000;
    const DAY: i32 = 24;
    const YEAR: i32 = 365 * DAY;

    fn load_guard(directory: &Path, confirmed: Option<i32>) -> CutoffGuard {
        CutoffGuard::load(directory, "cutoff.json", "database", confirmed.map(Hour))
    }

    fn save_cutoff(directory: &Path, cutoff: i32, now: i32) {
        load_guard(directory, None).save_cutoff(Hour(cutoff), Hour(now).start_ms()).unwrap();
    }

    fn check_sweep(guard: &CutoffGuard, cutoff: i32, now: i32, oldest_bucket: i32) -> Option<HoldReason> {
        let has_buckets_before = |hour: Hour| ok::<_, ()>(oldest_bucket < hour.0);
        let checked = guard.check_sweep(Hour(cutoff), Hour(now).start_ms(), has_buckets_before);
        checked.now_or_never().unwrap().unwrap()
    }

    #[test]
    fn a_sweep_waits_only_if_it_deletes_past_a_week_from_the_saved_cutoff() {
        let (directory, saved) = (tempfile::tempdir().unwrap(), NOW - 90 * DAY);
        let guard = load_guard(directory.path(), None);
        assert_eq!(check_sweep(&guard, saved, NOW, saved), None);
        assert_eq!(check_sweep(&guard, saved, NOW, saved - 1), Some(HoldReason::NoSavedCutoff));

        save_cutoff(directory.path(), saved, NOW);
        let (guard, week_later) = (load_guard(directory.path(), None), saved + 7 * DAY);
        assert_eq!(check_sweep(&guard, week_later, NOW, saved), None);
        assert_eq!(
            check_sweep(&guard, week_later + 1, NOW, saved),
            Some(HoldReason::CutoffJumped(Hour(saved)))
        );
        assert_eq!(check_sweep(&guard, NOW - 90, NOW, NOW - 90), None);
        assert_eq!(
            check_sweep(&guard, saved, NOW, saved - YEAR),
            Some(HoldReason::OlderBuckets(Hour(saved)))
        );

        let other = CutoffGuard::load(directory.path(), "cutoff.json", "other database", None);
        assert_eq!(check_sweep(&other, saved + 1, NOW, saved), Some(HoldReason::NoSavedCutoff));
    }

    #[test]
    fn a_confirmation_covers_only_its_own_cutoff_and_the_week_after() {
        let directory = tempfile::tempdir().unwrap();
        let guard = load_guard(directory.path(), Some(NOW - 90 * DAY));
        let is_allowed = |age_days| check_sweep(&guard, NOW - age_days * DAY, NOW, 0).is_none();
        assert_eq!([91, 90, 83, 82].map(is_allowed), [false, true, true, false]);
    }

    #[test]
    fn a_cutoff_from_a_clock_that_was_ahead_permits_nothing() {
        let directory = tempfile::tempdir().unwrap();
        save_cutoff(directory.path(), NOW + 3 * YEAR - DAY, NOW + 3 * YEAR);
        let guard = load_guard(directory.path(), None);
        assert_eq!(check_sweep(&guard, NOW - 90, NOW, NOW - 91), Some(HoldReason::NoSavedCutoff));
        assert!(check_sweep(&guard, NOW + 3 * YEAR - DAY, NOW + 3 * YEAR, NOW).is_some());
    }

    #[test]
    fn a_boot_in_1970_keeps_the_saved_cutoff() {
        let (directory, saved) = (tempfile::tempdir().unwrap(), NOW - 90 * DAY);
        save_cutoff(directory.path(), saved, NOW);
        save_cutoff(directory.path(), -90 * DAY, 0);
        assert_eq!(check_sweep(&load_guard(directory.path(), None), saved + 1, NOW + 1, saved), None);
    }
}
