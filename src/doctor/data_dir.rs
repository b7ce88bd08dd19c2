//! The data directory, looked at from outside, so that a weir may be running in it.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use indicatif::HumanBytes;
use nix::sys::statvfs::statvfs;
use nix::unistd::{AccessFlags, access};

use super::{Check, Finding, Level, counted};
use crate::ingest::DataDir;

const CHECK: Check = Check::DataDirectory;
const LOW_SPACE_BYTES: u64 = 1 << 30;

/// Whether a weir is running in it.
pub fn is_in_use(dir: &Path) -> bool {
    File::open(dir.join(DataDir::LOCK))
        .is_ok_and(|it| matches!(it.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

/// `destination` is where these settings would send readings, as the directory records it.
pub fn judge(dir: &Path, destination: &str, max_log_bytes: u64) -> Vec<Finding> {
    examine(dir, destination, max_log_bytes).unwrap_or_else(|error| {
        let remedy = "Run this as the user that runs weir, with the same --data-dir and version of weir.";
        vec![Finding::error(CHECK, format!("{}: {error:#}", dir.display()), remedy)]
    })
}

fn examine(dir: &Path, destination: &str, max_log_bytes: u64) -> anyhow::Result<Vec<Finding>> {
    let dir = &std::path::absolute(dir)?;
    let existing = dir.ancestors().find(|it| it.exists()).unwrap_or(dir);
    ensure!(existing.is_dir(), "{} is not a directory", existing.display());
    let files = [files(&dir.join(DataDir::LOG))?, files(&dir.join(DataDir::ASIDE))?].concat();
    let of_kind = |kind| files.iter().filter(move |(path, _)| path.extension().is_some_and(|it| it == kind));
    let log_bytes: u64 = of_kind("wal").map(|(_, bytes)| bytes).sum();
    let (set_aside, is_in_use, disk) = (of_kind("bucket").count(), is_in_use(dir), statvfs(existing)?);
    #[allow(clippy::unnecessary_cast, reason = "they are narrower on other systems")]
    let free_bytes = disk.blocks_available() as u64 * disk.fragment_size() as u64;

    let state = match () {
        () if is_in_use => format!("in use by a running weir, with {} of log", HumanBytes(log_bytes)),
        () if existing == dir => format!("not in use, with {} of log to flush", HumanBytes(log_bytes)),
        () => "not made yet".into(),
    };
    let text = format!("{}: {state}; {} free", dir.display(), HumanBytes(free_bytes));
    let mut findings = vec![Finding::ok(CHECK, text)];
    if !is_in_use && access(existing, AccessFlags::W_OK | AccessFlags::X_OK).is_err() {
        let level = if existing == dir { Level::Error } else { Level::Note };
        let finding = Finding::new(CHECK, level, format!("this user can't write to {}", existing.display()));
        findings.push(finding.remedy("Give it to the user that runs weir, or choose another --data-dir."));
    }
    if let Some(recorded) = DataDir::destination(dir)?.filter(|recorded| recorded != destination) {
        if is_in_use {
            findings.push(Finding::new(CHECK, Level::Note, format!("the running weir writes to {recorded}")));
        } else if log_bytes > 0 || set_aside > 0 {
            let text =
                format!("its unflushed readings are for {recorded}, and these settings name {destination}");
            let remedy = "Start weir with the earlier --mongodb-uri, or with --move-backlog.";
            findings.push(Finding::error(CHECK, text, remedy));
        } else if DataDir::is_switch_to_local(&recorded, destination) {
            let text = format!("it last used {recorded}, and these settings name {destination}");
            let remedy = "Start weir with the earlier --mongodb-uri, or with --confirm-local-mongodb.";
            findings.push(Finding::error(CHECK, text, remedy));
        }
    }
    if log_bytes >= max_log_bytes {
        let text = format!(
            "the log has reached wal.max_size, {}, so senders are refused",
            HumanBytes(max_log_bytes)
        );
        findings.push(Finding::error(CHECK, text, "Let weir reach MongoDB, or raise wal.max_size."));
    } else if free_bytes < max_log_bytes - log_bytes {
        let level = if free_bytes < LOW_SPACE_BYTES { Level::Warning } else { Level::Note };
        let text =
            format!("in an outage, the disk would fill before the log reached {}", HumanBytes(max_log_bytes));
        findings.push(Finding::new(CHECK, level, text).remedy("Make room, or lower wal.max_size."));
    }
    if set_aside > 0 {
        let text = format!("MongoDB has refused {}, now set aside", counted(set_aside, "bucket"));
        let remedy = "weir's log and POST /v1/flush give the cause. Once that is gone, weir stores them.";
        findings.push(Finding::warning(CHECK, text, remedy));
    }
    findings.extend(of_kind("damaged").map(|(path, bytes)| {
        Finding::warning(
            CHECK,
            format!(
                "{}, {}, was found damaged, and readings in it may be lost",
                path.display(),
                HumanBytes(*bytes)
            ),
            "Check the disk, send that period's readings again if you can, and delete the file.",
        )
    }));
    Ok(findings)
}

fn files(dir: &Path) -> anyhow::Result<Vec<(PathBuf, u64)>> {
    let entries = match fs::read_dir(dir) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries.with_context(|| format!("reading {}", dir.display()))?,
    };
    // A running weir removes files as they are flushed.
    Ok(entries.flatten().filter_map(|entry| Some((entry.path(), entry.metadata().ok()?.len()))).collect())
}
