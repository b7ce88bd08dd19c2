//! The data directory: one weir at a time, and one database for as long as it holds a backlog.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use serde::{Deserialize, Serialize};

use super::Settings;
use super::arrival::TimestampAllocator;
use super::aside::Aside;
use super::checkpoints::DeletionCheckpoints;
use super::commit_time::CommitTimeFile;
use super::retention::RetentionSweeper;
use crate::disk;
use crate::reading::{WriteTime, time};
use crate::wal::Wal;

const MANIFEST: &str = "weir.json";
/// Of everything in the directory.
const FORMAT: u32 = 2;

#[derive(Serialize, Deserialize)]
struct Manifest {
    format: u32,
    /// Where the backlog is going.
    destination: String,
}

/// The changes of destination that the operator has confirmed.
#[derive(Clone, Copy)]
pub struct DestinationConfirmations {
    pub move_backlog: bool,
    pub local_mongodb: bool,
}

pub struct DataDir {
    pub(super) wal: Wal,
    pub(super) aside: Aside,
    pub(super) arrival: TimestampAllocator,
    pub(super) retention: Option<RetentionSweeper>,
    pub(super) checkpoints: DeletionCheckpoints,
    pub(super) commit_time_file: CommitTimeFile,
    /// Held until the process ends.
    pub(super) lock: File,
}

impl DataDir {
    pub const LOCK: &str = "lock";
    pub const LOG: &str = "wal";
    pub const ASIDE: &str = "aside";
    /// How a destination names the `mongod` that weir runs itself.
    pub const LOCAL_DATABASE: &str = "the local MongoDB";

    /// Refuses to send a backlog to any `destination` but its own, or to switch to the local MongoDB,
    /// unless that is `confirmed`.
    pub fn open(
        path: &Path,
        destination: &str,
        confirmed: DestinationConfirmations,
        settings: &Settings,
    ) -> anyhow::Result<Self> {
        let is_new = !path.exists();
        disk::create_dir(path)?;
        let lock = lock(path.join(Self::LOCK))?;
        let manifest = Manifest::read(path)?;
        // An earlier version would cut this one's log records off as garbage, so the new format is recorded first.
        let is_outdated = manifest.as_ref().is_some_and(|manifest| manifest.format < FORMAT);
        let previous = manifest.map(|manifest| manifest.destination);
        let max_bytes = settings.wal.max_size.as_u64();
        let wal =
            Wal::open(&path.join(Self::LOG), max_bytes, || WriteTime::now().0).context("opening the log")?;
        let aside =
            Aside::open(&path.join(Self::ASIDE), max_bytes).context("opening the set-aside buckets")?;

        // An existing directory may be shared, as /tmp is, so only weir's own entries are restricted.
        let entries = [Self::LOG, Self::ASIDE].map(|name| path.join(name));
        for entry in entries.iter().map(PathBuf::as_path).chain(is_new.then_some(path)) {
            if let Err(error) = disk::restrict_to_owner(entry) {
                tracing::warn!("can't make {} private to its owner: {error}", entry.display());
            }
        }

        let has_moved = previous.as_deref() != Some(destination);
        if has_moved {
            let has_backlog = wal.bytes() > 0 || !aside.is_empty();
            if let Some(previous) = previous.as_ref().filter(|_| has_backlog && !confirmed.move_backlog) {
                bail!(
                    "it holds unflushed readings for {previous}, and this start would send them to \
                     {destination}. Start with the earlier --mongodb-uri, or pass --move-backlog"
                );
            }
            let is_confirmed = confirmed.local_mongodb || confirmed.move_backlog;
            if let Some(previous) =
                previous.filter(|it| Self::is_switch_to_local(it, destination) && !is_confirmed)
            {
                bail!(
                    "it last used {previous}, and with no mongodb_uri this start would use {destination}, which \
                     lacks those readings. Start with the earlier --mongodb-uri, or pass --confirm-local-mongodb"
                );
            }
        }
        if has_moved || is_outdated {
            let manifest = Manifest { format: FORMAT, destination: destination.to_owned() };
            disk::replace(path, MANIFEST, &serde_json::to_vec(&manifest)?)?;
        }
        wal.advance_commit_time(aside.max_write_time.0);
        let commit_time_file = CommitTimeFile::open(path, &wal).context("reading the last commit time")?;
        let checkpoints =
            DeletionCheckpoints::open(path, &wal).context("reading which deletions are done")?;
        Ok(Self {
            wal,
            aside,
            arrival: TimestampAllocator::open(path, time::now_ms()).context("reading arrival times")?,
            retention: settings
                .retention
                .map(|it| RetentionSweeper::new(it, it.load_guard(path, destination))),
            checkpoints,
            commit_time_file,
            lock,
        })
    }

    pub fn is_local_destination(destination: &str) -> bool {
        destination.starts_with(Self::LOCAL_DATABASE)
    }

    /// Whether a start would replace an external database with the local one, as a forgotten URI does.
    pub fn is_switch_to_local(previous: &str, destination: &str) -> bool {
        Self::is_local_destination(destination) && !Self::is_local_destination(previous)
    }

    /// Where the directory's backlog is going, if it has ever been used. Changes nothing.
    pub fn destination(path: &Path) -> anyhow::Result<Option<String>> {
        Ok(Manifest::read(path)?.map(|manifest| manifest.destination))
    }
}

impl Manifest {
    fn read(path: &Path) -> anyhow::Result<Option<Self>> {
        let Some(bytes) = disk::read_if_present(&path.join(MANIFEST))? else { return Ok(None) };
        let manifest: Self = serde_json::from_slice(&bytes).with_context(|| format!("reading {MANIFEST}"))?;
        let format = manifest.format;
        ensure!(format <= FORMAT, "its format is {format}, and this version of weir knows only {FORMAT}");
        Ok(Some(manifest))
    }
}

fn lock(path: PathBuf) -> anyhow::Result<File> {
    let file = File::create(path)?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => bail!("it is locked: another weir is already using it"),
        locked => Ok(locked.map(|()| file)?),
    }
}
