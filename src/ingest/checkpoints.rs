//! Which deletions in the log are finished.
//!
//! A replay skips a sensor's records up to its last finished deletion, that deletion included. So it neither
//! restores deleted values nor repeats the work.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use smol_str::SmolStr;

use crate::disk;
use crate::wal::{Position, Wal};

const FILE: &str = "settled.json";

/// For each sensor with a finished deletion in the log, where the last one ends.
#[derive(Clone)]
pub struct DeletionCheckpoints {
    dir: PathBuf,
    through: BTreeMap<SmolStr, u64>,
}

impl DeletionCheckpoints {
    pub fn open(dir: &Path, wal: &Wal) -> io::Result<Self> {
        let saved = disk::read_if_present(&dir.join(FILE))?;
        let through = saved.map(|saved| serde_json::from_slice(&saved)).transpose()?.unwrap_or_default();
        let mut checkpoints = Self { dir: dir.to_owned(), through };
        // An emptied log starts again at zero, and its new records must not be skipped.
        let end = wal.end().0;
        if checkpoints.through.values().any(|&through| through > end) {
            checkpoints.through.values_mut().for_each(|through| *through = end.min(*through));
            checkpoints.save(wal)?;
        }
        Ok(checkpoints)
    }

    /// Whether `sensor` has no more need of the record that ends at `end`.
    #[inline]
    pub fn covers(&self, sensor: &str, end: Position) -> bool {
        self.through.get(sensor).is_some_and(|&through| end.0 <= through)
    }

    /// Durably records that the deletion of `sensor` that ends at `end` is finished.
    pub fn record_deletion(&mut self, sensor: &SmolStr, end: Position, wal: &Wal) -> io::Result<()> {
        self.through.insert(sensor.clone(), end.0);
        self.save(wal)
    }

    fn save(&mut self, wal: &Wal) -> io::Result<()> {
        let start = wal.reader().position();
        self.through.retain(|_, through| *through > start.0);
        if self.through.is_empty() {
            return disk::remove(&self.dir.join(FILE));
        }
        disk::replace(&self.dir, FILE, &serde_json::to_vec(&self.through)?)
    }
}
