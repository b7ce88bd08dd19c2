//! Follows the log from its oldest record to its synced end, across segments and past damage.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use super::segment::{self, Found, Scanner};
use super::{Position, Shared};
use crate::disk;

#[derive(Clone, Copy)]
pub struct Record<'a> {
    pub payload: &'a [u8],
    pub end: Position,
    pub commit_time: i64,
}

pub struct Reader {
    shared: Arc<Shared>,
    position: Position,
    /// The segment being read, and how long it was when last looked up.
    current: Option<(Scanner, u64)>,
}

impl Reader {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        let files = shared.files.lock();
        let position = files.starts.front().copied().unwrap_or(files.end);
        drop(files);
        Self { shared, position, current: None }
    }

    /// The end of what has been read.
    pub fn position(&self) -> Position {
        self.position
    }

    /// Blocks until there is more to read, or for `timeout`.
    pub fn wait(&mut self, timeout: Duration) {
        let mut files = self.shared.files.lock();
        if files.end == self.position && self.shared.grown.wait_for(&mut files, timeout).timed_out() {
            // An open file would keep a removed segment's space.
            self.current = None;
        }
    }

    /// The next record, or `None` at the synced end. After an error, the call can be repeated.
    pub fn next_record(&mut self) -> io::Result<Option<Record<'_>>> {
        loop {
            if let Some((scanner, length)) = &mut self.current
                && let Some(found) = scanner.next(*length)?
            {
                if let Found::Garbage(offset) = found
                    && let Err(error) = report_damage(&self.shared, scanner, offset)
                {
                    scanner.offset = offset;
                    return Err(error);
                }
                self.position = Position(scanner.start.0 + scanner.offset);
                if matches!(found, Found::Record) {
                    return Ok(self.current.as_ref().map(|(scanner, _)| Record {
                        payload: scanner.record(),
                        end: self.position,
                        commit_time: scanner.commit_time,
                    }));
                }
            } else if !self.look_up()? {
                return Ok(None);
            }
        }
    }

    /// Finds the segment that holds `position`. False at the synced end.
    fn look_up(&mut self) -> io::Result<bool> {
        let files = self.shared.files.lock();
        if self.position == files.end {
            return Ok(false);
        }
        let index = files.starts.partition_point(|&start| start <= self.position) - 1;
        let start = files.starts[index];
        let length = files.end_of(index).0 - start.0;
        drop(files);
        match &mut self.current {
            Some((scanner, known)) if scanner.start == start => *known = length,
            _ => {
                let mut scanner = Scanner::open(&self.shared.dir, start)?;
                scanner.offset = self.position.0 - start.0;
                self.current = Some((scanner, length));
            }
        }
        Ok(true)
    }
}

fn report_damage(shared: &Shared, scanner: &Scanner, offset: u64) -> io::Result<()> {
    let file = segment::path(&shared.dir, scanner.start);
    let kept = disk::keep_damaged(&file)?;
    let bytes = scanner.offset - offset;
    metrics::counter!("weir_log_damaged_bytes_total").increment(bytes);
    tracing::error!(
        file = %file.display(), offset, bytes, kept = %kept.display(),
        "the log is damaged; the readings and corrections in these bytes may be lost"
    );
    Ok(())
}
