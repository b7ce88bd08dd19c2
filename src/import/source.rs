//! Opens a file as UTF-8, as often as needed, and says which kind it is.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;
use indicatif::ProgressBar;
use nix::unistd::{AccessFlags, access};
use tempfile::NamedTempFile;

use super::staging::spool::describe_temporary_file_error;
use crate::decode::MAX_LINE_BYTES;

/// Enough to hold any preamble and the first rows below it.
const HEAD_BYTES: u64 = 1 << 20;
const READ_BYTES: usize = 256 << 10;
const UNSUPPORTED: [(&[u8], &str); 6] = [
    (super::parquet::SIGNATURE, "this is Parquet inside gzip; unpack it"),
    (super::workbook::SIGNATURES[0], "this is a ZIP archive or a workbook inside gzip; unpack it"),
    (super::workbook::SIGNATURES[1], "this is a workbook inside gzip; unpack it"),
    (b"\x28\xb5\x2f\xfd", "this is compressed with zstd; unpack it, or use gzip"),
    (b"\xfd7zXZ", "this is compressed with xz; unpack it, or use gzip"),
    (b"<?xml", "XML can't be imported; export it from the logger's software as CSV"),
];

pub const NOT_UTF8: &str = "the text is not UTF-8; name its encoding, such as --encoding windows-1252";

/// `/tmp` is often in memory, and `/var/tmp` is where large temporary files belong.
pub fn find_temporary_directory() -> PathBuf {
    let is_usable = std::env::var_os("TMPDIR").is_none() && access("/var/tmp", AccessFlags::W_OK).is_ok();
    if is_usable { "/var/tmp".into() } else { std::env::temp_dir() }
}

pub struct Source {
    pub path: PathBuf,
    encoding: Option<&'static Encoding>,
    /// A pipe can be read only once, and every source is read twice.
    _copy: Option<NamedTempFile>,
}

impl Source {
    /// `-` is standard input.
    pub fn new(path: &Path, encoding: Option<&'static Encoding>) -> anyhow::Result<Self> {
        let mut pipe: Box<dyn Read> = if path == "-" {
            Box::new(io::stdin())
        } else if path.metadata()?.is_file() {
            return Ok(Self { path: path.into(), encoding, _copy: None });
        } else {
            Box::new(File::open(path)?)
        };
        let mut copy =
            NamedTempFile::new_in(find_temporary_directory()).with_context(describe_temporary_file_error)?;
        io::copy(&mut pipe, &mut copy)?;
        Ok(Self { path: copy.path().into(), encoding, _copy: Some(copy) })
    }

    /// `progress` follows the bytes of the file itself.
    pub fn open(&self, progress: &ProgressBar) -> io::Result<Box<dyn Read + Send>> {
        let file = File::open(&self.path)?;
        progress.set_length(file.metadata()?.len());
        let mut file = BufReader::with_capacity(READ_BYTES, progress.wrap_read(file));
        let is_gzip = file.fill_buf()?.starts_with(b"\x1f\x8b");
        let bytes: Box<dyn Read + Send> =
            if is_gzip { Box::new(MultiGzDecoder::new(file)) } else { Box::new(file) };
        let mut decoder = DecodeReaderBytesBuilder::new();
        decoder.encoding(self.encoding).bom_override(true).utf8_passthru(true).strip_bom(true);
        Ok(Box::new(decoder.build(bytes)))
    }

    /// The first bytes of the file itself.
    pub fn read_signature(&self) -> io::Result<Vec<u8>> {
        let mut signature = Vec::new();
        File::open(&self.path)?.take(8).read_to_end(&mut signature)?;
        Ok(signature)
    }

    /// The start of the text.
    pub fn head(&self) -> anyhow::Result<Vec<u8>> {
        let mut head = Vec::new();
        self.open(&ProgressBar::hidden())?.take(HEAD_BYTES).read_to_end(&mut head)?;
        if let Some((_, message)) = UNSUPPORTED.iter().find(|(magic, _)| head.starts_with(magic)) {
            bail!(*message);
        }
        ensure!(!head.trim_ascii().is_empty(), "the file is empty");
        ensure!(
            head.iter().take(64).filter(|&&byte| byte == 0).count() < 4,
            "this isn't UTF-8 text; if it is UTF-16 without a byte-order mark, pass --encoding utf-16le"
        );
        Ok(head)
    }
}

/// A view of what comes next in a stream that is always long enough for one reading.
pub struct Window {
    input: Box<dyn Read>,
    bytes: Vec<u8>,
    at: usize,
    is_at_end: bool,
    /// The line that the view starts in.
    pub line: u64,
}

impl Window {
    pub fn new(input: Box<dyn Read>) -> Self {
        Self { input, bytes: Vec::new(), at: 0, is_at_end: false, line: 1 }
    }

    /// Passes over `bytes`, and then over white space. False at the end of the stream.
    pub fn advance(&mut self, mut bytes: usize) -> io::Result<bool> {
        loop {
            let rest = &self.bytes[self.at..];
            bytes = rest.len() - rest[bytes..].trim_ascii_start().len();
            self.line += line_ends(&rest[..bytes]);
            self.at += std::mem::take(&mut bytes);
            if self.is_at_end || self.rest().len() > MAX_LINE_BYTES {
                return Ok(!self.rest().is_empty());
            }
            self.bytes.drain(..std::mem::take(&mut self.at));
            let wanted = 2 * MAX_LINE_BYTES;
            self.is_at_end = (&mut self.input).take(wanted as u64).read_to_end(&mut self.bytes)? < wanted;
        }
    }

    pub fn rest(&self) -> &[u8] {
        &self.bytes[self.at..]
    }

    /// Where the line that holds `offset` ends.
    pub fn end_of_line(&self, offset: usize) -> usize {
        memchr::memchr2(b'\n', b'\r', &self.rest()[offset..]).map_or(self.rest().len(), |end| offset + end)
    }
}

/// Counts LF, CRLF and CR alike.
#[inline]
pub fn line_ends(bytes: &[u8]) -> u64 {
    let ends = memchr::memchr2_iter(b'\n', b'\r', bytes);
    ends.filter(|&at| bytes[at] == b'\r' || at == 0 || bytes[at - 1] != b'\r').count() as u64
}
