//! File operations that survive a power cut.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

/// Makes the creation, renaming or removal of files in `dir` durable.
pub fn sync_dir(dir: &Path) -> io::Result<()> {
    File::open(dir)?.sync_all()
}

/// Creates `dir` and any missing parents, durably.
pub fn create_dir(dir: &Path) -> io::Result<()> {
    let dir = std::path::absolute(dir)?;
    if let Some(parent) = dir.parent().filter(|_| !dir.is_dir()) {
        create_dir(parent)?;
        fs::create_dir_all(&dir)?;
        sync_dir(parent)?;
    }
    Ok(())
}

/// Removes the permissions of group and others from `path`, if it exists.
pub fn restrict_to_owner(path: &Path) -> io::Result<()> {
    match if_present(path.metadata())?.map(|metadata| metadata.permissions().mode()) {
        Some(mode) if mode & 0o077 != 0 => {
            fs::set_permissions(path, fs::Permissions::from_mode(mode & !0o077))
        }
        _ => Ok(()),
    }
}

/// Replaces `dir/name`, so that a crash leaves either the old contents or the new. Only its owner can read it.
pub fn replace(dir: &Path, name: &str, contents: &[u8]) -> io::Result<()> {
    let temporary = dir.join(format!("{name}.tmp"));
    let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&temporary)?;
    file.write_all(contents)?;
    file.sync_data()?;
    fs::rename(temporary, dir.join(name))?;
    sync_dir(dir)
}

/// Reads a file that may not exist yet.
pub fn read_if_present(path: &Path) -> io::Result<Option<Vec<u8>>> {
    if_present(fs::read(path))
}

/// Removes a file durably. It may be gone already, as when only the sync failed last time.
pub fn remove(path: &Path) -> io::Result<()> {
    if_present(fs::remove_file(path))?;
    path.parent().map_or(Ok(()), sync_dir)
}

/// Gives a damaged file a second name, which outlives its removal even when the disk is full.
pub fn keep_damaged(path: &Path) -> io::Result<PathBuf> {
    // Names get reused; the time of the last write tells such files apart.
    let written = jiff::Timestamp::try_from(path.metadata()?.modified()?).unwrap_or_default();
    let kept = path.with_added_extension(format!("{}.damaged", written.as_millisecond()));
    if !kept.try_exists()? {
        fs::hard_link(path, &kept).or_else(|_| fs::copy(path, &kept).map(drop))?;
    }
    path.parent().map_or(Ok(()), sync_dir)?;
    Ok(kept)
}

fn if_present<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}
