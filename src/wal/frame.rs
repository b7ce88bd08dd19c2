//! The frame around each record.
//!
//! ```text
//! version 2: "\xffwr2"  length:u32  payload_crc:u32  commit_time:i64  header_crc:u32  payload
//! version 1: "\xffwr1"  length:u32  payload_crc:u32                   header_crc:u32  payload
//! ```
//!
//! Integers are little-endian and checksums are CRC-32. `header_crc` covers the frame's position in
//! the log (u64) and the header's bytes before it, so a frame is valid only where it was written.
//! Version 1 is only read, and its commit time is 0.

use super::Position;

pub const HEADER_BYTES: usize = 24;
/// The last byte is the format's version.
pub const MAGIC: [u8; 4] = *b"\xffwr2";
const VERSION_1_HEADER_BYTES: usize = 16;
const VERSION_1_MAGIC: [u8; 4] = *b"\xffwr1";
const CRC_BYTES: usize = 4;

#[derive(Clone, Copy)]
pub struct Header {
    pub header_bytes: usize,
    pub commit_time: i64,
    length: u32,
    payload_crc: u32,
}

impl Header {
    /// The writer sets `commit_time`.
    pub fn of(payload: &[u8]) -> Self {
        let length = u32::try_from(payload.len()).expect("records are limited far below 4 GiB");
        Self { header_bytes: HEADER_BYTES, commit_time: 0, length, payload_crc: crc32fast::hash(payload) }
    }

    pub fn frame_bytes(self) -> u64 {
        self.header_bytes as u64 + u64::from(self.length)
    }

    pub fn matches(self, payload: &[u8]) -> bool {
        crc32fast::hash(payload) == self.payload_crc
    }

    pub fn encode(self, position: Position, commit_time: i64) -> [u8; HEADER_BYTES] {
        let mut bytes = [0; HEADER_BYTES];
        bytes[..4].copy_from_slice(&MAGIC);
        bytes[4..8].copy_from_slice(&self.length.to_le_bytes());
        bytes[8..12].copy_from_slice(&self.payload_crc.to_le_bytes());
        bytes[12..20].copy_from_slice(&commit_time.to_le_bytes());
        let (covered, header_crc) = bytes.split_at_mut(HEADER_BYTES - CRC_BYTES);
        header_crc.copy_from_slice(&compute_header_crc(position, covered));
        bytes
    }

    pub fn decode(bytes: &[u8], position: Position) -> Option<Self> {
        let header_bytes = match *bytes.first_chunk()? {
            MAGIC => HEADER_BYTES,
            VERSION_1_MAGIC => VERSION_1_HEADER_BYTES,
            _ => return None,
        };
        let (covered, header_crc) = bytes.get(..header_bytes)?.split_last_chunk()?;
        let (words, _) = covered.as_chunks::<4>();
        (compute_header_crc(position, covered) == *header_crc).then(|| Self {
            header_bytes,
            commit_time: covered[12..].first_chunk().map_or(0, |time| i64::from_le_bytes(*time)),
            length: u32::from_le_bytes(words[1]),
            payload_crc: u32::from_le_bytes(words[2]),
        })
    }
}

fn compute_header_crc(position: Position, covered: &[u8]) -> [u8; CRC_BYTES] {
    let mut input = [0; 8 + HEADER_BYTES];
    input[..8].copy_from_slice(&position.0.to_le_bytes());
    input[8..8 + covered.len()].copy_from_slice(covered);
    crc32fast::hash(&input[..8 + covered.len()]).to_le_bytes()
}
