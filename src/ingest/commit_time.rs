//! Keeps the log's last commit time on disk while the log is empty.
//!
//! Without it, a restart after the clock was set back would date a correction before the value that it corrects.

use std::io;
use std::path::{Path, PathBuf};

use crate::disk;
use crate::wal::Wal;

const FILE: &str = "commit_time";

pub struct CommitTimeFile {
    dir: PathBuf,
    saved: i64,
}

impl CommitTimeFile {
    /// Advances the commit time of `wal` to the saved one.
    pub fn open(dir: &Path, wal: &Wal) -> io::Result<Self> {
        let bytes = disk::read_if_present(&dir.join(FILE))?.unwrap_or_default();
        let saved = serde_json::from_slice(&bytes).unwrap_or(0);
        wal.advance_commit_time(saved);
        Ok(Self { dir: dir.to_owned(), saved })
    }

    pub fn save(&mut self, wal: &Wal) -> io::Result<()> {
        let commit_time = wal.get_last_commit_time();
        if commit_time != self.saved {
            disk::replace(&self.dir, FILE, commit_time.to_string().as_bytes())?;
            self.saved = commit_time;
        }
        Ok(())
    }
}
