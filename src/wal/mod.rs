//! The write-ahead log: segmented, checksummed, with group commit. It knows only bytes.
//!
//! The log is one run of frames (see [`frame`]) cut into files, each named by the position at which
//! it starts. What holds at all times:
//!
//! - [`Wal::append`] succeeds only after fdatasync of the record and of the directory entry of its file.
//! - The [`Reader`] sees only synced records, in order.
//! - A file is never written again after a failed write or sync, nor by a later process. A segment
//!   therefore ends where the next one starts, whatever its file holds beyond that.
//! - Each record has a commit time, which never decreases along the log. An append resolves only once the
//!   clock has left that tick, so whatever its sender writes next, to any log, gets a later time.
//! - Segments are removed oldest first, each removal synced, so what remains is always a suffix.

mod frame;
mod reader;
mod segment;
mod writer;

use std::collections::VecDeque;
use std::io;
use std::panic::AssertUnwindSafe;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytesize::ByteSize;
use parking_lot::{Condvar, Mutex};
use tokio::sync::oneshot;

use crate::disk;
use frame::Header;
pub use reader::{Reader, Record};

const MAX_SEGMENT_BYTES: u64 = 64 << 20;
/// So that releasing the oldest segment of a full log always makes room.
const MIN_SEGMENTS: u64 = 8;

/// A byte offset from the start of the log, removed segments included.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position(pub u64);

#[derive(Clone, Debug, thiserror::Error)]
pub enum AppendError {
    #[error("the log is at its limit of {0} (wal.max_size) until MongoDB has taken more of it")]
    Full(ByteSize),
    #[error("the log can't be written: {0}")]
    Io(Arc<io::Error>),
    #[error("weir is shutting down")]
    Closed,
}

/// The record goes back with its outcome, to be freed by the thread that allocated it.
type Done = (Result<(), AppendError>, Vec<u8>);

struct Queued {
    header: Header,
    record: Vec<u8>,
    done: oneshot::Sender<Done>,
}

#[derive(Default)]
struct Queue {
    records: Vec<Queued>,
    /// Of the frames that are queued or being written.
    bytes: u64,
    /// A copy of the size of [`Files`], so that appending takes one lock.
    file_bytes: u64,
    /// Why the latest append was refused or failed, until one succeeds or room is made.
    trouble: Option<AppendError>,
    closed: bool,
}

struct Files {
    starts: VecDeque<Position>,
    /// All before this is synced.
    end: Position,
    /// No later record gets an earlier time.
    last_commit_time: i64,
}

impl Files {
    fn bytes(&self) -> u64 {
        self.starts.front().map_or(0, |start| self.end.0 - start.0)
    }

    fn end_of(&self, index: usize) -> Position {
        self.starts.get(index + 1).copied().unwrap_or(self.end)
    }
}

struct Shared {
    dir: PathBuf,
    max_bytes: u64,
    clock: fn() -> i64,
    // Lock order: `active`, `files`, `queue`.
    active: Mutex<Option<writer::Active>>,
    files: Mutex<Files>,
    grown: Condvar,
    queue: Mutex<Queue>,
    queued: Condvar,
}

pub struct Wal(Arc<Shared>);

impl Wal {
    /// Opens or creates the log in `dir`, repairing a torn tail. `clock` gives commit times, in any unit.
    pub fn open(dir: &Path, max_bytes: u64, clock: fn() -> i64) -> io::Result<Self> {
        disk::create_dir(dir)?;
        let mut starts = VecDeque::from(segment::list(dir)?);
        let (mut end, mut last_commit_time) = (Position(0), 0);
        if let Some(&last) = starts.back() {
            let (length, commit_time) = segment::repair_tail(dir, last)?;
            (end, last_commit_time) = (Position(last.0 + length), commit_time);
        }
        // An empty last file stays on disk, to mark where the one before it ends, until it is reused.
        if starts.pop_back_if(|last| *last == end).is_some()
            && let Some(&last) = starts.back()
        {
            last_commit_time = segment::find_last_commit_time(dir, last, end.0 - last.0)?;
        }
        disk::sync_dir(dir)?;
        let files = Files { starts, end, last_commit_time };
        let shared = Arc::new(Shared {
            dir: dir.to_owned(),
            max_bytes,
            clock,
            active: Mutex::new(None),
            queue: Mutex::new(Queue { file_bytes: files.bytes(), ..Queue::default() }),
            queued: Condvar::new(),
            files: Mutex::new(files),
            grown: Condvar::new(),
        });
        let segment_bytes = (max_bytes / MIN_SEGMENTS).min(MAX_SEGMENT_BYTES);
        let for_writer = shared.clone();
        let thread = std::thread::Builder::new().name("weir-log".into());
        thread.spawn(move || {
            let run = AssertUnwindSafe(|| writer::run(&for_writer, segment_bytes));
            // Without this thread every sender would wait for ever. A restart loses nothing.
            std::panic::catch_unwind(run).unwrap_or_else(|_| std::process::abort());
        })?;
        Ok(Self(shared))
    }

    /// Queues `record` at once, so records keep the order of the calls. Resolves when it is on disk.
    pub fn append(&self, record: Vec<u8>) -> impl Future<Output = Result<(), AppendError>> + use<> {
        let synced = self.enqueue(record);
        async { synced?.await.map_or(Err(AppendError::Closed), |(outcome, _record)| outcome) }
    }

    fn enqueue(&self, record: Vec<u8>) -> Result<oneshot::Receiver<Done>, AppendError> {
        let (header, (done, synced)) = (Header::of(&record), oneshot::channel());
        let mut queue = self.0.queue.lock();
        if queue.closed {
            return Err(AppendError::Closed);
        }
        // An empty log takes any record, or one above the limit could never be stored. An empty record
        // is how callers test the disk and wait for the queue, which a full log must not prevent.
        let used = queue.file_bytes + queue.bytes;
        if used > 0 && !record.is_empty() && used + header.frame_bytes() > self.0.max_bytes {
            return Err(queue.trouble.insert(AppendError::Full(ByteSize(self.0.max_bytes))).clone());
        }
        queue.bytes += header.frame_bytes();
        queue.records.push(Queued { header, record, done });
        drop(queue);
        self.0.queued.notify_one();
        Ok(synced)
    }

    /// Refuses further records. Those already queued are still written.
    pub fn close(&self) {
        self.0.queue.lock().closed = true;
        self.0.queued.notify_one();
    }

    /// Reads from the oldest record on. Nothing may be released beyond where the reader is.
    pub fn reader(&self) -> Reader {
        Reader::new(self.0.clone())
    }

    /// Where the synced records end.
    pub fn end(&self) -> Position {
        self.0.files.lock().end
    }

    pub fn get_last_commit_time(&self) -> i64 {
        self.0.files.lock().last_commit_time
    }

    /// Gives later records at least `commit_time`, which belongs to a record that has been released.
    pub fn advance_commit_time(&self, commit_time: i64) {
        let mut files = self.0.files.lock();
        files.last_commit_time = files.last_commit_time.max(commit_time);
    }

    /// Lets commit times start again from `commit_time`, if the log still ends at `end`. The caller has no more
    /// use for the records up to there.
    pub fn reset_commit_time(&self, end: Position, commit_time: i64) {
        let _no_commit = self.0.active.lock();
        let mut files = self.0.files.lock();
        if files.end == end {
            files.last_commit_time = commit_time;
        }
    }

    pub fn bytes(&self) -> u64 {
        self.0.files.lock().bytes()
    }

    pub fn dir(&self) -> &Path {
        &self.0.dir
    }

    pub fn max_bytes(&self) -> u64 {
        self.0.max_bytes
    }

    /// Why an append would probably fail now.
    pub fn trouble(&self) -> Option<AppendError> {
        self.0.queue.lock().trouble.clone()
    }

    /// If the log is short of room: how far it should be released to make some.
    pub fn wanted_release(&self) -> Option<Position> {
        let files = self.0.files.lock();
        match self.0.queue.lock().trouble {
            Some(AppendError::Io(_)) => Some(files.end),
            Some(_) => Some(files.end_of(0)),
            None => (files.bytes() > self.0.max_bytes / 4 * 3).then(|| files.end_of(0)),
        }
    }

    /// Removes the segments that end at or before `through`. Blocks; call from one thread at a time.
    pub fn release(&self, through: Position) -> io::Result<()> {
        while let Some(start) = self.close_oldest(through) {
            disk::remove(&segment::path(&self.0.dir, start))?;
            let mut files = self.0.files.lock();
            files.starts.pop_front();
            let mut queue = self.0.queue.lock();
            queue.file_bytes = files.bytes();
            queue.trouble.take_if(|trouble| matches!(trouble, AppendError::Full(_)));
        }
        Ok(())
    }

    /// The start of the oldest segment if it ends by `through`, after which it takes no more writes.
    fn close_oldest(&self, through: Position) -> Option<Position> {
        let oldest = |files: &Files| files.starts.front().copied().filter(|_| files.end_of(0) <= through);
        // Checked twice, because `active` is held during each sync.
        oldest(&self.0.files.lock())?;
        let mut active = self.0.active.lock();
        let start = oldest(&self.0.files.lock())?;
        active.take_if(|active| active.start == start);
        Some(start)
    }
}

impl Drop for Wal {
    fn drop(&mut self) {
        self.close();
    }
}

#[cfg(test)]
mod tests;
