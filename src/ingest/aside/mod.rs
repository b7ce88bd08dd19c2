//! Buckets that MongoDB refuses, kept in a file each so that they hold up neither the log nor the buffer.
//!
//! A file holds everything of its bucket that is older than the buffer's readings and newer than MongoDB's. Only the one flush that a bucket
//! is in changes its file. Readings move from buffer to file to MongoDB and leave each only when the next
//! has them, so a query that reads in that order misses none.

mod file;

use std::collections::BTreeMap;
use std::ops::{Bound, Range};
use std::path::{Path, PathBuf};
use std::{fs, io};

use bytesize::ByteSize;
use parking_lot::Mutex;
use smol_str::SmolStr;

use crate::bucket::{Bucket, Hour, Key};
use crate::disk;
use crate::reading::WriteTime;
use file::{decode, encode};

/// Their index is in memory. Past this, refused buckets wait in the buffer as in an outage.
const MAX_BUCKETS: usize = 100_000;
const MAX_CAUSE_CHARS: usize = 300;
/// Roughly what a bucket takes in the buffer, apart from its readings.
const BUCKET_OVERHEAD_BYTES: usize = 512;

/// A budget of bytes. Its last taker may overdraw it, so that any one bucket fits.
struct Room(usize);

impl Room {
    fn take(&mut self, bytes: usize) -> bool {
        let had_room = self.0 > 0;
        self.0 = self.0.saturating_sub(bytes);
        had_room
    }
}

struct Entry {
    number: u64,
    bytes: u64,
    location: Option<SmolStr>,
    cause: String,
    /// False once a retry is known to be useless. The next start tries once more.
    is_retryable: bool,
}

#[derive(Default)]
struct Index {
    entries: BTreeMap<Key, Entry>,
    bytes: u64,
    next_number: u64,
}

impl Index {
    fn insert(&mut self, key: Key, entry: Entry) {
        self.bytes += entry.bytes;
        self.next_number = self.next_number.max(entry.number + 1);
        self.bytes -= self.entries.insert(key, entry).map_or(0, |replaced| replaced.bytes);
    }
}

pub struct Aside {
    dir: PathBuf,
    max_bytes: u64,
    index: Mutex<Index>,
    /// The latest in any file that an earlier process left.
    pub max_write_time: WriteTime,
}

fn file_name(number: u64) -> String {
    format!("{number}.bucket")
}

impl Aside {
    pub fn open(dir: &Path, max_bytes: u64) -> io::Result<Self> {
        disk::create_dir(dir)?;
        let (mut index, mut max_write_time) = (Index::default(), WriteTime::UNKNOWN);
        for file in fs::read_dir(dir)? {
            let file = file?;
            let number =
                file.file_name().to_str().and_then(|name| name.strip_suffix(".bucket")?.parse().ok());
            let Some(number) = number else { continue };
            let contents = fs::read(file.path())?;
            let Some((key, bucket)) = decode(&contents) else {
                retire_damaged(&file.path())?;
                continue;
            };
            let (bytes, location) = (contents.len() as u64, bucket.location_name().cloned());
            let cause = "set aside by an earlier run".into();
            index.insert(key, Entry { number, bytes, location, cause, is_retryable: true });
            max_write_time = max_write_time.max(bucket.find_max_write_time());
        }
        // A killed process may have renamed or removed a file without syncing that.
        disk::sync_dir(dir)?;
        Ok(Self { dir: dir.to_owned(), max_bytes, index: Mutex::new(index), max_write_time })
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn len(&self) -> usize {
        self.index.lock().entries.len()
    }

    /// The retryable buckets that follow `last`, with the sizes of their files: about `max_bytes` of them in memory.
    pub fn keys_after(&self, last: Option<&Key>, max_bytes: usize) -> Vec<(Key, usize)> {
        let (index, mut room) = (self.index.lock(), Room(max_bytes));
        let rest = index.entries.range((last.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded));
        let sized = rest
            .filter(|(_, entry)| entry.is_retryable)
            .map(|(key, entry)| (key.clone(), entry.bytes as usize));
        sized.take_while(|(_, bytes)| room.take(bytes + BUCKET_OVERHEAD_BYTES)).collect()
    }

    /// How many of `keys`, from the first on, have about `max_bytes` of files.
    pub fn count_fitting<'a>(&self, keys: impl Iterator<Item = &'a Key>, max_bytes: usize) -> usize {
        let (index, mut room) = (self.index.lock(), Room(max_bytes));
        keys.take_while(|key| room.take(index.entries.get(key).map_or(0, |entry| entry.bytes as usize)))
            .count()
    }

    /// One of the buckets, and why it is here.
    pub fn example(&self) -> Option<(Key, String)> {
        self.index.lock().entries.first_key_value().map(|(key, entry)| (key.clone(), entry.cause.clone()))
    }

    /// As [`Buffer::sensors_in`](crate::buffer::Buffer::sensors_in), but a sensor may repeat.
    pub fn sensors_in(&self, hours: &Range<Hour>, locations: &[SmolStr]) -> Vec<SmolStr> {
        let index = self.index.lock();
        let matching = index.entries.iter().filter(|(key, entry)| {
            let is_located =
                entry.location.as_ref().is_some_and(|name| locations.binary_search(name).is_ok());
            hours.contains(&key.hour) && (locations.is_empty() || is_located)
        });
        matching.map(|(key, _)| key.sensor.clone()).collect()
    }

    pub fn hours_of(&self, sensor: &SmolStr, hours: &Range<Hour>) -> Vec<Hour> {
        let key = |hour| Key { sensor: sensor.clone(), hour };
        self.index.lock().entries.range(key(hours.start)..key(hours.end)).map(|(key, _)| key.hour).collect()
    }

    /// The set-aside readings of `key` with `newer` laid over them, if it has any.
    pub fn under(&self, key: &Key, newer: &Bucket) -> io::Result<Option<Bucket>> {
        let Some(path) = self.path(key) else { return Ok(None) };
        // The file is gone if MongoDB has just taken it, or if an operator has discarded it.
        let Some(contents) = disk::read_if_present(&path)? else { return Ok(None) };
        let damaged = || io::Error::new(io::ErrorKind::InvalidData, format!("{} is damaged", path.display()));
        let (_, mut bucket) = decode(&contents).ok_or_else(damaged)?;
        bucket.merge(newer);
        Ok(Some(bucket))
    }

    /// As [`Aside::under`], but goes on without a damaged file. Only for the flush that `key` is in.
    pub fn salvage_under(&self, key: &Key, newer: &Bucket) -> io::Result<Option<Bucket>> {
        match (self.under(key, newer), self.path(key)) {
            (Err(error), Some(path)) if error.kind() == io::ErrorKind::InvalidData => {
                retire_damaged(&path)?;
                // It still needs a write, to overtake any earlier one whose outcome is unknown.
                Ok(Some(newer.clone()))
            }
            (whole, _) => whole,
        }
    }

    /// Replaces what `key` has here, durably. Returns the file.
    pub fn put(&self, key: &Key, bucket: &Bucket, cause: &str, is_retryable: bool) -> io::Result<PathBuf> {
        let contents = encode(key, bucket);
        let (bytes, location) = (contents.len() as u64, bucket.location_name().cloned());
        let mut index = self.index.lock();
        let known = index.entries.get(key).map(|entry| entry.number);
        if known.is_none() && (index.entries.len() >= MAX_BUCKETS || index.bytes >= self.max_bytes) {
            return Err(io::Error::other(format!(
                "refused buckets have reached their limit of {MAX_BUCKETS} or {}; the latest: {cause}",
                ByteSize(self.max_bytes)
            )));
        }
        let number = known.unwrap_or(index.next_number);
        let cause = format!("{cause:.MAX_CAUSE_CHARS$}");
        // Indexed first, so that a write that fails halfway is repeated on the same file.
        index.insert(key.clone(), Entry { number, bytes, location, cause, is_retryable });
        drop(index);
        disk::replace(&self.dir, &file_name(number), &contents)?;
        Ok(self.dir.join(file_name(number)))
    }

    /// Notes why a retry failed.
    pub fn explain(&self, key: &Key, cause: &str, is_retryable: bool) {
        if let Some(entry) = self.index.lock().entries.get_mut(key) {
            (entry.cause, entry.is_retryable) = (format!("{cause:.MAX_CAUSE_CHARS$}"), is_retryable);
        }
    }

    pub fn is_retryable(&self, key: &Key) -> bool {
        self.index.lock().entries.get(key).is_some_and(|entry| entry.is_retryable)
    }

    /// Durably, or old values could come back over corrections that the log has released.
    pub fn remove(&self, key: &Key) -> io::Result<bool> {
        let Some(path) = self.path(key) else { return Ok(false) };
        disk::remove(&path)?;
        let mut index = self.index.lock();
        index.bytes -= index.entries.remove(key).map_or(0, |entry| entry.bytes);
        Ok(true)
    }

    fn path(&self, key: &Key) -> Option<PathBuf> {
        self.index.lock().entries.get(key).map(|entry| self.dir.join(file_name(entry.number)))
    }
}

fn retire_damaged(file: &Path) -> io::Result<()> {
    let kept = disk::keep_damaged(file)?;
    disk::remove(file)?;
    metrics::counter!("weir_set_aside_damaged_total").increment(1);
    tracing::error!(
        file = %file.display(), kept = %kept.display(),
        "a set-aside bucket is damaged; its readings are lost"
    );
    Ok(())
}
