//! Holds a response until its length is known: in memory while it is small, then in an unnamed file.

use std::io::{self, Read, Seek, SeekFrom, Write};
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use tempfile::SpooledTempFile;

use crate::query::QueryError;
use crate::server::App;
use crate::server::error::ApiError;
use crate::server::fair::{ClientId, Lease};

const MAX_MEMORY_BYTES: usize = 64 << 10;
const READ_BYTES: u64 = 256 << 10;

pub struct Spool {
    file: Arc<Mutex<SpooledTempFile>>,
    /// Part of `limits.max_spool`.
    space: Lease,
    length: u64,
    read_offset: u64,
}

impl Spool {
    pub fn new(app: &App, client: ClientId) -> Self {
        let file =
            Arc::new(Mutex::new(tempfile::spooled_tempfile_in(MAX_MEMORY_BYTES, &app.spool_directory)));
        Self { file, space: app.pools.spool_bytes.open_lease(client), length: 0, read_offset: 0 }
    }

    pub fn len(&self) -> u64 {
        self.length
    }

    /// Returns false if `limits.max_spool` or the disk has no room for `chunk`. Earlier chunks stay readable.
    pub async fn append(&mut self, chunk: &Bytes) -> Result<bool, ApiError> {
        if !self.space.try_grow(chunk.len()) {
            return Ok(false);
        }
        let (file, bytes) = (self.file.clone(), chunk.clone());
        if let Err(error) = tokio::task::spawn_blocking(move || file.lock().write_all(&bytes)).await? {
            tracing::warn!(cause = ?error.to_string(), "can't spool a response in the data directory; streaming it");
            return Ok(false);
        }
        self.length += chunk.len() as u64;
        Ok(true)
    }

    /// Returns `None` at the end.
    pub async fn read_chunk(&mut self) -> Result<Option<Bytes>, ApiError> {
        let (file, offset) = (self.file.clone(), self.read_offset);
        let byte_count = READ_BYTES.min(self.length - offset);
        if byte_count == 0 {
            return Ok(None);
        }
        self.read_offset += byte_count;
        let read = tokio::task::spawn_blocking(move || -> io::Result<_> {
            let (mut file, mut bytes) = (file.lock(), vec![0; byte_count as usize]);
            file.seek(SeekFrom::Start(offset))?;
            file.read_exact(&mut bytes).map(|()| bytes.into())
        });
        Ok(Some(read.await?.map_err(QueryError::Io)?))
    }
}
