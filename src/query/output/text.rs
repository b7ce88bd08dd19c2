//! JSON, JSON Lines and CSV.

use std::io::Write;

use jiff::fmt::temporal::DateTimePrinter;
use jiff::tz::TimeZone;

use super::{Cell, Column, Format, Kind};
use crate::reading::time;
use crate::spelling;

pub const CHUNK_BYTES: usize = 128 << 10;
/// A spreadsheet runs a cell that starts with one of these. The apostrophe is here so that guarding can be undone.
const FORMULA_STARTS: [char; 7] = ['=', '+', '-', '@', '\t', '\r', '\''];

const ZERO_FRACTION: &[u8] = b".000";

/// A column's last name or time, and its bytes. Most rows repeat them.
struct Slot {
    /// What comes before the cell: a separator and, in JSON, the key.
    lead: Vec<u8>,
    cell: Cell,
    encoded: Vec<u8>,
    /// Whether some time in the column had a fraction of a second.
    has_fraction: bool,
}

pub struct Encoder {
    format: Format,
    zone: TimeZone,
    slots: Vec<Slot>,
    out: Vec<u8>,
    is_first: bool,
    /// pandas parses a CSV column by the format of its first time, and a later row may need milliseconds. So
    /// every time has them, unless the column proves to have no fraction before any of it is sent.
    pads_times: bool,
    /// The column and the offset in `out` of each [`ZERO_FRACTION`]. `None` once a chunk is sent.
    padding_offsets: Option<Vec<(usize, usize)>>,
}

impl Encoder {
    pub fn new(format: Format, zone: TimeZone, has_whole_seconds: bool, columns: &[Column]) -> Self {
        let mut out = Vec::new();
        let mut slots = Vec::new();
        for (index, column) in columns.iter().enumerate() {
            let mut lead = Vec::from_iter((index > 0).then_some(b','));
            if format == Format::Csv {
                out.extend_from_slice(&lead);
                // The quotes tell a wide table with fields called `field` and `value` from a long one.
                csv_text(&mut out, &column.name, column.name == "field" && column.kind != Kind::Name);
            } else {
                lead.extend((index == 0).then_some(b'{'));
                json(&mut lead, column.name.as_str());
                lead.push(b':');
            }
            slots.push(Slot { lead, cell: Cell::Null, encoded: Vec::new(), has_fraction: false });
        }
        match format {
            Format::Json => out.extend_from_slice(b"{\"rows\":["),
            Format::Csv => out.push(b'\n'),
            _ => {}
        }
        let pads_times = format == Format::Csv && !has_whole_seconds;
        Self {
            format,
            zone,
            slots,
            out,
            is_first: true,
            pads_times,
            padding_offsets: pads_times.then(Vec::new),
        }
    }

    pub fn push(&mut self, cells: &[Cell]) {
        let (out, is_csv) = (&mut self.out, self.format == Format::Csv);
        if self.format == Format::Json {
            out.extend_from_slice(if std::mem::take(&mut self.is_first) { b"\n" } else { b",\n" });
        }
        for (column, (slot, cell)) in self.slots.iter_mut().zip(cells).enumerate() {
            if !matches!(cell, Cell::Name(_) | Cell::Time(_)) {
                out.extend_from_slice(&slot.lead);
                encode(out, cell, is_csv, &self.zone, self.pads_times);
                continue;
            }
            if slot.cell != *cell {
                slot.cell.clone_from(cell);
                slot.encoded.clone_from(&slot.lead);
                encode(&mut slot.encoded, cell, is_csv, &self.zone, self.pads_times);
            }
            if let (Some(offsets), Cell::Time(_)) = (&mut self.padding_offsets, cell) {
                match memchr::memmem::find(&slot.encoded, ZERO_FRACTION) {
                    Some(offset) => offsets.push((column, out.len() + offset)),
                    None => slot.has_fraction = true,
                }
            }
            out.extend_from_slice(&slot.encoded);
        }
        out.extend_from_slice(match self.format {
            Format::Json => b"}",
            Format::Ndjson => b"}\n",
            _ => b"\n",
        });
    }

    pub fn is_full(&self) -> bool {
        self.out.len() >= CHUNK_BYTES
    }

    pub fn take(&mut self) -> Vec<u8> {
        self.padding_offsets = None;
        std::mem::replace(&mut self.out, Vec::with_capacity(CHUNK_BYTES + CHUNK_BYTES / 16))
    }

    pub fn finish(mut self, notes: &serde_json::Map<String, serde_json::Value>) -> Vec<u8> {
        if self.format == Format::Json {
            self.out.extend_from_slice(b"\n]");
            for (key, value) in notes {
                _ = write!(self.out, ",\"{key}\":{value}");
            }
            self.out.extend_from_slice(b"}\n");
        }
        self.remove_needless_padding()
    }

    fn remove_needless_padding(self) -> Vec<u8> {
        let Some(offsets) = self.padding_offsets else { return self.out };
        let (mut trimmed, mut start) = (Vec::with_capacity(self.out.len()), 0);
        for (_, offset) in offsets.into_iter().filter(|&(column, _)| !self.slots[column].has_fraction) {
            trimmed.extend_from_slice(&self.out[start..offset]);
            start = offset + ZERO_FRACTION.len();
        }
        trimmed.extend_from_slice(&self.out[start..]);
        trimmed
    }
}

#[inline]
fn encode(out: &mut Vec<u8>, cell: &Cell, is_csv: bool, zone: &TimeZone, pads_times: bool) {
    match cell {
        Cell::Null if is_csv => {}
        Cell::Null => out.extend_from_slice(b"null"),
        Cell::Count(count) => json(out, count),
        Cell::Number(number) => json(out, number),
        Cell::Name(name) if is_csv => csv_text(out, name, false),
        Cell::Text(text) if is_csv => csv_text(out, text, true),
        Cell::Name(name) => json(out, name.as_str()),
        Cell::Text(text) => json(out, text.as_str()),
        Cell::Time(time_ms) => {
            let quote = (!is_csv).then_some(b'"');
            out.extend(quote);
            rfc3339(out, *time_ms, zone, pads_times);
            out.extend(quote);
        }
    }
}

fn json(out: &mut Vec<u8>, value: &(impl serde::Serialize + ?Sized)) {
    serde_json::to_writer(out, value).expect("writing to memory");
}

fn rfc3339(out: &mut Vec<u8>, time_ms: i64, zone: &TimeZone, is_padded: bool) {
    let (time, digits) = (time::timestamp(time_ms), if time_ms % 1000 == 0 && !is_padded { 0 } else { 3 });
    let (printer, offset) = (DateTimePrinter::new().precision(Some(digits)), zone.to_offset(time));
    // RFC 3339 can't write the offsets in seconds that zones had before they were standardised.
    let printed = if offset.is_zero() || offset.seconds() % 60 != 0 {
        printer.print_timestamp(&time, out)
    } else {
        printer.print_timestamp_with_offset(&time, offset, out)
    };
    printed.expect("writing to memory");
}

/// Guards text with an apostrophe if it could run as a formula or, for a value, be read as anything but text.
fn csv_text(out: &mut Vec<u8>, text: &str, is_value: bool) {
    // A semicolon or tab separates cells for some spreadsheets, and could start a formula in the next.
    let quote =
        (is_value || text.contains([',', '"', '\n', '\r', ';', '\t']) || text != text.trim()).then_some(b'"');
    out.extend(quote);
    if text.trim_start_matches(' ').starts_with(FORMULA_STARTS) || is_value && could_be_misread(text) {
        out.push(b'\'');
    }
    for byte in text.bytes() {
        out.extend((byte == b'"').then_some(b'"'));
        out.push(byte);
    }
    out.extend(quote);
}

fn could_be_misread(text: &str) -> bool {
    text != text.trim() || text.parse::<f64>().is_ok() || spelling::may_not_stay_text(text)
}
