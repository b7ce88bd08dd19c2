//! One file of the log: its name, and reading its frames past any damage.

use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::Position;
use super::frame::{HEADER_BYTES, Header, MAGIC};

const READ_AHEAD_BYTES: usize = 256 << 10;

pub fn path(dir: &Path, start: Position) -> PathBuf {
    dir.join(format!("{:020}.wal", start.0))
}

/// The starts of the segments in `dir`, ascending.
pub fn list(dir: &Path) -> io::Result<Vec<Position>> {
    let mut starts = Vec::new();
    for entry in fs::read_dir(dir)? {
        let name = entry?.file_name();
        let start = name.to_str().and_then(|name| name.strip_suffix(".wal")?.parse().ok());
        starts.extend(start.map(Position).filter(|&start| path(dir, start).ends_with(&name)));
    }
    starts.sort_unstable();
    Ok(starts)
}

/// What comes next in a segment, up to [`Scanner::offset`].
pub enum Found {
    /// An intact record, which [`Scanner::record`] now gives.
    Record,
    /// Bytes from this offset on that belong to no intact record.
    Garbage(u64),
}

pub struct Scanner {
    file: File,
    pub start: Position,
    /// How far into the file scanning has come.
    pub offset: u64,
    window: Vec<u8>,
    /// The part of the file that `window` holds.
    held: Range<u64>,
    record: Range<usize>,
    /// Of the last intact record, or 0 before the first.
    pub commit_time: i64,
}

impl Scanner {
    pub fn open(dir: &Path, start: Position) -> io::Result<Self> {
        let file = File::open(path(dir, start))?;
        Ok(Self { file, start, offset: 0, window: Vec::new(), held: 0..0, record: 0..0, commit_time: 0 })
    }

    pub fn record(&self) -> &[u8] {
        &self.window[self.record.clone()]
    }

    /// Scans on, taking the segment to be `length` bytes long. After an error, the call can be repeated.
    pub fn next(&mut self, length: u64) -> io::Result<Option<Found>> {
        let from = self.offset;
        if from >= length {
            return Ok(None);
        }
        if let Some(header) = self.frame_at(from, length)? {
            self.offset += header.frame_bytes();
            self.commit_time = header.commit_time;
            return Ok(Some(Found::Record));
        }
        let mut at = from + 1;
        while at < length {
            let ahead = self.load(at, 1, length)?;
            match memchr::memchr(MAGIC[0], &self.window[ahead.clone()]) {
                Some(0) if self.frame_at(at, length)?.is_some() => break,
                Some(distance) => at += distance.max(1) as u64,
                None if ahead.is_empty() => at = length,
                None => at += ahead.len() as u64,
            }
        }
        self.offset = at;
        Ok(Some(Found::Garbage(from)))
    }

    fn frame_at(&mut self, at: u64, length: u64) -> io::Result<Option<Header>> {
        let ahead = self.load(at, HEADER_BYTES, length)?;
        let Some(header) = Header::decode(&self.window[ahead], Position(self.start.0 + at)) else {
            return Ok(None);
        };
        let frame_bytes = header.frame_bytes() as usize;
        let ahead = self.load(at, frame_bytes, length)?;
        if ahead.len() < frame_bytes {
            return Ok(None);
        }
        self.record = ahead.start + header.header_bytes..ahead.start + frame_bytes;
        Ok(header.matches(self.record()).then_some(header))
    }

    /// Returns where the window has the file from `at` on: at least `wanted` bytes, if there are that many.
    fn load(&mut self, at: u64, wanted: usize, length: u64) -> io::Result<Range<usize>> {
        if at < self.held.start || at + wanted as u64 > self.held.end {
            // Never past `length`: bytes there aren't synced, and may yet be replaced.
            let size = wanted.max(READ_AHEAD_BYTES).min((length - at) as usize);
            if self.window.len() < size || self.window.len() > 8 * size.max(READ_AHEAD_BYTES) {
                self.window = vec![0; size];
            }
            self.held = at..at;
            let mut filled = 0;
            while filled < size {
                match self.file.read_at(&mut self.window[filled..size], at + filled as u64)? {
                    0 => break,
                    read => filled += read,
                }
            }
            self.held.end += filled as u64;
        }
        Ok((at - self.held.start) as usize..(self.held.end - self.held.start) as usize)
    }
}

/// The commit time of the last intact record among the first `length` bytes of a segment, or 0.
pub fn find_last_commit_time(dir: &Path, start: Position, length: u64) -> io::Result<i64> {
    let mut scanner = Scanner::open(dir, start)?;
    while scanner.next(length)?.is_some() {}
    Ok(scanner.commit_time)
}

/// Cuts off whatever follows the last intact record and syncs the rest. Returns its length and last commit time.
pub fn repair_tail(dir: &Path, start: Position) -> io::Result<(u64, i64)> {
    let path = path(dir, start);
    let file = File::options().write(true).open(&path)?;
    let length = file.metadata()?.len();
    let (mut scanner, mut intact) = (Scanner::open(dir, start)?, 0);
    while let Some(found) = scanner.next(length)? {
        if matches!(found, Found::Record) {
            intact = scanner.offset;
        }
    }
    if intact < length {
        let (bytes, tail) = (length - intact, scanner.load(intact, (length - intact) as usize, length)?);
        // Zeros are the room that the writer had made ahead.
        if scanner.window[tail].iter().any(|&byte| byte != 0) {
            tracing::warn!(file = %path.display(), offset = intact, bytes, "cut off the log's torn tail");
        }
        file.set_len(intact)?;
    }
    // A killed process leaves records that are written but not synced, and they are about to count.
    file.sync_data()?;
    Ok((intact, scanner.commit_time))
}
