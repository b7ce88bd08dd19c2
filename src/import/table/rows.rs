//! The rows of a table, with what the CSV parser doesn't tell: their lines, and which cells had quotes.

use std::io::{self, Read};
use std::ops::Range;

use unicode_width::UnicodeWidthStr;

use crate::import::source::line_ends;
use crate::import::time::stamp;
use crate::spelling;

/// How far a header may be from the top, and how many rows show what the columns hold.
pub const LOOKAHEAD_ROWS: usize = 1000;
pub const LOOKAHEAD_BYTES: usize = 4 << 20;
const MAX_ROW_BYTES: usize = 32 << 20;

/// How a cell was written.
#[derive(Clone, Copy, PartialEq)]
pub enum CellType {
    Bare,
    Quoted,
    /// A workbook's numeric cell, formatted as in JSON.
    Number,
    /// A workbook's formula that was saved without its result. The cell is empty.
    UncomputedFormula,
}

#[derive(Clone, Default)]
pub struct Row {
    pub line: u64,
    text: String,
    cells: Vec<(Range<usize>, CellType)>,
    /// If spaces separate the cells, the character positions of each in its line. Otherwise empty.
    pub spans: Vec<Range<usize>>,
    pub is_utf8: bool,
    pub has_open_quote: bool,
    /// Whether a line break follows, so that the row can't be truncated.
    pub is_terminated: bool,
}

impl Row {
    pub fn of(names: &[String]) -> Self {
        let mut row = Self::default();
        row.reset(0);
        row.with_cells(names)
    }

    /// A row on the same line with other cells.
    pub fn with_cells(&self, cells: &[String]) -> Self {
        let mut row = Self { text: String::new(), cells: Vec::new(), spans: Vec::new(), ..*self };
        cells.iter().for_each(|cell| row.push(cell, CellType::Bare));
        row
    }

    /// Makes this an empty, well-formed row on `line`.
    pub fn reset(&mut self, line: u64) {
        self.text.clear();
        self.cells.clear();
        self.spans.clear();
        (self.line, self.is_utf8, self.has_open_quote, self.is_terminated) = (line, true, false, true);
    }

    pub fn insert(&mut self, column: usize, cell: &str) {
        self.push(cell, CellType::Bare);
        self.cells[column..].rotate_right(1);
    }

    pub fn push(&mut self, cell: &str, cell_type: CellType) {
        self.cells.push((self.text.len()..self.text.len() + cell.len(), cell_type));
        self.text.push_str(cell);
    }

    pub fn count_bytes(&self) -> usize {
        self.text.len() + size_of_val(self.cells.as_slice())
    }

    pub fn width(&self) -> usize {
        self.cells.len()
    }

    /// Exactly as written. Empty beyond the end of the row.
    #[inline]
    pub fn raw(&self, column: usize) -> &str {
        self.cells.get(column).and_then(|(range, _)| self.text.get(range.clone())).unwrap_or_default()
    }

    #[inline]
    pub fn has_type(&self, column: usize, expected: CellType) -> bool {
        self.cells.get(column).is_some_and(|&(_, cell_type)| cell_type == expected)
    }

    pub fn is_quoted(&self, column: usize) -> bool {
        self.has_type(column, CellType::Quoted)
    }

    /// Without padding, or the quotes that the parser leaves after a padding space.
    #[inline]
    pub fn cell(&self, column: usize) -> &str {
        let raw = self.raw(column);
        if let [b'!'..=b'~', .., b'!'..=b'~'] | [b'!'..=b'~'] = raw.as_bytes() {
            return raw;
        }
        let trimmed =
            raw.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\0' | '\x1a' | '\u{feff}'));
        trimmed.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(trimmed)
    }

    pub fn cells(&self) -> impl Iterator<Item = &str> + Clone {
        (0..self.width()).map(|column| self.cell(column))
    }

    pub fn filled(&self) -> impl Iterator<Item = &str> + Clone {
        self.cells().filter(|cell| !cell.is_empty())
    }

    pub fn is_comment(&self) -> bool {
        let first = self.cell(0);
        first.starts_with("//") || first.starts_with('#') && first.len() > 1 && !spelling::is_no_value(first)
    }

    /// Whether the row is a horizontal line, such as `-----+-----`.
    pub fn is_ruler(&self) -> bool {
        self.filled().all(|cell| cell.chars().all(|c| matches!(c, '-' | '=' | '_' | '+' | '*' | '|' | '─')))
    }

    pub fn numbers(&self) -> usize {
        self.filled().filter(|cell| spelling::is_number(cell)).count()
    }

    pub fn has_date_at(&self, column: usize) -> bool {
        stamp::parse(self.cell(column)).is_some_and(|stamp| stamp.day.is_some())
    }
}

/// Rows in contiguous buffers. Separately allocated rows would cost a cache miss each on their way between cores.
#[derive(Default)]
pub struct RowBlock {
    text: String,
    cells: Vec<(Range<usize>, CellType)>,
    spans: Vec<Range<usize>>,
    headers: Vec<RowHeader>,
}

struct RowHeader {
    line: u64,
    /// Where the row ends in `text`, `cells` and `spans`.
    ends: [usize; 3],
    flags: [bool; 3],
}

impl RowBlock {
    pub fn count_rows(&self) -> usize {
        self.headers.len()
    }

    pub fn count_bytes(&self) -> usize {
        self.text.len() + size_of_val(self.cells.as_slice())
    }

    pub fn clear(&mut self) {
        self.text.clear();
        self.cells.clear();
        self.spans.clear();
        self.headers.clear();
    }

    #[inline]
    pub fn push_row(&mut self, row: &Row) {
        self.text.push_str(&row.text);
        self.cells.extend_from_slice(&row.cells);
        self.spans.extend_from_slice(&row.spans);
        let ends = [self.text.len(), self.cells.len(), self.spans.len()];
        let flags = [row.is_utf8, row.has_open_quote, row.is_terminated];
        self.headers.push(RowHeader { line: row.line, ends, flags });
    }

    #[inline]
    pub fn copy_row(&self, index: usize, row: &mut Row) {
        let RowHeader { line, ends, flags } = self.headers[index];
        let starts = index.checked_sub(1).map_or([0; 3], |previous| self.headers[previous].ends);
        row.reset(line);
        row.text.push_str(&self.text[starts[0]..ends[0]]);
        row.cells.extend_from_slice(&self.cells[starts[1]..ends[1]]);
        row.spans.extend_from_slice(&self.spans[starts[2]..ends[2]]);
        [row.is_utf8, row.has_open_quote, row.is_terminated] = flags;
    }
}

/// Keeps the bytes that the parser has been given and hasn't made into a row yet.
struct Tap<R> {
    input: R,
    bytes: Vec<u8>,
    used: usize,
}

impl<R: Read> Read for Tap<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.bytes.drain(..std::mem::take(&mut self.used));
        if self.bytes.len() > MAX_ROW_BYTES {
            return Err(io::Error::other("a row doesn't end; a quote is probably never closed"));
        }
        let length = self.input.read(buffer)?;
        self.bytes.extend_from_slice(&buffer[..length]);
        Ok(length)
    }
}

pub struct RowParser<R> {
    parser: csv::Reader<Tap<R>>,
    record: csv::ByteRecord,
    separator: u8,
    line: u64,
    /// The parser ends a row between CR and LF.
    is_after_cr: bool,
}

impl<R: Read> RowParser<R> {
    pub fn new(input: R, separator: u8) -> Self {
        let mut builder = csv::ReaderBuilder::new();
        builder.delimiter(separator).has_headers(false).flexible(true).buffer_capacity(64 << 10);
        let parser = builder.from_reader(Tap { input, bytes: Vec::new(), used: 0 });
        Self { parser, record: Default::default(), separator, line: 1, is_after_cr: false }
    }

    pub fn parse_first_rows(mut self) -> anyhow::Result<Vec<Row>> {
        let (mut rows, mut row) = (Vec::new(), Row::default());
        while rows.len() < LOOKAHEAD_ROWS && self.parse_row(&mut row)? {
            rows.push(row.clone());
        }
        Ok(rows)
    }

    /// Reads the next row that isn't blank into `row`. False at the end.
    #[inline]
    pub fn parse_row(&mut self, row: &mut Row) -> anyhow::Result<bool> {
        loop {
            let start = self.parser.position().byte();
            match self.parser.read_byte_record(&mut self.record) {
                Ok(true) => {}
                Ok(false) => return Ok(false),
                Err(error) => anyhow::bail!("after line {}: {error}", self.line),
            }
            self.copy_cells(row);
            let length = (self.parser.position().byte() - start) as usize;
            let tap = self.parser.get_mut();
            let mut raw = &tap.bytes[tap.used..tap.used + length];
            tap.used += length;
            if std::mem::replace(&mut self.is_after_cr, raw.ends_with(b"\r")) {
                raw = raw.strip_prefix(b"\n").unwrap_or(raw);
            }
            let (blank, raw) = raw.split_at(raw.iter().take_while(|byte| b"\r\n".contains(byte)).count());
            row.line = self.line + if blank.is_empty() { 0 } else { line_ends(blank) };
            (self.line, row.is_terminated) = (row.line + 1, matches!(raw.last(), Some(b'\r' | b'\n')));
            if memchr::memchr(b'"', raw).is_some() {
                self.line = row.line + line_ends(raw);
                mark_quotes(row, raw);
            }
            if self.separator == b' ' {
                remove_padding(row);
            }
            if row.filled().next().is_some() {
                return Ok(true);
            }
        }
    }

    #[inline]
    fn copy_cells(&self, row: &mut Row) {
        row.reset(0);
        let text = str::from_utf8(self.record.as_slice());
        row.is_utf8 = text.is_ok();
        match text {
            Ok(text) => {
                row.text.push_str(text);
                let ranges = (0..self.record.len()).filter_map(|column| self.record.range(column));
                row.cells.extend(ranges.map(|range| (range, CellType::Bare)));
            }
            Err(_) => {
                self.record.iter().for_each(|cell| row.push(&String::from_utf8_lossy(cell), CellType::Bare))
            }
        }
    }
}

/// Drops the empty cells between consecutive spaces, and records the positions of the others.
fn remove_padding(row: &mut Row) {
    let Row { text, cells, spans, .. } = row;
    let mut start = 0;
    cells.retain(|(range, cell_type)| {
        let quote_count = if *cell_type == CellType::Quoted { 2 } else { 0 };
        let width = text.get(range.clone()).map_or(0, UnicodeWidthStr::width) + quote_count;
        let is_cell = quote_count > 0 || !range.is_empty();
        spans.extend(is_cell.then_some(start..start + width));
        start += width + 1;
        is_cell
    });
}

fn mark_quotes(row: &mut Row, raw: &[u8]) {
    let mut at = 0;
    for (range, cell_type) in &mut row.cells {
        let cell = &row.text.as_bytes()[range.clone()];
        let is_quoted = raw.get(at) == Some(&b'"');
        at += cell.len() + 1;
        if is_quoted {
            *cell_type = CellType::Quoted;
            at += 2 + memchr::memchr_iter(b'"', cell).count();
            // A stray quote swallows the lines below it, up to the next quote or the end of the file.
            row.has_open_quote |= row.is_utf8 && raw.get(at - 2) != Some(&b'"') && line_ends(cell) > 0;
        }
    }
}
